//! Watches the replies that the server sends. They mark the end of every message and
//! statement, also of one that failed before any hook, and before its abort begins.

use std::cell::{Cell, OnceCell};
use std::ffi::{CStr, c_char, c_int};

use pgrx::pg_sys::{self, ErrorData};
use waitaccum_attribution::{Event, Reply};

use super::stores::note_refused_lock;
use crate::capture::locks::{self, Error};
use crate::capture::machine::{running_id, send};
use crate::capture::server::{is_text_reported, message};
use crate::capture::slow::SLOW;
use crate::capture::texts::{LOCATION, prepared_ids};
use crate::capture::work::meter;
use crate::pg::local::Local;
use crate::pg::sys::{self, PQcommMethods};

/// The server's function that raises the error for a deadlock.
const DEADLOCK_REPORT: &CStr = c"DeadLockReport";

type Put = unsafe extern "C-unwind" fn(c_char, *const c_char, usize) -> c_int;

#[unsafe(link_section = ".data.hot")]
static METHODS: Local<OnceCell<PQcommMethods>> = Local(OnceCell::new());
#[unsafe(link_section = ".data.hot")]
static NEXT_PUT: Local<Cell<Put>> = Local(Cell::new(put));
static NEXT_LOG: Local<Cell<pg_sys::emit_log_hook_type>> = Local(Cell::new(None));

pub fn install() {
    // SAFETY: the variable always points at a valid table, and is set on the only thread.
    unsafe {
        let mut methods = *sys::PqCommMethods;
        NEXT_PUT.set(std::mem::replace(&mut methods.putmessage, put));
        sys::PqCommMethods = METHODS.get_or_init(|| methods);
        NEXT_LOG.set((&raw mut pg_sys::emit_log_hook).replace(Some(on_log)));
    }
}

/// A bit for each further kind of reply that ends something, and so for a few others.
const RARE: u64 = {
    let (mut bits, mut kinds) = (0, b"1EIVs".as_slice());
    while let [kind, rest @ ..] = kinds {
        (bits, kinds) = (bits | 1 << (*kind % 64), rest);
    }
    bits
};

/// Comparisons, since a table would be one more miss in the cache and one more jump that is hard to predict.
#[unsafe(link_section = ".text.hot")]
unsafe extern "C-unwind" fn put(kind: c_char, body: *const c_char, length: usize) -> c_int {
    // SAFETY: the server's arguments go on unchanged.
    unsafe {
        match kind as u8 {
            b'2' if length == 0 => put_bound(),
            b'C' => put_complete(body, length),
            b'Z' if length == 1 => put_ready(body),
            other if RARE >> (other % 64) & 1 == 0 => NEXT_PUT.get()(kind, body, length),
            _ => put_rare(kind, body, length),
        }
    }
}

/// # Safety
///
/// `body` must have `length` bytes.
#[inline(always)]
unsafe fn observe_and_put(
    reply: impl FnOnce() -> Reply,
    kind: u8,
    body: *const c_char,
    length: usize,
) -> c_int {
    send(|| Event::Replied(reply()));
    SLOW.write_log();
    // SAFETY: the caller's promise.
    unsafe { NEXT_PUT.get()(kind as c_char, body, length) }
}

#[inline(never)]
#[unsafe(link_section = ".text.hot.executor")]
extern "C-unwind" fn put_bound() -> c_int {
    // SAFETY: it has no body.
    unsafe { observe_and_put(|| Reply::Bound, b'2', std::ptr::dangling(), 0) }
}

#[inline(never)]
#[unsafe(link_section = ".text.hot")]
unsafe extern "C-unwind" fn put_complete(body: *const c_char, length: usize) -> c_int {
    // SAFETY: the server has passed `length` valid bytes.
    unsafe { observe_and_put(|| Reply::Complete, b'C', body, length) }
}

#[inline(never)]
#[unsafe(link_section = ".text.hot")]
unsafe extern "C-unwind" fn put_ready(status: *const c_char) -> c_int {
    // SAFETY: the server has passed one valid byte.
    unsafe { observe_and_put(|| Reply::Ready { in_transaction: *status as u8 != b'I' }, b'Z', status, 1) }
}

#[inline(never)]
#[unsafe(link_section = ".text.warm")]
unsafe extern "C-unwind" fn put_rare(kind: c_char, body: *const c_char, length: usize) -> c_int {
    // SAFETY: the server passes `length` valid bytes, which go on unchanged.
    unsafe {
        match kind as u8 {
            b'1' => {
                if !is_text_reported() {
                    prepared_ids::remember(message(), running_id().unwrap_or(0));
                }
                send(|| Event::Replied(Reply::Parsed));
                SLOW.write_log();
            }
            b's' => replied(Reply::Suspended),
            b'I' => replied(Reply::Empty),
            b'V' => replied(Reply::FunctionResult),
            b'E' => {
                let response = std::slice::from_raw_parts(body.cast(), length);
                let error = error_in(response);
                LOCATION.is_unparsed.set(may_be_from_parser(response));
                locks::after_error(error, note_refused_lock);
                meter::abandon();
                replied(Reply::Error(error.sqlstate));
            }
            _ => {}
        }
        NEXT_PUT.get()(kind, body, length)
    }
}

#[inline(never)]
fn replied(reply: Reply) {
    send(|| Event::Replied(reply));
}

/// By its SQLSTATE, and the source file that has raised it.
#[inline(never)]
fn may_be_from_parser(response: &[u8]) -> bool {
    const SIGNS: [&[u8]; 4] = [b"C42601", b"Fscan.", b"Fgram.", b"Fparser."];
    response.split(|&byte| byte == 0).any(|field| SIGNS.iter().any(|sign| field.starts_with(sign)))
}

fn error_in(response: &[u8]) -> Error {
    let fields = || response.split(|&byte| byte == 0);
    let code = fields().find_map(|field| field.strip_prefix(b"C")?.try_into().ok());
    let is_deadlock_report =
        fields().any(|field| field.strip_prefix(b"R") == Some(DEADLOCK_REPORT.to_bytes()));
    Error {
        sqlstate: code.unwrap_or(*b"XX000"),
        is_fatal: fields().any(|field| field == b"VFATAL"),
        is_deadlock_report,
    }
}

/// A client that is gone or stuck is sent no reply when its process ends, and a worker has no client.
unsafe extern "C-unwind" fn on_log(error: *mut ErrorData) {
    // SAFETY: the server passes a valid argument, which goes on unchanged.
    unsafe {
        let sqlstate = std::array::from_fn(|digit| b'0' + ((*error).sqlerrcode >> (6 * digit) & 0x3f) as u8);
        let is_fatal = (*error).elevel == pg_sys::FATAL as c_int;
        if is_fatal || (*error).elevel == pg_sys::PGERROR as c_int {
            let is_deadlock_report =
                !(*error).funcname.is_null() && CStr::from_ptr((*error).funcname) == DEADLOCK_REPORT;
            locks::after_error(Error { sqlstate, is_fatal, is_deadlock_report }, note_refused_lock);
        }
        if is_fatal {
            LOCATION.is_unparsed.set(true);
            replied(Reply::Error(sqlstate));
        }
        if let Some(next) = NEXT_LOG.get() {
            next(error);
        }
    }
}
