//! The in-memory types that both writers and readers of history use.
//!
//! `row.rs` defines one row of a period: a statement, a wait event, and its calls and time. `dimension.rs` lists the
//! columns by which rows can be grouped or filtered. `text_key.rs` identifies the statement text that a row or an event
//! refers to.

pub mod dimension;
pub mod row;
pub mod text_key;
