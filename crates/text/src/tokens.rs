//! Splits a text where the server's lexer does, as far as literals and comments depend on it.

use memchr::{memchr, memchr_iter, memchr2};

/// No more of a text is read, because the work cannot be cancelled.
pub const EXAMINED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A keyword, or a name without quotes.
    Word,
    QuotedName,
    String,
    Number,
    Parameter,
    /// `..`, the `...` of a shortened list, or one byte of anything else.
    Symbol,
    /// A comment that never ends.
    OpenComment,
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a [u8],
    pub start: usize,
    /// Whether white space or a comment comes before it.
    pub is_spaced: bool,
    /// Its closing quote is missing, so it takes the rest of the text.
    pub is_open: bool,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::QuotedName)
    }

    /// Whether it is an integer in plain decimal digits, and at most `most`.
    pub fn is_integer_up_to(&self, most: u32) -> bool {
        let is_short = self.kind == Kind::Number && self.text.len() <= 8;
        is_short && str::from_utf8(self.text).is_ok_and(|text| text.parse().is_ok_and(|it: u32| it <= most))
    }

    /// Whether an expression begins after it. So in `THEN -1` the minus is a sign, and in `x -1` it is not.
    pub fn precedes_operand(&self) -> bool {
        match self.kind {
            Kind::Symbol => !self.is_any(&[")", "]", ";"]),
            _ => self.is_any(&[
                "select", "where", "having", "on", "when", "then", "else", "and", "or", "between", "like",
            ]),
        }
    }

    /// Whether it is a keyword that ends one clause of a query by beginning another.
    pub fn begins_clause(&self) -> bool {
        self.kind == Kind::Word
            && self.is_any(&[
                "select",
                "into",
                "from",
                "on",
                "where",
                "group",
                "having",
                "window",
                "union",
                "intersect",
                "except",
                "order",
                "limit",
                "offset",
                "fetch",
                "for",
                "with",
                "do",
                "returning",
            ])
    }

    /// Whether it is one of these keywords or symbols, in any letter case.
    #[inline(always)]
    pub fn is_any(&self, spellings: &[&str]) -> bool {
        spellings.iter().any(|spelling| self.text.eq_ignore_ascii_case(spelling.as_bytes()))
    }
}

/// How a string can hold a quote.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Escapes {
    None,
    Doubling,
    Backslashes,
}

/// A copy looks ahead.
#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    text: &'a [u8],
    pub position: usize,
    plain_strings: Escapes,
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let before = self.position;
        let (kind, length) = loop {
            let rest = self.text.get(self.position..)?;
            self.position += match rest {
                [] => return None,
                [b'-', b'-', ..] => line_length(rest),
                [b'/', b'*', ..] => match comment_length(rest) {
                    Some(length) => length,
                    None => break (Kind::OpenComment, None),
                },
                [byte, ..] if is_space(*byte) => 1,
                _ => break self.measure(rest),
            };
        };
        let start = self.position;
        self.position = length.map_or(self.text.len(), |length| start + length);
        let text = self.text.get(start..self.position)?;
        Some(Token { kind, text, start, is_spaced: start > before, is_open: length.is_none() })
    }
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8], standard_conforming_strings: bool) -> Self {
        let plain_strings =
            if standard_conforming_strings { Escapes::Doubling } else { Escapes::Backslashes };
        Self { text, position: 0, plain_strings }
    }

    pub fn peek(mut self) -> Option<Token<'a>> {
        self.next()
    }

    pub fn take_if(&mut self, is_wanted: impl FnOnce(&Token) -> bool) -> bool {
        self.peek().filter(is_wanted).map(|token| self.position = token.end()).is_some()
    }

    pub fn take_any(&mut self, spellings: &[&str]) -> bool {
        self.take_if(|token| token.is_any(spellings))
    }

    /// Mostly the next byte says no, which spares reading a token twice.
    pub fn take_symbol(&mut self, symbol: u8) -> bool {
        let may_lead_to_it = |&byte: &u8| byte == symbol || is_space(byte) || matches!(byte, b'-' | b'/');
        self.rest().first().is_some_and(may_lead_to_it) && self.take_if(|token| token.text == [symbol])
    }

    /// Takes a name with the names that qualify it.
    pub fn take_name(&mut self) -> bool {
        while self.take_if(|token| token.is_name()) {
            if !self.take_symbol(b'.') {
                return true;
            }
        }
        false
    }

    /// Takes all of these keywords or symbols, in this order, or none of them.
    pub fn take_phrase(&mut self, phrase: &[&str]) -> bool {
        let mut rest = *self;
        phrase.iter().all(|word| rest.take_any(&[word])).then(|| *self = rest).is_some()
    }

    pub fn is_before_any(self, spellings: &[&str]) -> bool {
        self.peek().is_some_and(|next| next.is_any(spellings))
    }

    /// The bytes that no token has taken yet.
    pub fn rest(&self) -> &'a [u8] {
        after(self.text, self.position)
    }

    /// The token that `text` begins with, and its length if it ends.
    fn measure(&self, text: &[u8]) -> (Kind, Option<usize>) {
        let string = |inside, escapes| (Kind::String, string_length(text, inside, escapes));
        match text {
            [b'\'', ..] => string(1, self.plain_strings),
            [b'n' | b'N', b'\'', ..] => string(2, self.plain_strings),
            [b'e' | b'E', b'\'', ..] => string(2, Escapes::Backslashes),
            [b'b' | b'B' | b'x' | b'X', b'\'', ..] => string(2, Escapes::None),
            [b'u' | b'U', b'&', b'\'', ..] => string(3, Escapes::Doubling),
            [b'u' | b'U', b'&', b'"', ..] => (Kind::QuotedName, quoted_name_length(text, 3)),
            [b'"', ..] => (Kind::QuotedName, quoted_name_length(text, 1)),
            [b'$', b'0'..=b'9', ..] => (Kind::Parameter, Some(skip(text, 1, |byte| byte.is_ascii_digit()))),
            [b'$', ..] => match text.split_at_checked(skip(text, 1, continues_tag)) {
                Some((opening, [b'$', body @ ..])) => (Kind::String, dollar_quoted_length(opening, body)),
                _ => (Kind::Symbol, Some(1)),
            },
            [b'.', b'.', b'.', rest @ ..] if !matches!(rest, [b'.' | b'0'..=b'9', ..]) => {
                (Kind::Symbol, Some(3))
            }
            [b'.', b'.', ..] => (Kind::Symbol, Some(2)),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Kind::Number, Some(number_length(text))),
            [byte, ..] if continues_word(*byte) => (Kind::Word, Some(skip(text, 1, continues_word))),
            _ => (Kind::Symbol, Some(1)),
        }
    }
}

pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

pub fn continues_word(byte: u8) -> bool {
    continues_tag(byte) || byte == b'$'
}

fn continues_tag(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

pub fn after(text: &[u8], position: usize) -> &[u8] {
    text.get(position..).unwrap_or_default()
}

/// The first position, from `start` on, whose byte is not to be skipped.
pub fn skip(text: &[u8], start: usize, is_skipped: impl Fn(u8) -> bool) -> usize {
    start + after(text, start).iter().take_while(|&&byte| is_skipped(byte)).count()
}

fn line_length(text: &[u8]) -> usize {
    memchr2(b'\n', b'\r', text).unwrap_or(text.len())
}

fn comment_length(text: &[u8]) -> Option<usize> {
    let (mut position, mut depth) = (2, 1_usize);
    while depth > 0 {
        position += memchr2(b'/', b'*', after(text, position))?;
        (position, depth) = match after(text, position) {
            [b'/', b'*', ..] => (position + 2, depth + 1),
            [b'*', b'/', ..] => (position + 2, depth - 1),
            _ => (position + 1, depth),
        };
    }
    Some(position)
}

fn string_length(text: &[u8], mut position: usize, escapes: Escapes) -> Option<usize> {
    let escape = if escapes == Escapes::Backslashes { b'\\' } else { b'\'' };
    loop {
        position += memchr2(b'\'', escape, after(text, position))?;
        position += match after(text, position) {
            [b'\\', ..] => 2,
            [_, b'\'', ..] if escapes != Escapes::None => 2,
            rest => match continuation_length(after(rest, 1)) {
                Some(length) => 1 + length,
                None => return Some(position + 1),
            },
        };
    }
}

/// A string goes on at a quote on a later line, with the escapes that it began with.
fn continuation_length(text: &[u8]) -> Option<usize> {
    let (mut position, mut is_later_line) = (0, false);
    loop {
        position += match after(text, position) {
            [b'\'', ..] if is_later_line => return Some(position + 1),
            comment @ [b'-', b'-', ..] => line_length(comment),
            [byte, ..] if is_space(*byte) => {
                is_later_line |= matches!(byte, b'\n' | b'\r');
                1
            }
            _ => return None,
        };
    }
}

fn quoted_name_length(text: &[u8], mut position: usize) -> Option<usize> {
    loop {
        position += memchr(b'"', after(text, position))? + 1;
        if text.get(position) != Some(&b'"') {
            return Some(position);
        }
        position += 1;
    }
}

/// `opening` is the delimiter without its last `$`.
fn dollar_quoted_length(opening: &[u8], body: &[u8]) -> Option<usize> {
    // Byte by byte, a comparison stops at the next `$` at the latest, which keeps this linear.
    let is_closing = |&at: &usize| {
        let mut candidate = after(body, at).iter();
        opening.iter().chain(b"$").all(|byte| candidate.next() == Some(byte))
    };
    memchr_iter(b'$', body).find(is_closing).map(|length| length + 2 * (opening.len() + 1))
}

/// A word that touches a number is part of it: the digits of `0xFF`, or junk.
fn number_length(text: &[u8]) -> usize {
    let mut length = skip_digits(text, 0);
    if matches!(after(text, length), [b'.', rest @ ..] if !rest.starts_with(b".")) {
        length = skip_digits(text, length + 1);
    }
    length = match after(text, length) {
        [b'e' | b'E', b'0'..=b'9', ..] => skip_digits(text, length + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => skip_digits(text, length + 2),
        _ => length,
    };
    match after(text, length) {
        [b'$', ..] | [b'e' | b'E' | b'b' | b'B' | b'x' | b'X', b'\'', ..] | [b'u' | b'U', b'&', ..] => length,
        _ => skip(text, length, continues_word),
    }
}

fn skip_digits(text: &[u8], mut position: usize) -> usize {
    while let [b'0'..=b'9', ..] | [b'_', b'0'..=b'9', ..] = after(text, position) {
        position += 1;
    }
    position
}
