//! Parses a function's time window, and scans history's files for it.

use std::cell::Cell;
use std::io;

use pgrx::direct_function_call_as_datum;
use pgrx::pg_sys::{self, Datum, FunctionCallInfo, TimestampTz};
use waitaccum_history::{Event, Segment, Trouble, Window};

use crate::pg::local::Local;
use crate::pg::message::Message;
use crate::pg::settings::{history_directory, history_timeout};
use crate::pg::time::{format_time, now};
use crate::sql::support::errors::{check_interrupts, invalid};
use crate::sql::support::rows::argument;
use crate::worker::mailbox;

const DEFAULT_MICROS: i64 = 15 * 60 * 1_000_000;

/// When the statement began that has last flushed history, and when it did so.
static FLUSHED: Local<Cell<Option<(TimestampTz, TimestampTz)>>> = Local(Cell::new(None));

pub fn time_argument(call: FunctionCallInfo, index: usize) -> Option<TimestampTz> {
    argument(call, index).map(|time| time.value() as i64)
}

/// The window of a function whose first two arguments are `since` and `until`. `last` is an `interval`. It also flushes
/// history.
pub fn window_argument(call: FunctionCallInfo, last: Option<Datum>) -> Window {
    let [since, until] = [0, 1].map(|index| time_argument(call, index));
    match (since, last) {
        (Some(_), Some(_)) => invalid("\"since\" and \"last\" cannot be used together")
            .hint("Give \"until\" with either of them.")
            .raise(),
        (None, Some(last)) => {
            let end = until.filter(|&until| until != TimestampTz::MAX).unwrap_or_else(now);
            let since = shifted(end, last, pg_sys::timestamptz_mi_interval);
            if since > end {
                invalid("\"last\" must not be negative").raise();
            }
            open_window(|_| since, Some(end))
        }
        (_, None) => open_window(|end| since.unwrap_or(end.saturating_sub(DEFAULT_MICROS)), until),
    }
}

/// Adds or subtracts an `interval`. `shift` must be `timestamptz_pl_interval` or `timestamptz_mi_interval`.
pub fn shifted(
    time: TimestampTz,
    interval: Datum,
    shift: unsafe fn(FunctionCallInfo) -> Datum,
) -> TimestampTz {
    // SAFETY: both take these two types.
    unsafe { direct_function_call_as_datum(shift, &[Some(time.into()), Some(interval)]) }
        .map_or(time, |time| time.value() as i64)
}

/// Checks the window, and flushes history so that it covers the present. `until` defaults to now, and `since` is called
/// with the earlier of the two.
pub fn open_window(since: impl FnOnce(TimestampTz) -> TimestampTz, until: Option<TimestampTz>) -> Window {
    let now = now();
    let until = until.unwrap_or(now);
    let window = Window { since: since(until.min(now)), until };
    if window.since > window.until {
        invalid("\"since\" is after \"until\"")
            .detail(format!("They are {} and {}.", format_time(window.since), format_time(window.until)))
            .raise();
    }
    // SAFETY: it reads a plain variable.
    let statement = unsafe { pg_sys::GetCurrentStatementStartTimestamp() };
    // A statement that reads one window many times, as in a lateral join, then costs the worker only one write.
    if !FLUSHED.get().is_some_and(|(during, at)| during == statement && until < at && at < now) {
        flush_history();
        FLUSHED.set((!mailbox::was_late()).then_some((statement, now)));
    }
    window
}

/// Has the worker write the unfinished period, and waits for that. It warns if the worker does not answer in time.
pub fn flush_history() {
    if mailbox::ask(history_timeout()) == mailbox::Answer::Late {
        Message::plain("the pg_waitaccum history worker does not answer")
            .detail("The latest periods may be missing.")
            .hint("If the disk or the processors are overloaded, raise pg_waitaccum.history_timeout.")
            .warn();
    }
}

/// Calls `visit` with each segment in `window`, and warns about unreadable files. The only error is a lack of memory.
pub fn scan(window: Window, mut visit: impl FnMut(&Segment) -> io::Result<()>) -> io::Result<()> {
    let troubles = waitaccum_history::segments(&history_directory(), window, |segment| {
        check_interrupts();
        visit(segment)
    });
    troubles.map(|troubles| warn_about(&troubles))
}

/// Like [`scan`], for the events of one journal.
pub fn scan_events<E: Event>(window: Window, mut visit: impl FnMut(E) -> io::Result<()>) -> io::Result<()> {
    let troubles = waitaccum_history::events(&history_directory(), window, |event| {
        check_interrupts();
        visit(event)
    });
    troubles.map(|troubles| warn_about(&troubles))
}

pub fn warn_about(troubles: &[Trouble]) {
    troubles.iter().for_each(|trouble| Message::plain(trouble.to_string()).warn());
}
