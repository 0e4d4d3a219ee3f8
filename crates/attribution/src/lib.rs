//! Decides whose time it is. Calls no server, reads no clock and touches no shared memory.
//!
//! [`Event`] and [`Facts`] → [`step`] → [`Books`]. The table of transitions heads `machine/mod.rs`.

mod books;
mod event;
mod executions;
mod frames;
mod machine;
mod routine;
mod shortcuts;
mod state;

pub use books::{Books, Execution, Keep, QuickBooks, RECORDS, Watch};
pub use event::{Event, Facts, Portal, Reply, Return, Step, Token, Utility, Wait};
pub use machine::step;
pub use routine::Routine;
pub use shortcuts::shortcut;
pub use state::State;
