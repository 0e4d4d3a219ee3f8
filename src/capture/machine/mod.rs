//! This process's state machine. `dispatch.rs` holds its state, `facts.rs` answers its questions about the server,
//! and `actions.rs` carries out its decisions.

mod actions;
mod dispatch;
mod facts;

pub use actions::{describe_unnamed, is_watched, watch_all, watch_conflicts};
pub use dispatch::{executing, ignores, is_in_cursor_command, running_id, runs_clients_statement, send};
