//! Reads sqlcommenter's comments: `/*route='%2Fcart',action='show'*/`, at either end of a statement.

use memchr::memmem;
use percent_encoding::percent_decode;

use crate::tokens::{after, is_space};

/// The bytes of the value for `key`, which is found in any letter case. Only the comments are read.
pub fn comment_value<'a>(statement: &'a [u8], key: &[u8]) -> Option<impl Iterator<Item = u8> + use<'a>> {
    let mut pairs =
        trailing(statement).chain(leading(statement)).flat_map(|comment| comment.split(|&byte| byte == b','));
    let value = pairs.find_map(|pair| {
        let (name, value) = pair.split_at(pair.iter().position(|&byte| byte == b'=')?);
        let name = percent_decode(name.trim_ascii()).map(|byte| byte.to_ascii_lowercase());
        name.eq(key.iter().map(u8::to_ascii_lowercase)).then_some(())?;
        after(value, 1).trim_ascii().strip_prefix(b"'")?.strip_suffix(b"'")
    })?;
    // A backslash escapes a quote. One that is meant is percent-encoded.
    Some(value.split(|&byte| byte == b'\\').flat_map(percent_decode))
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
