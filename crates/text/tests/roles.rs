//! Numbers that are no literals, and names that count as literals.

mod common;

use common::{assert_normalised, normalised};
use waitaccum_text::id_depends_on_literal;

#[test]
fn positions_and_type_modifiers_keep_their_numbers() {
    for text in [
        "SELECT DISTINCT ON (1, 2) a, b FROM t GROUP BY 1, f(a), 2 ORDER BY 2 DESC NULLS LAST, 1 USING <, 3",
        "SELECT (SELECT a FROM t GROUP BY DISTINCT 1 HAVING b ORDER BY 1) FROM u ORDER BY 1 FOR UPDATE",
        "SELECT a FROM t GROUP BY ROLLUP (1, (2, 3)), CUBE(1), GROUPING SETS ((1, 2), 3, (), ROLLUP(4)), (5, 6)",
        "SELECT * FROM ((TABLE t) UNION (TABLE u) ORDER BY 1) v",
        "SELECT a::varchar(50), a::numeric(10,-2), a::timestamp(3) with time zone, a::character varying(40)[3]",
        "SELECT a::vector(1536), a::public.geometry(Point, 4326), CAST(f(a) AS \"t\"(3)), a::interval day to second(3)",
        "SELECT current_timestamp(0), LOCALTIME(6) FROM f() AS t(a varchar(10485760), b bit varying(3))",
        "CREATE UNLOGGED TABLE IF NOT EXISTS s.t (a vector(3) NOT NULL, b timestamptz(3), CHECK (a), c char(2))",
        "ALTER TABLE ONLY t ADD COLUMN a vector(3), ALTER b TYPE varchar(9), ALTER COLUMN c SET DATA TYPE halfvec(4)",
        "CREATE TYPE p AS (a vector(3)); CREATE DOMAIN d AS vector(3); DROP FUNCTION f(numeric(3, 1))",
        "CREATE OR REPLACE FUNCTION f(char(2), OUT a varchar(3), b IN bit(4)) RETURNS numeric(5) RETURN a",
        "ALTER TYPE t ADD ATTRIBUTE a char(2), ALTER ATTRIBUTE b TYPE char(3)",
    ] {
        assert_normalised(Some(true), &[(text, text)]);
        assert!((14..20).all(|major| !id_depends_on_literal(text.as_bytes(), major)), "{text}");
    }
    assert_normalised(
        Some(true),
        &[(
            "SELECT timestamp(3) 'a', interval '1' second(2) ORDER BY 1 LIMIT 1",
            "SELECT timestamp(3) $1, interval $2 second(2) ORDER BY 1 LIMIT $3",
        )],
    );
}

#[test]
fn no_literal_passes_for_a_position_or_a_modifier() {
    for text in [
        "SELECT a ORDER BY x = 73, 73 + x, f(a, 73), ARRAY[73, a], -73, 73.0, 73::int, (73, 73), '73'",
        "SELECT a ORDER BY 7300, 73 COLLATE c, cube(73), CASE a WHEN b THEN 73 END LIMIT 73 OFFSET 73",
        "SELECT a GROUP BY (73, a) = b, cube(73) <-> c, sets(73), s.rollup(73), ROLLUP(cube(73)), (f(73)), grouping(73)",
        "SELECT a GROUP BY a UNION SELECT 73, 73",
        "INSERT INTO t SELECT a ORDER BY a RETURNING a, 73",
        "SELECT a ORDER BY a; VALUES (a), (73); CALL p(a, 73)",
        "SELECT array_agg(a ORDER BY 73), f() OVER (PARTITION BY 73 ORDER BY 73), g() WITHIN GROUP (ORDER BY 73)",
        "SELECT DISTINCT ON (a) 73, 73 FROM t JOIN u ON (73) WINDOW w AS (ORDER BY 73)",
        "CREATE TABLE t AS VALUES (73)",
        "CREATE TABLE t AS (SELECT f(73), a LIKE g(73))",
        "CREATE TABLE t (a int DEFAULT f(73), b int DEFAULT (73), CONSTRAINT c CHECK (73), d DEFAULT (73))",
        "CREATE TABLE t PARTITION OF u (a DEFAULT (73)) FOR VALUES IN (73)",
        "CREATE TABLE t (a int) INHERITS (b, c f(73))",
        "ALTER TABLE t ALTER a SET DEFAULT f(73), ALTER b TYPE bool USING add AND f(73), ADD CHECK (73)",
        "CREATE DOMAIN d AS int DEFAULT f(73)",
        "SELECT s.numeric(73), s . varchar(73), \"numeric\"(73), vector(73), timestamptz(73), char(73), date(73)",
        "SELECT a::numeric(7300000000000000), a::t('73'), a::t(73.5), a::int + (73), a[b:f(73)], current_time(73)",
        "SELECT CAST(f(73) AS int), CAST((SELECT 73) AS int), a SIMILAR TO second(73), s.cast(a AS f(73))",
        "ALTER ROLE r PASSWORD varchar(73)",
        &format!("SELECT {}ORDER BY 73", "(".repeat(100)),
    ] {
        let shown = normalised(text, Some(true));
        assert!(!shown.contains("73") && id_depends_on_literal(text.as_bytes(), 15), "{shown}");
    }
}

