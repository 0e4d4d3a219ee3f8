//! What processes publish about their locks, and the reasoning that needs no server.
//!
//! | Module | Holds |
//! | --- | --- |
//! | `block` | One process's part of the shared memory for locks |
//! | `notes` | Which statement of a transaction locked which table, and so which took a given lock |
//! | `published` | A record that one process writes and others read |
//! | `handover` | When one root gave way to the next, between two looks at a wait |

mod block;
mod handover;
mod notes;
mod published;

pub use block::{Block, Pool, SESSION_LOCK_WORDS, WAIT_WORDS};
pub use handover::Handover;
pub use notes::{Note, Notes, RowLock, Target, Transaction};
pub use published::Published;
