//! Small helpers that import nothing else of this crate: file operations, allocation that can fail, and time ranges.

pub mod files;
pub mod memory;
pub mod time;
