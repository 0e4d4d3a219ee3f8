//! Answers questions from the segments that `periods::reader` has decoded. Nothing here opens a file.
//!
//! `values.rs` tells a row's value in each dimension, and `conditions.rs` whether a filter admits the row.
//! `selection.rs` picks the summary of each period that answers a question, and works out the remainder. `slice.rs`
//! groups a window by one dimension, for `pg_waitaccum_top()`. `change.rs` compares two such slices, for
//! `pg_waitaccum_diff()`. `statements.rs` lists one period, for `pg_waitaccum_history()`. `cpu.rs` picks out the rows that hold CPU time.
//! `work.rs`, `durations.rs` and `plans.rs` read measures, for `pg_waitaccum_queries()`, `_latency()` and `_plans()`.
//! `by_query.rs` holds the totals of the first and the last. `state.rs` reads metrics.

mod by_query;
pub mod change;
mod conditions;
pub mod cpu;
pub mod durations;
pub mod plans;
pub mod selection;
pub mod slice;
pub mod state;
pub mod statements;
pub mod values;
pub mod work;
