//! Finds the statement that took a root's lock, in what the root has published. It takes no lock and allocates nothing.

use pgrx::pg_sys;
use pgrx::pg_sys::LockTagType::*;
use waitaccum_ledger::LISTED;
use waitaccum_locks::Target;

use super::record::{LockRecord, RootRecord, SessionLock, SessionLockKey};
use super::shared;
use crate::pg::own_locks::WEAK_MODES;
use crate::pg::proc::Proc;

/// The text id of the statement, if it is known. `modes` has a bit for each mode in which `holder` has the lock.
/// `statements` are the transaction's, or none if those are not known.
pub fn of_transactions_lock(
    holder: Proc,
    root: &RootRecord,
    statements: &[u64],
    lock: &LockRecord,
    modes: u32,
) -> Option<u64> {
    let notes = shared::block(holder)?.notes();
    let transaction = shared::transaction(root.pid, root.transaction);
    let noted = |target, modes, needs_command| {
        notes.taker_of_lock(transaction, statements, target, modes, needs_command)
    };
    let is_brief = [LOCKTAG_RELATION_EXTEND, LOCKTAG_PAGE, LOCKTAG_TUPLE, LOCKTAG_SPECULATIVE_TOKEN]
        .into_iter()
        .any(|kind| lock.is(kind));
    // These do not outlast the statement that takes them. One that is only ahead in the queue is asking for the lock right now.
    let taker = if is_brief || lock.is_notify_queue() || modes == 0 && lock.tag != [0; 4] {
        statements.last().copied().filter(|&statement| statement != 0)
    } else if lock.is(LOCKTAG_ADVISORY) {
        noted((Target::Object, lock.hash()), modes, false)
    } else {
        let only = notes.only_statement(transaction, statements).filter(|_| statements.len() < LISTED);
        only.or_else(|| match lock.relation() {
            Some(table) if lock.is(LOCKTAG_TRANSACTION) => {
                notes.taker_of_row(transaction, statements, table.id, lock.row_lock())
            }
            Some(table) => noted((Target::Table, table.id), modes, modes & WEAK_MODES == 0),
            // Only writers are waited for at first, and readers too when an index is rebuilt.
            None if lock.indexed_table != 0 => [u32::MAX << pg_sys::RowExclusiveLock, u32::MAX]
                .into_iter()
                .find_map(|modes| noted((Target::Table, lock.indexed_table), modes, false)),
            None => lock.object().and_then(|_| noted((Target::Object, lock.hash()), modes, true)),
        })
    };
    // The notes of a transaction that is releasing its locks, or has ended, cannot be found any more.
    taker.filter(|_| root.transaction != 0 && holder.transaction() == root.transaction)
}

/// `None` unless that is an advisory lock which `holder` has taken for its session.
pub fn of_session_lock(holder: Proc, lock: &LockRecord, modes: u32) -> Option<SessionLock> {
    let (block, pid) = (shared::block(holder).filter(|_| lock.is(LOCKTAG_ADVISORY))?, holder.pid());
    let find = |is_wanted: &dyn Fn(SessionLockKey) -> bool| {
        let mut records =
            block.session_locks().filter(|record| record.get().is_some_and(|(key, _)| is_wanted(key)));
        records
            .find_map(|record| record.get::<SessionLock>())
            .map(|(lock, _)| lock)
            .filter(|lock| is_wanted(lock.key))
    };
    let may_be_for_transaction = || {
        let (transaction, target) =
            (shared::transaction(pid, holder.transaction()), (Target::Object, lock.hash()));
        block.notes().is_incomplete(transaction)
            || block.notes().taker_of_lock(transaction, &[], target, modes, false).is_some()
    };
    find(&|key| key.pid == pid && key.tag == lock.tag && key.mode != 0 && modes >> key.mode & 1 != 0)
        .or_else(|| find(&|key| key.pid == pid && key.mode == 0).filter(|_| !may_be_for_transaction()))
}
