//! Decides whose time it is. Calls no server, reads no clock and touches no shared memory.
//!
//! [`Event`] and [`Facts`] → [`Machine::step`] → [`Actions`]. The table of transitions heads `machine/mod.rs`.

mod actions;
mod event;
mod executions;
mod frames;
mod machine;
mod state;

pub use actions::{Actions, Execution, Keep, RECORDS, Watch};
pub use event::{Event, Facts, Portal, Reply, Return, Step, Token, Utility, Wait};
pub use machine::Machine;
