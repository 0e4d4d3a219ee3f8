//! Wait totals in shared memory. This crate knows nothing of PostgreSQL or of machine code.
//!
//! An *event* is any `u32` but 0 that a process can wait for. This is the way of one wait:
//!
//! 1. The process's [`Recorder`] counts the wait, and then adds its time, in one *cell* of the process's own *slot*. A cell is
//!    for one statement, application, tag, phase, event and cause.
//! 2. Now and then the recorder *flushes* the cell: it adds what is new to the slot's *counter* for that phase and event, and to
//!    the statement's shared *row*. A cumulative view shows a counter or a row, plus what cells have not flushed to it yet.
//! 3. History does not use counters or rows. Its [`Collector`] takes from every cell the *delta*: what the cell has gained since
//!    the last delta was taken. Before the recorder gives a cell to another key, it takes the last delta itself, and leaves that
//!    in the *delta table* for the collector.
//!
//! A statement's work, errors and durations are [`Measure`]s. Only history has them, and they reach it in the same two ways.
//!
//! Each module imports only those above it:
//!
//! | Module | Holds |
//! | --- | --- |
//! | `sync` | Atomics, and the bound on how long a reader waits |
//! | `model` | Keys and amounts, as plain values |
//! | `os` | The clock, and what the kernel tells of a process |
//! | `shared` | The tables that all processes write |
//! | `slot` | One process's part of the shared memory. `slot/cell.rs` and `slot/protocol.rs` state the protocols. |
//! | `ledger` | The shared memory as a whole |
//! | `recorder`, `read` | The one writer of a slot, and the readers |

#![cfg_attr(loom, allow(clippy::modulo_one, clippy::useless_vec, reason = "the model's tables are tiny"))]

mod ledger;
mod model;
mod os;
mod read;
mod recorder;
mod shared;
mod slot;
mod sync;

pub use ledger::{Capacity, Ledger};
pub use model::{
    Account, Amount, Cause, Counters, DurationRange, EventAmounts, EventKey, EventName, Handle, Histogram,
    HistoryKey, Identity, Label, Measure, NOT_WAITING, NamedKey, ON_CORE, ON_RUN_QUEUE, Origin, Phase, Plan,
    Profile, Statement, StatementRow, Switch, Ticks, bucket_bounds,
};
pub use os::{CpuTimes, MachineTimes, clock, cores, in_helper_process, throttled_micros};
pub use read::{Collector, DeadSlot, Delta, Interrupted, NotTraced, ProcessWaits, TraceRow};
pub use recorder::{Listed, Measuring, Mode, Recorder, SlowPathReason, WholeProfile};
pub use shared::{QUERY_BYTES, Queue, SentSet, SlowStatement};
pub use slot::{LISTED, Owner, SessionInfo};
