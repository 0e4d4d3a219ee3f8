//! This process's lock wait, from its first sleep to its outcome. All of it runs inside the recorder's slow way.
//!
//! The server tells of no outcome. It is read from the PGPROC after each sleep, and if that does not settle it, at the
//! next store or the end of the transaction. Why a wait failed shows in what was pending when its last sleep ended.

use std::cell::{Cell, RefCell};

use bytemuck::Zeroable;
use pgrx::pg_sys::{self, ProcWaitStatus};
use waitaccum_history::{Blocker, NamedCause, Outcome, StatementId};
use waitaccum_ledger::{Cause, Ledger};

use super::recorder::RECORDER;
use super::root;
use crate::lock_wait::{RootNote, UNKNOWN, WaitNote, application};
use crate::pg::local::Local;
use crate::pg::lock_manager::{Proc, bits};
use crate::pg::locked_row::locked_by;
use crate::pg::settings;
use crate::pg::sys::{self, Timeout};
use crate::post::{EndedWait, Post, SentName};
use crate::shmem;

/// A wait this long may have been shown as going on, so it is not dropped for being short among others.
const SHOWN_MICROS: u64 = 250_000;

struct Open {
    note: WaitNote,
    cause: Cause,
    /// These tell a further sleep from the next wait.
    tag: Option<(u32, u32, u32, u16, u8)>,
    timer_start: i64,
    /// When its last sleep ended, unless it sleeps.
    awake_since: Option<u64>,
    has_had_deadlock_check: bool,
    if_failed: Outcome,
}

#[unsafe(link_section = ".data.hot")]
static IS_OPEN: Local<Cell<bool>> = Local(Cell::new(false));
static OPEN: Local<RefCell<Option<Open>>> = Local(RefCell::new(None));
static THRESHOLD: Local<Cell<u64>> = Local(Cell::new(u64::MAX));

pub fn keep_from(milliseconds: i32) {
    THRESHOLD.set(u64::try_from(milliseconds).map_or(u64::MAX, |milliseconds| milliseconds * 1000));
}

#[inline(always)]
pub fn is_open() -> bool {
    IS_OPEN.get()
}

/// Due before a `Lock` event is recorded. `text` is the hash of its statement's, if that has no id.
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
            same.awake_since = None;
            return same.cause.resumed();
        }
        // A failure would have ended it.
        _ => finish(&ledger, &mut open, Outcome::Granted),
    }
    if !RECORDER.mode().statements || !settings::has_history() {
        return Cause::NONE;
    }
    let (blocker, root) = root::find(&ledger, me);
    me.report_again(event);
    let (root, statement) = root.map(|root| root::describe(&ledger, root)).unzip();
    let ((relation, row), own) = (tag.as_ref().map(locked_by).unwrap_or_default(), RECORDER.statement());
    let mut note = WaitNote {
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
        root: root.unwrap_or(RootNote { pid: UNKNOWN, ..RootNote::zeroed() }),
        ..WaitNote::zeroed()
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
            .card()
            .into_iter()
            .for_each(|card| card.put_note_up(bytemuck::cast_slice(std::slice::from_ref(&note))));
    }
    let (cause, tag) = (send_cause(&note, statement), tag.as_ref().map(bits));
    *open = Some(Open {
        note,
        cause,
        tag,
        timer_start,
        awake_since: None,
        has_had_deadlock_check: false,
        if_failed: Outcome::Canceled,
    });
    IS_OPEN.set(true);
    cause
}

/// Due after any other store has been recorded, while a wait is open.
pub fn after_store() {
    with_open(|ledger, open| {
        let Some((wait, me)) = open.as_mut().zip(Proc::mine()) else { return };
        if wait.awake_since.is_none() {
            wait.awake_since = Some(if RECORDER.mode().timed { ledger.clock.now() } else { 0 });
            wait.if_failed = pending_failure(&mut wait.has_had_deadlock_check);
        }
        match (me.wait_status(), wait.if_failed) {
            (ProcWaitStatus::PROC_WAIT_STATUS_WAITING, _) => {}
            (ProcWaitStatus::PROC_WAIT_STATUS_OK, _) => finish(ledger, open, Outcome::Granted),
            (_, failure) => finish(ledger, open, failure),
        }
    });
}

