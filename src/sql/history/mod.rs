//! The functions that read history's files.
//!
//! Each file has the function of its name: `top.rs` has `pg_waitaccum_top()`, and so on. `periods.rs` has
//! `pg_waitaccum_history()`, and `marks.rs` also has `pg_waitaccum_mark()`, which adds a note. The steps that they
//! share are in `read`.

pub mod blocking;
mod cpu;
mod diff;
mod latency;
mod marks;
mod metrics;
mod periods;
mod plans;
mod queries;
mod query;
pub mod read;
mod roots;
mod slow;
mod top;
