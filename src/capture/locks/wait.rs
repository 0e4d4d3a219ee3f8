//! This process's lock wait, from its first sleep to its outcome. All of it runs on the stubs' slow path.
//!
//! The server does not report an outcome. So it is read from the PGPROC at each store, and a wait that fails is ended by its
//! error, or else by the end of its transaction. Most lock waits are over within a millisecond, so the record that is made for
//! each is plain numbers, written in place. Only the history worker turns it into words.

use std::cell::{Cell, RefCell};

use pgrx::pg_sys::ProcWaitStatus;
use waitaccum_history::{Blocker, NamedCause, Outcome, StatementId};
use waitaccum_ledger::clock::Clock;
use waitaccum_ledger::{Cause, Ledger, SlowPathReason};

use super::outcome::{Error, Signs};
use super::root;
use crate::capture::recorder::RECORDER;
use crate::capture::server;
use crate::lock_wait::{ApplicationName, LockWaitRecord, UNKNOWN, application};
use crate::pg::compat::HAS_VARIANTS;
use crate::pg::events::APPLY_TRANSACTION;
use crate::pg::local::Local;
use crate::pg::lock_manager::{Proc, bits};
use crate::pg::locked_row::locked_by;
use crate::pg::settings;
use crate::pg::sys::{self, Timeout};
use crate::queues::{EndedWait, Queues, SentName};
use crate::shmem;

/// A wait this long may already have been shown as `waiting`, so a crowded queue must not drop its end in favour of longer ones.
const SHOWN_MICROS: u64 = 250_000;
/// As a threshold: no wait gets a row of its own in history.
const NEVER: u64 = u64::MAX;

/// The present lock wait, if [`IS_OPEN`].
struct OpenWait {
    record: LockWaitRecord,
    cause: Cause,
    /// The lock and the start of the deadlock timer. While both stay the same, another sleep belongs to the same wait.
    tag: Option<(u32, u32, u32, u16, u8)>,
    timer_start: i64,
    /// The latest time at which it is known to have been in the queue, in ticks.
    last_seen: u64,
    /// Whether a wait that began in the queue is going on: a sleep, or an `LWLock` of the check for deadlocks.
    is_waiting: bool,
    signs: Signs,
}

#[unsafe(link_section = ".data.hot")]
static IS_OPEN: Local<Cell<bool>> = Local(Cell::new(false));
#[unsafe(link_section = ".data.hot")]
static WAIT: Local<RefCell<OpenWait>> = Local(RefCell::new(OpenWait {
    record: bytemuck::zeroed(),
    cause: Cause::NONE,
    tag: None,
    timer_start: 0,
    last_seen: 0,
    is_waiting: false,
    signs: Signs::NONE,
}));
#[unsafe(link_section = ".data.hot")]
static THRESHOLD: Local<Cell<u64>> = Local(Cell::new(NEVER));

pub fn keep_from(milliseconds: i32) {
    THRESHOLD.set(u64::try_from(milliseconds).map_or(NEVER, |milliseconds| milliseconds * 1000));
}

/// Keeps the record's copy of the name up to date, so that no wait has to make one.
pub fn set_application(name: &[u8]) {
    if let Ok(mut wait) = WAIT.try_borrow_mut() {
        let (copy, length) = (&mut wait.record.application, name.len().min(size_of::<ApplicationName>() - 1));
        copy[..length].copy_from_slice(&name[..length]);
        copy[length] = 0;
    }
}

#[inline(always)]
pub fn is_open() -> bool {
    IS_OPEN.get()
}

#[inline(always)]
fn set_open(is_open: bool) {
    IS_OPEN.set(is_open);
    RECORDER.set_slow_path_only(SlowPathReason::LockWait, is_open);
}

