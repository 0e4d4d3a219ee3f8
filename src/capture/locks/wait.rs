//! This process's lock wait, from its first sleep to its outcome.
//!
//! The server does not report an outcome. So it is read from the PGPROC at each store, and a wait that fails is ended by its
//! error, or else by the end of its transaction.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;

use pgrx::pg_sys::ProcWaitStatus;
use waitaccum_history::Outcome;
use waitaccum_ledger::{Cause, Ledger, SlowPathReason};
use waitaccum_locks::Block;
use waitaccum_text::without_client_address;

use super::doubt::{Knowledge, RECENT_MICROS};
use super::outcome::{Error, Signs};
use super::{begin, chain, deadlock};
use crate::capture::recorder::RECORDER;
use crate::capture::server;
use crate::locks::record::{ApplicationName, LockWaitRecord, NEVER, UNKNOWN};
use crate::locks::shared;
use crate::pg::events::APPLY_TRANSACTION;
use crate::pg::local::Local;
use crate::pg::lock_manager::bits;
use crate::pg::proc::Proc;
use crate::pg::settings;
use crate::pg::sys::{self, Timeout};
use crate::queues::EndedWait;
use crate::shmem;

/// A wait that is granted sooner counts only in the totals, unless its threshold is lower.
const BRIEF_MICROS: u64 = 5_000;

