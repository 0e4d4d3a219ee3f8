//! What identifies a statement: its text, its id, and the application and tag that it comes from.

pub mod command_ids;
mod location;
mod normalised;
pub mod origin;
pub mod prepared_ids;
mod send;

pub use location::{Bounds, LOCATION, text_from};
pub use normalised::{Syntax, install, normalise_into};
pub use send::{Source, note_new_handle, offer, send_blocked, send_label};
