//! Finds the lists to shorten, so that a statement has one text however many values an application puts in it.
//!
//! A *run* is a series of neighbouring items that have one shape. One of them is kept, and the others become `...`.
//!
//! | Items | Shortened | Example |
//! | --- | --- | --- |
//! | Of `IN`, `ARRAY` or `VALUES` | from 2 on | `VALUES ($1, $2), ...` |
//! | Joined by `OR` | from 2 on | `(a = $1 AND b = $2) OR ...` |
//! | Branches of `CASE` | from 2 on | `CASE WHEN id = $1 THEN $2 WHEN ... END` |
//! | Of a select list | never | |
//! | Any others between commas, if they have constants | from 11 on | `f($1, ...)` |
//!
//! This file follows the brackets and keywords that delimit items. `shape.rs` says which items are alike, `runs.rs` counts
//! them, and `cuts.rs` holds the result.

mod cuts;
mod runs;
mod shape;

pub use cuts::{Cuts, Zone};
use runs::{Joint, Runs};
use shape::{Form, Item};

use crate::roles::{Context, Piece, Pieces, Role};
use crate::tokens::Kind;

/// Nothing in deeper brackets is shortened.
const DEPTH: usize = 32;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Bracket {
    #[default]
    Plain,
    Subscript,
    /// A row of `VALUES`.
    Row,
    In,
    Array,
    Cast,
    /// From `CASE` to `END`.
    Case,
}

/// What has been read inside one pair of brackets.
#[derive(Clone, Copy, Default)]
struct Level {
    bracket: Bracket,
    start: usize,
    /// The items between commas, or the branches of `CASE`.
    items: Runs,
    /// The operands of `OR` within the present item.
    operands: Runs,
    follows_constant: bool,
    is_in_values: bool,
    follows_then: bool,
}

/// Nothing from `doubt_from` on is read.
pub fn find(pieces: Pieces, doubt_from: Option<usize>, cuts: &mut Cuts) {
    let mut finder =
        Finder { levels: [Level::new(Bracket::Plain, 0); DEPTH], depth: 0, excess_depth: 0, cuts };
    for piece in pieces.take_while(|piece| doubt_from.is_none_or(|doubt| piece.token.start < doubt)) {
        finder.take(&piece);
    }
    if doubt_from.is_some() {
        // A text that breaks off in a long list should not show where in an item that happened.
        let open = finder.levels.iter().take(finder.depth + 1);
        open.flat_map(|level| [&level.items, &level.operands])
            .any(|runs| runs.drop_all_that_follows(finder.cuts));
    } else {
        (0..=finder.depth).for_each(|_| finder.close(0));
    }
    finder.cuts.finish();
}

struct Finder<'a> {
    levels: [Level; DEPTH],
    depth: usize,
    /// Open brackets for which there is no level.
    excess_depth: usize,
    cuts: &'a mut Cuts,
}

impl Finder<'_> {
    fn take(&mut self, piece: &Piece) {
        let Context { previous, token, .. } = piece.context;
        let Some(level) = self.levels.get_mut(self.depth) else { return };
        let is_opening = token.is_any(&["(", "["]) || token.is_any(&["case"]) && !previous.is_any(&["as"]);
        let is_closing = token.is_any(&[")", "]"]);
        if piece.role != Role::Other {
            level.add(piece);
        } else if self.excess_depth > 0 || is_opening && self.depth + 1 == DEPTH {
            self.excess_depth += usize::from(token.is_any(&["(", "["]));
            self.excess_depth -= usize::from(is_closing);
            level.add(piece);
        } else if is_opening {
            let bracket = match token.text {
                b"(" if previous.is_any(&["in"]) => Bracket::In,
                b"(" if previous.is_any(&["cast"]) => Bracket::Cast,
                b"[" if previous.is_any(&["array"]) => Bracket::Array,
                b"[" if level.bracket == Bracket::Array && previous.is_any(&["[", ","]) => Bracket::Array,
                b"(" if level.is_in_values => Bracket::Row,
                b"(" => Bracket::Plain,
                b"[" => Bracket::Subscript,
                _ => Bracket::Case,
            };
            self.depth += 1;
            self.levels
                .get_mut(self.depth)
                .into_iter()
                .for_each(|level| *level = Level::new(bracket, token.start));
        } else if self.depth > 0 && (is_closing || level.bracket == Bracket::Case && token.is_any(&["end"])) {
            self.close(token.end());
        } else {
            level.take(piece, self.cuts);
        }
    }

    /// Ends the innermost level, which becomes a part of the item around it.
    fn close(&mut self, end: usize) {
        let Some(level) = self.levels.get_mut(self.depth) else { return };
        level.end_clause(self.cuts);
        let inside = level.items.take_whole();
        let is_constant =
            matches!(level.bracket, Bracket::Array | Bracket::Cast) && inside.is_constant_or_empty();
        let whole =
            inside.enclosed(level.start..end.max(inside.end), (!is_constant).then_some(level.bracket as u8));
        let form = match level.bracket {
            Bracket::Plain => inside.form.in_parentheses(),
            Bracket::Array | Bracket::Cast => inside.form.in_array_or_cast(),
            _ => Form::Other,
        };
        if let Some(outer) = self.depth.checked_sub(1).and_then(|depth| self.levels.get_mut(depth)) {
            outer.operands.item.append(Item { form, ..whole });
            outer.follows_constant = is_constant;
            self.depth -= 1;
        }
    }
}

