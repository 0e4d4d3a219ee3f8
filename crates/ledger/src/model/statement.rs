//! Whom time is charged to: a statement, where it came from, and who made it wait.

use serde::{Deserialize, Serialize};

use super::amount::Amount;
use super::key::{EventKey, Phase, mix};

/// Where a statement came from: a hash of its application, its tag and its session's role. The extension sends the names
/// to the history worker separately. Only history tells origins apart, so that no number of tags can evict a statement's row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin(pub u64);

impl Origin {
    pub const NONE: Self = Self(0);
    /// The remainder: origins that there was no room to tell apart.
    pub const FOLDED: Self = Self(1);
}

/// Why a lock wait happened: a hash of the root's statement, application and role, and of the table. As with an origin,
/// the names travel separately, and only history tells causes apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cause(pub u64);

impl Cause {
    /// For a wait that is not for a lock, or whose cause is not known.
    pub const NONE: Self = Self(0);

    /// A lock wait can sleep several times, and each sleep is a call. The lowest bit marks the sleeps after the first.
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

/// Which statement it is, whoever runs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub queryid: u64,
    /// As in [`Statement`]. It is 0 if the statement names no table, or if its tables are not known.
    pub variant: u32,
}

impl Identity {
    pub const NONE: Self = Self::plain(0);

    #[inline(always)]
    pub const fn plain(queryid: u64) -> Self {
        Self { queryid, variant: 0 }
    }

    /// The number under which its text is sent to history. That is the query id, unless there is a variant.
    #[inline(always)]
    pub fn text_id(self) -> u64 {
        self.queryid ^ mix(self.variant.into())
    }
}

/// Whom a wait is charged to. Absent ids are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Statement {
    pub queryid: u64,
    pub top_queryid: u64,
    pub userid: u32,
    pub dbid: u32,
    pub nested: bool,
    /// Tells apart statements on different tables that PostgreSQL gives one query id, as it does from 18 on. Like the
    /// origin, it is only for history.
    pub variant: u32,
    pub origin: Origin,
}

impl Statement {
    pub const NONE: Self = Self::from_words([0; 5]);

    #[inline(always)]
    pub fn top_level(queryid: u64, userid: u32, dbid: u32, origin: Origin) -> Self {
        Self { queryid, top_queryid: queryid, userid, dbid, nested: false, variant: 0, origin }
    }

    /// See [`Identity::text_id`].
    pub fn text_id(&self) -> u64 {
        Identity { queryid: self.queryid, variant: self.variant }.text_id()
    }

    /// The statement as the key of a row has it: without an origin or a variant, and in the idle and background phases without ids.
    #[inline]
    pub(crate) fn in_row(self, phase: Phase) -> Self {
        let all = Self { origin: Origin::NONE, variant: 0, ..self };
        match phase {
            Phase::Idle | Phase::Background => Self { queryid: 0, top_queryid: 0, nested: false, ..all },
            _ => all,
        }
    }

    #[inline(always)]
    pub(crate) fn words(&self) -> [u64; 5] {
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let (owner, kind) = (pair(self.dbid, self.userid), pair(self.variant, self.nested.into()));
        [self.queryid, self.top_queryid, owner, self.origin.0, kind]
    }

    #[inline]
    pub(crate) const fn from_words([queryid, top_queryid, owner, origin, kind]: [u64; 5]) -> Self {
        let (userid, dbid) = (owner as u32, (owner >> 32) as u32);
        let (nested, variant) = (kind & 1 != 0, (kind >> 32) as u32);
        Self { queryid, top_queryid, userid, dbid, nested, variant, origin: Origin(origin) }
    }
}

/// One row of the totals by statement, as a reader gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatementRow {
    /// `None` for the sum of evicted rows.
    pub statement: Option<Statement>,
    pub key: EventKey,
    pub amount: Amount,
    pub max_micros: u64,
    /// Microseconds since 1970; 0 for evicted rows.
    pub created: u64,
}
