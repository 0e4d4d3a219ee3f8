//! A statement has one text, however many values its lists have.

mod common;

use common::{assert_normalised, normalised};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use waitaccum_text::{EXAMINED_BYTES, normalise};

/// In `statement`, `@` stands for the items. In `item`, each `#` stands for the next number.
fn with_items(statement: &str, item: &str, separator: &str, count: usize) -> String {
    let text = statement.replace('@', &vec![item; count].join(separator));
    let mut parts = text.split('#');
    let first = parts.next().unwrap().to_string();
    parts.zip(1..).fold(first, |text, (part, number)| text + &format!("{number}{part}"))
}

#[test]
fn a_list_has_one_text_from_two_items_on() {
    for (statement, item, separator, expected) in [
        ("x IN (@) AND y = $#", "$#", ",", "x IN ($1, ...) AND y = $2"),
        ("x NOT IN ( @ ) AND y = 5", "-#", " , ", "x NOT IN ($1, ...) AND y = $2"),
        ("x = ANY (ARRAY[@])", "'#'::VARCHAR(40)", ", ", "x = ANY (ARRAY[$1::VARCHAR(40), ...])"),
        (
            "SELECT x IN (@) FROM t WHERE y",
            "cast('#' AS date)",
            ", ",
            "SELECT x IN (cast($1 AS date), ...) FROM t WHERE y",
        ),
        ("x IN (@)", "DATE '#'", ", ", "x IN (DATE $1, ...)"),
        ("x IN (@)", "timestamp with time zone '#'", ", ", "x IN (timestamp with time zone $1, ...)"),
        ("x IN (@)", "$#::uuid", ", ", "x IN ($1::uuid, ...)"),
        ("x IN (@)", "f($#, a) + 1", ", ", "x IN (f($1, a) + $2, ...)"),
        ("x IN (@)", "extract(day FROM $#)", ", ", "x IN (extract(day FROM $1), ...)"),
        ("(a, b) IN (@)", "($#, $#)", ", ", "(a, b) IN (($1, $2), ...)"),
        ("ARRAY[@]", "[#, #]", ", ", "ARRAY[[$1, ...], ...]"),
        (
            "INSERT INTO t (a, b) VALUES @ RETURNING id",
            "(DEFAULT, #)",
            ", ",
            "INSERT INTO t (a, b) VALUES ($1, $2), ... RETURNING id",
        ),
        (
            "VALUES @ ON CONFLICT (a) DO UPDATE SET b = NULL, c = -1",
            "(now())",
            ",",
            "VALUES (now()), ... ON CONFLICT (a) DO UPDATE SET b = NULL, c = -$1",
        ),
        (
            "SELECT a FROM (VALUES @) AS v(a, n) ORDER BY 1",
            "($#::INTEGER, 0)",
            ", ",
            "SELECT a FROM (VALUES ($1::INTEGER, $2), ...) AS v(a, n) ORDER BY 1",
        ),
        ("x IN (VALUES @); SELECT 1, 2", "(#)", ", ", "x IN (VALUES ($1), ...); SELECT $2, $3"),
        (
            "DELETE FROM t WHERE @ RETURNING a",
            "(a = $# AND b = $#)",
            " OR ",
            "DELETE FROM t WHERE (a = $1 AND b = $2) OR ... RETURNING a",
        ),
        (
            "SELECT @ AS c FROM t JOIN u ON (@) LEFT JOIN v ON @ LIMIT 1",
            "a = # AND b",
            " or ",
            "SELECT a = $1 AND b OR ... AS c FROM t JOIN u ON (a = $2 AND b OR ...) LEFT JOIN v ON a = $3 AND b OR ... LIMIT $4",
        ),
        (
            "UPDATE t SET a = (CASE @ ELSE NULL END)::varchar(9), b = CASE @ END WHERE c",
            "WHEN (t.id = #) THEN '#'",
            " ",
            "UPDATE t SET a = (CASE WHEN (t.id = $1) THEN $2 WHEN ... ELSE NULL END)::varchar(9), b = CASE WHEN (t.id = $3) THEN $4 WHEN ... END WHERE c",
        ),
        (
            "ORDER BY CASE id @ END, 2",
            "WHEN # THEN #",
            " ",
            "ORDER BY CASE id WHEN $1 THEN $2 WHEN ... END, 2",
        ),
    ] {
        for count in [2, 3, 11, 3000] {
            assert_normalised(Some(true), &[(&with_items(statement, item, separator, count), expected)]);
        }
    }
}

