//! The background worker. It has no database connection and writes no WAL.

use std::time::{Duration, Instant};

use pgrx::bgworkers::{BackgroundWorker, BackgroundWorkerBuilder, BgWorkerStartTime, SignalWakeFlags};
use pgrx::pg_sys::{self, Datum};
use pgrx::{PgSqlErrorCode, pg_guard};
use waitaccum_ledger::Ledger;
use waitaccum_patch::process::loaded_objects;

use super::allowance::{Allowance, cpu_time};
use super::disk::FailureLog;
use super::mailbox::Mailbox;
use super::period::{Moment, Occasion, Period};
use super::watch;
use super::writer::Writer;
use crate::pg::control::is_standby;
use crate::pg::message::Message;
use crate::pg::reserve::Reserve;
use crate::pg::settings;
use crate::queues::Queues;
use crate::shmem;

/// How often the worker empties the queues: normally, and while they are filling fast.
const POLL: Duration = Duration::from_millis(250);
const FLOODED_POLL: Duration = Duration::from_millis(20);
/// How often it looks at the roots of lock waits.
const LOOK: Duration = Duration::from_millis(50);
/// How often it writes what the unfinished period has added. A crash loses this much, and the time that a write takes.
const SAVE: Duration = Duration::from_millis(750);
/// About the CPU time that it takes to sleep and to be woken.
const WAKE_UP: Duration = Duration::from_micros(30);

pub fn register() {
    BackgroundWorkerBuilder::new("pg_waitaccum history")
        .set_library(&own_path().unwrap_or("pg_waitaccum".into()))
        .set_function("pg_waitaccum_history_main")
        .enable_shmem_access(None)
        .set_start_time(BgWorkerStartTime::PostmasterStart)
        .set_restart_time(Some(Duration::from_secs(5)))
        .load();
}

/// The library may have been preloaded from anywhere. Before 17, a worker's has room for 95 bytes.
fn own_path() -> Option<String> {
    let own = loaded_objects().into_iter().find(|object| object.holds(own_path as *const () as u64))?;
    own.path().into_os_string().into_string().ok().filter(|path| path.len() < 96)
}

#[unsafe(no_mangle)]
#[pg_guard]
pub extern "C-unwind" fn pg_waitaccum_history_main(_argument: Datum) {
    BackgroundWorker::attach_signal_handlers(SignalWakeFlags::SIGHUP | SignalWakeFlags::SIGTERM);
    map_large_blocks();
    // Returning tells the postmaster not to start it again.
    let (Some(ledger), Some(queues), Some(mailbox)) = (shmem::ledger(), Queues::get(), Mailbox::open())
    else {
        return;
    };
    let mut worker = Worker {
        ledger,
        reserve: None,
        period: None,
        writer: Writer::new(ledger, queues),
        memory: FailureLog::default(),
        is_standby: is_standby(),
        poll: POLL,
        saved: Instant::now(),
        allowance: Allowance::full(),
    };
    let mut must_tidy = true;
    loop {
        if BackgroundWorker::sighup_received() {
            let mark = watch::reload(worker.has_reserve());
            if settings::has_history() && worker.has_reserve() {
                // A crash is dated by the last write before it, so its mark must be written before this one.
                worker.look();
                worker.writer.collect(false);
                worker.writer.mark(&mark);
                // Texts may be wanted that were not before.
                worker.writer.ask_to_resend();
            }
            // If history was off, it is not known when a promotion was.
            worker.is_standby &= worker.period.is_some() || watch::promotion().is_none();
            must_tidy = true;
        }
        if must_tidy && worker.has_reserve() {
            worker.writer.tidy();
            must_tidy = false;
        }
        let is_stopping = BackgroundWorker::sigterm_received();
        let interval = settings::history_interval().filter(|_| !is_stopping);
        let now = worker.serve(mailbox, interval);
        if is_stopping {
            if worker.has_reserve() {
                worker.writer.shut_down();
            }
            mailbox.close();
            // SAFETY: nothing is left to write. With this status, it is started again unless the server stops.
            unsafe { pg_sys::proc_exit(1) };
        }
        let rest = worker.allowance.rest();
        mailbox.set_resting(rest.is_some());
        // A request may have come without a wake-up, just before the rest was over.
        let rest = rest.or_else(|| mailbox.requests().has_any.then_some(Duration::ZERO));
        let regular =
            interval.map(|interval| now.until_round(interval).min(worker.poll).min(worker.until_save()));
        worker.follow_locks_for(regular.into_iter().chain(rest).min());
    }
}

/// By default glibc comes to keep the worker's large tables in its heap, where they leave holes as they grow.
fn map_large_blocks() {
    #[cfg(target_env = "gnu")]
    for (parameter, bytes) in [(libc::M_MMAP_THRESHOLD, 1 << 20), (libc::M_TRIM_THRESHOLD, 4 << 20)] {
        // SAFETY: any value is allowed, and the process has one thread.
        unsafe { libc::mallopt(parameter, bytes) };
    }
}

struct Worker {
    ledger: Ledger<'static>,
    /// Spare memory. It is never given back, because it could not be allocated again once memory is short.
    reserve: Option<Reserve>,
    period: Option<Period>,
    writer: Writer,
    memory: FailureLog,
    is_standby: bool,
    poll: Duration,
    /// When it last began to bring the periods on disk up to date.
    saved: Instant,
    allowance: Allowance,
}

impl Worker {
    fn has_reserve(&mut self) -> bool {
        if self.reserve.is_none() {
            let reserve = Reserve::new();
            self.memory.note(&reserve, |_| short_of_memory("History will have a gap until there is more."));
            self.reserve = reserve.ok();
        }
        self.reserve.is_some()
    }

