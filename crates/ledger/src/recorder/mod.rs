//! The writer of one slot.
//!
//! It runs in critical sections, in spinlock back-off and in signal handlers, which can
//! interrupt the recorder itself. So it never allocates, locks or panics. Starts and ends
//! do not come in pairs: every store closes the open wait, and a non-zero one opens another.
//!
//! A wait is recorded by one piece of logic, with a parameter `QUICK`. With it, a step gives up where it would
//! need a new cell, having changed nothing, and so compiles to a few general registers and no call.
//! `tests/model.rs` compares the quick ways with the general ones.

mod accounts;
mod binding;
mod card;
mod lifecycle;
mod profile;
mod spill;
mod state;
mod tally;
mod trace;
mod tracing;
mod update;
mod waits;

pub use profile::WholeProfile;
pub use state::{Mode, Recorder};
