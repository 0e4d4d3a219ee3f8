//! The `pg_stat_waitaccum*` views. They read shared memory, and so work without the history worker.
//!
//! Each file is named after the view that it serves, except that `totals.rs` has `pg_stat_waitaccum`, `_summary` and
//! `_histogram`, and `info.rs` also has `pg_waitaccum_sites()`. `sorter.rs` is a helper of `statements.rs`.

mod backends;
mod cpu;
mod info;
mod slow;
mod sorter;
mod statements;
mod totals;