#[test]
fn the_text_of_a_list_does_not_depend_on_its_data() {
    assert_normalised(
        Some(true),
        &[
            ("x IN (NULL, 1, -2.5, 'a', TRUE, $7)", "x IN ($1, ...)"),
            ("x IN ( -1, 2)", "x IN ($1, ...)"),
            ("VALUES ( -1,NULL), (2, 'a'), (DEFAULT, false)", "VALUES ($1, $2), ..."),
            ("VALUES (1, NULL), (2, 'a'::date), (3, NULL)", "VALUES ($1, $2::date), ..."),
            ("VALUES (ARRAY[1]), (ARRAY[1, 2, 3]), ('{}'), (NULL)", "VALUES (ARRAY[$1, ...]), ..."),
            ("VALUES (ARRAY[]::int[]), (ARRAY[1, 2]::int[])", "VALUES (ARRAY[$1, ...]::int[]), ..."),
            ("a IN (1) OR a IN (2, 3)", "a IN ($1, ...) OR ..."),
            ("CASE WHEN a = -1 THEN NULL WHEN a = 2 THEN 'b' END", "CASE WHEN a = $1 THEN $2 WHEN ... END"),
            ("a - 1 IS NULL OR a - 2 IS NULL", "a - $1 IS NULL OR ..."),
            ("x IN (1, 2, a, 3, 4, b)", "x IN ($1, ..., a, $2, ..., b)"),
        ],
    );
}

#[test]
fn a_call_on_constants_is_data_in_a_row_and_after_then() {
    for (value, other, expected) in [
        (r"ST_GeomFromEWKB('\x01'::bytea)", "NULL", "ST_GeomFromEWKB($2::bytea)"),
        ("hstore(ARRAY['a', 'b'], ARRAY['c', NULL])", "''::hstore", "hstore(ARRAY[$2, ...], ARRAY[$3, ...])"),
        ("tstzrange('a'::timestamptz, NULL, '[)')", "NULL", "tstzrange($2::timestamptz, $3, $4)"),
        ("('{}')::jsonb", "NULL", "($2)::jsonb"),
        ("s.f(g(-1, 2), 3)::t", "DEFAULT", "s.f(g($2, $3), $4)::t"),
        ("CAST(f(1) AS t)", "NULL", "CAST(f($2) AS t)"),
        ("now()", "NULL", "now()"),
    ] {
        for values in [&[value, value][..], &[value, other], &[other, other, value, other, value]] {
            let join = |item: &str, separator| {
                values.iter().map(|value| item.replace('%', value)).collect::<Vec<_>>().join(separator)
            };
            assert_normalised(
                Some(true),
                &[
                    (&format!("VALUES {}", join("(1, %)", ", ")), &format!("VALUES ($1, {expected}), ...")),
                    (
                        &format!("CASE {} END", join("WHEN id = 1 THEN %", " ")),
                        &format!("CASE WHEN id = $1 THEN {expected} WHEN ... END"),
                    ),
                ],
            );
        }
    }
}

