//! Fills in the record of a wait that begins. Most lock waits are over within a millisecond, so it is plain numbers,
//! written in place. Only the history worker turns it into words.

use std::cell::Cell;

use pgrx::pg_sys::{LOCKTAG, LockTagType, ProgressCommandType};
use waitaccum_history::ObjectId;
use waitaccum_ledger::{Cause, Ledger, Phase};

use crate::capture::recorder::RECORDER;
use crate::capture::{names, server};
use crate::locks::record::{LockRecord, LockWaitRecord, NEVER, RootRecord};
use crate::locks::root::{self, Link};
use crate::pg::compat::HAS_VARIANTS;
use crate::pg::local::Local;
use crate::pg::locked_row::row_of_this_wait;
use crate::pg::proc::Proc;
use crate::queues::{Queues, SentName};

/// The history worker looks at a wait before it is this old, and adds the root's details.
const LOOKED_AT_MICROS: u64 = 100_000;

#[unsafe(link_section = ".data.hot")]
static THRESHOLD: Local<Cell<u64>> = Local(Cell::new(NEVER));

pub fn keep_from(milliseconds: i32) {
    THRESHOLD.set(u64::try_from(milliseconds).map_or(NEVER, |milliseconds| milliseconds * 1000));
}

/// The microseconds from which a wait is kept as a single event.
#[inline(always)]
pub fn threshold() -> u64 {
    if RECORDER.mode().timed { THRESHOLD.get() } else { NEVER }
}

/// `tag` is `None` if the lock has been granted meanwhile.
#[inline(always)]
pub fn describe_lock(event: u32, tag: Option<&LOCKTAG>) -> LockRecord {
    let mut lock = tag.map_or(LockRecord::of_event(event), LockRecord::of_tag);
    if lock.is(LockTagType::LOCKTAG_TRANSACTION)
        && let Some(locked) = tag.and_then(|tag| row_of_this_wait(tag.locktag_field1))
    {
        (lock.relation, lock.row) = (locked.table, locked.row);
        lock.set_row_lock(locked.lock);
    } else if lock.is(LockTagType::LOCKTAG_VIRTUALTRANSACTION) {
        lock.indexed_table = indexed_table().unwrap_or(0);
    }
    lock
}

/// If this process builds an index concurrently, and is waiting for those who have locked its table.
#[cold]
#[inline(never)]
fn indexed_table() -> Option<u32> {
    // As in `pg_stat_progress_create_index`. In the other phase that waits, it does so for old snapshots.
    const PHASE: usize = 9;
    const WAITING_FOR_LOCKS: [i64; 4] = [1, 3, 8, 9];
    // SAFETY: the entry is null or this process's own.
    let status = unsafe { server::my_status().as_ref() }?;
    let is_building = status.st_progress_command == ProgressCommandType::PROGRESS_COMMAND_CREATE_INDEX;
    (is_building && WAITING_FOR_LOCKS.contains(&status.st_progress_param[PHASE]))
        .then(|| status.st_progress_command_target.to_u32())
}

/// The record must have its lock and its threshold.
#[inline(always)]
pub fn describe_root(ledger: &Ledger, me: Proc, link: Option<Link>, record: &mut LockWaitRecord) {
    record.has_details = 0;
    let Some(link) = link else {
        return record.root = RootRecord::UNKNOWN;
    };
    root::describe(ledger, link, &mut record.root);
    if record.threshold < LOOKED_AT_MICROS {
        add_details(ledger, me, link, record);
    }
}

#[cold]
#[inline(never)]
pub fn add_details(ledger: &Ledger, me: Proc, link: Link, record: &mut LockWaitRecord) {
    if let Some(lock) = if link.waiter == me { Some(record.lock) } else { link.lock() } {
        (record.details, record.has_details) = (root::details(ledger, link, lock, &record.root), 1);
    }
}

#[inline(always)]
pub fn describe_waiter(ledger: &Ledger, me: Proc, record: &mut LockWaitRecord) {
    let own = RECORDER.statement();
    (record.queryid, record.userid, record.dbid) = (own.top_queryid, own.userid, server::database());
    (record.pid, record.login_userid) = (me.pid(), me.login());
    if HAS_VARIANTS {
        record.variant =
            ledger.session(me.leader().index()).map_or(0, |(_, session)| session.top_variant(&own));
    }
    record.is_in_commit = (RECORDER.phase() == Phase::Commit).into();
    // Totals charge a commit to the statement before it. What the client has sent may be a COMMIT.
    if record.is_in_commit != 0
        && let Some((latest, _)) = RECORDER.session().map(|session| session.statement())
        && latest.queryid != 0
    {
        (record.queryid, record.variant) = (latest.queryid, latest.variant);
    }
    record.start_ticks = ledger.clock.now();
}

/// Tells history what a cause stands for, and has the name of what is locked sent.
#[cold]
#[inline(never)]
pub fn send_names(cause: Cause, lock: &LockRecord, root: &RootRecord) {
    let Some(queues) = Queues::get() else { return };
    queues.sent_names.send_once([cause.0, u64::MAX], || {
        queues.names.push(&SentName::Cause(cause, lock.named_cause(root), root.variant))
    });
    if let Some(object) = lock.relation().map(ObjectId::from).or(lock.object()) {
        let row = lock.is(LockTagType::LOCKTAG_TRANSACTION).then(|| row_of_this_wait(lock.tag[0])).flatten();
        names::of_awaited(object, row.and_then(|row| row.class));
    }
}
