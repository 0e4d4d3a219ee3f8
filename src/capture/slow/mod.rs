//! Slow executions: noticing one, keeping its text, and listing or logging it.

mod executions;
mod log;
mod text;

pub use executions::{SLOW, keep_from, list_from, log_from};
