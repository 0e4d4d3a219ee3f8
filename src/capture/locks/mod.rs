//! This process's lock waits. All of it runs on the stubs' slow path, or while an error is reported.
//!
//! | File | Has |
//! | --- | --- |
//! | `wait.rs` | The course of a wait, from its first sleep to its outcome |
//! | `standby.rs` | Replay's waits for a snapshot or a pin, and a session's answer whether it has that pin |
//! | `begin.rs`, `chain.rs` | A wait's record; who is in the way when it begins |
//! | `doubt.rs` | What happens to a wait's time if the history worker has not followed it |
//! | `deadlock.rs`, `outcome.rs` | The other side of a deadlock; why a wait has failed |

mod begin;
mod chain;
mod deadlock;
mod doubt;
mod outcome;
pub mod standby;
mod wait;

pub use begin::keep_from;
pub use outcome::Error;
pub use wait::{
    after_error, after_store, after_transaction, application, before_sleep, is_open, set_application,
    show_application,
};
