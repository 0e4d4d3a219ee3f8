//! How the server numbers its wait events.

use pgrx::pg_sys;

use super::compat;

/// How many ids each class of events has.
pub const CLASS_SIZE: u32 = 1 << 24;

/// `Lock:applytransaction`, from 16 on. A parallel apply worker sleeps in it until its leader has more changes.
pub const APPLY_TRANSACTION: u32 = pg_sys::PG_WAIT_LOCK | (pg_sys::LockTagType::LOCKTAG_ADVISORY + 1);

/// What replay on a standby sleeps in while a query is in its way, other than a lock.
pub const BUFFER_PIN: u32 = 0x0400_0000;
pub const SNAPSHOT_CONFLICT: u32 = pg_sys::WaitEventIPC::WAIT_EVENT_RECOVERY_CONFLICT_SNAPSHOT;
pub const TABLESPACE_CONFLICT: u32 = pg_sys::WaitEventIPC::WAIT_EVENT_RECOVERY_CONFLICT_TABLESPACE;

pub const fn lock_event(kind: pg_sys::LockTagType::Type) -> u32 {
    pg_sys::PG_WAIT_LOCK | kind
}

pub fn class_of(event: u32) -> u32 {
    event & !(CLASS_SIZE - 1)
}

/// Whether a process that waits for it has nothing to do, whatever its account says.
pub fn is_idle(event: u32) -> bool {
    class_of(event) == pg_sys::PG_WAIT_ACTIVITY || event == compat::WAL_SENDER_WAIT_FOR_WAL
}

/// The same in an extension's worker, which has no `Activity` event to sleep in between its jobs.
pub fn is_idle_in_worker(event: u32, has_statement: bool) -> bool {
    is_idle(event) || !has_statement && class_of(event) == pg_sys::PG_WAIT_EXTENSION
}