#[test]
fn a_mistaken_call_of_a_type_has_literals() {
    for text in [
        "SELECT a WHERE n ILIKE char(73) OR attribute ILIKE char(73) OR n SIMILAR TO char(73) ESCAPE char(73)",
        "SELECT a WHERE NOT decimal(73) AND (NOT decimal(73))",
        "SELECT DISTINCT char(73), count(DISTINCT char(73)), trim(BOTH char(73) FROM char(73))",
        "SELECT CASE numeric(73,73) WHEN a THEN b END, CASE numeric(73) WHEN a THEN b END",
        "SELECT a AT TIME ZONE char(73) ORDER BY char(73) LIMIT numeric(73) OFFSET numeric(73)",
        "CREATE TABLE x AS SELECT char(73), char(73)",
        "CREATE TABLE x (a text DEFAULT char(73) CHECK (a <> char(73)))",
        "CREATE FUNCTION f(a text DEFAULT char(73), b text = g(a, char(73))) RETURN (a, char(73))",
        "PREPARE p AS SELECT char(73)",
    ] {
        let shown = normalised(text, None);
        assert!(!shown.contains("73"), "{shown}");
    }
    assert_normalised(
        None,
        &[("PREPARE p (char(2)) AS SELECT f(a, char(73))", "PREPARE $1 (char(2)) AS SELECT f(a, char($2))")],
    );
}

#[test]
fn a_made_up_name_is_a_placeholder() {
    for statement in [
        "SAVEPOINT #",
        "RELEASE #",
        "release savepoint #;",
        "ROLLBACK TO #",
        "ROLLBACK WORK TO SAVEPOINT #",
        "BEGIN; DECLARE # NO SCROLL CURSOR WITH HOLD FOR SELECT a FROM t",
        "EXPLAIN DECLARE # CURSOR FOR TABLE t",
        "FETCH #",
        "FETCH FORWARD ALL FROM #",
        "MOVE NEXT IN #",
        "CLOSE #",
        "UPDATE t SET a = b WHERE CURRENT OF # RETURNING a",
        "PREPARE # (int) AS TABLE t",
        "EXECUTE #",
        "EXPLAIN ANALYZE VERBOSE EXECUTE #(a)",
        "EXPLAIN (ANALYZE, FORMAT json) CREATE TEMP TABLE t (a) AS EXECUTE # WITH NO DATA",
        "DEALLOCATE #",
        "DEALLOCATE PREPARE #",
    ] {
        for name in ["s_17", "\"s140_x1\"", "\"all\"", "transaction"] {
            assert_normalised(Some(true), &[(&statement.replace('#', name), &statement.replace('#', "$1"))]);
        }
    }
    assert_normalised(
        Some(true),
        &[
            ("FETCH 100 FROM c", "FETCH $1 FROM $2"),
            ("PREPARE TRANSACTION 'a'; COMMIT PREPARED 'a'", "PREPARE TRANSACTION $1; COMMIT PREPARED $2"),
        ],
    );
}

#[test]
fn keywords_and_other_names_in_such_places_stay() {
    for text in [
        "CLOSE ALL",
        "DEALLOCATE ALL",
        "DEALLOCATE PREPARE ALL",
        "ROLLBACK WORK",
        "ROLLBACK AND NO CHAIN",
        "GRANT EXECUTE ON FUNCTION f TO r",
        "CREATE TRIGGER g AFTER INSERT ON t REFERENCING NEW TABLE AS n EXECUTE FUNCTION f()",
        "CREATE TABLE t AS SELECT a AS execute FROM u",
        "EXPLAIN SELECT execute a, close b, release c",
        "ANALYZE VERBOSE execute",
        "SELECT a FROM t FETCH FIRST ROW ONLY",
    ] {
        assert_normalised(Some(true), &[(text, text)]);
        assert!(!id_depends_on_literal(text.as_bytes(), 15), "{text}");
    }
}

/// From 17 on, `parsenodes.h` marks some names with `query_jumble_ignore`.
#[test]
fn an_id_depends_on_a_made_up_name_unless_the_server_ignores_it() {
    for (command, is_ignored_since_17) in [
        ("SAVEPOINT s", true),
        ("RELEASE s", true),
        ("ROLLBACK TO s", true),
        ("DEALLOCATE s", true),
        ("PREPARE TRANSACTION 's'", true),
        ("PREPARE transaction AS TABLE t", false),
        ("EXPLAIN EXECUTE s", false),
        ("DECLARE s CURSOR FOR TABLE t", false),
        ("FETCH s", false),
        ("CLOSE s", false),
    ] {
        for major in 14..20 {
            let expected = major < 17 || !is_ignored_since_17;
            assert_eq!(id_depends_on_literal(command.as_bytes(), major), expected, "{command} on {major}");
        }
    }
}
