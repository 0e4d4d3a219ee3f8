//! The texts of statements. Periods and events store only ids and query keys, and this journal maps each to its texts.
//!
//! `records.rs` defines the journal's records. `buffer.rs` holds the texts that sessions have sent, `missing.rs` finds those
//! that history refers to, and `writer.rs` writes them. `queries.rs` tells the worker each statement's query. `reader.rs` finds the best
//! text for an id among those that the reading role may see.

pub mod buffer;
pub mod missing;
mod queries;
pub mod reader;
pub mod records;
pub mod writer;
