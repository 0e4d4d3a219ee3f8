//! Finds out, in the postmaster, which process made the server crash and what that was doing.
//!
//! the postmaster's log message → `log_hook` → `inspect` → `handover` → the next start's mark.

mod handover;
mod inspect;
mod log_hook;

pub use handover::{arrange, take};
pub use log_hook::install;
