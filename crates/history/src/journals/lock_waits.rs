//! The records of lock waits, in version 2. Once that is released, no type here may change.

use serde::{Deserialize, Serialize};

use super::events::{Event, text_id};
use super::in_progress::Lasting;
use super::lock_waits_v1 as v1;
use super::reader::Kind;
use crate::format::envelope::Format;
use crate::format::v2::{Name, Relation, StatementId};
use crate::model::object::ObjectId;
use crate::model::text_key::{Author, TextKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Lost,
    Waiting,
    Granted,
    Timeout,
    Deadlock,
    Canceled,
    /// The history worker was told to stop, as all sessions are at a shutdown.
    ShutDown,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        ["lost", "waiting", "granted", "timeout", "deadlock", "canceled", "canceled"][self as usize]
    }

    /// If one wait has two records, that with the greater certainty is the true one.
    fn certainty(self) -> u8 {
        if self == Self::ShutDown { 0 } else { 1 + self as u8 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AdvisoryKey {
    One(i64),
    Two(i32, i32),
}

/// What is waited for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lock {
    /// `locktype` of `pg_locks`. For replay, also `snapshot`, `tablespace` or `bufferpin`.
    pub kind: String,
    pub relation: Option<Relation>,
    /// The locked row's block number and offset.
    pub row: Option<(u32, u16)>,
    pub object: Option<ObjectId>,
    pub advisory_key: Option<AdvisoryKey>,
}

impl Lock {
    pub fn objects(&self) -> impl Iterator<Item = ObjectId> + use<> {
        self.relation.map(ObjectId::from).into_iter().chain(self.object)
    }
}

/// The process at the end of a chain of lock waits, as it was for most of the time that it was there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Root {
    /// 0 for a prepared transaction.
    pub pid: u32,
    /// Tells its transaction, or its session-level lock, from the process's others. 0 if it has neither. A prepared
    /// transaction has its id here.
    pub transaction: u32,
    /// The role that logged in.
    pub userid: u32,
    pub backend_type: Option<String>,
    /// For a session-level lock, the application that took it.
    pub application: Option<Name>,
    pub state: Option<String>,
    pub xact_start: Option<i64>,
    /// The ids of its statements' texts. From PostgreSQL 18 on, those are not the query ids.
    pub statements: Vec<u64>,
    /// The id under which totals by blocker have it.
    pub blocker_id: u64,
    /// The lock that it holds, for which the last waiter in the chain waits.
    pub lock: Option<Lock>,
    /// The id of the text of the statement that took that lock.
    pub lock_statement: Option<u64>,
    /// When it took that lock, if that is a session-level one.
    pub held_since: Option<i64>,
}

/// The same for one transaction, or one session-level lock.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RootId {
    pub pid: u32,
    pub transaction: u32,
    /// When the lock was taken, or else the transaction began.
    pub since: Option<i64>,
}

impl RootId {
    /// False if it is only a process, which may be a root many times for unrelated reasons.
    pub fn is_unique(self) -> bool {
        self.since.is_some() || self.transaction != 0
    }
}

impl Root {
    pub fn id(&self) -> RootId {
        RootId { pid: self.pid, transaction: self.transaction, since: self.held_since.or(self.xact_start) }
    }

    /// `dbid` is the root's database, or else the waiter's.
    pub fn text_keys(&self, dbid: u32) -> impl Iterator<Item = TextKey> {
        self.statements.iter().map(move |&id| TextKey::of_root(id, dbid, self.userid))
    }

    pub fn lock_text_key(&self, dbid: u32) -> Option<TextKey> {
        self.lock_statement.map(|id| TextKey::of_root(id, dbid, self.userid))
    }
}

