//! Periods: how much each statement waited in each interval of time.
//!
//! A *segment* is a file that holds consecutive periods. Old segments are merged into longer periods, and at last
//! deleted.
//!
//! To write, the worker adds up the current period in `sums.rs`, and passes its rows to `store.rs`, which owns the
//! files and keeps them within their size limit. `encoder.rs` turns the rows into a record. If they do not fit,
//! `folding.rs` adds the lightest rows together. Until the period ends, `unfinished.rs` keeps it in a separate file.
//!
//! To read, `reader.rs` lists the segments by `file_names.rs`, skips those that `index.rs` shows to be outside the
//! window, and decodes the others with `segment.rs`.

mod encoder;
mod file_names;
mod folding;
mod index;
pub mod reader;
pub mod rounding;
pub mod segment;
pub mod store;
pub mod sums;
mod unfinished;
