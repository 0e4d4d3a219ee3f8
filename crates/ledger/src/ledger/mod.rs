//! The shared memory as a whole: its layout, and what concerns more than one slot.

mod cpu;
mod layout;
mod names;
mod restore;

pub use layout::{Capacity, Ledger};
