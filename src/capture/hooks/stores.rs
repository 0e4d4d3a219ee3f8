//! What a rewritten store calls: `start` or `end` for the fast path, and `full` if those return false. This runs in critical
//! sections and signal handlers, so it never allocates, waits for a lock or panics.

use pgrx::pg_sys::{self, LockTagType, WaitEventClient};
use waitaccum_attribution::{Event, Wait};
use waitaccum_ledger::Cause;
use waitaccum_ledger::clock::{Counter, Monotonic, Source, Ticker};
use waitaccum_patch::process::Handlers;

use crate::capture::machine::{describe_unnamed, is_watched, send};
use crate::capture::process::{checkpoints, follow_my_proc, is_checkpointer, show_status};
use crate::capture::recorder::RECORDER;
use crate::capture::texts;
use crate::capture::work::meter;
use crate::capture::{explain, locks, server};
use crate::names;
use crate::pg::events::class_of;

pub fn handlers(source: Source) -> Handlers {
    server::find_errno();
    match source {
        Source::ClockGettime => Handlers { start: start::<Monotonic>, end: end::<Monotonic>, full },
        _ => Handlers { start: start_by_counter, end: end_by_counter, full },
    }
}

#[unsafe(link_section = ".text.hot")]
extern "C" fn start_by_counter(event: u32) -> bool {
    start::<Counter>(event)
}

#[unsafe(link_section = ".text.hot")]
extern "C" fn end_by_counter() -> bool {
    end::<Counter>()
}

#[inline(always)]
extern "C" fn start<T: Ticker>(event: u32) -> bool {
    !is_watched(event) && RECORDER.start_fast::<T>(event)
}

#[inline(always)]
extern "C" fn end<T: Ticker>() -> bool {
    RECORDER.end_fast::<T>()
}

#[unsafe(link_section = ".text.lock")]
extern "C" fn full(value: u32) {
    server::keeping_errno(
        #[inline(always)]
        || record(value),
    );
}

#[inline(always)]
fn record(value: u32) {
    if follow_my_proc() {
        names::publish_if_local(value);
        show_status();
        if value != 0 && is_watched(value) {
            send(|| Event::Wait(kind_of(value)));
            if is_checkpointer() {
                checkpoints::follow(value);
            }
        }
        locks::standby::before_store(value);
        let is_lock = class_of(value) == pg_sys::PG_WAIT_LOCK;
        let cause = if is_lock { locks::before_sleep(value, text_if_unnamed) } else { Cause::NONE };
        RECORDER.record_with_cause(value, cause);
        if !is_lock && locks::is_open() {
            locks::after_store(value);
        }
        if RECORDER.take_request_for_work() {
            meter::catch_up();
        }
        if explain::is_explaining() {
            explain::after_store(value);
        }
    }
}

#[inline(always)]
fn text_if_unnamed() -> u64 {
    if RECORDER.is_clients_unnamed() { describe_unnamed(texts::send_blocked()) } else { 0 }
}

/// For a request for a lock that has failed with no store. Tells the machine all the same, and gives the hash of the
/// statement's text if that has no id.
pub fn note_refused_lock() -> u64 {
    send(|| Event::Wait(Wait::TableLock));
    text_if_unnamed()
}

#[inline(always)]
fn kind_of(event: u32) -> Wait {
    const TABLE_LOCK: u32 = pg_sys::PG_WAIT_LOCK | LockTagType::LOCKTAG_RELATION;
    match event {
        WaitEventClient::WAIT_EVENT_CLIENT_READ => Wait::ClientRead,
        WaitEventClient::WAIT_EVENT_CLIENT_WRITE => Wait::ClientWrite,
        TABLE_LOCK => Wait::TableLock,
        _ if class_of(event) == pg_sys::PG_WAIT_LOCK => Wait::OtherLock,
        _ => Wait::Other,
    }
}
