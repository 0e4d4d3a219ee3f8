//! A lock wait as its process writes it down: in plain numbers, since that happens inside the wait.

use bytemuck::{Pod, Zeroable};
use pgrx::pg_sys::{self, LOCKTAG, LockTagType};
use waitaccum_history::{Blocker, Name, NamedCause, ObjectId, Relation, StatementId};
use waitaccum_ledger::{Cause, LISTED};
use waitaccum_locks::{RowLock, SESSION_LOCK_WORDS, WAIT_WORDS};

use crate::pg::events::lock_event;

/// For a pid or a state that is not known.
pub const UNKNOWN: u32 = u32::MAX;
/// As a threshold: the wait gets no row of its own in history.
pub const NEVER: u64 = u64::MAX;

/// A C string.
pub type ApplicationName = [u8; 64];

/// What is waited for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct LockRecord {
    /// The wait event, which tells the kind of lock.
    pub event: u32,
    /// The four fields of the lock's tag.
    pub tag: [u32; 4],
    /// A database and an OID, or zeros.
    pub relation: [u32; 2],
    /// A block and an offset, or zeros.
    pub row: [u32; 2],
    /// A [`RowLock`].
    row_lock: [u32; 2],
    /// For a wait for the end of a transaction, the table whose lock makes an index that is built concurrently wait for that. Or 0.
    pub indexed_table: u32,
}

#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct RootRecord {
    pub statements: [u64; LISTED],
    pub application: ApplicationName,
    /// Each is 0 if it has none: the start of its transaction, and of a session-level lock.
    pub xact_start: i64,
    pub held_since: i64,
    /// The statement under which totals have it: its query id, or else the hash of its text, and its variant.
    pub queryid: u64,
    pub text: u64,
    pub variant: u32,
    pub statement_count: u32,
    pub pid: u32,
    pub userid: u32,
    pub process_type: u32,
    pub state: u32,
    /// The server's number for its transaction, or a hash of its session-level lock; and its slot's number for the transaction.
    pub transaction: u32,
    pub transaction_number: u32,
    /// That of its PGPROC.
    pub index: u32,
    padding: u32,
}

/// What only single events need of a root. A waiter leaves this to the history worker, unless its wait may be kept
/// before the worker has looked.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct RootDetails {
    /// What the last waiter in the chain waits for.
    pub lock: LockRecord,
    /// The text id of the statement that took that lock, or 0.
    pub taker: u64,
    pub origin: u64,
    /// The client's address, in as many bytes as `address_length` says.
    pub address: [u8; 16],
    pub address_length: u32,
    pub dbid: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LockWaitRecord {
    pub start_ticks: u64,
    /// The microseconds from which it is kept.
    pub threshold: u64,
    pub started_at: i64,
    pub queryid: u64,
    pub text: u64,
    pub cause: u64,
    pub application: ApplicationName,
    pub lock: LockRecord,
    pub variant: u32,
    pub pid: u32,
    pub userid: u32,
    pub login_userid: u32,
    pub dbid: u32,
    pub blocker_pid: u32,
    /// 0 if there is none.
    pub mode: u16,
    pub is_in_commit: u16,
    pub has_details: u32,
    pub root: RootRecord,
    pub details: RootDetails,
}

/// What the history worker tells a waiter at each look.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Confirmation {
    /// That of the wait's record.
    pub version: u64,
    /// In ticks.
    pub seen_at: u64,
    pub cause: u64,
    /// As in [`RootRecord`]. The index is [`UNKNOWN`] if the root is not known.
    pub index: u32,
    pub transaction_number: u32,
}

/// Who took a session-level advisory lock. Behind a pooler, the session may serve another application by now.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SessionLock {
    pub key: SessionLockKey,
    pub taken_at: i64,
    pub queryid: u64,
    pub origin: u64,
    pub variant: u32,
    /// Set if it stands for the locks of several applications.
    pub is_mixed: u32,
    pub application: ApplicationName,
}

#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct SessionLockKey {
    /// The process's. Records outlive their process, and their locks too.
    pub pid: u32,
    /// 0 in the record that stands for all locks for which there was no room.
    pub mode: u32,
    pub tag: [u32; 4],
}

const _: () = assert!(
    size_of::<LockWaitRecord>() <= WAIT_WORDS * 8 && size_of::<SessionLock>() <= SESSION_LOCK_WORDS * 8
);

#[inline(always)]
pub fn words<T: Pod>(record: &T) -> &[u64] {
    bytemuck::cast_slice(std::slice::from_ref(record))
}

pub fn application(name: &ApplicationName) -> Name {
    // The server keeps it to ASCII.
    Name { encoding: 0, bytes: name.iter().copied().take(63).take_while(|&byte| byte != 0).collect() }
}