impl Level {
    fn new(bracket: Bracket, start: usize) -> Self {
        let joint = match bracket {
            Bracket::In | Bracket::Array => Joint::List,
            _ => Joint::Fields,
        };
        Self { bracket, start, items: Runs::new(joint), operands: Runs::new(Joint::Or), ..Self::default() }
    }

    /// Takes a token that is no bracket, and may end an item.
    fn take(&mut self, piece: &Piece, cuts: &mut Cuts) {
        let Context { token, following, .. } = piece.context;
        if token.text == b"," && self.bracket != Bracket::Case {
            self.end_item(cuts);
        } else if token.kind != Kind::Word && token.text != b";" {
            self.add(piece);
        } else if token.is_any(&["values"]) && following.is_before_any(&["("]) {
            self.begin_clause(piece, Joint::List, cuts);
            self.is_in_values = true;
        } else if self.is_ended_by(&piece.context) {
            let joint = if token.is_any(&["select", "distinct"]) { Joint::Columns } else { Joint::Fields };
            self.begin_clause(piece, joint, cuts);
        } else if token.is_any(&["when"]) && self.bracket == Bracket::Case {
            // What stands between `CASE` and the first `WHEN` is no branch.
            match self.items.joint {
                Joint::When => self.end_item(cuts),
                _ => self.begin_clause(piece, Joint::When, cuts),
            }
        } else if token.is_any(&["or"]) {
            self.operands.end_item(cuts);
            self.follows_constant = false;
        } else if token.is_any(&["then", "as", "asc", "desc"]) {
            self.end_operands(cuts);
            self.items.item.append(Item::of_syntax(piece));
            self.follows_then = self.bracket == Bracket::Case && token.is_any(&["then"]);
        } else {
            self.add(piece);
        }
    }

    /// Whether this word or semicolon ends the present list.
    fn is_ended_by(&self, context: &Context) -> bool {
        let Context { previous, token, following } = context;
        match self.items.joint {
            _ if self.is_in_values || token.is_any(&[";", "select"]) => true,
            Joint::List => false,
            _ if self.bracket == Bracket::Case => token.is_any(&["else"]),
            // `IS DISTINCT FROM` is an operator, and `left()` is a function.
            _ if token.is_any(&["from"]) => !previous.is_any(&["distinct"]),
            _ if token.is_any(&["distinct"]) => previous.is_any(&["select"]),
            _ if token.is_any(&["left", "right"]) => !following.is_before_any(&["("]),
            _ => {
                token.begins_clause()
                    || token.is_any(&["by", "join", "inner", "full", "cross", "natural", "when"])
            }
        }
    }

    fn add(&mut self, piece: &Piece) {
        let is_constant =
            piece.role.is_hidden() || matches!(piece.role, Role::Parameter | Role::NullOrDefault);
        let is_cast_of_constant = piece.role == Role::Cast && self.follows_constant;
        self.operands.item.append(match piece.role {
            _ if is_constant => Item::of_constant(piece),
            Role::Sign => Item::of_sign(piece),
            _ if is_cast_of_constant || piece.role == Role::TypeOfLiteral => Item::of_type(piece),
            // The brackets that follow these words stand for them.
            _ if piece.context.token.is_any(&["array", "cast"]) => Item::of_type(piece),
            _ => Item::of_operand(piece),
        });
        self.follows_constant = is_constant || is_cast_of_constant;
    }

    fn end_operands(&mut self, cuts: &mut Cuts) {
        self.operands.end_item(cuts);
        self.operands.end_list(cuts);
        let whole = self.operands.take_whole();
        let is_data = core::mem::take(&mut self.follows_then) || self.bracket == Bracket::Row;
        self.items.item.append(if is_data { whole.in_place_of_data() } else { whole });
        self.follows_constant = false;
    }

    fn end_item(&mut self, cuts: &mut Cuts) {
        self.end_operands(cuts);
        self.items.end_item(cuts);
    }

    fn end_clause(&mut self, cuts: &mut Cuts) {
        self.end_item(cuts);
        self.items.end_list(cuts);
    }

    fn begin_clause(&mut self, keyword: &Piece, joint: Joint, cuts: &mut Cuts) {
        if keyword.context.token.is_any(&["select", "values"]) && self.bracket == Bracket::In {
            // It is a subquery, and what came before was no list.
            self.items.joint = Joint::Fields;
        }
        self.end_clause(cuts);
        self.items.begin_list(Item::of_syntax(keyword), joint);
        self.is_in_values = false;
    }
}
