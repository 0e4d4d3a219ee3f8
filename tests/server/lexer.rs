//! The normaliser against the server's own lexer, on generated text.

use std::collections::BTreeMap;

use harness::{Server, Session, major};
use postgres::Statement;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use waitaccum_text::normalise;

/// Between quotes, and also loose, so that they open and close things at random.
const ODD_PIECES: &[&str] = &[
    "'",
    "''",
    "\"",
    "\\",
    "\\\\",
    "\\'",
    "$",
    "$$",
    "$a$",
    "$é1$",
    "--",
    "/*",
    "*/",
    "\n",
    "\r",
    " ",
    "'\n'",
    "' --'\n\t'",
    "s3cret",
    "日",
];
const PLAIN_PIECES: &[&str] = &[
    " ",
    " ",
    "\n",
    "\x0c",
    "a",
    "e",
    "B",
    "n",
    "x",
    "u",
    "U&",
    "é",
    "t1",
    "_",
    "select",
    " UESCAPE ",
    "$1",
    "$12",
    "(",
    ")",
    ", ",
    ";",
    ".",
    "..",
    "::",
    "+",
    "-",
    "*",
    "/ ",
    "<",
    "0",
    "42",
    "1.",
    ".5",
    "1.5e10",
    "2E-3",
    "3e+4",
    "99999999999999999999",
];
const NUMBERS_SINCE_16: &[&str] = &["0xFF", "0X_1e", "0o17", "0b101", "1_000", "1_0.0_1e1_0"];
const QUOTES: &[(&str, &str)] = &[
    ("'", "'"),
    ("E'", "'"),
    ("N'", "'"),
    ("b'", "'"),
    ("X'", "'"),
    ("U&'", "'"),
    ("\"", "\""),
    ("u&\"", "\""),
    ("$$", "$$"),
    ("$a$", "$a$"),
    ("/*", "*/"),
    ("/*/*", "*/*/"),
    ("--", "\n"),
];

struct Token {
    number: u32,
    start: usize,
    text: String,
}

struct Lexer {
    session: Session,
    statement: Statement,
}

impl Lexer {
    fn new(server: &Server) -> Self {
        let mut session = server.connect();
        session.run("CREATE FUNCTION lexer_tokens(text, bool) RETURNS text[] AS 'lexer' LANGUAGE C STRICT");
        Self { statement: session.client.prepare("SELECT lexer_tokens($1, $2)").unwrap(), session }
    }

    /// Nothing if the server rejects the text.
    fn tokens(&mut self, text: &str, setting: bool) -> Option<Vec<Token>> {
        let row = self.session.client.query_one(&self.statement, &[&text, &setting]).ok()?;
        let parse = |token: &str| {
            let [number, start, text] = token.splitn(3, ' ').collect::<Vec<_>>().try_into().unwrap();
            Token { number: number.parse().unwrap(), start: start.parse().unwrap(), text: text.into() }
        };
        Some(row.get::<_, Vec<&str>>(0).into_iter().map(parse).collect())
    }

    fn number_of(&mut self, example: &str) -> u32 {
        self.tokens(example, true).unwrap()[0].number
    }
}

fn texts() -> impl Strategy<Value = String> {
    let plain = [PLAIN_PIECES, if major() >= 16 { NUMBERS_SINCE_16 } else { &[] }].concat();
    let quoted = (select(QUOTES), prop::collection::vec(select(ODD_PIECES), 0..4))
        .prop_map(|((opening, closing), inside)| [opening, &inside.concat(), closing].concat());
    let piece = prop_oneof![
        12 => select(plain).prop_map(String::from),
        6 => quoted,
        1 => select(ODD_PIECES).prop_map(String::from),
    ];
    prop::collection::vec(piece, 1..10).prop_map(|pieces| pieces.concat())
}

/// 14 splits `1a` in two, where later versions reject it or read one number. We hide it whole.
fn has_junk_after_a_number(tokens: &[Token]) -> bool {
    tokens.iter().zip(tokens.iter().skip(1)).any(|(first, second)| {
        first.text.trim_start_matches(['.', '$']).starts_with(|first: char| first.is_ascii_digit())
            && second.start == first.start + first.text.len()
            && second.text.starts_with(|first: char| first.is_alphabetic() || first == '_')
    })
}

#[test]
fn the_normaliser_replaces_what_the_server_takes_for_literals_and_keeps_the_rest() {
    let server = Server::start("log_min_messages = fatal");
    let mut lexer = Lexer::new(&server);
    let mut literals =
        BTreeMap::from(["1", "1.5", "''", "U&''", "B''", "X''"].map(|it| (lexer.number_of(it), 0)));
    let [parameter, national] = ["$1", "N''"].map(|example| lexer.number_of(example));
    let (texts, mut runner) = (texts(), TestRunner::deterministic());

    // From 19 on, it cannot be off.
    for setting in [true, harness::major() >= 19].repeat(6000) {
        let text = texts.new_tree(&mut runner).unwrap().current();
        let Some(tokens) = lexer.tokens(&text, setting).filter(|tokens| !has_junk_after_a_number(tokens))
        else {
            continue;
        };
        let parameters = tokens.iter().filter(|token| token.number == parameter);
        let Ok(numbers) = parameters.map(|token| token.text[1..].parse()).collect::<Result<Vec<u32>, _>>()
        else {
            continue;
        };
        let mut number = u64::from(numbers.into_iter().max().unwrap_or(0));
        let mut expected = String::new();
        for token in tokens.iter().filter(|token| token.number != national) {
            match literals.get_mut(&token.number) {
                Some(count) => {
                    (*count, number) = (*count + 1, number + 1);
                    expected += &format!("${number}");
                }
                None => expected += &token.text,
            }
        }
        let mut buffer = [0; 1024];
        let ours = str::from_utf8(normalise(text.as_bytes(), Some(setting), &mut buffer)).unwrap();
        let context = format!("{text:?} with standard_conforming_strings {setting} became {ours:?}");
        assert_eq!(ours.replace(' ', ""), expected.replace(' ', ""), "{context}");
        let kept = tokens.iter().filter(|token| token.number != national).count();
        assert_eq!(lexer.tokens(ours, setting).map(|tokens| tokens.len()), Some(kept), "{context}");
    }
    assert!(literals.values().all(|&count| count > 100), "too few of some kind were compared: {literals:?}");
}
