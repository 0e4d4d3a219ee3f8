//! The history worker, which writes what each period added, and what sessions have sent.

mod allowance;
mod dictionary;
mod disk;
pub mod mailbox;
mod period;
mod run;
mod scribe;
mod watch;

pub use period::GAP_MICROS;
pub use run::register;
