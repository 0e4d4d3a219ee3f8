//! The records of lock waits, in version 2. Once that is released, no type here may change. Version 1 lacks
//! the last two fields of a wait.
//!
//! Finished waits are in a journal. Waits in progress are in the file `waiting`, which is replaced as a whole. After a
//! crash, the next writer finds there the waits that never finished.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::events::{Event, text_id, with_zeros};
use super::reader::{Kind, entries};
use crate::format::envelope::Format;
use crate::format::v2::{Name, Relation, StatementId};
use crate::model::text_key::{Author, TextKey};
use crate::support::memory::{is_shortage, try_collect};

pub const WAITING: &str = "waiting";

/// If one wait has two records, the outcome that comes later in this list is the true one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    Lost,
    Waiting,
    Granted,
    Timeout,
    Deadlock,
    Canceled,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        ["lost", "waiting", "granted", "timeout", "deadlock", "canceled"][self as usize]
    }
}

/// The root blocker: the process at the head of the chain of lock waits, as it was when this wait began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Root {
    /// 0 for a prepared transaction.
    pub pid: u32,
    /// The role that logged in.
    pub userid: u32,
    pub backend_type: Option<String>,
    pub application: Option<Name>,
    pub state: Option<String>,
    pub xact_start: Option<i64>,
    /// The ids of its statements' texts. From PostgreSQL 18 on, those are not the query ids.
    pub statements: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LockWait {
    pub started_at: i64,
    pub micros: u64,
    pub outcome: Outcome,
    pub pid: u32,
    pub userid: u32,
    pub login_userid: u32,
    pub dbid: u32,
    pub application: Name,
    pub statement: StatementId,
    pub locktype: String,
    pub mode: String,
    pub relation: Option<Relation>,
    /// The locked row's block number and offset.
    pub row: Option<(u32, u16)>,
    pub blocker_pid: Option<u32>,
    pub root: Option<Root>,
    /// Chooses among the texts of the waiter's query id.
    pub variant: u32,
    /// The same for the root's last statement. See [`Self::roots_statement`].
    pub root_variant: u32,
}

impl Format for LockWait {
    const KIND: &[u8; 8] = b"WAITLOCK";
    const VERSION: u32 = 2;
}

impl Kind for LockWait {
    const FILE_PREFIX: &str = "locks";
    const SHARE_DIVISOR: u64 = 16;
}

impl Event for LockWait {
    const PLURAL: &str = "lock waits";

    fn times(&self) -> (i64, i64) {
        (self.started_at, self.started_at.saturating_add_unsigned(self.micros))
    }

    fn weight(&self) -> u64 {
        self.micros
    }

    fn text_keys(&self) -> impl Iterator<Item = TextKey> {
        [self.text_key()].into_iter().chain(self.roots_text_keys())
    }

    fn decode(version: u32, bytes: &[u8]) -> Option<Self> {
        if version > 1 { postcard::from_bytes(bytes).ok() } else { with_zeros::<2, _>(bytes) }
    }
}

impl LockWait {
    pub fn text_key(&self) -> TextKey {
        let Self { dbid, userid, login_userid, .. } = *self;
        TextKey::of_session(text_id(self.statement, self.variant), Author { dbid, userid, login_userid })
    }

    /// The query id of the root's last statement, as totals by blocker have it.
    pub fn roots_statement(&self) -> Option<u64> {
        // Applying a variant a second time undoes it.
        Some(text_id(StatementId::Query(*self.root.as_ref()?.statements.last()?), self.root_variant))
    }

    pub fn roots_text_keys(&self) -> impl Iterator<Item = TextKey> {
        self.root.iter().flat_map(|root| root.text_keys(self.dbid))
    }
}

impl Root {
    /// `dbid` is the waiter's database.
    pub fn text_keys(&self, dbid: u32) -> impl Iterator<Item = TextKey> {
        self.statements.iter().map(move |&id| TextKey::of_root(id, dbid, self.userid))
    }
}

/// Sorts waits by their start, and keeps only the most recent record of each.
pub fn distinct(waits: &mut Vec<LockWait>) {
    waits.sort_unstable_by_key(|wait| {
        (wait.started_at, wait.pid, std::cmp::Reverse((wait.outcome, wait.micros)))
    });
    waits.dedup_by_key(|wait| (wait.started_at, wait.pid));
}

/// The waits that were in progress when the file `waiting` was last written.
pub fn last_waiting(folder: &Path) -> io::Result<Vec<LockWait>> {
    let bytes = std::fs::read(folder.join(WAITING))
        .or_else(|error| if is_shortage(&error) { Err(error) } else { Ok(Vec::new()) })?;
    try_collect(
        entries::<LockWait>(&bytes).flatten().filter_map(|entry| LockWait::decode(entry.version, entry.body)),
    )
}
