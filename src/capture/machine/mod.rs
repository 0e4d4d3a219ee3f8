//! This process's state machine. `dispatch.rs` holds its state, `facts.rs` answers its questions about the server,
//! and `actions.rs` carries out its decisions.

mod actions;
mod dispatch;
mod facts;

pub use actions::{is_watched, watch_all, watch_conflicts};
pub use dispatch::{ignores, running_id, runs_clients_statement, send};
