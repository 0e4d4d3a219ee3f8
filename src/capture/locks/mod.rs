//! Lock waits: who is in the way when one begins (`root.rs`), its course (`wait.rs`), and how it ends (`outcome.rs`).

mod outcome;
mod root;
mod wait;

pub use outcome::Error;
pub use root::show_application;
pub use wait::{
    after_error, after_store, after_transaction, before_sleep, is_open, keep_from, set_application,
};
