//! How a session asks the worker to bring history up to the present.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::time::{Duration, Instant};

use pgrx::pg_sys::{self, Latch};

use crate::pg::local::Local;

#[derive(Default)]
pub struct Mailbox {
    /// The worker's, while there is one. It is part of a PGPROC, and so always safe to set.
    latch: AtomicPtr<Latch>,
    asked: AtomicU64,
    answered: AtomicU64,
}

#[derive(PartialEq, Eq)]
pub enum Answer {
    Done,
    NoWorker,
    Late,
}

static MAILBOX: Local<Cell<Option<&'static Mailbox>>> = Local(Cell::new(None));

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

    /// Runs `work`, which is told whether anyone is waiting for it.
    pub(super) fn serve<T>(&self, work: impl FnOnce(bool) -> T) -> T {
        let asked = self.asked.load(SeqCst);
        let outcome = work(asked != self.answered.load(SeqCst));
        self.answered.store(asked, SeqCst);
        outcome
    }
}

pub fn has_worker() -> bool {
    MAILBOX.get().is_some_and(|mailbox| !mailbox.latch.load(SeqCst).is_null())
}

/// Without waiting for it.
pub fn wake() {
    let latch = MAILBOX.get().map(|mailbox| mailbox.latch.load(SeqCst)).filter(|latch| !latch.is_null());
    // SAFETY: see the field.
    latch.into_iter().for_each(|latch| unsafe { pg_sys::SetLatch(latch) });
}

pub fn ask(patience: Duration) -> Answer {
    let Some(mailbox) = MAILBOX.get() else { return Answer::NoWorker };
    let (ticket, start) = (mailbox.asked.fetch_add(1, SeqCst) + 1, Instant::now());
    while mailbox.answered.load(SeqCst) < ticket {
        if !has_worker() {
            return Answer::NoWorker;
        }
        if start.elapsed() > patience {
            return Answer::Late;
        }
        wake();
        pgrx::check_for_interrupts!();
        std::thread::sleep(
            (start.elapsed() / 4).max(Duration::from_micros(100)).min(Duration::from_millis(20)),
        );
    }
    Answer::Done
}
