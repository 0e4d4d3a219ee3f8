//! One process's share of the shared memory. `protocol.rs` says how it is written and read.

mod card;
mod cells;
mod chains;
mod counters;
mod handles;
mod histograms;
mod place;
mod protocol;

pub use card::{Card, LISTED, NOTE_WORDS};
pub(crate) use cells::{Cell, CellImage, Target};
pub(crate) use place::{COUNTERS, Place};
pub use protocol::Owner;
pub(crate) use protocol::{Parts, Running, Slot};
