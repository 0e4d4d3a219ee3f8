//! This process's lock wait, from its first sleep to its outcome. All of it runs inside the stubs' slow path.
//!
//! The server tells of no outcome. It is read from the PGPROC at each store, and a wait that fails is ended by its
//! error, or else by the end of its transaction.

use std::cell::{Cell, RefCell};

use bytemuck::Zeroable;
use pgrx::pg_sys::{self, ProcWaitStatus};
use waitaccum_history::{Blocker, NamedCause, Outcome, StatementId};
use waitaccum_ledger::{Cause, Ledger, SlowPathReason};

use super::outcome::{Error, Signs};
use super::root;
use crate::capture::recorder::RECORDER;
use crate::lock_wait::{LockWaitRecord, RootRecord, UNKNOWN, application};
use crate::pg::events::APPLY_TRANSACTION;
use crate::pg::local::Local;
use crate::pg::lock_manager::{Proc, bits};
use crate::pg::locked_row::locked_by;
use crate::pg::settings;
use crate::pg::sys::{self, Timeout};
use crate::queues::{EndedWait, Queues, SentName};
use crate::shmem;

/// A wait this long may have been shown as going on, so it is not dropped for being short among others.
const SHOWN_MICROS: u64 = 250_000;

struct Open {
    note: LockWaitRecord,
    cause: Cause,
    /// These tell a further sleep from the next wait.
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
static OPEN: Local<RefCell<Option<Open>>> = Local(RefCell::new(None));
#[unsafe(link_section = ".data.hot")]
static THRESHOLD: Local<Cell<u64>> = Local(Cell::new(u64::MAX));

pub fn keep_from(milliseconds: i32) {
    THRESHOLD.set(u64::try_from(milliseconds).map_or(u64::MAX, |milliseconds| milliseconds * 1000));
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

/// Call this before a `Lock` event is recorded. `text` is the hash of its statement's, if that has no id.
#[inline(always)]
pub fn before_sleep(event: u32, text: impl FnOnce() -> u64) -> Cause {
    let (Some(ledger), Some(me), Ok(mut open)) = (shmem::ledger(), Proc::mine(), OPEN.try_borrow_mut())
    else {
        return Cause::NONE;
    };
    // SAFETY: it reads this process's own table of timers.
    let (tag, timer_start) = (me.wanted(), unsafe { sys::get_timeout_start_time(Timeout::Deadlock) });
    match open.as_mut() {
        Some(same)
            if same.timer_start == timer_start && tag.is_none_or(|tag| Some(bits(&tag)) == same.tag) =>
        {
            same.is_waiting = true;
            same.signs.sleep_again();
            return same.cause.resumed();
        }
        // A failure would have ended it.
        _ => finish(&ledger, &mut open, Outcome::Granted),
    }
    let is_idle = event == APPLY_TRANSACTION && tag.is_none_or(|tag| me.is_idle_on(&tag));
    if is_idle || !RECORDER.mode().statements || !settings::has_history() {
        return Cause::NONE;
    }
    let (blocker, root) = root::find(&ledger, me);
    me.report_again(event);
    let (root, statement) = root.map(|root| root::describe(&ledger, root)).unzip();
    let ((relation, row), own) = (tag.as_ref().map(locked_by).unwrap_or_default(), RECORDER.statement());
    let mut note = LockWaitRecord {
        threshold: if RECORDER.mode().timed { THRESHOLD.get() } else { u64::MAX },
        queryid: own.top_queryid,
        text: text(),
        pid: me.pid(),
        userid: own.userid,
        login_userid: me.login(),
        relation,
        row,
        blocker_pid: blocker.map_or(UNKNOWN, Proc::pid),
        locktype: event as u16,
        mode: me.wanted_mode(),
        root: root.unwrap_or(RootRecord { pid: UNKNOWN, ..RootRecord::zeroed() }),
        ..LockWaitRecord::zeroed()
    };
    if note.threshold != u64::MAX {
        // SAFETY: these read the clock and plain variables. A setting's value is a C string.
        unsafe {
            (note.started_at, note.dbid) = (sys::GetCurrentTimestamp(), pg_sys::MyDatabaseId.to_u32());
            libc::strncpy(
                note.application.as_mut_ptr().cast(),
                pg_sys::application_name,
                note.application.len() - 1,
            );
        }
        note.start_ticks = ledger.clock.now();
        RECORDER
            .session()
            .into_iter()
            .for_each(|session| session.set_lock_wait(bytemuck::cast_slice(std::slice::from_ref(&note))));
    }
    let (cause, tag) = (send_cause(event, &note, statement), tag.as_ref().map(bits));
    let (last_seen, signs) = (note.start_ticks, Signs::default());
    *open = Some(Open { note, cause, tag, timer_start, last_seen, is_waiting: true, signs });
    set_open(true);
    cause
}

/// Call this after any other store has been recorded, while a wait is open.
#[inline(always)]
pub fn after_store(value: u32) {
    with_open(|ledger, open, status| {
        let Some(wait) = open else { return };
        let is_queued = status == ProcWaitStatus::PROC_WAIT_STATUS_WAITING;
        if (wait.is_waiting || is_queued) && RECORDER.mode().timed {
            wait.last_seen = ledger.clock.now();
        }
        wait.is_waiting = is_queued && value != 0;
        wait.signs.look();
        if status == ProcWaitStatus::PROC_WAIT_STATUS_OK && !wait.signs.is_interrupted() {
            finish(ledger, open, Outcome::Granted);
        }
    });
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
    with_open(|ledger, open, status| {
        let Some(wait) = open else { return };
        if status == ProcWaitStatus::PROC_WAIT_STATUS_OK && !wait.signs.is_interrupted() {
            return finish(ledger, open, Outcome::Granted);
        }
        if RECORDER.mode().timed {
            wait.last_seen = ledger.clock.now();
        }
        let outcome = wait.signs.failure(error, wait.timer_start);
        finish(ledger, open, outcome);
    });
}

#[inline(always)]
fn with_open(work: impl FnOnce(&Ledger<'static>, &mut Option<Open>, ProcWaitStatus::Type)) {
    if let (Some(ledger), Some(me), Ok(mut open)) = (shmem::ledger(), Proc::mine(), OPEN.try_borrow_mut()) {
        work(&ledger, &mut open, me.wait_status());
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.lock")]
fn finish(ledger: &Ledger, open: &mut Option<Open>, outcome: Outcome) {
    set_open(false);
    if let Some(Open { note, last_seen, .. }) = open.as_ref().filter(|wait| wait.note.threshold != u64::MAX) {
        let micros = ledger.clock.micros(last_seen.saturating_sub(note.start_ticks));
        if let Some(queues) = Queues::get().filter(|_| micros >= note.threshold) {
            let ended = EndedWait { outcome, micros, note: bytemuck::bytes_of(note) };
            _ = if micros >= SHOWN_MICROS {
                queues.locks.push(&ended)
            } else {
                queues.locks.push_weighted(&ended, micros)
            };
        }
        // Only now, so that a reader who misses it here finds it there.
        RECORDER.session().into_iter().for_each(|session| session.clear_lock_wait());
    }
    *open = None;
}

/// Gives the cause, and tells history its names unless this process has done so lately.
#[inline(always)]
fn send_cause(event: u32, note: &LockWaitRecord, statement: Option<StatementId>) -> Cause {
    let number = statement.map_or(u64::MAX, StatementId::number);
    let words = [number, note.root.userid.into(), note.relation[0].into(), note.relation[1].into()];
    let name =
        &note.root.application[..note.root.application.iter().position(|&byte| byte == 0).unwrap_or(63)];
    let cause = Cause(sys::hash(name, sys::hash(bytemuck::cast_slice(&words), 0)).max(2)).first();
    if !RECORDER.knows_cause(event, cause) {
        send_names(cause, note, statement);
    }
    cause
}

#[cold]
#[inline(never)]
fn send_names(cause: Cause, note: &LockWaitRecord, statement: Option<StatementId>) {
    let Some(queues) = Queues::get() else { return };
    queues.sent_names.send_once([cause.0, u64::MAX], || {
        let application = application(&note.root.application);
        let blocker = statement.map(|statement| Blocker { statement, userid: note.root.userid, application });
        queues.names.push(&SentName::Cause(cause, NamedCause { blocker, relation: note.relation() }))
    });
}
