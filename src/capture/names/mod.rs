//! Sends the names of tables, schemas, databases and roles to the history worker, which has no database to look them up in.
//!
//! A session that waits cannot read the catalogs, and the table may be gone once it can. So names are sent beforehand: a
//! statement's when it gets a handle (`plans.rs`), and a command's before it runs (`commands.rs`). What a session has waited
//! for is also sent afterwards. `send.rs` does the sending.

mod commands;
mod plans;
mod send;

pub use commands::{after_command, before_command, visit_relations};
pub use plans::{before_start, note_new_handle, note_sent_text, of_awaited, skip_handle};
pub use send::send_once;
