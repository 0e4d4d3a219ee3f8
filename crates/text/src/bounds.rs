//! Where a statement lies in a text, when the server has not said so.

use memchr::memchr;

use crate::tokens::{EXAMINED_BYTES, Token, Tokens, after, is_space, skip};

/// Around one query, as in `EXPLAIN DECLARE c CURSOR FOR`.
pub const MOST_WRAPPERS: usize = 2;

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

/// A command that has another statement inside it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wrapper {
    /// The statement is analysed along with the command.
    Analysing,
    /// The statement is analysed only when the command runs.
    Deferring,
}

/// The query inside `EXPLAIN`, `PREPARE`, `DECLARE`, `COPY`, `CREATE TABLE AS` or `CREATE MATERIALIZED VIEW`. Its id is
/// that of the same query by itself.
pub fn without_wrapper(mut text: &[u8]) -> &[u8] {
    for _ in 0..MOST_WRAPPERS {
        text = unwrap_once(text).map_or(text, |(_, inner)| inner);
    }
    Tokens::new(text, true).peek().map_or(text, |first| after(text, first.start))
}

pub fn unwrap_once(text: &[u8]) -> Option<(Wrapper, &[u8])> {
    let mut tokens = Tokens::new(text.get(..EXAMINED_BYTES).unwrap_or(text), true);
    let first = tokens.next()?;
    let (wrapper, end) = if first.is_any(&["explain"]) {
        while tokens.take_any(&["analyze", "analyse", "verbose"]) {}
        let mut options = tokens;
        if options.take_any(&["("]) && !options.take_any(&["(", "select", "with", "values", "table"]) {
            outside_parentheses(&mut tokens, |token| token.text == b")");
        }
        (Wrapper::Analysing, text.len())
    } else if first.is_any(&["prepare"]) {
        tokens.next();
        outside_parentheses(&mut tokens, |token| token.is_any(&["as"]))?;
        (Wrapper::Deferring, text.len())
    } else if first.is_any(&["declare"]) {
        outside_parentheses(&mut tokens, |token| token.is_any(&["for"]))?;
        (Wrapper::Analysing, text.len())
    } else if first.is_any(&["copy"]) {
        let mut to_end = tokens;
        tokens.take_symbol(b'(').then_some(())?;
        (Wrapper::Deferring, outside_parentheses(&mut to_end, |token| token.text == b")")?)
    } else {
        first.is_any(&["create"]).then_some(())?;
        while tokens.take_any(&["global", "local", "temp", "temporary", "unlogged"]) {}
        tokens.take_any(&["table", "materialized"]).then_some(())?;
        outside_parentheses(&mut tokens, |token| token.is_any(&["as"]))?;
        (Wrapper::Analysing, start_of_with_data(tokens).unwrap_or(text.len()))
    };
    Some((wrapper, text.get(tokens.peek()?.start..end)?.trim_ascii_end()))
}

/// `WITH [NO] DATA` can end the command. A query's own `WITH data AS` goes on.
fn start_of_with_data(mut tokens: Tokens) -> Option<usize> {
    loop {
        let start = tokens.find(|token| token.is_any(&["with"]))?.start;
        tokens.take_any(&["no"]);
        if tokens.take_any(&["data"]) && tokens.peek().is_none_or(|next| next.text == b";") {
            return Some(start);
        }
    }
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
