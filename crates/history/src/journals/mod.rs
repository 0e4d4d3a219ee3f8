//! Journals: logs of single events, such as one slow execution or one lock wait.
//!
//! Each kind of journal is a series of append-only files with its own size limit. `writer.rs` appends records, and
//! drops the least important when the journal is full. `reader.rs` names the files and reads them. Neither knows what a
//! record holds. The record types are in `events.rs` (slow executions and marks), `lock_waits.rs` and `death.rs` (the
//! cause of a crash, which is part of a mark). Statement texts are a journal too, and are in `texts`.

pub mod death;
pub mod events;
pub mod lock_waits;
pub mod reader;
pub mod writer;
