//! Where a statement lies in a text, when the server has not said so.

use memchr::memchr;

use crate::tokens::{EXAMINED_BYTES, Token, Tokens, after, is_space, skip};

/// Up to the semicolon that ends it. The last statement also has the comments that follow that.
pub fn first_statement(text: &[u8]) -> &[u8] {
    let text = after(text, skip(text, 0, |byte| byte == b';' || is_space(byte)));
    let examined = text.get(..EXAMINED_BYTES).unwrap_or(text);
    if memchr(b';', examined)
        .is_none_or(|at| after(examined, at).iter().all(|&byte| byte == b';' || is_space(byte)))
    {
        return text;
    }
    let mut tokens = Tokens::new(examined, true);
    match outside_parentheses(&mut tokens, |token| token.text == b";") {
        Some(end) if tokens.any(|token| token.text != b";") => text.get(..end).unwrap_or(text),
        _ => text,
    }
}

/// The query inside `EXPLAIN` or `PREPARE`. Its id is that of the same query by itself.
pub fn without_wrapper(text: &[u8]) -> &[u8] {
    let mut tokens = Tokens::new(text.get(..EXAMINED_BYTES).unwrap_or(text), true);
    if tokens.take_any(&["prepare"]) {
        tokens.next();
        outside_parentheses(&mut tokens, |token| token.is_any(&["as"]));
    } else if tokens.take_any(&["explain"]) {
        while tokens.take_any(&["analyze", "analyse", "verbose"]) {}
        let mut options = tokens;
        if options.take_any(&["("]) && !options.take_any(&["(", "select", "with", "values", "table"]) {
            outside_parentheses(&mut tokens, |token| token.text == b")");
        }
    }
    tokens.peek().map_or(text, |first| after(text, first.start))
}

/// The start of the first such token.
fn outside_parentheses(tokens: &mut Tokens, is_wanted: impl Fn(&Token) -> bool) -> Option<usize> {
    let mut depth = 0_usize;
    let found = tokens.find(|token| {
        match token.text {
            b"(" => depth += 1,
            b")" => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && is_wanted(token)
    });
    found.map(|token| token.start)
}
