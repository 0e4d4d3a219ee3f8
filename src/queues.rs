//! What sessions send to the history worker, beside the totals. Nobody waits for it: what finds no room is dropped.

use std::cell::Cell;

use pgrx::pg_sys;
use serde::{Deserialize, Serialize};
use waitaccum_history::{Author, MarkKind, NamedCause, NamedOrigin, ObjectName, Outcome, SentText, Standing};
use waitaccum_ledger::{Cause, Origin, Queue, SentSet};

use crate::node_waits;
use crate::pg::local::Local;
use crate::pg::{settings, sys};

pub struct Queues {
    /// Of `SentText`.
    pub texts: Queue<{ 1 << 20 }>,
    pub sent_texts: SentSet,
    /// The same for plans, so that a flood of those delays no statement's text.
    pub plans: Queue<{ 1 << 20 }>,
    pub sent_plans: SentSet,
    pub names: Queue<{ 512 << 10 }>,
    pub sent_names: SentSet,
    /// Of `SlowStatement`, without its text.
    pub slow: Queue<{ 512 << 10 }>,
    /// Of `EndedWait`.
    pub locks: Queue<{ 3 << 19 }>,
    /// Where parallel workers leave their waits for a leader that explains.
    pub node_waits: [node_waits::Entry; 16_384],
    pub marks: Queue<{ 512 << 10 }>,
    /// Of `SentCount`.
    pub counts: Queue<{ 256 << 10 }>,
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
    Object(ObjectName),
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
    /// The waiter's slot, and the version under which it has published the record.
    pub index: usize,
    pub version: u64,
    pub outcome: Outcome,
    /// When it ended.
    pub ticks: u64,
    /// From when its root is not known, because no worker was looking.
    pub doubtful_from: Option<u64>,
    /// Whether a worker has found another root than the record has.
    pub has_had_other_root: bool,
    /// How many were part of the deadlock that has ended it, or 0. If any, the record's root is not its first, but the next side.
    pub deadlock_sides: u8,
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
    /// The same for an `Alteration`.
    pub alteration: Option<&'a [u8]>,
}

/// Something that is counted by application.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Counted {
    Connect,
    Refusal,
    /// By the limit of a role or a database.
    RefusalByOwnLimit,
    SubxactOverflow,
}

#[derive(Serialize, Deserialize)]
pub struct SentCount<'a> {
    pub counted: Counted,
    pub application: &'a [u8],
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
            || self.plans.is_filling()
            || self.names.is_filling()
            || self.locks.is_filling()
            || self.slow.is_filling()
            || self.marks.is_filling()
            || self.counts.is_filling()
    }
}

impl<'a> EndedWait<'a> {
    pub fn new(index: usize, version: u64, outcome: Outcome, ticks: u64, record: &'a [u8]) -> Self {
        Self {
            index,
            version,
            outcome,
            ticks,
            doubtful_from: None,
            has_had_other_root: false,
            deadlock_sides: 0,
            record,
        }
    }

    /// For a wait of that length. Takes no lock and allocates nothing.
    pub fn send(&self, micros: u64) {
        /// A wait this long may already have been shown as `waiting`, so a crowded queue must not drop its end in favour of longer ones.
        const SHOWN_MICROS: u64 = 250_000;
        let Some(Queues { locks, .. }) = Queues::get() else { return };
        let is_needed = micros >= SHOWN_MICROS || self.outcome == Outcome::Deadlock;
        _ = if is_needed { locks.push(self) } else { locks.push_weighted(self, micros) };
    }
}

impl SentMark<'_> {
    pub fn new(kind: MarkKind, at: i64) -> Self {
        Self { kind, at, ended_at: None, detail: None, userid: None, death: None, alteration: None }
    }

    /// Takes no lock and allocates nothing. False if it was dropped.
    pub fn send(&self) -> bool {
        Queues::get().is_some_and(|queues| queues.marks.push(self))
    }
}

/// Sends a label for a blocker that runs no statement, and returns its hash. Only roles that read all statistics see it.
#[cold]
#[inline(never)]
pub fn send_label(bytes: &[u8]) -> u64 {
    let id = sys::hash(bytes, 0).max(1);
    if let Some(queues) = Queues::get().filter(|_| settings::saves_text()) {
        // SAFETY: it reads a plain variable.
        let encoding = unsafe { sys::GetDatabaseEncoding() } as u8;
        let sent = SentText { id, author: Author::default(), standing: Standing::Own, encoding, bytes };
        queues.sent_texts.send_once([id, 0], || queues.texts.push(&sent));
    }
    id
}
