//! Waits in words. Knows nothing of the server but the names of its events.
//!
//! history → digest → findings and sections → document → text, JSON or HTML.

mod advice;
mod death;
mod digest;
mod document;
mod execution;
pub mod explain;
pub mod explain_nodes;
mod findings;
mod json;
mod marks;
mod notice;
mod objects;
mod output;
mod page;
mod prose;
mod report;
mod sections;
mod source;
mod text;
mod trace;
mod units;
mod words;

pub use death::death_in_brief;
pub use digest::series::LOOKBACK;
pub use execution::{Execution, Waits, by_name, waits_as_json};
pub use marks::mark_detail;
pub use objects::{Named, lock_in_words};
pub use report::report;
pub use source::{Format, QueryText, Request, Session, Source, Visit};
pub use trace::trace_events;

#[cfg(test)]
mod tests;
