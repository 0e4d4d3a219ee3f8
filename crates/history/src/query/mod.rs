//! Answers questions from the segments that `periods::reader` has decoded. Nothing here opens a file.
//!
//! `slice.rs` groups a window's rows by one dimension, for `pg_waitaccum_top()`. `change.rs` compares two such slices,
//! for `pg_waitaccum_diff()`. `cpu.rs` picks out the rows that hold CPU time.

pub mod change;
pub mod cpu;
pub mod slice;
