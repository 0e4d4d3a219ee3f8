//! The SQL function: its privileges, its arguments, and the events that it passes to the report.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo};
use pgrx::{PgSqlErrorCode, pg_extern};
use waitaccum_history::{Event, Mark, Window, try_push};
use waitaccum_report::{Format, LOOKBACK, Request, report};

use super::source::{Server, sessions};
use crate::attach::require_ledger;
use crate::capture::lock_wait_threshold;
use crate::pg::message::Message;
use crate::pg::reserve::Reserve;
use crate::pg::time::now;
use crate::pg::{encoding, settings};
use crate::sql::history::blocking::lock_waits;
use crate::sql::history::read::filter::filter;
use crate::sql::history::read::window::{scan_events, window_argument};
use crate::sql::support::errors::or_out_of_memory;
use crate::sql::support::rows::argument;
use crate::sql::support::viewer::require_all_stats;
use crate::worker::mailbox;

/// Returns bytes, because `text` has the layout of `bytea`, and pgrx's strings support only UTF-8. Release 0.1.0
/// declares only the first four arguments.
#[pg_extern(sql = false)]
fn pg_waitaccum_report(call: FunctionCallInfo) -> Vec<u8> {
    let (ledger, _reserve) = (require_ledger(), Reserve::or_error());
    require_all_stats("the wait report");
    let (format, filter) = (argument(call, 3).map_or(Format::Text, format), filter(argument(call, 5)));
    let now = now();
    let (window, lock_waits) = or_out_of_memory(lock_waits(|| window_argument(call, argument(call, 4))));
    let (mut marks, mut slow, mut server) = (Vec::new(), Vec::new(), Server::default());
    let (mut earlier_marks, earlier) =
        (Vec::new(), Window { since: window.since.saturating_sub(LOOKBACK), ..window });
    or_out_of_memory(scan_events(earlier, |mark: Mark| {
        try_push(if window.holds(mark.times()) { &mut marks } else { &mut earlier_marks }, mark)
    }));
    or_out_of_memory(scan_events(window, |one| try_push(&mut slow, one)));
    or_out_of_memory(server.add_listed(ledger, window, &mut slow));
    let include_idle = argument(call, 2).is_some_and(|flag| flag.value() != 0);
    let request = Request {
        window,
        filter,
        include_idle,
        outage: outage(),
        now,
        lock_wait_threshold: lock_wait_threshold(),
        schema: schema(call),
        lock_waits,
        slow,
        marks,
        earlier_marks,
        sessions: sessions(ledger),
        block_bytes: pg_sys::BLCKSZ.into(),
    };
    let bytes = or_out_of_memory(report(&request, &server, format));
    if bytes.is_ascii() { bytes } else { encoding::encode(&String::from_utf8_lossy(&bytes)) }
}

fn format(format: Datum) -> Format {
    // SAFETY: the argument is a text.
    let format = unsafe { CStr::from_ptr(pg_sys::text_to_cstring(format.cast_mut_ptr())) }.to_bytes();
    match format.trim_ascii().to_ascii_lowercase().as_slice() {
        b"text" => Format::Text,
        b"html" => Format::Html,
        b"json" => Format::Json,
        _ => Message::new(
            PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE,
            format!("unrecognized report format \"{}\"", format[..format.len().min(64)].escape_ascii()),
        )
        .hint("The formats are \"text\", \"html\" and \"json\".")
        .raise(),
    }
}

/// Why history is not being written, if it is not. Call it after flushing history, which shows whether the worker
/// answers.
fn outage() -> Option<String> {
    let reason = match mailbox::failure() {
        _ if !settings::has_history() => return Some("is off: pg_waitaccum.history_interval is 0".into()),
        _ if !mailbox::has_worker() => "check max_worker_processes and the log".into(),
        Some(failure) => failure.to_string(),
        None if mailbox::was_late() => "the worker does not answer".into(),
        None => return None,
    };
    Some(format!("is not being written: {reason}"))
}

/// The extension's schema, quoted. The SQL that a finding suggests names it, because even `public` may not be on the
/// `search_path`.
fn schema(call: FunctionCallInfo) -> String {
    // SAFETY: the function that is running exists, and so does its schema.
    let quoted = unsafe {
        let name = pg_sys::get_namespace_name(pg_sys::get_func_namespace((*(*call).flinfo).fn_oid));
        CStr::from_ptr(pg_sys::quote_identifier(name))
    };
    encoding::decode(quoted.to_bytes(), encoding::database())
}
