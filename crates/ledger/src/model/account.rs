//! Whom a process's time is charged to.

use super::key::Phase;
use crate::sync::sized;

/// Statements that one process has handles for at once.
pub(crate) const HANDLES: usize = sized(64, 4);
/// A handle leaves this many low bits to an [`Account`].
const PHASE_BITS: u32 = 2;
const _: () = assert!(HANDLES << PHASE_BITS <= 256);

/// Stands for a [`crate::Statement`] within one slot. It is an index into the slot's table of statements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub(crate) u32);

impl Handle {
    /// No statement, user or database.
    pub const NONE: Self = Self::nth(0);
    /// The statement that has no id yet, and is named later.
    pub const UNNAMED: Self = Self::nth(1);

    pub const fn nth(number: u32) -> Self {
        Self(number << PHASE_BITS)
    }

    /// It is below 64.
    #[inline(always)]
    pub fn index(self) -> usize {
        (self.0 >> PHASE_BITS) as usize % HANDLES
    }
}

/// Whom time is charged to: a handle and a phase, in one word. A process has one account open at any moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Account(pub(crate) u32);

impl Account {
    pub const BACKGROUND: Self = Self::new(Handle::NONE, Phase::Background);
    pub(crate) const UNTRACKED: Self = Self::new(Handle::NONE, Phase::Untracked);
    const HANDLE: u32 = 0xff >> PHASE_BITS << PHASE_BITS;
    /// The third bit of the phase. The other two lie below the handle.
    const HIGH_PHASE: u32 = 1 << 8;
    const ACTIVE: u32 = 1 << 9;
    const RUNNING_TIME: u32 = 1 << 10;

    #[inline(always)]
    pub const fn new(handle: Handle, phase: Phase) -> Self {
        let flags = if phase.is_active() { Self::ACTIVE | Self::RUNNING_TIME } else { 0 };
        Self(handle.0 & Self::HANDLE | Self::bits_of(phase) | flags)
    }

    #[inline(always)]
    const fn bits_of(phase: Phase) -> u32 {
        phase as u32 & 3 | ((phase as u32 >> 2) * Self::HIGH_PHASE)
    }

    /// Sets the handle. The present one must be [`Handle::NONE`].
    #[inline(always)]
    pub fn with_handle(self, handle: Handle) -> Self {
        Self(self.0 | handle.0)
    }

    /// This account without running time: the time between its waits has no owner yet.
    pub fn for_waits_only(self) -> Self {
        Self(self.0 & !Self::RUNNING_TIME)
    }

    #[inline(always)]
    pub fn handle(self) -> Handle {
        Handle(self.0 & Self::HANDLE)
    }

    #[inline(always)]
    pub fn phase(self) -> Phase {
        Phase::from_bits((self.0 & 3 | (self.0 & Self::HIGH_PHASE) >> 6).into())
    }

    /// Cheaper than comparing [`Self::phase`].
    #[inline(always)]
    pub fn is_in(self, phase: Phase) -> bool {
        self.0 & (Self::HIGH_PHASE | 3) == Self::bits_of(phase)
    }

    /// An index that differs for any two accounts that have running time.
    #[inline(always)]
    pub(crate) fn running_index(self) -> usize {
        usize::from(self.0 as u8) % (HANDLES << PHASE_BITS)
    }

    /// Whether the time between its waits is charged to it, as `NotWaiting`.
    #[inline(always)]
    pub fn has_running_time(self) -> bool {
        self.0 & Self::RUNNING_TIME != 0
    }

    #[inline(always)]
    pub(crate) fn is_active(self) -> bool {
        self.0 & Self::ACTIVE != 0
    }
}

/// Closes the open account, and opens the next from now on.
#[derive(Clone, Copy, Debug)]
pub struct Switch {
    /// Nothing marks the start of a client's message, so its first moments pass under an account that has no running
    /// time. If the open account is such a one, this account gets the time since the last wait or running time.
    pub unassigned: Option<Account>,
    pub next: Account,
    /// Whether this begins an execution, which counts as one call of `NotWaiting`.
    pub counts: bool,
}
