//! A token with its role and its neighbours.

use crate::tokens::{Token, Tokens};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Literal,
    /// A literal that is the value of a setting.
    Setting,
    /// The name of a savepoint, a cursor or a prepared statement.
    MadeUpName,
    Parameter,
    /// One of these keywords in the place of a value.
    NullOrDefault,
    /// The sign of a number. Before a parameter it is an operator, and no part of the data.
    Sign,
    /// A part of `::type`, or of the `AS type` in `CAST`.
    Cast,
    /// A part of the type in `DATE '2020-01-01'`.
    TypeOfLiteral,
    Other,
}

impl Role {
    /// Whether a placeholder is always written in its place.
    pub fn is_hidden(self) -> bool {
        matches!(self, Self::Literal | Self::Setting | Self::MadeUpName)
    }
}

/// A token with its role. A value without quotes is one piece, of which `token` is the start.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub token: Token<'a>,
    pub role: Role,
    pub context: Context<'a>,
}

/// A token among its neighbours. A word after a dot is never a keyword, so it appears here as a quoted name with no text.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// A semicolon at the start of the text.
    pub previous: Token<'a>,
    pub token: Token<'a>,
    pub following: Tokens<'a>,
}
