//! The in-memory types that both writers and readers of history use.
//!
//! `row.rs` defines a row as a writer supplies it: a statement, an origin and a wait event by name, and their calls and
//! time. Stored rows have a `key.rs` of numbers instead, which refer to `items.rs`. `dimension.rs` lists what users can
//! group and filter by. `text_key.rs` identifies the statement text that a row or an event refers to.

pub mod dimension;
pub mod items;
pub mod key;
pub mod measure;
pub mod metric;
pub mod object;
pub mod row;
pub mod text_key;