#[test]
fn other_calls_are_no_data() {
    for text in [
        "f($1) OR g($2)",
        "x IN (f($1), g($2))",
        "(a, b) IN (($1, f($2)), ($3, g($4)))",
        "CASE WHEN f($1) THEN $2 WHEN g($3) THEN $4 END",
        "VALUES (f($1), $2, $3, $4, $5, g($6), $7, $8, $9, $10, $11, $12)",
    ] {
        assert_normalised(Some(true), &[(text, text)]);
    }
    for field in
        ["f(a)", "f($1, a)", "f($1) + $1", "f($1 OR g($1))", "a[$1]", "NOT ($1)", "(SELECT ($1))", "($1, $1)"]
    {
        let text = format!("VALUES ({field}), (NULL)");
        assert_normalised(Some(true), &[(&text, &text)]);
    }
}

#[test]
fn a_minus_before_a_parameter_is_an_operator() {
    assert_normalised(
        Some(true),
        &[
            ("CASE id WHEN 1 THEN -$1 WHEN 2 THEN -$2 END", "CASE id WHEN $1 THEN -$2 WHEN ... END"),
            ("a = -$1 OR a = $1", "a = -$1 OR a = $1"),
        ],
    );
}

#[test]
fn it_does_not_matter_where_in_a_row_the_limit_falls() {
    let row = "(1, 'aaa', 22, NULL), ";
    let rows = row.repeat(70_000);
    for padding in 0..row.len() {
        let text = format!("{}VALUES {rows}", " ".repeat(padding));
        assert_eq!(normalised(&text, Some(true)), "VALUES ($1, $2, $3, $4), ...");
    }
    // If the server may have failed to read it, any quote may be a stray one.
    let text = format!("SELECT 'it's hidden', {}", " ".repeat(EXAMINED_BYTES));
    assert_eq!(normalised(&text, None), "SELECT $1 ...");
}

#[test]
fn parameters_are_numbered_anew_only_if_a_list_was_shortened() {
    assert_normalised(
        Some(true),
        &[
            (
                "a = $5 AND b IN ($1, $2, $3) AND c = 7 AND d = $4 AND e = $5",
                "a = $1 AND b IN ($2, ...) AND c = $3 AND d = $4 AND e = $1",
            ),
            ("a = $5 AND b IN ($1) AND c = 7", "a = $5 AND b IN ($1) AND c = $6"),
        ],
    );
}

#[test]
fn what_is_no_list_of_one_shape_stays_whole() {
    for text in [
        "x IN (-$1)",
        "VALUES ($1, NULL, DEFAULT, ARRAY[$2])",
        "SELECT $1, $2, generate_series($3, $4), ROW($5, $6), a[$7]",
        "x IN (SELECT $1, $2)",
        "x IN (a, b, f($1), g($2))",
        "VALUES ($1), ($2, $3)",
        "a = $1 OR b = $2 OR b < $3",
        "a::int = $1 OR a::text = $2",
        "a = $1 AND a = $2",
        "CASE WHEN a THEN $1 WHEN b THEN $2 END",
        "f($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
        "f(a, a, a, a, a, a, a, a, a, a, a, a)",
        "unnest($1::a[], $2::b[], $3::a[], $4::a[], $5::a[], $6::c[], $7::a[], $8::a[], $9::a[], $10::a[], $11::a[])",
    ] {
        assert_normalised(Some(true), &[(text, text)]);
    }
}

#[test]
fn a_select_list_is_never_shortened() {
    let [text, expected] = ["#", "$#"].map(|item| with_items("SELECT @ FROM t", item, ", ", 30));
    assert_normalised(Some(true), &[(&text, &expected)]);
}

#[test]
fn more_than_ten_fields_of_one_shape_are_shortened() {
    for count in [11, 12, 500] {
        let text = |statement| with_items(statement, "#", ", ", count);
        assert_normalised(
            Some(true),
            &[
                (&text("f(@, 1 + x, y)"), "f($1, ..., $2 + x, y)"),
                (&text("VALUES (@), (@)"), "VALUES ($1, ...), ..."),
                (&text("SET a.b = c, @"), "SET a.b = $1, $2, ..."),
            ],
        );
    }
}

