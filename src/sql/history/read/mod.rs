//! The steps of reading history, in the order in which a function takes them.
//!
//! `filter.rs` parses the arguments `by` and `filter`. `window.rs` parses the time window, has the worker write the
//! current period, and scans the files. `slicer.rs` groups the rows that the current role may see. `labels.rs` turns
//! the ids in the result into statement texts and names.

pub mod filter;
pub mod labels;
pub mod object_names;
pub mod slicer;
pub mod window;
