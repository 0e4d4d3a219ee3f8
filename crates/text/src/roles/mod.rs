//! Tells what each token is for: which are literals, and which only look like one.
//!
//! Each recogniser follows the tokens with a little state, and finds one thing. A number is hidden unless one of them is
//! sure that it is no literal.

mod names;
mod piece;
mod positions;
mod types;
mod unquoted;

use names::Names;
pub use piece::{Context, Piece, Role};
use positions::Positions;
use types::Types;
use unquoted::{Unquoted, Value};

use crate::tokens::{Kind, Token, Tokens};

pub struct Pieces<'a> {
    tokens: Tokens<'a>,
    previous: Token<'a>,
    unquoted: Unquoted,
    names: Names,
    positions: Positions,
    types: Types,
}

impl<'a> Pieces<'a> {
    pub fn new(tokens: Tokens<'a>) -> Self {
        Self {
            tokens,
            previous: Token { kind: Kind::Symbol, text: b";", start: 0, is_spaced: false, is_open: false },
            unquoted: Unquoted::default(),
            names: Names::default(),
            positions: Positions::default(),
            types: Types::default(),
        }
    }

    fn role_in(&mut self, context: &Context) -> Role {
        let Context { previous, token, following } = context;
        let is_made_up = self.names.take(context);
        if let Some(role) = self.types.take(context) {
            return role;
        }
        let is_position = self.positions.take(context);
        let is_signed = |next: Token| next.kind == Kind::Number;
        match token.kind {
            Kind::String | Kind::Number if !is_position => Role::Literal,
            Kind::Parameter => Role::Parameter,
            _ if is_made_up => Role::MadeUpName,
            _ if token.is_any(&["null", "default"]) && previous.precedes_operand() => Role::NullOrDefault,
            _ if token.is_any(&["-", "+"])
                && previous.precedes_operand()
                && following.peek().is_some_and(is_signed) =>
            {
                Role::Sign
            }
            _ => Role::Other,
        }
    }
}

impl<'a> Iterator for Pieces<'a> {
    type Item = Piece<'a>;

    fn next(&mut self) -> Option<Piece<'a>> {
        let token = self.tokens.next()?;
        let value = self.unquoted.take(&token, &mut self.tokens);
        let mut context = Context { previous: self.previous, token, following: self.tokens };
        if token.kind == Kind::Word && self.previous.text == b"." {
            context.token = Token { kind: Kind::QuotedName, text: b"", ..token };
        }
        self.previous = context.token;
        let role = match value {
            Some(Value::Setting) => Role::Setting,
            Some(_) => Role::Literal,
            None => self.role_in(&context),
        };
        Some(Piece { token, role, context })
    }
}