/// The present lock wait, if [`IS_OPEN`].
struct OpenWait {
    record: LockWaitRecord,
    /// Where the record is published and under which version, if waits are timed.
    published: Option<(Block<'static>, u64)>,
    /// The lock and the start of the deadlock timer. While both stay the same, another sleep belongs to the same wait.
    tag: Option<(u32, u32, u32, u16, u8)>,
    timer_start: i64,
    /// The latest time at which it is known to have been in the queue, in ticks.
    last_seen: u64,
    doubtful_from: Option<u64>,
    is_asleep: bool,
    has_slept_before: bool,
    /// Whether a wait that began in the queue is going on: a sleep, or an `LWLock` of the check for deadlocks.
    is_waiting: bool,
    deadlock_sides: u8,
    signs: Signs,
}

#[unsafe(link_section = ".data.hot")]
static IS_OPEN: Local<Cell<bool>> = Local(Cell::new(false));
#[unsafe(link_section = ".data.hot")]
static WAIT: Local<RefCell<OpenWait>> = Local(RefCell::new(OpenWait {
    record: bytemuck::zeroed(),
    published: None,
    tag: None,
    timer_start: 0,
    last_seen: 0,
    doubtful_from: None,
    is_asleep: false,
    has_slept_before: false,
    is_waiting: false,
    deadlock_sides: 0,
    signs: Signs::NONE,
}));
/// An error is reported twice, to the log and to the client.
static HAS_SENT_DEADLOCK: Local<Cell<bool>> = Local(Cell::new(false));

/// Keeps the record's copy of the name up to date, so that no wait has to make one.
pub fn set_application(name: &[u8]) {
    if let Ok(mut wait) = WAIT.try_borrow_mut() {
        let (copy, length) = (&mut wait.record.application, name.len().min(size_of::<ApplicationName>() - 1));
        copy[..length].copy_from_slice(&name[..length]);
        copy[length] = 0;
    }
}

pub fn application() -> ApplicationName {
    WAIT.try_borrow().map_or([0; _], |wait| wait.record.application)
}

/// Tells the sessions that this one blocks how much of its `application_name` names the application, and returns that part.
#[inline(always)]
pub fn show_application(name: &[u8]) -> &[u8] {
    let application = without_client_address(name);
    if let Some(session) = RECORDER.session() {
        session.set_address_start((application.len() < name.len()).then_some(application.len()));
    }
    application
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
pub fn before_sleep(event: u32, text: fn() -> u64) -> Cause {
    let (Some(ledger), Some(me), Ok(mut wait)) = (shmem::ledger(), server::me(), WAIT.try_borrow_mut())
    else {
        return Cause::NONE;
    };
    // SAFETY: it reads this process's own table of timers.
    let (tag, timer_start) = (me.wanted(), unsafe { sys::get_timeout_start_time(Timeout::Deadlock) });
    if is_open() {
        if wait.timer_start == timer_start && tag.is_none_or(|tag| Some(bits(&tag)) == wait.tag) {
            return wait.sleep_again();
        }
        wait.give_way_to_next(&ledger, me);
    }
    let is_idle = event == APPLY_TRANSACTION && tag.is_none_or(|tag| me.is_idle_on(&tag));
    if is_idle || !RECORDER.mode().statements || !settings::has_history() {
        return Cause::NONE;
    }
    let (record, (blocker, root)) = (&mut wait.record, chain::find(&ledger, me));
    (record.lock, record.threshold) = (begin::describe_lock(event, tag.as_ref()), begin::threshold());
    record.blocker_pid = blocker.map_or(UNKNOWN, Proc::pid);
    begin::describe_root(&ledger, me, root, record);
    me.report_again(event);
    let cause = record.lock.cause(&record.root);
    (record.text, record.cause) = (text(), cause.0);
    if !RECORDER.knows_cause(event, cause) {
        begin::send_names(cause, &record.lock, &record.root);
    }
    wait.published = None;
    if let Some(block) = shared::own_block().filter(|_| RECORDER.mode().timed) {
        wait.record.started_at = match tag {
            // The server has just read the clock to start that timer. The startup process starts none.
            Some(_) if !server::is_startup_process() => timer_start,
            // SAFETY: it reads the clock.
            _ => unsafe { sys::GetCurrentTimestamp() },
        };
        wait.record.mode = me.wanted_mode();
        begin::describe_waiter(&ledger, me, &mut wait.record);
        wait.published = Some((block, block.wait().set(wait.record.words())));
    }
    (wait.tag, wait.timer_start, wait.last_seen) =
        (tag.as_ref().map(bits), timer_start, wait.record.start_ticks);
    (wait.doubtful_from, wait.deadlock_sides, wait.signs) = (None, 0, Signs::NONE);
    (wait.is_asleep, wait.is_waiting, wait.has_slept_before) = (true, true, false);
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
    let (status, sleep_start) = (me.wait_status(), wait.last_seen);
    let is_queued = status == ProcWaitStatus::PROC_WAIT_STATUS_WAITING;
    if (wait.is_waiting || is_queued) && RECORDER.mode().timed {
        wait.last_seen = RECORDER.last_change();
    }
    wait.is_waiting = is_queued && value != 0;
    wait.signs.check();
    if std::mem::take(&mut wait.is_asleep)
        && value == 0
        && (is_queued || wait.micros(&ledger) >= RECENT_MICROS)
    {
        wait.after_long_sleep(&ledger, me, sleep_start);
    }
    if status == ProcWaitStatus::PROC_WAIT_STATUS_OK && !wait.signs.is_interrupted() {
        wait.finish(&ledger, me, Outcome::Granted);
    }
}

/// For an error that no function has caught. `text` is as for [`before_sleep`].
pub fn after_error(error: Error, text: fn() -> u64) {
    if is_open() {
        end(Some(error));
    } else if error.is_deadlock_report && !HAS_SENT_DEADLOCK.get() {
        send_immediate_deadlock(text);
    }
    HAS_SENT_DEADLOCK.set(error.is_deadlock_report);
}

/// No wait outlasts its transaction, its subtransaction or its process.
#[inline(always)]
pub fn after_transaction() {
    if is_open() {
        end(None);
    }
    HAS_SENT_DEADLOCK.set(false);
}

#[cold]
#[inline(never)]
fn end(error: Option<Error>) {
    let (Some(ledger), Some(me), Ok(mut wait)) = (shmem::ledger(), server::me(), WAIT.try_borrow_mut())
    else {
        return;
    };
    if me.wait_status() == ProcWaitStatus::PROC_WAIT_STATUS_OK && !wait.signs.is_interrupted() {
        return wait.finish(&ledger, me, Outcome::Granted);
    }
    if RECORDER.mode().timed {
        wait.last_seen = ledger.clock.now();
    }
    let outcome = wait.signs.failure(error, wait.timer_start);
    wait.finish(&ledger, me, outcome);
}

#[cold]
fn send_immediate_deadlock(text: fn() -> u64) {
    let (Some(ledger), Some(me)) = (shmem::ledger(), server::me()) else { return };
    // SAFETY: it reads the clock.
    let (started_at, threshold) = (unsafe { sys::GetCurrentTimestamp() }, begin::threshold());
    let mut record =
        LockWaitRecord { started_at, threshold, application: application(), ..bytemuck::zeroed() };
    let is_wanted = threshold != NEVER && RECORDER.mode().statements && settings::has_history();
    if is_wanted && deadlock::describe_immediate(&ledger, me, &mut record) {
        record.text = text();
        begin::describe_waiter(&ledger, me, &mut record);
        let ended =
            EndedWait::new(me.index(), 0, Outcome::Deadlock, record.start_ticks, bytemuck::bytes_of(&record));
        EndedWait { deadlock_sides: 2, ..ended }.send(0);
    }
}

impl OpenWait {
    #[inline(always)]
    fn micros(&self, ledger: &Ledger) -> u64 {
        ledger.clock.micros(self.last_seen.saturating_sub(self.record.start_ticks))
    }

    fn knowledge(&self) -> Option<Knowledge> {
        self.published
            .map(|(block, version)| Knowledge::new(block, &self.record, version, self.doubtful_from))
    }

    /// Returns the cause, which the history worker may have changed.
    #[cold]
    #[inline(never)]
    fn sleep_again(&mut self) -> Cause {
        (self.is_asleep, self.is_waiting, self.has_slept_before) = (true, true, true);
        self.signs.sleep_again();
        self.knowledge().map_or(Cause(self.record.cause), |known| known.cause(&self.record)).resumed()
    }

    /// For when another wait begins. This one was granted, because an error would have ended it.
    #[cold]
    #[inline(never)]
    fn give_way_to_next(&self, ledger: &Ledger, me: Proc) {
        self.finish(ledger, me, Outcome::Granted);
    }

    #[cold]
    #[inline(never)]
    fn after_long_sleep(&mut self, ledger: &Ledger, me: Proc, sleep_start: u64) {
        let Some(known) = self.knowledge() else { return };
        self.doubtful_from =
            known.after_sleep(ledger, &self.record, (sleep_start, self.last_seen), self.has_slept_before);
        if self.signs.is_deadlock_check_due() && self.record.threshold != NEVER {
            self.deadlock_sides = deadlock::describe_partner(ledger, me, &mut self.record);
        }
    }

    #[inline(always)]
    fn finish(&self, ledger: &Ledger, me: Proc, outcome: Outcome) {
        set_open(false);
        let Some((block, version)) = self.published else { return };
        let (micros, threshold) = (self.micros(ledger), self.record.threshold);
        if micros >= threshold
            || (micros >= BRIEF_MICROS || outcome != Outcome::Granted) && self.is_of_interest(ledger, outcome)
        {
            self.send(me, version, outcome, micros);
        }
        block.granted_at().store(self.last_seen, Relaxed);
        // Only now, so that a reader who misses it in the block finds it in the queue.
        block.wait().clear();
    }

    /// For a wait below its threshold. A root that outlasts it, as behind a migration that retries with a short `lock_timeout`, may
    /// cause many such waits.
    #[cold]
    #[inline(never)]
    fn is_of_interest(&self, ledger: &Ledger, outcome: Outcome) -> bool {
        self.record.threshold != NEVER
            && (outcome == Outcome::Deadlock
                || self.knowledge().is_some_and(|known| known.root_goes_on(ledger)))
    }

    #[cold]
    #[inline(never)]
    fn send(&self, me: Proc, version: u64, outcome: Outcome, micros: u64) {
        let known = self.knowledge();
        let ended = EndedWait {
            doubtful_from: known.as_ref().and_then(|known| known.doubtful_from),
            has_had_other_root: known.is_some_and(|known| known.has_other_root(&self.record.root)),
            deadlock_sides: if outcome == Outcome::Deadlock { self.deadlock_sides } else { 0 },
            ..EndedWait::new(me.index(), version, outcome, self.last_seen, bytemuck::bytes_of(&self.record))
        };
        ended.send(micros);
    }
}
