//! The ring buffers in which traced processes write each start and end of a wait, and each change of account.
//!
//! A writer takes the next *ticket* from a counter, writes the entry at `ticket % ENTRIES`, and stores the ticket in its `stamp`
//! last. A process and its parallel workers share a ring. Tickets never start over, so a trace consists of the entries from its
//! `first` ticket on. An alert tells processes that a trace has started or stopped.

use crate::model::Phase;
use crate::sync::{Acquire, Array, AtomicU32, AtomicU64, Relaxed, Release, fence, sized};

pub(crate) const TRACES: usize = sized(4, 1);
pub(crate) const ROWS: usize = sized(32_768, 1);
/// More than [`ROWS`], because some entries give no row.
pub(crate) const ENTRIES: usize = ROWS + sized(2048, 0);

/// A process's pid, and when it started.
pub(crate) type Process = (u32, i64);

#[derive(Default)]
pub(crate) struct SharedProcess(AtomicU32, AtomicU64);

impl SharedProcess {
    pub fn get(&self) -> Process {
        (self.0.load(Acquire), self.1.load(Relaxed) as i64)
    }

    pub fn set(&self, (pid, started): Process) {
        self.1.store(started as u64, Relaxed);
        self.0.store(pid, Release);
    }
}

/// Who is traced, by whom and when. It is kept apart from its ring, so that a new process can check all traces on one page.
#[derive(Default)]
pub(crate) struct Trace {
    pub traced: SharedProcess,
    pub tracer: SharedProcess,
    pub first: AtomicU64,
    /// In ticks. The end is `u64::MAX` until it is stopped.
    pub start: AtomicU64,
    pub end: AtomicU64,
    pub start_timestamp: AtomicU64,
}

impl Trace {
    pub fn is_on(&self) -> bool {
        self.end.load(Acquire) == u64::MAX
    }
}

/// Who a traced wait belongs to. `word` has flags, a phase and a pid in its high half, and leaves the low half for an event.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Context {
    word: u64,
    pub id: u64,
}

impl Context {
    /// Its statement has no id yet.
    pub const UNNAMED: u64 = 1 << 63;
    /// The process's rows end here.
    pub const END: u64 = 1 << 62;
    /// Written by the tracer for a sleeping process. It is ignored once the process has written an entry itself.
    pub const BY_TRACER: u64 = 1 << 61;

    pub fn new(pid: u32, phase: Phase, flags: u64, id: u64) -> Self {
        Self { word: flags | (phase as u64) << 56 | u64::from(pid & 0xff_ffff) << 32, id }
    }

    pub fn pid(self) -> u32 {
        (self.word >> 32) as u32 & 0xff_ffff
    }

    pub fn phase(self) -> Phase {
        Phase::from_bits(self.word >> 56)
    }

    pub fn has(self, flag: u64) -> bool {
        self.word & flag != 0
    }
}

/// From this tick on, the process waits for the event, or with 0 for nothing.
#[derive(Clone, Copy)]
pub(crate) struct Change {
    pub tick: u64,
    pub event: u32,
    pub context: Context,
}

#[derive(Default)]
#[repr(align(32))]
struct Entry {
    /// One more than its ticket, or 0 while it is written.
    stamp: AtomicU64,
    words: [AtomicU64; 3],
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Ring {
    entries: Array<Entry, ENTRIES>,
    pub tickets: AtomicU64,
}

impl Ring {
    #[inline(always)]
    pub fn add(&self, change: impl FnOnce() -> Change) {
        self.write(self.tickets.fetch_add(1, Relaxed), change);
    }

    /// It takes a closure, so that the fast path needs few registers.
    #[inline(always)]
    pub fn write(&self, ticket: u64, change: impl FnOnce() -> Change) {
        let Entry { stamp, words } = &self.entries[ticket as usize % ENTRIES];
        stamp.store(0, Relaxed);
        fence(Release);
        let Change { tick, event, context } = change();
        words[0].store(tick, Relaxed);
        words[1].store(context.word | u64::from(event), Relaxed);
        words[2].store(context.id, Relaxed);
        stamp.store(ticket + 1, Release);
    }

    /// The changes from the ticket `first` on that have not been overwritten, the latest first.
    pub fn changes(&self, first: u64) -> impl Iterator<Item = (u64, Change)> {
        let next = self.tickets.load(Relaxed);
        (next.saturating_sub(ENTRIES as u64).max(first)..next).rev().filter_map(|ticket| {
            let Entry { stamp, words } = &self.entries[ticket as usize % ENTRIES];
            (stamp.load(Acquire) == ticket + 1).then_some(())?;
            let [tick, word, id] = words.each_ref().map(|word| word.load(Relaxed));
            fence(Acquire);
            let change = Change { tick, event: word as u32, context: Context { word: word >> 32 << 32, id } };
            (stamp.load(Relaxed) == ticket + 1).then_some((ticket, change))
        })
    }
}
