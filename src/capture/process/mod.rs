//! The life of a process: when it records, what it records, and what it leaves behind.

pub mod checkpoints;
pub mod counts;
mod last_text;
mod lifecycle;
mod settings;

pub use last_text::install;
pub use lifecycle::{follow_login, follow_my_proc, has_logged_in, is_checkpointer, show_status};
pub use settings::{define as define_settings, lock_wait_threshold};
