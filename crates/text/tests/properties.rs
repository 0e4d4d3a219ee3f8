//! What holds for any text.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use waitaccum_text::{
    comment_value, id_depends_on_literal, is_utility_command, normalise, without_client_address,
    without_wrapper,
};

const PIECES: &[&str] = &[
    "'",
    "\"",
    "\\",
    "$",
    "$$",
    "$a$",
    "$1",
    "$99999999999",
    "--",
    "/*",
    "*/",
    "\n",
    " ",
    "(",
    ")",
    "[",
    ",",
    ";",
    ".",
    "::",
    "://",
    "=",
    "1",
    "e",
    "E'",
    "U&",
    "x",
    "é",
    "日",
    "set",
    "create role ",
    "password",
    "values",
    "1,1,1,1,1,1,",
    "(1),(1),(1),(1),",
    " in (",
    " array[",
    "]",
    " or ",
    " case ",
    " when ",
    " end ",
    " order by ",
    "null",
    "-",
];

fn soup() -> impl Strategy<Value = String> {
    prop::collection::vec(select(PIECES), 0..30).prop_map(|pieces| pieces.concat())
}

/// A literal or a comment that holds `s3cret` among `junk`, quoted as a driver would.
fn wrapped(junk: &str, style: usize) -> String {
    let inside = format!("{junk} s3cret {junk}");
    match style {
        0 => format!("'{}'", inside.replace('\'', "''")),
        1 => format!("E'{}'", inside.replace('\\', r"\\").replace('\'', r"\'")),
        2 => format!("$quote${inside}$quote$"),
        3 => format!("/* /**/ {} */", inside.replace('/', " / ")),
        _ => format!("--{}\n", inside.replace('\n', " ")),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_are_accepted(text: Vec<u8>, setting: Option<bool>, room in 0..64_usize) {
        let mut buffer = vec![0; room];
        prop_assert!(normalise(&text, setting, &mut buffer).len() <= room);
        prop_assert!(without_wrapper(&text).len() <= text.len());
        prop_assert!(text.starts_with(without_client_address(&text)));
        let comment = [b"/*a=", &text[..], b"*/"].concat();
        prop_assert!(comment_value(&comment, b"a").is_none_or(|value| value.count() <= text.len()));
    }

    #[test]
    fn a_password_is_seen_to_be_in_the_id_whatever_surrounds_it(name in soup(), tail in soup(), major in 14..20_u32) {
        let text = format!("ALTER ROLE \"{}\" PASSWORD 'x' {tail}", name.replace('"', ""));
        prop_assert!(is_utility_command(text.as_bytes()) && id_depends_on_literal(text.as_bytes(), major));
    }

    #[test]
    fn a_small_buffer_gets_whole_characters_of_the_same(text in soup(), setting: Option<bool>, room in 0..40_usize) {
        let (mut small, mut large) = (vec![0; room], [0; 4096]);
        let start = normalise(text.as_bytes(), setting, &mut small);
        prop_assert!(str::from_utf8(start).is_ok());
        prop_assert!(normalise(text.as_bytes(), setting, &mut large).starts_with(start));
    }

    #[test]
    fn nothing_that_follows_brings_a_literal_out(
        literals in prop::collection::vec((soup(), 0..5_usize), 1..15),
        tail in soup(),
        setting in select(&[Some(true), None][..]),
    ) {
        let literals: Vec<String> = literals.iter().map(|(junk, style)| wrapped(junk, *style)).collect();
        let text = format!("SELECT f({}){tail}", literals.join(", "));
        // Also where the text breaks off.
        for length in (0..=text.len()).rev().step_by(37) {
            let mut buffer = [0; 4096];
            let shown = String::from_utf8_lossy(normalise(&text.as_bytes()[..length], setting, &mut buffer));
            prop_assert!(!shown.contains("s3"), "{shown}");
        }
    }

    #[test]
    fn a_secret_stays_hidden_whichever_way_backslashes_were_read(junk in soup(), other in soup()) {
        let quoted = |text: &str| text.replace('\\', r"\\").replace('\'', r"\'");
        let text = format!("SELECT crypt('{} s3cret {}', '{0} s3cret')", quoted(&junk), quoted(&other));
        let mut buffer = [0; 4096];
        let shown = String::from_utf8_lossy(normalise(text.as_bytes(), None, &mut buffer));
        prop_assert!(shown.starts_with("SELECT crypt($") && !shown.contains("s3"), "{shown}");
    }
}
