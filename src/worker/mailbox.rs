//! How a session asks the worker to bring history up to the present.
//!
//! A session takes the next number from `asked`, and waits until `answered` has reached it. The worker loads `asked`
//! before it looks at anything, and stores that number in `answered` when all is written. So one answer serves all who wait.
//!
//! While the worker is resting, readers do not wake it. It clears `is_resting` before it loads `asked`, and a session
//! loads `is_resting` after it has taken its number, so no request is overlooked.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64};
use std::time::{Duration, Instant};
use std::{fmt, io, ptr};

use pgrx::pg_sys::{self, Latch};

use crate::pg::local::Local;

#[derive(Default)]
pub struct Mailbox {
    /// The worker's, while there is one. It is part of a PGPROC, and so always safe to set.
    latch: AtomicPtr<Latch>,
    asked: AtomicU64,
    answered: AtomicU64,
    is_resting: AtomicBool,
    /// A [`Failure`], or 0.
    failure: AtomicI32,
}

/// Why the worker could not write: an `errno`, or -1 for a reason that only the log has.
#[derive(Clone, Copy)]
pub struct Failure(i32);

impl Failure {
    pub(super) fn of(error: &io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(-1))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            ..0 => out.write_str("see the log"),
            code => io::Error::from_raw_os_error(code).fmt(out),
        }
    }
}

/// Those that are waiting for an answer.
#[derive(Clone, Copy)]
pub(super) struct Requests {
    last: u64,
    pub has_any: bool,
}

#[derive(PartialEq, Eq)]
pub enum Answer {
    Done,
    NoWorker,
    Late,
}

static MAILBOX: Local<Cell<Option<&'static Mailbox>>> = Local(Cell::new(None));
static WAS_LATE: Local<Cell<bool>> = Local(Cell::new(false));

impl Mailbox {
    /// For the postmaster, whenever it has made shared memory.
    pub fn create() {
        // SAFETY: room was requested, and it stays mapped in every process with a PGPROC.
        unsafe {
            let place =
                pg_sys::ShmemInitStruct(c"pg_waitaccum history".as_ptr(), size_of::<Self>(), &mut false);
            place.cast::<Self>().write(Self::default());
            MAILBOX.set(place.cast::<Self>().as_ref());
        }
    }

    /// Makes this process the worker.
    pub(super) fn open() -> Option<&'static Self> {
        // SAFETY: a plain pointer, read on the process's only thread.
        MAILBOX.get().inspect(|mailbox| mailbox.latch.store(unsafe { pg_sys::MyLatch }, SeqCst))
    }

    pub(super) fn close(&self) {
        self.latch.store(ptr::null_mut(), SeqCst);
    }

    pub(super) fn requests(&self) -> Requests {
        let (last, answered) = (self.asked.load(SeqCst), self.answered.load(SeqCst));
        Requests { last, has_any: last != answered }
    }

    pub(super) fn answer(&self, requests: Requests) {
        self.answered.store(requests.last, SeqCst);
    }

    pub(super) fn set_resting(&self, is_resting: bool) {
        self.is_resting.store(is_resting, SeqCst);
    }

    pub(super) fn set_failure(&self, failure: Option<Failure>) {
        self.failure.store(failure.map_or(0, |Failure(code)| code), SeqCst);
    }
}

pub fn has_worker() -> bool {
    MAILBOX.get().is_some_and(|mailbox| !mailbox.latch.load(SeqCst).is_null())
}

/// What went wrong in the worker's last write of the unfinished period, or since the one before.
pub fn failure() -> Option<Failure> {
    MAILBOX.get().map(|mailbox| Failure(mailbox.failure.load(SeqCst))).filter(|&Failure(code)| code != 0)
}

/// Whether this process's last request got no answer in time.
pub fn was_late() -> bool {
    WAS_LATE.get()
}

/// Without waiting for it.
pub fn wake() {
    let latch = MAILBOX.get().map(|mailbox| mailbox.latch.load(SeqCst)).filter(|latch| !latch.is_null());
    // SAFETY: see the field.
    latch.into_iter().for_each(|latch| unsafe { pg_sys::SetLatch(latch) });
}

/// If readers have used up their allowance, the answer comes with the worker's next regular write at the latest.
pub fn ask(patience: Duration) -> Answer {
    let answer = request(patience);
    WAS_LATE.set(answer == Answer::Late);
    answer
}

fn request(patience: Duration) -> Answer {
    let Some(mailbox) = MAILBOX.get() else { return Answer::NoWorker };
    let (ticket, start) = (mailbox.asked.fetch_add(1, SeqCst) + 1, Instant::now());
    if !mailbox.is_resting.load(SeqCst) {
        wake();
    }
    while mailbox.answered.load(SeqCst) < ticket {
        if !has_worker() {
            return Answer::NoWorker;
        }
        if start.elapsed() > patience {
            return Answer::Late;
        }
        pgrx::check_for_interrupts!();
        std::thread::sleep(
            (start.elapsed() / 4).max(Duration::from_micros(100)).min(Duration::from_millis(20)),
        );
    }
    Answer::Done
}
