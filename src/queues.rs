//! What sessions send to the history worker, beside the totals. Nobody waits for it: what finds no room is dropped.

use std::cell::Cell;

use pgrx::pg_sys;
use serde::{Deserialize, Serialize};
use waitaccum_history::{MarkKind, NamedCause, NamedOrigin, Outcome};
use waitaccum_ledger::{Cause, Origin, Queue, SentSet};

use crate::node_waits;
use crate::pg::local::Local;

pub struct Queues {
    /// Of `SentText`.
    pub texts: Queue<{ 1 << 20 }>,
    pub sent_texts: SentSet,
    pub names: Queue<{ 512 << 10 }>,
    pub sent_names: SentSet,
    /// Of `SlowStatement`, without its text.
    pub slow: Queue<{ 512 << 10 }>,
    pub locks: Queue<{ 1 << 20 }>,
    /// Where parallel workers leave their waits for a leader that explains.
    pub node_waits: [node_waits::Entry; 16_384],
    pub marks: Queue<{ 64 << 10 }>,
}

#[derive(Serialize, Deserialize)]
pub enum SentName {
    Origin {
        origin: Origin,
        /// The same bytes can be other names in a database with another encoding.
        dbid: u32,
        sent: SentOrigin,
    },
    /// With the variant of the root's statement.
    Cause(Cause, NamedCause, u32),
}

/// What an origin stands for.
#[derive(Serialize, Deserialize)]
pub struct SentOrigin {
    pub names: NamedOrigin,
    /// The session's role, whatever function it is in. 0 if it is not known.
    pub role: u32,
    /// For a statement that is blocked before it has an id, the hash of its text. Or else 0.
    pub text: u64,
}

#[derive(Serialize, Deserialize)]
pub struct EndedWait<'a> {
    pub outcome: Outcome,
    pub micros: u64,
    /// A `LockWaitRecord`.
    pub record: &'a [u8],
}

#[derive(Serialize, Deserialize)]
pub struct SentMark<'a> {
    pub kind: MarkKind,
    pub at: i64,
    pub ended_at: Option<i64>,
    pub detail: Option<&'a str>,
    pub userid: Option<u32>,
    /// A `Death`, in postcard's encoding.
    pub death: Option<&'a [u8]>,
}

static QUEUES: Local<Cell<Option<&'static Queues>>> = Local(Cell::new(None));

impl Queues {
    /// For the postmaster, whenever it has made shared memory.
    pub fn create() {
        // SAFETY: room was requested, and it stays mapped in every process with a PGPROC. The server aligns it
        // to 128 bytes. It is zero, which is the empty state of all its atomics.
        QUEUES.set(unsafe {
            pg_sys::ShmemInitStruct(c"pg_waitaccum queues".as_ptr(), size_of::<Self>(), &mut false)
                .cast::<Self>()
                .as_ref()
        });
    }

    pub fn get() -> Option<&'static Self> {
        QUEUES.get()
    }

    pub fn is_filling(&self) -> bool {
        self.texts.is_filling()
            || self.names.is_filling()
            || self.locks.is_filling()
            || self.slow.is_filling()
            || self.marks.is_filling()
    }
}

impl SentMark<'_> {
    pub fn new(kind: MarkKind, at: i64) -> Self {
        Self { kind, at, ended_at: None, detail: None, userid: None, death: None }
    }

    /// Takes no lock and allocates nothing. False if it was dropped.
    pub fn send(&self) -> bool {
        Queues::get().is_some_and(|queues| queues.marks.push(self))
    }
}
