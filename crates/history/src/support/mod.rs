//! Small helpers that import nothing else of this crate.

pub mod memory;
pub mod time;
