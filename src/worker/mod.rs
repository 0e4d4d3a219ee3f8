//! The history worker, which writes what each period added, and what sessions have sent.

mod allowance;
mod deltas;
mod dictionary;
mod disk;
mod events;
pub mod mailbox;
mod object_names;
mod period;
mod run;
mod state;
mod watch;
mod writer;

pub use run::register;