    /// Does what is due, and answers readers if their allowance of CPU time permits. Returns the time at which it began.
    fn serve(&mut self, mailbox: &Mailbox, interval: Option<Duration>) -> Moment {
        let (requests, can_afford) = (mailbox.requests(), self.allowance.rest().is_none());
        let occasion = match (requests.has_any, self.until_save().is_zero()) {
            (true, _) if can_afford => Some(Occasion::Asked),
            (true, true) => Some(Occasion::Shared),
            (false, true) => Some(Occasion::Regular),
            (_, false) => None,
        };
        let is_answering = occasion.is_some_and(|occasion| occasion != Occasion::Regular);
        let (used, now) = (cpu_time(), Moment::now());
        if occasion.is_some() {
            self.saved = Instant::now();
        }
        if self.has_reserve() && (interval.is_some() || self.period.is_some()) {
            let is_flooded =
                self.writer.is_flooded() || self.period.as_ref().is_some_and(Period::must_collect);
            self.poll = if is_flooded { FLOODED_POLL } else { (self.poll * 2).min(POLL) };
            // First, so that no time is collected under a root that has left.
            self.look();
            self.advance(now, interval, occasion);
            self.collect(is_answering);
        }
        if occasion.is_some() {
            mailbox.set_failure(self.writer.take_failure());
        }
        if is_answering {
            mailbox.answer(requests);
        }
        if occasion == Some(Occasion::Asked) {
            self.allowance.spend(cpu_time().saturating_sub(used) + WAKE_UP);
        }
        now
    }

    /// Sleeps for that long or until it is woken, and meanwhile looks at lock waits if history is on.
    fn follow_locks_for(&mut self, timeout: Option<Duration>) {
        let start = Instant::now();
        while let Some(left) = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()))
            && self.period.is_some()
            // The next serving looks too, and a little late is better than another wake-up.
            && left > LOOK + LOOK / 5
        {
            if sleep(Some(LOOK)) {
                return;
            }
            self.look();
        }
        sleep(timeout.map(|timeout| timeout.saturating_sub(start.elapsed())));
    }

    fn look(&mut self) {
        let period = &mut self.period;
        self.writer.look(|slot, change, is_same| {
            period.as_mut().is_some_and(|period| period.change_cause(slot, change, is_same))
        });
    }

    fn until_save(&self) -> Duration {
        // A little early is better than another wake-up.
        Some(SAVE.saturating_sub(self.saved.elapsed()))
            .filter(|&left| left > FLOODED_POLL)
            .unwrap_or_default()
    }

    fn collect(&mut self, is_asked: bool) {
        self.writer.collect(is_asked);
        if let Some(mark) = self.is_standby.then(watch::promotion).flatten() {
            self.writer.mark(&mark);
            self.is_standby = false;
        }
    }

    /// Collects deltas, and writes the period if it has ended or there is an `occasion`. Without an `interval`, the period
    /// ends and no other begins.
    fn advance(&mut self, now: Moment, interval: Option<Duration>, occasion: Option<Occasion>) {
        let Self { ledger, period, writer, memory, .. } = self;
        let Some(open) = period else {
            return *period = interval.map(|_| Period::first(*ledger, writer.queues));
        };
        let is_due = interval.is_none_or(|interval| open.is_due(now, interval));
        if is_due || occasion.is_some() || open.must_collect() || writer.has_too_many_names() {
            open.collect(now, writer);
        }
        let occasion = occasion.or(open.must_save().then_some(Occasion::Regular));
        open.observe(is_due || occasion.is_some(), writer);
        if !is_due && occasion.is_none() {
            return;
        }
        open.collect_cpu();
        let was_short = open.has_been_short_of_memory();
        if is_due {
            open.end(interval, writer);
        }
        match (interval, occasion) {
            (None, _) => period.take().into_iter().for_each(Period::stop),
            (_, Some(occasion)) => open.save(occasion, writer),
            _ => {}
        }
        // Ending a period takes memory too.
        let outcome = if writer.take_memory_shortage() || was_short { Err(()) } else { Ok(()) };
        memory.note(&outcome, |()| {
            short_of_memory("History will have whole totals, but not every statement, until there is more.")
        });
    }
}

fn short_of_memory(consequence: &str) -> Message {
    Message::new(PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY, "pg_waitaccum history worker is out of memory")
        .detail(consequence)
}

/// Reports no wait event, so that the worker does not show in its own totals. Returns true if it was woken.
fn sleep(timeout: Option<Duration>) -> bool {
    // The latch counts in whole milliseconds. It is given less, and the rest is slept in the next call.
    if let Some(rest) = timeout.filter(|timeout| timeout.as_millis() == 0) {
        std::thread::sleep(rest);
    }
    let events =
        pg_sys::WL_LATCH_SET | pg_sys::WL_EXIT_ON_PM_DEATH | timeout.map_or(0, |_| pg_sys::WL_TIMEOUT);
    // The kernel may add a thousandth to a timeout.
    let milliseconds = timeout.map_or(-1, |timeout| (timeout.as_millis() - timeout.as_millis() / 500) as i64);
    // SAFETY: the latch is this process's own.
    unsafe {
        let is_woken = pg_sys::WaitLatch(pg_sys::MyLatch, events as i32, milliseconds, 0) as u32
            & pg_sys::WL_LATCH_SET
            != 0;
        // Otherwise a wake-up that comes just now would be lost between two looks.
        if is_woken {
            pg_sys::ResetLatch(pg_sys::MyLatch);
        }
        is_woken
    }
}
