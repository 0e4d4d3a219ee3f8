//! What may be shown of a statement, and how it is labelled.
//!
//! Callers are in a commit callback, in the middle of an error, or in a wait. So nothing here allocates
//! or panics, any bytes are accepted, and time is linear in the text up to [`EXAMINED_BYTES`].
//! A text may be in any server encoding: in all of them, a byte below 128 is that ASCII character.

#![no_std]
#![forbid(unsafe_code)]
#![deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod application;
mod bounds;
mod commands;
mod comments;
mod lists;
mod normalise;
mod numbering;
mod output;
mod roles;
mod tokens;

pub use application::without_client_address;
pub use bounds::{first_statement, without_wrapper};
pub use commands::{
    id_depends_on_literal, is_one_statement, is_prepare, is_replication_command, is_utility_command,
};
pub use comments::comment_value;
pub use normalise::{NORMALISED_BYTES, normalise};
pub use tokens::EXAMINED_BYTES;
