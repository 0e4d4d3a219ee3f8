//! The shape of an item: a hash of its tokens, in which nothing depends on the data.
//!
//! All of these have the shape of a constant: `1`, `-1`, `$1`, `NULL`, `DEFAULT`, `'x'::date`, `DATE 'x'`,
//! `CAST('x' AS date)` and `ARRAY[1, 2]`. Drivers write a bare `NULL` in the place of any of them.
//!
//! They do so for `f(1, 2)` and `('{}')::jsonb` too. But `f(1) OR g(2)` is no list, so those have a constant's shape only
//! where data is expected: see [`Item::in_place_of_data`].

use core::ops::Range;

use crate::roles::{Piece, Role};

const NO_SHAPE: u64 = 0;
const CONSTANT: u64 = 1;

/// How far tokens go towards a *value*: a constant, or brackets and calls around nothing but constants.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Form {
    /// No tokens, or only signs and types.
    #[default]
    Nothing,
    Name,
    Dot,
    /// A name and a dot.
    Qualifier,
    Value,
    /// Values between commas.
    Values,
    /// One value in parentheses, which may also be a call's argument.
    Parenthesised,
    /// No value or several in parentheses.
    Arguments,
    Other,
}

impl Form {
    fn is_value(self) -> bool {
        matches!(self, Self::Value | Self::Parenthesised)
    }

    fn followed_by(self, next: Self) -> Self {
        match (self, next) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            (Self::Name, Self::Dot) => Self::Qualifier,
            (Self::Qualifier, Self::Name) => Self::Name,
            (Self::Name, Self::Parenthesised | Self::Arguments) => Self::Value,
            (Self::Values, _) if next.is_value() => Self::Values,
            _ => Self::Other,
        }
    }

    pub fn before_comma(self) -> Self {
        if self.is_value() || self == Self::Values { Self::Values } else { Self::Other }
    }

    pub fn in_parentheses(self) -> Self {
        match self {
            _ if self.is_value() => Self::Parenthesised,
            Self::Nothing | Self::Values => Self::Arguments,
            _ => Self::Other,
        }
    }

    pub fn in_array_or_cast(self) -> Self {
        if self.in_parentheses() == Self::Other { Self::Other } else { Self::Value }
    }
}

/// A summary of neighbouring tokens. The default has none.
#[derive(Clone, Copy, Default)]
pub struct Item {
    pub start: usize,
    pub end: usize,
    pub shape: u64,
    /// A hash of the types of its constants, which the shape leaves out.
    pub types: u64,
    /// How many tokens would be written for it.
    pub size: u32,
    pub has_constant: bool,
    pub form: Form,
}

impl Item {
    pub fn of_sign(piece: &Piece) -> Self {
        Self { start: piece.token.start, end: piece.context.following.position, ..Self::default() }
    }

    pub fn of_constant(piece: &Piece) -> Self {
        Self { shape: CONSTANT, size: 1, has_constant: true, form: Form::Value, ..Self::of_sign(piece) }
    }

    pub fn of_type(piece: &Piece) -> Self {
        Self { types: hash(piece.token.text), size: 1, ..Self::of_sign(piece) }
    }

    pub fn of_syntax(piece: &Piece) -> Self {
        Self { shape: hash(piece.token.text), size: 1, form: Form::Other, ..Self::of_sign(piece) }
    }

    /// Syntax within an operand, which may be the name of a call or its cast.
    pub fn of_operand(piece: &Piece) -> Self {
        let token = piece.context.token;
        let form = match piece.role {
            Role::Cast => Form::Nothing,
            _ if token.is_name() && !token.is_any(&["not"]) => Form::Name,
            _ if token.text == b"." => Form::Dot,
            _ => Form::Other,
        };
        Self { form, ..Self::of_syntax(piece) }
    }

    /// As a field of a `VALUES` row or after `THEN`, any value has a constant's shape. Its names and casts count as types.
    pub fn in_place_of_data(self) -> Self {
        if self.is_constant_or_empty() || !self.form.is_value() {
            return self;
        }
        Self { shape: CONSTANT, types: self.types.wrapping_add(self.shape), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.end == 0
    }

    pub fn is_constant_or_empty(&self) -> bool {
        matches!(self.shape, NO_SHAPE | CONSTANT)
    }

    pub fn append(&mut self, next: Self) {
        if next.is_empty() {
            return;
        }
        *self = Self {
            start: if self.is_empty() { next.start } else { self.start },
            end: next.end,
            shape: match (self.shape, next.shape) {
                (NO_SHAPE, only) | (only, NO_SHAPE) => only,
                (first, second) => mix(first, second),
            },
            types: self.types.wrapping_add(next.types),
            size: self.size.saturating_add(next.size),
            has_constant: self.has_constant || next.has_constant,
            form: self.form.followed_by(next.form),
        };
    }

    /// With a separator of this kind after it.
    pub fn separated(self, separator: u8) -> Self {
        Self { shape: mix(self.shape, hash(&[b',', separator])), ..self }
    }

    /// With brackets of this kind around it. Without a kind, the whole is a constant.
    pub fn enclosed(self, bytes: Range<usize>, bracket: Option<u8>) -> Self {
        let shape = bracket.map_or(CONSTANT, |bracket| mix(hash(&[b'(', bracket]), self.shape));
        let has_constant = self.has_constant || bracket.is_none();
        Self {
            start: bytes.start,
            end: bytes.end,
            shape,
            size: self.size.saturating_add(2),
            has_constant,
            ..self
        }
    }
}

fn hash(text: &[u8]) -> u64 {
    text.iter().fold(2, |hash, &byte| mix(hash, byte.into()))
}

/// A collision would only shorten a list that should have stayed whole.
fn mix(first: u64, second: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let product = (first.wrapping_mul(ODD).rotate_left(29) ^ second).wrapping_mul(ODD);
    product ^ product >> 32
}
