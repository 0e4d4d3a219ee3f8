//! `EXPLAIN (ANALYZE, WAITS)`.
//!
//! `hook.rs` intercepts the command, lets the server run it, and appends the execution's waits to the output. It calls
//! `nodes.rs` to insert each plan node's waits. The wording of both additions is in the crate `waitaccum_report`.

mod hook;
mod nodes;

pub use hook::install;
