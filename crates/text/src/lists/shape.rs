//! The shape of an item: a hash of its tokens, in which nothing depends on the data.
//!
//! All of these have the shape of a constant: `1`, `-1`, `$1`, `NULL`, `DEFAULT`, `'x'::date`, `DATE 'x'`,
//! `CAST('x' AS date)` and `ARRAY[1, 2]`. Drivers write a bare `NULL` in the place of any of them.

use core::ops::Range;

use crate::roles::Piece;

const NO_SHAPE: u64 = 0;
const CONSTANT: u64 = 1;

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
}

impl Item {
    pub fn of_sign(piece: &Piece) -> Self {
        Self { start: piece.token.start, end: piece.context.following.position, ..Self::default() }
    }

    pub fn of_constant(piece: &Piece) -> Self {
        Self { shape: CONSTANT, size: 1, has_constant: true, ..Self::of_sign(piece) }
    }

    pub fn of_type(piece: &Piece) -> Self {
        Self { types: hash(piece.token.text), size: 1, ..Self::of_sign(piece) }
    }

    pub fn of_syntax(piece: &Piece) -> Self {
        Self { shape: hash(piece.token.text), size: 1, ..Self::of_sign(piece) }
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
