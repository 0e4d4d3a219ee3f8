//! What totals are kept by.

use serde::{Deserialize, Serialize};

use crate::labels::Label;

/// The pseudo-event for time in an active phase that is spent not waiting.
pub const NOT_WAITING: u32 = 0;
/// Pseudo-events for what the kernel tells of a kind of process, in the phase `Untracked`. Calls on the run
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

/// A row of the summary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub process_type: Label,
    pub phase: Phase,
    pub event: u32,
}

impl Key {
    /// Where waits go once there is no room for another key.
    pub(crate) const OVERFLOW: Self =
        Self { process_type: Label::NONE, phase: Phase::Background, event: u32::MAX };

    pub fn is_cpu(self) -> bool {
        matches!(self.event, ON_CORE | ON_RUN_QUEUE)
    }

    /// Leaves the highest bit free.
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

/// Stands for where a statement came from: its application and its tag. Only history tells origins apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin(pub u64);

impl Origin {
    pub const NONE: Self = Self(0);
    /// Those that there was no room to tell apart.
    pub const FOLDED: Self = Self(1);
}

/// Stands for what a lock wait was for: who stood in its way, and on which table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cause(pub u64);

impl Cause {
    /// That of any other wait, and of one whose cause is not known.
    pub const NONE: Self = Self(0);

    /// The lowest bit marks a further sleep of a lock wait that has been counted.
    pub fn is_resumed(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn resumed(self) -> Self {
        Self(self.0 | 1)
    }

    pub fn first(self) -> Self {
        Self(self.0 & !1)
    }

    /// Keeps only whether it is resumed.
    pub fn unknown(self) -> Self {
        Self(self.0 & 1)
    }
}

/// What history tells apart within a row.
pub(crate) type Detail = (Origin, Cause);

/// Whom a wait is charged to. Absent ids are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Statement {
    pub queryid: u64,
    pub top_queryid: u64,
    pub userid: u32,
    pub dbid: u32,
    pub nested: bool,
    pub origin: Origin,
}

impl Statement {
    pub const NONE: Self = Self::from_words([0; 4], false);

    #[inline(always)]
    pub fn top_level(queryid: u64, userid: u32, dbid: u32, origin: Origin) -> Self {
        Self { queryid, top_queryid: queryid, userid, dbid, nested: false, origin }
    }

    /// Whose row a wait in `phase` goes to while this statement is the current one. A row has no origin.
    pub(crate) fn in_row(self, phase: Phase) -> Self {
        let all = Self { origin: Origin::NONE, ..self };
        match phase {
            Phase::Idle | Phase::Background => Self { queryid: 0, top_queryid: 0, nested: false, ..all },
            _ => all,
        }
    }

    /// All but `nested`.
    #[inline(always)]
    pub(crate) fn words(&self) -> [u64; 4] {
        [self.queryid, self.top_queryid, u64::from(self.dbid) << 32 | u64::from(self.userid), self.origin.0]
    }

    pub(crate) const fn from_words([queryid, top_queryid, owner, origin]: [u64; 4], nested: bool) -> Self {
        let (userid, dbid) = (owner as u32, (owner >> 32) as u32);
        Self { queryid, top_queryid, userid, dbid, nested, origin: Origin(origin) }
    }
}

/// Spreads a key over all bits; the high ones are the best.
#[inline(always)]
pub(crate) fn mix(bits: u64) -> u64 {
    bits.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
