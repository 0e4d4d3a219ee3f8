//! What a recorder keeps in its process's own memory.

use std::cell::{Cell, OnceCell};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use super::tally::Tally;
use super::tracing::Tracing;
use crate::key::{Key, Phase};
use crate::labels::Label;
use crate::ledger::Ledger;
use crate::rows::RowKey;
use crate::slot::Slot;
use crate::sync::cold_path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub waits: bool,
    pub statements: bool,
    pub timed: bool,
}

impl Mode {
    pub const OFF: Self = Self { waits: false, statements: false, timed: false };
}

/// The values of `Recorder::quick`: what the quick way may do. Any but the first needs an attachment.
pub(super) const NOTHING: u8 = 0;
pub(super) const IGNORE: u8 = 1;
pub(super) const COUNT: u8 = 2;
/// Only waits take the quick way, by a copy of their own.
pub(super) const TRACE: u8 = 3;
pub(super) const TIME_WAITS: u8 = 4;
pub(super) const TIME_STATEMENTS: u8 = 5;
/// The same, and the clock is the processor's counter.
pub(super) const TIME_BY_COUNTER: u8 = 6;

#[repr(C)]
pub(super) struct Attachment<'memory> {
    pub slot: &'memory Slot,
    pub ledger: Ledger<'memory>,
    pub process_type: Label,
    pub is_idle: fn(Phase, u32) -> bool,
    /// Waits that have found no histogram in the slot.
    pub misses: Cell<u32>,
    /// The key of an open wait that has no counter in the slot.
    pub spilled: Cell<Key>,
    /// The wait of a signal handler that interrupted an update, and its start.
    pub interrupting: Cell<Option<(RowKey, u64)>>,
    pub tracing: Tracing<'memory>,
}

impl Attachment<'_> {
    pub fn key(&self, phase: Phase, event: u32) -> Key {
        let phase =
            if phase != Phase::Untracked && (self.is_idle)(phase, event) { Phase::Idle } else { phase };
        Key { process_type: self.process_type, phase, event }
    }
}

#[repr(C)]
pub struct Recorder<'memory> {
    quick: Cell<u8>,
    pub(super) mode: Cell<Mode>,
    pub(super) is_detached: Cell<bool>,
    pub(super) is_thorough: Cell<bool>,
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
            quick: Cell::new(NOTHING),
            mode: Cell::new(Mode::OFF),
            is_detached: Cell::new(false),
            is_thorough: Cell::new(false),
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

    /// `None` if there is one already.
    pub(super) fn set_attachment(&self, attachment: Attachment<'memory>) -> Option<&Attachment<'memory>> {
        self.attachment.set(attachment).ok().and(self.attachment.get())
    }

    #[inline(always)]
    pub(super) fn quick(&self) -> u8 {
        self.quick.get()
    }

    /// Begins a rare case that reads [`Self::quick`] anew, so that the usual one keeps it in no register.
    #[inline(always)]
    pub(super) fn look_again(&self) {
        cold_path();
        compiler_fence(SeqCst);
    }

    pub(super) fn usual_quick(&self, attachment: &Attachment) -> u8 {
        match self.mode() {
            _ if self.is_thorough.get() => NOTHING,
            Mode { waits: false, .. } => IGNORE,
            Mode { timed: false, .. } => COUNT,
            Mode { statements: false, .. } => TIME_WAITS,
            _ if attachment.tracing.is_on() => TRACE,
            _ if attachment.ledger.clock.is_counter() => TIME_BY_COUNTER,
            _ => TIME_STATEMENTS,
        }
    }

    pub(super) fn set_quick(&self, quick: u8) {
        // A signal handler must find the attachment there.
        compiler_fence(SeqCst);
        self.quick.set(if self.attachment().is_some() { quick } else { NOTHING });
        compiler_fence(SeqCst);
    }

    /// The attachment, if the quick way may do at least so much.
    #[inline(always)]
    pub(super) fn attachment_for<const LEAST: u8>(&self) -> Option<&Attachment<'memory>> {
        const { assert!(LEAST > NOTHING) };
        // SAFETY: `set_quick` allows nothing without an attachment, and that is never taken away.
        (self.quick() >= LEAST).then(|| unsafe { self.attachment.get().unwrap_unchecked() })
    }
}
