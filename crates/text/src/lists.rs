//! Finds long lists of constants, or of rows of constants.

use core::ops::Range;

use crate::tokens::{Kind, Token, Tokens};

const LONGEST_WHOLE: usize = 10;
const KEPT_ITEMS: usize = 3;

pub fn begins_list(token: &Token) -> bool {
    token.is_any(&["(", "[", "values"])
}

/// The bytes to leave out of the list that `tokens` begins with, if that is long.
pub fn excess(mut tokens: Tokens) -> Option<Range<usize>> {
    let (mut items, mut excess) = (0, 0..0);
    while take_item(&mut tokens) {
        items += 1;
        excess.end = tokens.position;
        if items == KEPT_ITEMS {
            excess.start = tokens.position;
        }
        if !tokens.take_symbol(b',') {
            break;
        }
    }
    (items > LONGEST_WHOLE).then_some(excess)
}

fn take_item(tokens: &mut Tokens) -> bool {
    if !tokens.take_symbol(b'(') {
        return take_constant(tokens) && tokens.peek().is_none_or(|next| next.is_any(&[",", ")", "]"]));
    }
    while take_constant(tokens) {
        if !tokens.take_symbol(b',') {
            return tokens.take_symbol(b')');
        }
    }
    false
}

/// With its sign and its cast.
fn take_constant(tokens: &mut Tokens) -> bool {
    _ = tokens.take_symbol(b'-') || tokens.take_symbol(b'+');
    let is_constant = |token: &Token| {
        matches!(token.kind, Kind::String | Kind::Number | Kind::Parameter)
            || token.is_any(&["null", "true", "false", "default"])
    };
    tokens.take_if(is_constant)
        && (!tokens.take_symbol(b':')
            || tokens.take_symbol(b':') && tokens.take_if(|name| name.kind == Kind::Word))
}
