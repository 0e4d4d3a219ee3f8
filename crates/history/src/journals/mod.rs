//! Journals: logs of single events, such as one slow execution or one lock wait.
//!
//! Each kind of journal is a series of append-only files with its own size limit. `writer.rs` appends records, and
//! drops the least important when the journal is full. `reader.rs` names the files and reads them. Neither knows what a
//! record holds. The record types are in `events.rs` (slow executions and marks), `lock_waits.rs`, `hold_ups.rs` (the harm that
//! each root did), `names.rs` (of tables, roles and databases) and `death.rs` (the cause of a crash, which is part of a mark).
//! `in_progress.rs` is for events that have not ended yet. Statement texts are a journal too, and are in `texts`.

pub mod death;
pub mod events;
pub mod hold_ups;
pub mod in_progress;
pub mod lock_waits;
mod lock_waits_v1;
pub mod names;
pub mod reader;
pub mod writer;
