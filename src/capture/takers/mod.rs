//! Notes which statement takes which lock, for the day that this session is the root of a wait. The note is always of the
//! client's statement, also if a function, a trigger or a foreign key's check takes the lock for it.
//!
//! `plans.rs` is for the executor, `commands.rs` for utility commands, and `advisory.rs` for advisory locks. `notebook.rs` has
//! what they share.

pub mod advisory;
pub mod commands;
pub mod notebook;
pub mod plans;
