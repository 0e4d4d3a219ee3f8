//! A statement without its literals and comments.

use crate::lists::{self, Cuts, Zone};
use crate::numbering::Numbering;
use crate::output::Output;
use crate::roles::{Pieces, Role};
use crate::tokens::{EXAMINED_BYTES, Kind, Token, Tokens, is_space};

/// The most that [`normalise`] writes.
pub const NORMALISED_BYTES: usize = 16 << 10;

/// Writes `text` with each literal and made-up name as `$n`, numbered after its own parameters, and one space for each run
/// of white space and comments. Of a list of items of one shape, one item is left, and `, ...`. If any list was
/// shortened, the parameters are numbered anew too. It ends at a whole token, and so at a whole character.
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
    let tokens = Tokens::new(examined, standard_conforming_strings.unwrap_or(true));
    let survey = Survey::new(tokens, standard_conforming_strings.is_none(), examined.len() < text.len());
    let mut cuts = Cuts::default();
    if survey.may_have_list {
        lists::find(Pieces::new(tokens), survey.doubt_from, &mut cuts);
    }
    let room = buffer.len().min(NORMALISED_BYTES);
    let mut output = Output::new(buffer.get_mut(..room).unwrap_or_default());
    write(Pieces::new(tokens), &survey, &mut cuts, &mut output);
    output.finish()
}

fn write(mut pieces: Pieces, survey: &Survey, cuts: &mut Cuts, output: &mut Output) {
    let is_shortened = !cuts.is_empty();
    let mut numbering = Numbering::after(if is_shortened { 0 } else { survey.last_parameter });
    let mut spacing = Spacing::default();
    while let Some(piece) = pieces.next().filter(|_| !output.is_full) {
        let token = piece.token;
        while let Some(ellipsis) = cuts.take_ellipsis_before(token.start) {
            output.push(ellipsis);
            spacing = Spacing { last: b"...", ..Spacing::default() };
        }
        let zone = cuts.zone_at(token.start);
        let is_doubtful = survey.doubt_from.is_some_and(|start| token.start >= start);
        if zone == Zone::Dropped && is_doubtful {
            break;
        }
        if zone == Zone::Dropped || zone == Zone::Kept && piece.role == Role::Sign {
            spacing.skip(&token);
            continue;
        }
        if spacing.is_wanted_before(&token, zone) {
            output.separate();
        }
        if is_doubtful {
            output.push_placeholder(numbering.next_number());
            return output.push(b" ...");
        }
        match piece.role {
            role if role.is_hidden() => output.push_placeholder(numbering.next_number()),
            Role::NullOrDefault if zone == Zone::Kept => output.push_placeholder(numbering.next_number()),
            Role::Parameter if is_shortened => {
                output.push_placeholder(numbering.of_parameter(parameter_number(&token)))
            }
            _ => output.push(token.text),
        }
    }
    while let Some(ellipsis) = cuts.take_ellipsis_before(usize::MAX) {
        output.push(ellipsis);
    }
}

/// Spaces are the statement's own, except beside the brackets and commas of a shortened list. There they can depend on the
/// data: psycopg puts a space before a negative number.
#[derive(Default)]
struct Spacing<'a> {
    /// The last token that was written.
    last: &'a [u8],
    follows_word: bool,
    /// Whether a space came before the first token that has been skipped since.
    before_skipped: Option<bool>,
}

impl<'a> Spacing<'a> {
    fn skip(&mut self, token: &Token) {
        self.before_skipped.get_or_insert(token.is_spaced || self.follows_word);
    }

    fn is_wanted_before(&mut self, token: &Token<'a>, zone: Zone) -> bool {
        let is_in_list = zone == Zone::Kept || self.last == b"...";
        let is_wanted = match (self.last, token.text) {
            (b"(" | b"[", _) | (_, b")" | b"]" | b",") if is_in_list => false,
            (b",", _) if is_in_list => true,
            _ => self.before_skipped.unwrap_or(token.is_spaced),
        };
        *self = Self { last: token.text, follows_word: token.kind == Kind::Word, before_skipped: None };
        is_wanted
    }
}

/// What must be known of the whole text before its start can be written.
struct Survey {
    last_parameter: u32,
    may_have_list: bool,
    /// From here on it is not certain what is inside a literal.
    doubt_from: Option<usize>,
}

impl Survey {
    fn new(mut tokens: Tokens, is_reading_unknown: bool, is_cut: bool) -> Self {
        let (mut last_parameter, mut first_string, mut first_name, mut last_token) = (0, None, None, None);
        let (mut doubt_from, mut may_have_list) = (None, false);
        while let Some(token) = tokens.next() {
            last_token = Some(token.start);
            may_have_list |= token.is_any(&[",", "or", "when"]);
            match token.kind {
                Kind::Parameter => last_parameter = last_parameter.max(parameter_number(&token)),
                Kind::String => _ = first_string.get_or_insert(token.start),
                Kind::QuotedName => _ = first_name.get_or_insert(token.start),
                _ => {}
            }
            let is_bare_uri = token.text == b":" && tokens.rest().starts_with(b"//");
            let doubt = if token.is_open && is_cut && !is_reading_unknown {
                // The server found its end, beyond what is examined here.
                Some(token.start)
            } else if token.is_open {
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
        Self { last_parameter, may_have_list, doubt_from: doubt_from.or(last_token.filter(|_| is_cut)) }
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