#[test]
fn rows_that_are_larger_than_the_buffer_or_too_many_to_read_have_the_same_text() {
    let text = with_items("VALUES @ RETURNING x", "(f(#), g(#), ARRAY[1, 2])", ", ", 1000);
    let expected = "VALUES (f($1), g($2), ARRAY[$3, ...]), ... RETURNING x";
    assert_eq!(normalise(text.as_bytes(), Some(true), &mut vec![0; expected.len()]), expected.as_bytes());

    for padding in 0..9 {
        let text = format!("{}VALUES {}", " ".repeat(padding), "(1, 22), ".repeat(EXAMINED_BYTES / 8));
        assert_eq!(normalised(&text, Some(true)), "VALUES ($1, $2), ...");
    }
}

/// An expression in which `#` is a value and `@` a list of values.
fn shape() -> impl Strategy<Value = String> {
    let leaf = select(&["#", "#::varchar(40)", "CAST(# AS date)", "ARRAY[@]", "a", "a IN (@)"][..])
        .prop_map(String::from);
    leaf.prop_recursive(3, 8, 2, |inner| {
        let forms =
            select(&["f(%)", "(%, &)", "(% = &)", "CASE WHEN % THEN & END", "(SELECT % FROM t WHERE &)"][..]);
        (forms, inner.clone(), inner)
            .prop_map(|(form, first, second)| form.replace('%', &first).replace('&', &second))
    })
}

/// A statement with `count` items of that shape, whose values and lengths are drawn from `choices`.
fn statement(form: usize, shape: &str, count: usize, choices: &[usize]) -> String {
    let mut choices = choices.iter().cycle();
    let values = ["7331", " -7331", "'7331'", "NULL", "TRUE", "7331.5"];
    let mut fill = |part: char| match part {
        '#' => values[choices.next().unwrap() % 6].to_string(),
        '@' => {
            let length = 1 + choices.next().unwrap() % 3;
            choices.by_ref().take(length).map(|choice| values[choice % 6]).collect::<Vec<_>>().join(",")
        }
        other => other.to_string(),
    };
    let (start, item, separator, end) = [
        ("SELECT x IN (", "%", ", ", ") FROM t"),
        ("SELECT ARRAY[", "%", ",", "] FROM t"),
        ("INSERT INTO t VALUES ", "(%, #)", ", ", " ON CONFLICT DO UPDATE SET a = 7331"),
        ("SELECT FROM t WHERE (", "(b = %)", " OR ", ")"),
        ("UPDATE t SET a = CASE ", "WHEN (id = #) THEN (%)", " ", " ELSE NULL END"),
    ][form];
    let items: Vec<String> =
        (0..count).map(|_| item.replace('%', shape).chars().map(&mut fill).collect()).collect();
    format!("{start}{}{end} WHERE z = 7331 AND y = ${count}", items.join(separator))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn neither_length_nor_data_changes_the_text(
        form in 0..5_usize,
        shape in shape(),
        count in 2..14_usize,
        choices in prop::collection::vec(0..6_usize, 1..20),
    ) {
        let text = normalised(&statement(form, &shape, count, &choices), Some(true));
        prop_assert_eq!(&text, &normalised(&statement(form, &shape, 2, &[0]), Some(true)));
        prop_assert!(text.contains("...") && !text.contains("7331"), "{}", text);
        prop_assert_eq!(&text, &normalised(&text, Some(true)));
    }

    #[test]
    fn a_normalised_text_stays_as_it_is(
        pieces in prop::collection::vec(select(&[
            "1", "-1", "NULL", "$2", "a", ",", ",", "(", ")", "IN (", "ARRAY[", "]", "VALUES (", "OR", "CASE WHEN", "WHEN",
            "THEN", "END", "::t(3)", "SELECT", "ORDER BY", "(1, 2)", "a = 1", "1, 1, 1, 1, 1, 1,",
        ][..]), 0..16),
    ) {
        let text = normalised(&pieces.join(" "), Some(true));
        prop_assert_eq!(&text, &normalised(&text, Some(true)));
    }
}
