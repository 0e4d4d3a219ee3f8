//! What identifies a statement: its text, its id, and the application and tag that it comes from.

pub mod command_ids;
pub mod cursors;
mod location;
mod normalised;
pub mod origin;
pub mod prepared_ids;
pub mod savepoints;
mod send;
mod source;
pub mod variants;

pub use location::{Bounds, LOCATION, text_from};
pub use normalised::{Syntax, install, normalise_into};
pub use send::{author, note_new_handle, offer, send_blocked, send_bound, send_failed};
pub use source::Source;
