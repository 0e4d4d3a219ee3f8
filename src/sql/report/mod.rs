//! `pg_waitaccum_report()`.
//!
//! The crate `waitaccum_report` writes the report. `function.rs` checks privileges and arguments, and calls that crate.
//! `source.rs` gives the crate what only the server can provide: history's files, texts, names and formatted times.

mod function;
mod source;
