//! The readers. They do the adding, and never make a recorder wait.
//!
//! `totals.rs` and `statements.rs` serve the cumulative views, both by way of `unflushed.rs`. `history.rs` serves the history worker.

mod dead;
mod history;
mod statements;
mod totals;
mod traces;
mod unflushed;

pub use dead::DeadSlot;
pub use history::{Collector, Delta};
pub use statements::Interrupted;
pub use totals::ProcessWaits;
pub use traces::{NotTraced, TraceRow};
