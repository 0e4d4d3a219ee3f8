//! Tells the worker of connections that were made or refused, and of transactions that outgrew the cache of subtransactions.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::{mem, ptr};

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, ErrorData};
use waitaccum_text::without_client_address;

use crate::capture::server::me;
use crate::pg::compat::Port;
use crate::pg::local::Local;
use crate::pg::settings;
use crate::queues::{Counted, Queues, SentCount};

static NEXT_LOG_HOOK: Local<Cell<pg_sys::emit_log_hook_type>> = Local(Cell::new(None));
static IS_CONNECTED: Local<Cell<bool>> = Local(Cell::new(false));
/// The id of the last transaction that was counted as an overflow.
static OVERFLOWED: Local<Cell<u32>> = Local(Cell::new(0));

pub fn install() {
    // SAFETY: hooks are set during start-up, on the only thread.
    unsafe {
        NEXT_LOG_HOOK.set(pg_sys::emit_log_hook);
        pg_sys::emit_log_hook = Some(on_message);
    }
}

/// Call this at the end of the transaction of logging in, whether or not that has succeeded.
pub fn after_login() {
    // SAFETY: plain variables. A setting's value is a C string.
    unsafe {
        if pg_sys::MyBackendType == pg_sys::BackendType::B_BACKEND && !pg_sys::proc_exit_inprogress {
            IS_CONNECTED.set(true);
            send(Counted::Connect, pg_sys::application_name);
        }
    }
}

/// A subtransaction ends before its transaction does, so the overflow that it has caused is always seen here.
#[inline]
pub fn on_subtransaction() {
    if let Some(me) = me().filter(|me| me.has_overflowed())
        && OVERFLOWED.replace(me.xid()) != me.xid()
    {
        // SAFETY: a setting's value is a C string.
        unsafe { send(Counted::SubxactOverflow, pg_sys::application_name) };
    }
}

/// No other hook tells of a refusal, which mostly comes before the process has a PGPROC. Connections for replication
/// have a limit of their own, and are not counted.
unsafe extern "C-unwind" fn on_message(data: *mut ErrorData) {
    // SAFETY: the server passes a valid record, whose texts are null or C strings. A process that has a port has shared
    // memory. The next hook is the one that ours displaced.
    unsafe {
        let is_refusal = (*data).sqlerrcode == PgSqlErrorCode::ERRCODE_TOO_MANY_CONNECTIONS as i32
            && (*data).elevel == pg_sys::FATAL as i32
            && !pg_sys::am_walsender
            && !IS_CONNECTED.get();
        if let Some(port) = pg_sys::MyProcPort.cast::<Port>().as_ref().filter(|_| is_refusal) {
            let is_own_limit = bytes((*data).message_id).starts_with(b"too many connections for");
            let counted = if is_own_limit { Counted::RefusalByOwnLimit } else { Counted::Refusal };
            without_signals(|| send(counted, port.application_name));
        }
        if let Some(next) = NEXT_LOG_HOOK.get() {
            next(data);
        }
    }
}

/// Before it has logged in, a process exits from its signal handlers. Half a message would stop the queue for good.
fn without_signals(work: impl FnOnce()) {
    // SAFETY: the calls only fill and read these two sets.
    unsafe {
        let (mut all, mut earlier) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_BLOCK, &all, &mut earlier);
        work();
        libc::sigprocmask(libc::SIG_SETMASK, &earlier, ptr::null_mut());
    }
}

/// `application` must be null or a C string.
#[cold]
#[inline(never)]
unsafe fn send(counted: Counted, application: *const c_char) {
    if let Some(queues) = Queues::get().filter(|_| settings::has_history()) {
        // SAFETY: the caller's promise.
        let application = without_client_address(unsafe { bytes(application) });
        queues.counts.push(&SentCount { counted, application });
    }
}

/// `text` must be null or a C string.
unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}
