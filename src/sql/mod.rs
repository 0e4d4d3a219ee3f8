//! Everything that SQL can reach.
//!
//! | Part | Has |
//! | --- | --- |
//! | `views` | The `pg_stat_waitaccum*` views, which read shared memory |
//! | `history` | The functions that read history's files, such as `pg_waitaccum_top()` |
//! | `report` | `pg_waitaccum_report()` |
//! | `explain` | `EXPLAIN (ANALYZE, WAITS)` |
//! | `trace.rs`, `reset.rs` | The functions that trace a process, and those that reset the totals |
//! | `bare_name.rs` | `track_wait_timing` as a short name for the setting |
//! | `support` | What they share: arguments, result rows, errors and privileges |
//!
//! The functions are declared by hand in the scripts under `sql/`. They read their arguments by position, and return
//! their columns in the order that the scripts give.

pub mod bare_name;
pub mod explain;
mod history;
mod report;
pub mod reset;
mod support;
mod trace;
mod views;
