//! Finds the numbers that stand for output columns, as in `GROUP BY 1`, `ORDER BY 2 DESC` and `DISTINCT ON (1)`.
//!
//! Such a number is a whole item of a query's own clause. In `ORDER BY x = 5` it is a literal, and so it is in the `ORDER BY`
//! of an aggregate or a window.

use super::piece::Context;
use crate::tokens::Tokens;

const MOST_COLUMNS: u32 = 1664;
/// How many tokens are read in search of a closing parenthesis.
const LOOKAHEAD: usize = 128;
/// In deeper brackets, every number is a literal.
const DEPTH: usize = 32;

/// What the present token is in, within its innermost brackets.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Clause {
    /// A query, but none of the clauses below.
    #[default]
    Query,
    /// `ORDER BY` or `DISTINCT ON`.
    Sorting,
    /// `GROUP BY` or `GROUPING SETS`.
    Grouping,
    /// `ROLLUP`, `CUBE`, or plain parentheses around columns to group by.
    Columns,
    Expression,
}

#[derive(Default)]
pub struct Positions {
    clauses: [Clause; DEPTH],
    depth: usize,
    is_at_item: bool,
    /// What the next token begins, which is a parenthesis.
    opening: Option<Clause>,
}

impl Positions {
    /// Whether the token is such a number.
    pub fn take(&mut self, context: &Context) -> bool {
        let Context { previous, token, mut following } = *context;
        let clause = self.clauses.get(self.depth).copied().unwrap_or(Clause::Expression);
        let was_at_item = core::mem::take(&mut self.is_at_item);
        let opening = self.opening.take();
        let is_grouping = was_at_item && matches!(clause, Clause::Grouping | Clause::Columns);
        match token.text {
            b"(" | b"[" => {
                let is_columns = || is_grouping && token.text == b"(" && closes_at_end_of_item(following);
                self.depth += 1;
                self.begin(
                    opening
                        .unwrap_or_else(|| if is_columns() { Clause::Columns } else { Clause::Expression }),
                );
            }
            b")" | b"]" => self.depth = self.depth.saturating_sub(1),
            b"," => self.begin(clause),
            b";" => self.begin(Clause::Query),
            _ if !token.is_name() => {
                return was_at_item && token.is_integer_up_to(MOST_COLUMNS) && ends_item(following);
            }
            _ if token.is_any(&["select", "union", "intersect", "except"]) => self.begin(Clause::Query),
            _ if clause == Clause::Expression => {}
            _ if token.is_any(&["by"]) && previous.is_any(&["order"]) => self.begin(Clause::Sorting),
            _ if token.is_any(&["by"]) && previous.is_any(&["group"]) => self.begin(Clause::Grouping),
            _ if token.is_any(&["on"]) && previous.is_any(&["distinct"]) && following.take_symbol(b'(') => {
                self.opening = Some(Clause::Sorting);
            }
            _ if token.begins_clause() => self.begin(Clause::Query),
            _ if !was_at_item || clause != Clause::Grouping => {}
            _ if token.is_any(&["all", "distinct", "grouping"]) => {
                self.is_at_item = !token.is_any(&["grouping"]) || following.is_before_any(&["sets"]);
            }
            _ if token.is_any(&["rollup", "cube", "sets"]) && following.take_symbol(b'(') => {
                // `sets(5)` is a function's call, and so is `cube(5)` as a part of an expression.
                self.opening = match token.is_any(&["sets"]) {
                    true => previous.is_any(&["grouping"]).then_some(Clause::Grouping),
                    false => closes_at_end_of_item(following).then_some(Clause::Columns),
                };
            }
            _ => {}
        }
        false
    }

    /// Begins a clause, or its next item.
    fn begin(&mut self, clause: Clause) {
        if let Some(place) = self.clauses.get_mut(self.depth) {
            *place = clause;
            self.is_at_item = !matches!(clause, Clause::Query | Clause::Expression);
        }
    }
}

fn ends_item(following: Tokens) -> bool {
    following.peek().is_none_or(|next| {
        next.is_any(&[",", ")", ";", "asc", "desc", "nulls", "using"]) || next.begins_clause()
    })
}

/// Tells `GROUP BY (1, 2)` from `GROUP BY (1, 2) = x`. `inside` follows the opening parenthesis.
fn closes_at_end_of_item(mut inside: Tokens) -> bool {
    let mut depth = 1;
    let is_closed = inside.by_ref().take(LOOKAHEAD).any(|token| {
        depth += i32::from(token.text == b"(") - i32::from(token.text == b")");
        depth == 0
    });
    is_closed && ends_item(inside)
}
