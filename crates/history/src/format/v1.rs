//! Version 1 of the saved totals and of history's periods, in postcard's encoding.
//!
//! It is released, so no type here may change, nor the order of its fields or variants. When an in-memory type changes,
//! only the conversions change with it.

use serde::{Deserialize, Serialize};
use waitaccum_ledger as ledger;

use super::envelope::Format;
use crate::support::time;

/// Declares a struct, and its conversions to and from the one in memory that has the same fields.
macro_rules! stored {
    ($(#[$meta:meta])* $name:ident for $live:path { $($field:ident: $type:ty),* $(, ..$rest:expr)? }) => {
        #[derive(Serialize, Deserialize)]
        $(#[$meta])*
        pub struct $name { $(pub $field: $type),* }

        impl From<$live> for $name {
            fn from(live: $live) -> Self {
                Self { $($field: live.$field.into()),* }
            }
        }

        impl From<$name> for $live {
            fn from(stored: $name) -> Self {
                Self { $($field: stored.$field.into()),* $(, ..$rest)? }
            }
        }
    };
}

stored!(#[derive(Clone, Copy)] Amount for ledger::Amount { calls: u64, time: u64 });
stored!(EventName for ledger::EventName { kind: String, name: String });
stored!(NamedKey for ledger::NamedKey { process_type: String, phase: Phase, event: EventName });
stored!(#[derive(Clone, Copy)] Span for time::Span { first: u64, last: u64, start: i64, end: i64 });
stored!(#[derive(Clone, Copy)] Statement for ledger::Statement {
    queryid: u64, top_queryid: u64, userid: u32, dbid: u32, nested: bool, ..ledger::Statement::NONE
});

macro_rules! phases {
    ($($variant:ident),*) => {
        #[derive(Serialize, Deserialize)]
        pub enum Phase { $($variant),* }

        impl From<ledger::Phase> for Phase {
            fn from(live: ledger::Phase) -> Self {
                match live { $(ledger::Phase::$variant => Self::$variant),* }
            }
        }

        impl From<Phase> for ledger::Phase {
            fn from(stored: Phase) -> Self {
                match stored { $(Phase::$variant => Self::$variant),* }
            }
        }
    };
}

phases!(Untracked, Plan, Execute, Commit, IdleInTransaction, Idle, Background);

/// The saved totals. The payload goes on with `rows` times a [`SavedRow`].
#[derive(Serialize, Deserialize)]
pub struct Totals {
    /// The cluster's system identifier, so that another cluster's totals are not loaded.
    pub system: u64,
    pub reset_timestamp: i64,
    pub evictions: u64,
    pub totals: Vec<(NamedKey, Amount)>,
    pub histograms: Vec<(EventName, Vec<u64>)>,
    pub rows: usize,
}

impl Format for Totals {
    const KIND: &[u8; 8] = b"WAITTOTS";
    const VERSION: u32 = 1;
}

#[derive(Serialize, Deserialize)]
pub struct SavedRow {
    /// An index into `totals`.
    pub key: usize,
    pub statement: Option<Statement>,
    pub amount: Amount,
    pub max_micros: u64,
    pub created: u64,
}

/// One period of history, of the kind `WAITHIST`. The payload goes on with three lists, each an [`Additions`] and its items:
/// of [`NamedKey`], of [`Statement`] and of [`KeyNumbers`]. Then comes a byte string of [`PeriodRow`]s.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub span: Span,
}

/// Precedes the items that a record adds to one of its file's lists. `from` is the index of the first.
#[derive(Serialize, Deserialize)]
pub struct Additions {
    pub from: usize,
    pub count: usize,
}

#[derive(Serialize, Deserialize)]
pub struct KeyNumbers {
    pub statement: usize,
    pub name: usize,
}

#[derive(Serialize, Deserialize)]
pub struct PeriodRow {
    /// This row's key number minus the previous row's.
    pub step: usize,
    pub amount: Amount,
}