/// All of a wait's time that one root has cost it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// The start and the end, in microseconds after the wait's start. Others may have been the root in between.
    pub during: (u64, u64),
    pub micros: u64,
    pub blocker_pid: Option<u32>,
    pub root: Option<Root>,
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
    /// Chooses among the texts of the waiter's query id.
    pub variant: u32,
    pub is_in_commit: bool,
    /// If a deadlock has ended it, how many transactions were part of that. 0 if that is not known.
    pub deadlock_sides: u8,
    pub lock: Lock,
    /// Empty if there is none, or it is not known.
    pub mode: String,
    /// The costliest and the last, in the order of their ends.
    pub parts: Vec<Part>,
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

    /// A deadlock can take no time, and still counts for as much as a wait of a second.
    fn weight(&self) -> u64 {
        self.micros.max(if self.outcome == Outcome::Deadlock { 1_000_000 } else { 0 })
    }

    fn text_keys(&self) -> impl Iterator<Item = TextKey> {
        let of_roots =
            self.roots().flat_map(|root| root.text_keys(self.dbid).chain(root.lock_text_key(self.dbid)));
        [self.text_key()].into_iter().chain(of_roots)
    }

    fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.roots().filter_map(|root| root.lock.as_ref()).chain([&self.lock]).flat_map(Lock::objects)
    }

    fn decode(version: u32, bytes: &[u8]) -> Option<Self> {
        if version > 1 {
            postcard::from_bytes(bytes).ok()
        } else {
            postcard::from_bytes(bytes).ok().map(from_version_1)
        }
    }
}

impl Lasting for LockWait {
    const FILE: &str = "waiting";

    fn interrupted(self) -> Self {
        Self { outcome: if self.outcome == Outcome::Waiting { Outcome::Lost } else { self.outcome }, ..self }
    }
}

impl LockWait {
    pub fn text_key(&self) -> TextKey {
        let Self { dbid, userid, login_userid, .. } = *self;
        TextKey::of_session(text_id(self.statement, self.variant), Author { dbid, userid, login_userid })
    }

    /// The present part of a wait that is going on, or else the costliest.
    pub fn main_part(&self) -> Option<&Part> {
        match self.outcome {
            Outcome::Waiting => self.parts.last(),
            _ => self.parts.iter().max_by_key(|part| part.micros),
        }
    }

    /// When one of its parts began and ended.
    pub fn times_of(&self, part: &Part) -> (i64, i64) {
        <[u64; 2]>::from(part.during).map(|micros| self.started_at.saturating_add_unsigned(micros)).into()
    }

    pub fn roots(&self) -> impl Iterator<Item = &Root> {
        self.parts.iter().filter_map(|part| part.root.as_ref())
    }
}

/// Version 1 has only the root at the wait's start.
fn from_version_1(wait: v1::LockWait<Outcome>) -> LockWait {
    let v1::LockWait {
        started_at,
        micros,
        outcome,
        pid,
        userid,
        login_userid,
        dbid,
        statement,
        relation,
        row,
        blocker_pid,
        ..
    } = wait;
    let root = wait.root.map(
        |v1::Root { pid, userid, backend_type, application, state, xact_start, statements }| {
            let blocker_id = statements.last().copied().unwrap_or(0);
            Root {
                pid,
                userid,
                backend_type,
                application,
                state,
                xact_start,
                statements,
                blocker_id,
                ..Root::default()
            }
        },
    );
    LockWait {
        started_at,
        micros,
        outcome,
        pid,
        userid,
        login_userid,
        dbid,
        application: wait.application,
        statement,
        variant: 0,
        is_in_commit: false,
        deadlock_sides: 0,
        lock: Lock { kind: wait.locktype, relation, row, ..Lock::default() },
        mode: wait.mode,
        parts: vec![Part { during: (0, micros), micros, blocker_pid, root }],
    }
}

/// Sorts waits by their start, and keeps only the most recent record of each.
pub fn distinct(waits: &mut Vec<LockWait>) {
    waits.sort_unstable_by_key(|wait| {
        (wait.started_at, wait.pid, std::cmp::Reverse((wait.outcome.certainty(), wait.micros)))
    });
    waits.dedup_by_key(|wait| (wait.started_at, wait.pid));
}
