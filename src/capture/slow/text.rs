//! The start of a statement's normalised text, kept beyond the message that it came in.

use arrayvec::ArrayVec;
use waitaccum_ledger::QUERY_BYTES;

use crate::capture::texts::{Bounds, Syntax, normalise_into};
use crate::pg::sys;

/// Nothing here allocates or raises an error.
pub struct Text {
    length: usize,
    bytes: [u8; QUERY_BYTES],
}

impl Text {
    pub const fn new() -> Self {
        Self { length: 0, bytes: [0; QUERY_BYTES] }
    }

    /// The cost grows with the statement, up to a megabyte of it.
    pub fn keep(&mut self, message: &[u8], bounds: Option<Bounds>, syntax: Syntax) {
        let text = bounds.map_or(message, |bounds| bounds.within(message));
        self.length = normalise_into(text, syntax, &mut self.bytes).len();
    }

    /// Whole characters of `encoding`.
    pub fn to_show(&self, encoding: i32) -> ArrayVec<u8, QUERY_BYTES> {
        let length = self.length as i32;
        // SAFETY: it reads the first byte of each character within `length`.
        let whole =
            unsafe { sys::pg_encoding_mbcliplen(encoding, self.bytes.as_ptr().cast(), length, length) };
        self.bytes.iter().copied().take(whole as usize).collect()
    }
}
