//! The texts of statements. Periods and events store only ids, and this journal maps each id to its texts.
//!
//! `records.rs` defines the journal's records. `writer.rs` buffers the texts that sessions send, and writes those that
//! history refers to. `reader.rs` finds the best text for an id among those that the reading role may see.

pub mod reader;
mod records;
pub mod writer;
