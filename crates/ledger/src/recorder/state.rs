//! What a recorder keeps in its process's own memory.

use std::cell::{Cell, OnceCell};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use super::tally::Tally;
use super::tracing::Tracing;
use crate::ledger::Ledger;
use crate::model::{EventKey, Label, Phase};
use crate::slot::Slot;
use crate::sync::cold_path;

/// What is recorded: any waits, their statements, and their times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub waits: bool,
    pub statements: bool,
    pub timed: bool,
}

impl Mode {
    pub const OFF: Self = Self { waits: false, statements: false, timed: false };
}

/// Why the extension must see every store for a while.
#[derive(Clone, Copy)]
pub enum SlowPathReason {
    Explaining = 1,
    LockWait = 2,
    /// A conflict between replay and a query.
    Recovery = 4,
}

/// The values of `Recorder::fast_path`, which say how much the fast path may do. Any but the first needs an attachment.
pub(super) const NOTHING: u8 = 0;
pub(super) const IGNORE: u8 = 1;
pub(super) const COUNT: u8 = 2;
/// Only waits take the fast path, in a copy of it that also writes the trace.
pub(super) const TRACE: u8 = 3;
pub(super) const TIME_WAITS: u8 = 4;
pub(super) const TIME_STATEMENTS: u8 = 5;
/// Statements are timed too, and the clock is the processor's counter.
pub(super) const TIME_BY_COUNTER: u8 = 6;

/// What a recorder has once it has taken over a slot.
#[repr(C)]
pub(super) struct Attachment<'memory> {
    pub slot: &'memory Slot,
    pub ledger: Ledger<'memory>,
    pub process_type: Label,
    pub is_idle: fn(Phase, u32) -> bool,
    /// Waits that have found no histogram in the slot.
    pub misses: Cell<u32>,
    /// The least and the most room that a cell is given, in ticks.
    pub room_bounds: [u64; 2],
    /// The number for the next statement that has no id.
    pub next_pending: Cell<u64>,
    /// The wait of a signal handler that interrupted an update, and its start.
    pub interrupting: Cell<Option<(EventKey, u64)>>,
    pub tracing: Tracing<'memory>,
}

impl Attachment<'_> {
    pub fn key(&self, phase: Phase, event: u32) -> EventKey {
        let phase =
            if phase != Phase::Untracked && (self.is_idle)(phase, event) { Phase::Idle } else { phase };
        EventKey { process_type: self.process_type, phase, event }
    }
}

/// Records one process's waits in its slot.
#[repr(C)]
pub struct Recorder<'memory> {
    fast_path: Cell<u8>,
    pub(super) mode: Cell<Mode>,
    pub(super) is_detached: Cell<bool>,
    pub(super) is_exiting: Cell<bool>,
    pub(super) slow_path_reasons: Cell<u8>,
    /// Whether the present execution has time that the tally lacks, such as that of parallel workers.
    pub(super) has_other_time: Cell<bool>,
    pub(super) is_asked_for_work: Cell<bool>,
    wants_measures: Cell<bool>,
    /// How many statements the present transaction has had.
    pub(super) listed: Cell<u32>,
    attachment: OnceCell<Attachment<'memory>>,
    pub(super) tally: Tally,
}

impl Default for Recorder<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'memory> Recorder<'memory> {
    pub const fn new() -> Self {
        Self {
            fast_path: Cell::new(NOTHING),
            mode: Cell::new(Mode::OFF),
            is_detached: Cell::new(false),
            is_exiting: Cell::new(false),
            slow_path_reasons: Cell::new(0),
            has_other_time: Cell::new(false),
            is_asked_for_work: Cell::new(false),
            wants_measures: Cell::new(false),
            listed: Cell::new(0),
            attachment: OnceCell::new(),
            tally: Tally::new(),
        }
    }

    #[inline(always)]
    pub fn mode(&self) -> Mode {
        self.mode.get()
    }

    #[inline(always)]
    pub(super) fn attachment(&self) -> Option<&Attachment<'memory>> {
        self.attachment.get().filter(|_| !self.is_detached.get())
    }

    /// Returns `None` if the recorder is attached already.
    pub(super) fn set_attachment(&self, attachment: Attachment<'memory>) -> Option<&Attachment<'memory>> {
        self.attachment.set(attachment).ok().and(self.attachment.get())
    }

    #[inline(always)]
    pub(super) fn fast_path(&self) -> u8 {
        self.fast_path.get()
    }

    /// Makes a rare branch load [`Self::fast_path`] again, so that the usual branch need not keep it in a register.
    #[inline(always)]
    pub(super) fn reload_fast_path(&self) {
        cold_path();
        compiler_fence(SeqCst);
    }

    #[inline(always)]
    pub(super) fn usual_fast_path(&self, attachment: &Attachment) -> u8 {
        match self.mode() {
            _ if self.slow_path_reasons.get() != 0 => NOTHING,
            Mode { waits: false, .. } => IGNORE,
            Mode { timed: false, .. } => COUNT,
            Mode { statements: false, .. } => TIME_WAITS,
            _ if attachment.tracing.is_on() => TRACE,
            _ if attachment.ledger.clock.is_counter() => TIME_BY_COUNTER,
            _ => TIME_STATEMENTS,
        }
    }

    #[inline]
    pub(super) fn set_fast_path(&self, fast_path: u8) {
        // A signal handler must find the attachment there.
        compiler_fence(SeqCst);
        self.fast_path.set(if self.attachment().is_some() && !self.is_exiting.get() {
            fast_path
        } else {
            NOTHING
        });
        compiler_fence(SeqCst);
    }

    /// Call this again after attaching, since it has no effect before.
    pub fn want_measures(&self, are_wanted: bool) {
        self.wants_measures.set(are_wanted && self.attachment().is_some());
    }

    #[inline(always)]
    pub(super) fn attachment_for_measures(&self) -> Option<&Attachment<'memory>> {
        // SAFETY: the flag is set only with an attachment, and that is never taken away.
        self.wants_measures.get().then(|| unsafe { self.attachment.get().unwrap_unchecked() })
    }

    /// The attachment, if the fast path may do at least that much.
    #[inline(always)]
    pub(super) fn attachment_for<const LEAST: u8>(&self) -> Option<&Attachment<'memory>> {
        const { assert!(LEAST > NOTHING) };
        // SAFETY: `set_fast_path` allows nothing without an attachment, and that is never taken away.
        (self.fast_path() >= LEAST).then(|| unsafe { self.attachment.get().unwrap_unchecked() })
    }
}
