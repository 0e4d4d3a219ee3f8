//! A root as one look has found it, and the records' plain numbers in the words of history.

use std::ffi::CStr;
use std::net::IpAddr;

use pgrx::pg_sys::{self, BackendState, LockTagType};
use waitaccum_history::{AdvisoryKey, Lock, LockWait, Outcome, Part, Root, RootId, StatementId};
use waitaccum_ledger::{Label, Ledger};

use super::record::{LockRecord, LockWaitRecord, RootDetails, RootRecord, UNKNOWN, application};
use crate::pg::events::{BUFFER_PIN, SNAPSHOT_CONFLICT, TABLESPACE_CONFLICT};
use crate::pg::sys;

#[derive(Clone, Copy, PartialEq)]
pub struct Sighting {
    pub root: RootRecord,
    pub details: RootDetails,
    /// If not, `details` has only what the waiter knows of itself.
    pub has_details: bool,
}

impl Sighting {
    /// The root that the waiter itself has found.
    pub fn in_record(wait: &LockWaitRecord) -> Option<Self> {
        let lock = if wait.blocker_pid == wait.root.pid { wait.lock } else { bytemuck::zeroed() };
        let has_details = wait.has_details != 0;
        let details = if has_details {
            wait.details
        } else {
            RootDetails { lock, dbid: wait.dbid, ..bytemuck::zeroed() }
        };
        (wait.root.pid != UNKNOWN).then_some(Self { root: wait.root, details, has_details })
    }

    pub fn id(&self) -> RootId {
        let RootRecord { pid, transaction, held_since, xact_start, .. } = self.root;
        RootId { pid, transaction, since: [held_since, xact_start].into_iter().find(|&time| time != 0) }
    }

    pub fn client_address(&self) -> Option<IpAddr> {
        let octets = self.details.address;
        match self.details.address_length {
            4 => octets.first_chunk::<4>().copied().map(IpAddr::from),
            length => (length != 0).then(|| octets.into()),
        }
    }

    pub fn in_words(&self, ledger: Ledger) -> Root {
        let Self { root, details, .. } = self;
        Root {
            pid: root.pid,
            transaction: root.transaction,
            userid: root.userid,
            backend_type: ledger.text(Label(root.process_type)),
            application: (root.state != UNKNOWN).then(|| application(&root.application)),
            state: if root.pid == 0 { Some("prepared") } else { state_name(root.state) }.map(String::from),
            xact_start: (root.xact_start != 0).then_some(root.xact_start),
            statements: root.statements().iter().copied().filter(|&id| id != 0).collect(),
            blocker_id: root.statement().number(),
            lock: (details.lock.event != 0).then(|| lock_in_words(&details.lock)),
            lock_statement: (details.taker != 0).then_some(details.taker),
            held_since: (root.held_since != 0).then_some(root.held_since),
        }
    }
}

pub fn wait_in_words(wait: &LockWaitRecord, outcome: Outcome, micros: u64, parts: Vec<Part>) -> LockWait {
    // SAFETY: it takes the mode of a lock that the server has waited for, and gives a C string.
    let mode = || unsafe {
        CStr::from_ptr(pg_sys::GetLockmodeName(pg_sys::DEFAULT_LOCKMETHOD as u16, wait.mode.into()))
    };
    LockWait {
        started_at: wait.started_at,
        micros,
        outcome,
        pid: wait.pid,
        userid: wait.userid,
        login_userid: wait.login_userid,
        dbid: wait.dbid,
        application: application(&wait.application),
        statement: StatementId::new(wait.queryid, wait.text),
        variant: wait.variant,
        is_in_commit: wait.is_in_commit != 0,
        deadlock_sides: 0,
        lock: lock_in_words(&wait.lock),
        mode: if wait.mode == 0 { String::new() } else { mode().to_string_lossy().into_owned() },
        parts,
    }
}

fn lock_in_words(lock: &LockRecord) -> Lock {
    let kind = match lock.event {
        BUFFER_PIN => c"bufferpin",
        SNAPSHOT_CONFLICT => c"snapshot",
        TABLESPACE_CONFLICT => c"tablespace",
        // SAFETY: it takes any number, and gives a C string.
        event => unsafe { CStr::from_ptr(sys::GetLockNameFromTagType(event as u16)) },
    };
    let ([block, offset], [_, high, low, arguments]) = (lock.row, lock.tag);
    let advisory_key = match arguments {
        1 => Some(AdvisoryKey::One((u64::from(high) << 32 | u64::from(low)) as i64)),
        2 => Some(AdvisoryKey::Two(high as i32, low as i32)),
        _ => None,
    };
    Lock {
        kind: kind.to_string_lossy().into_owned(),
        relation: lock.relation(),
        row: (offset != 0).then_some((block, offset as u16)),
        object: lock.object(),
        advisory_key: advisory_key.filter(|_| lock.is(LockTagType::LOCKTAG_ADVISORY)),
    }
}

fn state_name(state: u32) -> Option<&'static str> {
    Some(match state {
        BackendState::STATE_IDLE => "idle",
        BackendState::STATE_RUNNING => "active",
        BackendState::STATE_IDLEINTRANSACTION => "idle in transaction",
        BackendState::STATE_FASTPATH => "fastpath function call",
        BackendState::STATE_IDLEINTRANSACTION_ABORTED => "idle in transaction (aborted)",
        BackendState::STATE_DISABLED => "disabled",
        _ => return None,
    })
}
