//! What the SQL functions share, whether they read shared memory or history.
//!
//! `rows.rs` reads a call's arguments and builds its result rows. `viewer.rs` decides whose rows the current role may
//! see. `errors.rs` raises the common errors.

pub mod errors;
pub mod rows;
pub mod viewer;