/// Finds the wait's root, and returns the cause under which history records it. Call this before a `Lock` event is recorded.
/// `text` gives the hash of the statement's text, if that has no id.
#[inline(always)]
pub fn before_sleep(event: u32, text: impl FnOnce() -> u64) -> Cause {
    let (Some(ledger), Some(me), Ok(mut wait)) = (shmem::ledger(), server::me(), WAIT.try_borrow_mut())
    else {
        return Cause::NONE;
    };
    // SAFETY: it reads this process's own table of timers.
    let (tag, timer_start) = (me.wanted(), unsafe { sys::get_timeout_start_time(Timeout::Deadlock) });
    if is_open() {
        if wait.timer_start == timer_start && tag.is_none_or(|tag| Some(bits(&tag)) == wait.tag) {
            wait.is_waiting = true;
            wait.signs.sleep_again();
            return wait.cause.resumed();
        }
        // The earlier wait was granted, because an error would have ended it.
        wait.finish(ledger.clock, Outcome::Granted);
    }
    let is_idle = event == APPLY_TRANSACTION && tag.is_none_or(|tag| me.is_idle_on(&tag));
    if is_idle || !RECORDER.mode().statements || !settings::has_history() {
        return Cause::NONE;
    }
    let record = &mut wait.record;
    let statement = describe_blockers(&ledger, me, record);
    me.report_again(event);
    (record.relation, record.row) = match &tag {
        Some(tag) => locked_by(tag),
        None => Default::default(),
    };
    record.text = text();
    record.threshold = if RECORDER.mode().timed { THRESHOLD.get() } else { NEVER };
    if record.threshold != NEVER {
        record.started_at = match tag {
            // The server has just read the clock to start that timer. The startup process starts none.
            Some(_) if !server::is_startup_process() => timer_start,
            // SAFETY: it reads the clock.
            _ => unsafe { sys::GetCurrentTimestamp() },
        };
        publish(&ledger, me, event, record);
    }
    let cause = cause_of(record, statement);
    if !RECORDER.knows_cause(event, cause) {
        send_names(cause, record, statement);
    }
    (wait.cause, wait.tag, wait.timer_start) = (cause, tag.as_ref().map(bits), timer_start);
    (wait.last_seen, wait.is_waiting, wait.signs) = (wait.record.start_ticks, true, Signs::NONE);
    set_open(true);
    cause
}

/// Call this after any other store has been recorded, while a wait is open.
#[inline(always)]
pub fn after_store(value: u32) {
    let (Some(ledger), Some(me), Ok(mut wait)) = (shmem::ledger(), server::me(), WAIT.try_borrow_mut())
    else {
        return;
    };
    let status = me.wait_status();
    let is_queued = status == ProcWaitStatus::PROC_WAIT_STATUS_WAITING;
    if (wait.is_waiting || is_queued) && RECORDER.mode().timed {
        wait.last_seen = RECORDER.last_change();
    }
    wait.is_waiting = is_queued && value != 0;
    wait.signs.check();
    if status == ProcWaitStatus::PROC_WAIT_STATUS_OK && !wait.signs.is_interrupted() {
        wait.finish(ledger.clock, Outcome::Granted);
    }
}

/// For an error that no function has caught.
pub fn after_error(error: Error) {
    if is_open() {
        end(Some(error));
    }
}

/// No wait outlasts its transaction, its subtransaction or its process.
#[inline(always)]
pub fn after_transaction() {
    if is_open() {
        end(None);
    }
}

#[cold]
#[inline(never)]
fn end(error: Option<Error>) {
    let (Some(ledger), Some(me), Ok(mut wait)) = (shmem::ledger(), server::me(), WAIT.try_borrow_mut())
    else {
        return;
    };
    if me.wait_status() == ProcWaitStatus::PROC_WAIT_STATUS_OK && !wait.signs.is_interrupted() {
        return wait.finish(ledger.clock, Outcome::Granted);
    }
    if RECORDER.mode().timed {
        wait.last_seen = ledger.clock.now();
    }
    let outcome = wait.signs.failure(error, wait.timer_start);
    wait.finish(ledger.clock, outcome);
}

