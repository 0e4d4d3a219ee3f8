//! A lock wait as its process writes it down: in plain numbers, since that happens inside the wait.

use std::ffi::CStr;

use bytemuck::{Pod, Zeroable};
use pgrx::pg_sys::{self, BackendState};
use waitaccum_history::{LockWait, Name, Outcome, Relation, Root, StatementId};
use waitaccum_ledger::{LISTED, LOCK_WAIT_WORDS, Label, Ledger};

use crate::pg::sys;

/// For a pid or a state that is not known.
pub const UNKNOWN: u32 = u32::MAX;

/// A C string.
pub type ApplicationName = [u8; 64];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RootRecord {
    pub statements: [u64; LISTED],
    pub application: ApplicationName,
    /// 0 if it has none.
    pub xact_start: i64,
    pub pid: u32,
    pub userid: u32,
    pub process_type: u32,
    pub state: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LockWaitRecord {
    pub started_at: i64,
    pub start_ticks: u64,
    /// The microseconds from which it is kept.
    pub threshold: u64,
    pub queryid: u64,
    pub text: u64,
    /// Of its own statement, and of the root's last.
    pub variant: u32,
    pub root_variant: u32,
    pub application: ApplicationName,
    pub pid: u32,
    pub userid: u32,
    pub login_userid: u32,
    pub dbid: u32,
    /// A database and an OID, or zeros.
    pub relation: [u32; 2],
    /// A block and an offset, or zeros.
    pub row: [u32; 2],
    pub blocker_pid: u32,
    pub locktype: u16,
    pub mode: u16,
    pub root: RootRecord,
}

const WORDS: usize = size_of::<LockWaitRecord>() / 8;
const _: () = assert!(WORDS <= LOCK_WAIT_WORDS);

pub fn application(name: &ApplicationName) -> Name {
    // The server keeps it to ASCII.
    Name { encoding: 0, bytes: name.iter().copied().take(63).take_while(|&byte| byte != 0).collect() }
}

/// The lock waits that are going on, and have passed their threshold.
pub fn going_on(ledger: Ledger<'static>) -> impl Iterator<Item = LockWait> {
    ledger.sessions().filter_map(move |session| {
        let record: LockWaitRecord =
            bytemuck::pod_read_unaligned(bytemuck::cast_slice(&session.lock_wait()?[..WORDS]));
        let micros = ledger.clock.micros(ledger.clock.now().saturating_sub(record.start_ticks));
        (micros >= record.threshold).then(|| record.in_words(ledger, Outcome::Waiting, micros))
    })
}

impl LockWaitRecord {
    pub fn relation(&self) -> Option<Relation> {
        let [database, id] = self.relation;
        (id != 0).then_some(Relation { database, id })
    }

    pub fn in_words(&self, ledger: Ledger, outcome: Outcome, micros: u64) -> LockWait {
        let (root, [block, offset]) = (&self.root, self.row);
        let is_prepared = root.pid == 0;
        // SAFETY: both take the numbers of a lock that the server has waited for, and give C strings.
        let [locktype, mode] = unsafe {
            [
                sys::GetLockNameFromTagType(self.locktype),
                pg_sys::GetLockmodeName(pg_sys::DEFAULT_LOCKMETHOD as u16, self.mode.into()),
            ]
            .map(|name| CStr::from_ptr(name).to_string_lossy().into_owned())
        };
        LockWait {
            started_at: self.started_at,
            micros,
            outcome,
            pid: self.pid,
            userid: self.userid,
            login_userid: self.login_userid,
            dbid: self.dbid,
            application: application(&self.application),
            statement: StatementId::new(self.queryid, self.text),
            locktype,
            mode,
            relation: self.relation(),
            row: (offset != 0).then_some((block, offset as u16)),
            blocker_pid: (self.blocker_pid != UNKNOWN).then_some(self.blocker_pid),
            root: (root.pid != UNKNOWN).then(|| Root {
                pid: root.pid,
                userid: root.userid,
                backend_type: ledger.text(Label(root.process_type)),
                application: (root.state != UNKNOWN).then(|| application(&root.application)),
                state: if is_prepared { Some("prepared") } else { state_name(root.state) }.map(String::from),
                xact_start: (root.xact_start != 0).then_some(root.xact_start),
                statements: root.statements.into_iter().filter(|&id| id != 0).collect(),
            }),
            variant: self.variant,
            root_variant: self.root_variant,
        }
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
