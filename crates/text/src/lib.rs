//! What may be shown of a statement.
//!
//! Callers are in a commit callback, in the middle of an error, or in a wait. So nothing here allocates
//! or panics, any bytes are accepted, and time is linear in the text up to [`EXAMINED_BYTES`].
//! A text may be in any server encoding: in all of them, a byte below 128 is that ASCII character.

#![no_std]
#![forbid(unsafe_code)]
#![deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod bounds;
mod comments;
mod lists;
mod normalise;
mod output;
mod telltales;
mod tokens;
mod unquoted;

pub use bounds::{first_statement, without_wrapper};
pub use comments::comment_value;
pub use normalise::{NORMALISED_BYTES, normalise};
pub use telltales::may_hold_secret;
pub use tokens::EXAMINED_BYTES;

/// The start of `text`: normalised if it may hold a secret, and otherwise as it is, perhaps cut within
/// a character.
pub fn without_secrets<'a>(text: &[u8], buffer: &'a mut [u8]) -> &'a [u8] {
    if may_hold_secret(text) {
        // The statement, or one since it was parsed, may have changed `standard_conforming_strings`.
        return normalise(text, None, buffer);
    }
    let mut output = output::Output::new(buffer);
    output.push(text.get(..output.room()).unwrap_or(text));
    output.finish()
}
