//! Periods: how much each statement waited in each interval of time.
//!
//! A *segment* is a file that holds consecutive periods. Old segments are merged into longer periods, and at last
//! deleted.
//!
//! To write, the worker passes a period's sums to `store.rs`, which owns the files and keeps them within their size
//! limit. `encoder.rs` turns the sums into a record. Until the period ends, `unfinished.rs` keeps it in a separate file.
//!
//! To read, `reader.rs` lists the segments by `file_names.rs`, skips those that `index.rs` shows to be outside the
//! window, and decodes the others with `segment.rs`, or with `earlier.rs` if an earlier release wrote them.

mod earlier;
mod encoder;
mod file_names;
mod index;
pub mod reader;
pub mod rounding;
pub mod segment;
pub mod store;
mod unfinished;