impl OpenWait {
    #[inline(always)]
    fn finish(&self, clock: Clock, outcome: Outcome) {
        set_open(false);
        if self.record.threshold != NEVER {
            let micros = clock.micros(self.last_seen.saturating_sub(self.record.start_ticks));
            if micros >= self.record.threshold {
                self.send(outcome, micros);
            }
            // Only now, so that a reader who misses it in the slot finds it in the queue.
            RECORDER.session().into_iter().for_each(|session| session.clear_lock_wait());
        }
    }

    #[cold]
    #[inline(never)]
    fn send(&self, outcome: Outcome, micros: u64) {
        let Some(Queues { locks, .. }) = Queues::get() else { return };
        let ended = EndedWait { outcome, micros, record: bytemuck::bytes_of(&self.record) };
        _ = if micros >= SHOWN_MICROS { locks.push(&ended) } else { locks.push_weighted(&ended, micros) };
    }
}

/// Gives the root's statement, if there is a root.
#[inline(always)]
fn describe_blockers(ledger: &Ledger, me: Proc, record: &mut LockWaitRecord) -> Option<StatementId> {
    let (blocker, root) = root::find(ledger, me);
    record.blocker_pid = blocker.map_or(UNKNOWN, Proc::pid);
    record.root = bytemuck::zeroed();
    (record.root.pid, record.root_variant) = (UNKNOWN, 0);
    let (statement, variant) = root::describe(ledger, root?, &mut record.root);
    record.root_variant = variant;
    Some(statement)
}

/// Completes the record, and shows it in the slot, where the history worker finds it if the wait lasts.
#[inline(always)]
fn publish(ledger: &Ledger, me: Proc, event: u32, record: &mut LockWaitRecord) {
    let own = RECORDER.statement();
    (record.queryid, record.userid, record.dbid) = (own.top_queryid, own.userid, server::database());
    (record.pid, record.login_userid) = (me.pid(), me.login());
    (record.locktype, record.mode) = (event as u16, me.wanted_mode());
    if HAS_VARIANTS {
        record.variant =
            ledger.session(me.leader().index()).map_or(0, |(_, session)| session.top_variant(&own));
    }
    record.start_ticks = ledger.clock.now();
    if let Some(session) = RECORDER.session() {
        session.set_lock_wait(bytemuck::cast_slice(std::slice::from_ref(record)));
    }
}

/// A hash of all that [`send_names`] tells.
#[inline(always)]
fn cause_of(record: &LockWaitRecord, statement: Option<StatementId>) -> Cause {
    let mix = |hash: u64, word: u64| {
        let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
        (product >> 64) as u64 ^ product as u64
    };
    let [database, relation] = record.relation.map(u64::from);
    let words = [
        statement.map_or(u64::MAX, StatementId::number),
        u64::from(record.root_variant) << 32 | u64::from(record.root.userid),
        database << 32 | relation,
    ];
    let mut hash = words.into_iter().fold(1, mix);
    // The bytes after the name's terminating zero are left over from longer names, so they are masked out.
    for bytes in record.root.application.as_chunks::<8>().0 {
        let word = u64::from_le_bytes(*bytes);
        let ends = word.wrapping_sub(0x0101_0101_0101_0101) & !word & 0x8080_8080_8080_8080;
        hash = mix(hash, word & (ends ^ ends.wrapping_sub(1)));
        if ends != 0 {
            break;
        }
    }
    Cause(hash.max(2)).first()
}

#[cold]
#[inline(never)]
fn send_names(cause: Cause, record: &LockWaitRecord, statement: Option<StatementId>) {
    let Some(queues) = Queues::get() else { return };
    queues.sent_names.send_once([cause.0, u64::MAX], || {
        let application = application(&record.root.application);
        let blocker =
            statement.map(|statement| Blocker { statement, userid: record.root.userid, application });
        let names = NamedCause { blocker, relation: record.relation() };
        queues.names.push(&SentName::Cause(cause, names, record.root_variant))
    });
}
