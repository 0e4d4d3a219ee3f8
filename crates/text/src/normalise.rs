//! A statement without its literals and comments.

use core::ops::Range;

use crate::lists;
use crate::output::Output;
use crate::tokens::{EXAMINED_BYTES, Kind, Token, Tokens, is_space};
use crate::unquoted::Unquoted;

/// The most that [`normalise`] writes.
pub const NORMALISED_BYTES: usize = 16 << 10;

/// Writes `text` with each literal as `$n`, numbered after its own parameters, and one space for each run
/// of white space and comments. Of more than ten constants or rows in a list, three are left, and `, ...`.
/// It ends at a whole token, and so at a whole character.
///
/// Where quotes do not pair up, any word may be part of a literal, so the text ends early with `$n ...`.
/// Pass `None` for a text of which it is not known how the server read it, or whether it could. That also
/// ends at a string that the setting would change, or that seems to close too early, as `'a'b'c'` does.
pub fn normalise<'a>(
    text: &[u8],
    standard_conforming_strings: Option<bool>,
    buffer: &'a mut [u8],
) -> &'a [u8] {
    let examined = text.get(..EXAMINED_BYTES).unwrap_or(text);
    let mut tokens = Tokens::new(examined, standard_conforming_strings.unwrap_or(true));
    let survey = Survey::new(tokens, standard_conforming_strings.is_none(), examined.len() < text.len());
    let room = buffer.len().min(NORMALISED_BYTES);
    let mut output = Output::new(buffer.get_mut(..room).unwrap_or_default());

    let (mut number, mut unquoted) = (u64::from(survey.last_parameter), Unquoted::default());
    // That of a list of rows, and that of one of its rows.
    let mut excesses: [Option<Range<usize>>; 2] = [None, None];
    while let Some(token) = tokens.next().filter(|_| !output.is_full) {
        if token.is_spaced {
            output.separate();
        }
        let is_doubtful = survey.doubt_from.is_some_and(|start| token.start >= start);
        if is_doubtful
            || unquoted.take(&token, &mut tokens).is_some()
            || matches!(token.kind, Kind::String | Kind::Number)
        {
            number += 1;
            output.push_placeholder(number);
        } else {
            output.push(token.text);
        }
        if is_doubtful {
            output.push(b" ...");
            break;
        }
        if let Some(excess) =
            excesses.iter_mut().find_map(|excess| excess.take_if(|it| it.start <= tokens.position))
        {
            output.push(b", ...");
            tokens.position = tokens.position.max(excess.end);
        } else if lists::begins_list(&token)
            && let Some(free) = excesses.iter_mut().find(|excess| excess.is_none())
        {
            *free = lists::excess(tokens);
        }
    }
    output.finish()
}

/// What must be known of the whole text before its start can be written.
struct Survey {
    last_parameter: u32,
    /// From here on it is not certain what is inside a literal.
    doubt_from: Option<usize>,
}

impl Survey {
    fn new(mut tokens: Tokens, is_reading_unknown: bool, is_cut: bool) -> Self {
        let (mut last_parameter, mut first_string, mut first_name, mut last_token) = (0, None, None, None);
        let mut doubt_from = None;
        while let Some(token) = tokens.next() {
            last_token = Some(token.start);
            match token.kind {
                Kind::Parameter => last_parameter = last_parameter.max(parameter_number(&token)),
                Kind::String => _ = first_string.get_or_insert(token.start),
                Kind::QuotedName => _ = first_name.get_or_insert(token.start),
                _ => {}
            }
            let is_bare_uri = token.text == b":" && tokens.rest().starts_with(b"//");
            let doubt = if token.is_open {
                // Any quote before it may be the stray one.
                let name = first_name.filter(|_| token.kind == Kind::QuotedName);
                [first_string, name, Some(token.start)].into_iter().flatten().min()
            } else {
                let is_odd =
                    is_reading_unknown && token.kind == Kind::String && may_go_on(&token, tokens.rest());
                (is_bare_uri || is_odd).then_some(token.start)
            };
            doubt_from = doubt_from.into_iter().chain(doubt).min();
        }
        Self { last_parameter, doubt_from: doubt_from.or(last_token.filter(|_| is_cut)) }
    }
}

fn parameter_number(parameter: &Token) -> u32 {
    let digits = parameter.text.iter().filter_map(|&byte| char::from(byte).to_digit(10));
    digits.fold(0, |number: u32, digit| number.saturating_mul(10).saturating_add(digit))
}

/// Whether a string that was read with `standard_conforming_strings` on may have been meant to be longer.
fn may_go_on(string: &Token, following: &[u8]) -> bool {
    let obeys_setting = matches!(string.text, [b'\'' | b'n' | b'N', ..]);
    obeys_setting && string.text.windows(2).any(|pair| pair == br"\'")
        || following.first().is_some_and(|&byte| !is_space(byte) && !b",;:)]|=<>+-/".contains(&byte))
}