impl LockRecord {
    #[inline(always)]
    pub fn of_event(event: u32) -> Self {
        Self { event, ..bytemuck::zeroed() }
    }

    #[inline(always)]
    pub fn of_tag(tag: &LOCKTAG) -> Self {
        use LockTagType::*;
        let (kind, fields) = (
            tag.locktag_type.into(),
            [tag.locktag_field1, tag.locktag_field2, tag.locktag_field3, tag.locktag_field4.into()],
        );
        let [database, id, block, offset] = fields;
        let has_relation =
            matches!(kind, LOCKTAG_RELATION | LOCKTAG_RELATION_EXTEND | LOCKTAG_PAGE | LOCKTAG_TUPLE);
        Self {
            tag: fields,
            relation: if has_relation { [database, id] } else { [0; 2] },
            row: if kind == LOCKTAG_TUPLE { [block, offset] } else { [0; 2] },
            ..Self::of_event(lock_event(kind))
        }
    }

    #[inline(always)]
    pub fn is(&self, kind: LockTagType::Type) -> bool {
        self.event == lock_event(kind)
    }

    pub fn relation(&self) -> Option<Relation> {
        let [database, id] = self.relation;
        (id != 0).then_some(Relation { database, id })
    }

    /// What a lock of the kind `object` is on.
    pub fn object(&self) -> Option<ObjectId> {
        let [database, class, id, _] = self.tag;
        self.is(LockTagType::LOCKTAG_OBJECT).then_some(ObjectId { database, class, id })
    }

    /// `NOTIFY` locks the database 0 for the end of its commit.
    pub fn is_notify_queue(&self) -> bool {
        self.object() == Some(ObjectId::database(pg_sys::InvalidOid.to_u32()))
    }

    /// How notes know an object or an advisory lock.
    pub fn hash(&self) -> u32 {
        self.tag.into_iter().map(u64::from).fold(self.event.into(), mix) as u32
    }

    #[inline(always)]
    pub fn set_row_lock(&mut self, lock: RowLock) {
        self.row_lock = match lock {
            RowLock::Unknown => [0, 0],
            RowLock::DuplicateKey => [1, 0],
            RowLock::Changed(command) => [2, command],
            RowLock::Locked => [3, 0],
            RowLock::KeyShared => [4, 0],
        };
    }

    pub fn row_lock(&self) -> RowLock {
        match self.row_lock {
            [1, _] => RowLock::DuplicateKey,
            [2, command] => RowLock::Changed(command),
            [3, _] => RowLock::Locked,
            [4, _] => RowLock::KeyShared,
            _ => RowLock::Unknown,
        }
    }

    /// A hash of all that [`Self::named_cause`] tells, and of the variant of the root's statement.
    #[inline(always)]
    pub fn cause(&self, root: &RootRecord) -> Cause {
        let [database, relation] = self.relation.map(u64::from);
        let statement = if root.pid == UNKNOWN { u64::MAX } else { root.statement().number() };
        let words =
            [statement, u64::from(root.variant) << 32 | u64::from(root.userid), database << 32 | relation];
        let mut hash = words.into_iter().fold(1, mix);
        // The bytes after the name's terminating zero are left over from longer names, so they are masked out.
        for bytes in root.application.as_chunks::<8>().0 {
            let word = u64::from_le_bytes(*bytes);
            let ends = word.wrapping_sub(0x0101_0101_0101_0101) & !word & 0x8080_8080_8080_8080;
            hash = mix(hash, word & (ends ^ ends.wrapping_sub(1)));
            if ends != 0 {
                break;
            }
        }
        Cause(hash.max(2)).first()
    }

    pub fn named_cause(&self, root: &RootRecord) -> NamedCause {
        let blocker = || Blocker {
            statement: root.statement(),
            userid: root.userid,
            application: application(&root.application),
        };
        NamedCause { blocker: (root.pid != UNKNOWN).then(blocker), relation: self.relation() }
    }
}

impl RootRecord {
    pub const UNKNOWN: Self = Self { pid: UNKNOWN, index: UNKNOWN, ..bytemuck::zeroed() };

    #[inline(always)]
    pub fn statement(&self) -> StatementId {
        StatementId::new(self.queryid, self.text)
    }

    pub fn statements(&self) -> &[u64] {
        &self.statements[..(self.statement_count as usize).min(LISTED)]
    }
}

impl LockWaitRecord {
    /// The words that are in use.
    #[inline(always)]
    pub fn words(&self) -> &[u64] {
        let unused = if self.has_details == 0 { size_of::<RootDetails>() } else { 0 };
        &words(self)[..(size_of::<Self>() - unused) / 8]
    }
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}
