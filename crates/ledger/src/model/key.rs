//! What totals are kept by.

use super::label::Label;

/// The pseudo-event for time in an active phase that is spent not waiting.
pub const NOT_WAITING: u32 = 0;
/// Pseudo-events for what the kernel tells of a type of process, in the phase `Untracked`. Calls on the run
/// queue count the readings that told of it.
pub const ON_CORE: u32 = 0xfffd_0001;
pub const ON_RUN_QUEUE: u32 = 0xfffd_0002;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u8)]
pub enum Phase {
    /// Recorded while statements were not tracked.
    Untracked,
    Plan,
    Execute,
    Commit,
    IdleInTransaction,
    Idle,
    Background,
}

impl Phase {
    pub const ALL: [Self; 7] = [
        Self::Untracked,
        Self::Plan,
        Self::Execute,
        Self::Commit,
        Self::IdleInTransaction,
        Self::Idle,
        Self::Background,
    ];

    #[inline(always)]
    pub const fn is_active(self) -> bool {
        matches!(self, Self::Plan | Self::Execute | Self::Commit)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Untracked => "untracked",
            Self::Plan => "plan",
            Self::Execute => "execute",
            Self::Commit => "commit",
            Self::IdleInTransaction => "idle_in_transaction",
            Self::Idle => "idle",
            Self::Background => "background",
        }
    }

    #[inline(always)]
    pub(crate) fn from_bits(bits: u64) -> Self {
        match bits & 7 {
            0 => Self::Untracked,
            1 => Self::Plan,
            2 => Self::Execute,
            3 => Self::Commit,
            4 => Self::IdleInTransaction,
            5 => Self::Idle,
            _ => Self::Background,
        }
    }
}

/// What was waited for, by which type of process, in which phase. The summary has one row for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EventKey {
    pub process_type: Label,
    pub phase: Phase,
    pub event: u32,
}

impl EventKey {
    /// Where waits go once there is no room for another key.
    pub(crate) const OVERFLOW: Self =
        Self { process_type: Label::NONE, phase: Phase::Background, event: u32::MAX };

    pub fn is_cpu(self) -> bool {
        matches!(self.event, ON_CORE | ON_RUN_QUEUE)
    }

    /// Leaves the highest bit free.
    #[inline]
    pub(crate) fn pack(self) -> u64 {
        u64::from(self.process_type.0) << 35 | (self.phase as u64) << 32 | u64::from(self.event)
    }

    pub(crate) fn unpack(bits: u64) -> Self {
        Self {
            process_type: Label((bits << 1 >> 36) as u32),
            phase: Phase::from_bits(bits >> 32),
            event: bits as u32,
        }
    }
}

/// Spreads a key over all bits; the high ones are the best.
#[inline(always)]
pub(crate) fn mix(bits: u64) -> u64 {
    bits.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EventName {
    pub kind: String,
    pub name: String,
}

/// An [`EventKey`] in words, as files have it. Ids of events change between releases and, for extensions' events, between starts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NamedKey {
    pub process_type: String,
    pub phase: Phase,
    pub event: EventName,
}