/// No wait outlasts its transaction, its subtransaction or its process.
#[inline(always)]
pub fn after_transaction(is_exit: bool) {
    #[cold]
    fn end(is_exit: bool) {
        after_store();
        with_open(|ledger, open| {
            let failure = open.as_ref().filter(|_| !is_exit).map_or(Outcome::Lost, |wait| wait.if_failed);
            finish(ledger, open, failure);
        });
    }
    if is_open() {
        end(is_exit);
    }
}

fn with_open(work: impl FnOnce(&Ledger<'static>, &mut Option<Open>)) {
    if let (Some(ledger), Ok(mut open)) = (shmem::ledger(), OPEN.try_borrow_mut()) {
        work(&ledger, &mut open);
    }
}

fn pending_failure(has_had_deadlock_check: &mut bool) -> Outcome {
    // SAFETY: these read flags of this process's own, and change none.
    unsafe {
        let has_fired = |timeout| sys::get_timeout_indicator(timeout, false);
        let is_check_due = has_fired(Timeout::Deadlock) && !std::mem::replace(has_had_deadlock_check, true);
        match (
            pg_sys::ProcDiePending != 0 || pg_sys::ClientConnectionLost != 0,
            pg_sys::QueryCancelPending != 0,
        ) {
            (true, _) => Outcome::Lost,
            (_, true) if has_fired(Timeout::Lock) || has_fired(Timeout::Statement) => Outcome::Timeout,
            (_, false) if is_check_due => Outcome::Deadlock,
            _ => Outcome::Canceled,
        }
    }
}

fn finish(ledger: &Ledger, open: &mut Option<Open>, outcome: Outcome) {
    IS_OPEN.set(false);
    // SAFETY: a plain flag, read on the process's only thread.
    let outcome = if outcome == Outcome::Canceled && unsafe { pg_sys::proc_exit_inprogress } {
        Outcome::Lost
    } else {
        outcome
    };
    if let Some(Open { note, awake_since, .. }) = open.as_ref().filter(|wait| wait.note.threshold != u64::MAX)
    {
        let micros = ledger
            .clock
            .micros(awake_since.unwrap_or_else(|| ledger.clock.now()).saturating_sub(note.start_ticks));
        if let Some(post) = Post::get().filter(|_| micros >= note.threshold) {
            let ended = EndedWait { outcome, micros, note: bytemuck::bytes_of(note) };
            _ = if micros >= SHOWN_MICROS {
                post.locks.push(&ended)
            } else {
                post.locks.push_weighted(&ended, micros)
            };
        }
        // Only now, so that a reader who misses it here finds it there.
        RECORDER.card().into_iter().for_each(|card| card.take_note_down());
    }
    *open = None;
}

fn send_cause(note: &WaitNote, statement: Option<StatementId>) -> Cause {
    let number = statement.map_or(u64::MAX, StatementId::number);
    let words = [number, note.root.userid.into(), note.relation[0].into(), note.relation[1].into()];
    let name =
        &note.root.application[..note.root.application.iter().position(|&byte| byte == 0).unwrap_or(63)];
    let cause = Cause(sys::hash(name, sys::hash(bytemuck::cast_slice(&words), 0)).max(2)).first();
    if let Some(post) = Post::get() {
        post.known_names.send_once([cause.0, u64::MAX], || {
            let blocker = statement.map(|statement| Blocker {
                statement,
                userid: note.root.userid,
                application: application(&note.root.application),
            });
            post.names.push(&SentName::Cause(cause, NamedCause { blocker, relation: note.relation() }))
        });
    }
    cause
}
