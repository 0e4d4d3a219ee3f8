//! Reads tags from comments at either end of a statement.
//!
//! | Written by | Example | Percent-encoded |
//! | --- | --- | --- |
//! | sqlcommenter | `/*route='%2Fcart',action='show'*/` | yes |
//! | sqlcommenter for Python | `/*route='%%2Fcart'*/` | yes |
//! | Others | `/* route=/cart, action="show" */` | yes |
//! | Rails and Marginalia | `/*controller:carts,job:Mail::Send*/` | no |
//! | dbt | `/* {"app": "dbt", "node_id": "model.orders"} */` | no |

use memchr::{memchr, memchr2, memchr3, memmem};
use percent_encoding::percent_decode;

use crate::tokens::{after, is_space};

/// The bytes of the value for `key`, which is found in any letter case. Only the comments are read.
pub fn comment_value<'a>(statement: &'a [u8], key: &[u8]) -> Option<impl Iterator<Item = u8> + use<'a>> {
    let colon = if key.contains(&b':') { b'=' } else { b':' };
    let mut pairs = trailing(statement).chain(leading(statement)).flat_map(|comment| pairs(comment, colon));
    let pair = pairs.find(|pair| is_key(pair.name, key))?;
    let (encoded, plain) = if pair.is_encoded { (pair.value, &[][..]) } else { (&[][..], pair.value) };
    Some(decode(encoded, pair.is_quoted).chain(plain.iter().copied()))
}

struct Pair<'a> {
    name: &'a [u8],
    /// Without its quotes.
    value: &'a [u8],
    is_quoted: bool,
    is_encoded: bool,
}

/// A name ends at the first `=` or `colon`.
fn pairs(comment: &[u8], colon: u8) -> impl Iterator<Item = Pair<'_>> {
    let mut rest = match comment.trim_ascii() {
        [b'{', inside @ .., b'}'] => inside,
        whole => whole,
    };
    core::iter::from_fn(move || {
        let (name, separator, text) = loop {
            match rest.split_at(memchr3(b'=', colon, b',', rest)?) {
                (name, [separator, text @ ..]) if *separator != b',' => break (name, *separator, text),
                (_, comma) => rest = after(comma, 1),
            }
        };
        let (value, is_quoted);
        (value, rest, is_quoted) = match text.trim_ascii_start() {
            [quote @ (b'\'' | b'"'), inside @ ..] => {
                let (value, rest) = inside.split_at(closing_quote(inside, *quote)?);
                (value, after(rest, 1), true)
            }
            bare => {
                let (value, rest) = bare.split_at(memchr(b',', bare).unwrap_or(bare.len()));
                (value.trim_ascii_end(), rest, false)
            }
        };
        Some(Pair { name, value, is_quoted, is_encoded: separator == b'=' })
    })
}

/// Some libraries do not escape a quote in a value, so only one before a comma, a space or the end counts.
fn closing_quote(text: &[u8], quote: u8) -> Option<usize> {
    let mut position = 0;
    loop {
        position += memchr2(quote, b'\\', after(text, position))?;
        position += match after(text, position) {
            [b'\\', ..] => 2,
            [_, next, ..] if *next != b',' && !is_space(*next) => 1,
            _ => return Some(position),
        };
    }
}

fn is_key(name: &[u8], key: &[u8]) -> bool {
    let ([b'"', name @ .., b'"'] | name) = name.trim_ascii();
    match name.len() > key.len() && name.contains(&b'%') {
        true => decode(name, false)
            .map(|byte| byte.to_ascii_lowercase())
            .eq(key.iter().map(u8::to_ascii_lowercase)),
        false => name.eq_ignore_ascii_case(key),
    }
}

/// Leaves out the first of two percent signs. Between quotes it also leaves out backslashes, which escape a quote: one that is
/// meant is percent-encoded.
fn decode(text: &[u8], is_quoted: bool) -> impl Iterator<Item = u8> {
    let mut rest = Some(text);
    let parts = core::iter::from_fn(move || {
        let text = rest?;
        let end = (0..text.len()).find(|&at| match after(text, at) {
            [b'\\', ..] => is_quoted,
            tail => tail.starts_with(b"%%"),
        });
        rest = end.map(|end| after(text, end + 1));
        text.get(..end.unwrap_or(text.len()))
    });
    parts.flat_map(percent_decode)
}

/// The last first.
fn trailing(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    core::iter::from_fn(move || {
        let end = text.iter().rposition(|&byte| byte != b';' && !is_space(byte))?;
        let inside = text.get(..=end)?.strip_suffix(b"*/")?;
        let comment;
        (text, comment) = inside.split_at(memmem::rfind(inside, b"/*")?);
        Some(after(comment, 2))
    })
}

fn leading(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    core::iter::from_fn(move || {
        let inside = text.trim_ascii_start().strip_prefix(b"/*")?;
        let (comment, rest) = inside.split_at(memmem::find(inside, b"*/")?);
        text = after(rest, 2);
        Some(comment)
    })
}
