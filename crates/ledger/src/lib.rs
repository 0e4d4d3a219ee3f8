//! Wait totals in shared memory. Knows nothing of PostgreSQL or of machine code.
//!
//! store → [`Recorder`] → its process's slot → [`Ledger`]'s readers.
//! An event is any non-zero `u32`. `slot/protocol.rs` states the protocol between writer and readers.

#![cfg_attr(loom, allow(clippy::modulo_one, clippy::useless_vec, reason = "the model's tables are tiny"))]

mod account;
mod amount;
mod breakdown;
pub mod clock;
mod cores;
mod cpu;
mod directory;
mod epoch;
mod helper;
mod histogram;
mod key;
mod known;
mod labels;
mod ledger;
mod meter;
mod named;
mod profile;
mod queue;
mod read;
mod read_dead;
mod read_statements;
mod read_unnamed;
mod recorder;
mod restore;
mod rows;
mod shares;
mod slot;
mod slow;
mod sync;
mod trace;
mod tracer;

pub use account::{Account, Handle, Switch};
pub use amount::Amount;
pub use cores::cores;
pub use cpu::CpuTimes;
pub use helper::in_helper_process;
pub use histogram::{Histogram, bucket_bounds};
pub use key::{Cause, Key, NOT_WAITING, ON_CORE, ON_RUN_QUEUE, Origin, Phase, Statement};
pub use known::Known;
pub use labels::Label;
pub use ledger::{Capacity, Ledger};
pub use meter::{Item, Meter};
pub use named::{EventName, NamedKey};
pub use profile::{EventAmounts, Profile};
pub use queue::Queue;
pub use read::ProcessWaits;
pub use read_dead::DeadSlot;
pub use read_statements::{Cut, StatementRow};
pub use recorder::{Mode, Recorder, WholeProfile};
pub use slot::{Card, LISTED, NOTE_WORDS, Owner};
pub use slow::{QUERY_BYTES, SlowStatement};
pub use tracer::{NotTraced, TraceRow};
