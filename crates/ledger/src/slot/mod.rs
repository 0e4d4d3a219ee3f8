//! One process's part of the shared memory. `cell.rs` says how an amount is kept, and `protocol.rs` how the slot is written and read.

mod cell;
mod cells;
mod counters;
mod cpu_marks;
mod handles;
mod hash_index;
mod histograms;
mod measures;
mod protocol;
mod session_info;
mod worker_waits;

pub(crate) use cell::{COUNTER_INDEXES, Cell, CellReading};
pub(crate) use counters::COUNTERS;
pub(crate) use cpu_marks::{CpuMark, CpuMarkReading};
pub(crate) use histograms::HISTOGRAMS;
pub(crate) use measures::{Measures, Taken, fits};
pub use protocol::Owner;
pub(crate) use protocol::{Alert, OpenState, Slot};
pub use session_info::{LISTED, SessionInfo};
