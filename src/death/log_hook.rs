//! Learns of a death from the postmaster's log messages, since no other hook tells of one.
//!
//! The postmaster logs a child's exit for harmless reasons too. It is the cause of a crash only if the very next
//! message is that all other processes are terminated, which is logged once for each crash. The message's detail has
//! the statement with its literals, and is never looked at. Nothing here allocates or raises an error.

use std::cell::Cell;
use std::ffi::CStr;

use pgrx::pg_sys::{self, ErrorData, TimestampTz};
use waitaccum_history::{Death, Exit};

use crate::pg::local::Local;
use crate::pg::sys;

type Ending = (TimestampTz, u32, Exit);

static PREVIOUS: Local<Cell<pg_sys::emit_log_hook_type>> = Local(Cell::new(None));
static LAST_EXIT: Local<Cell<Option<Ending>>> = Local(Cell::new(None));
static CAUSE: Local<Cell<Option<Ending>>> = Local(Cell::new(None));

pub fn install() {
    // SAFETY: hooks are set during start-up, on the only thread.
    unsafe {
        PREVIOUS.set(pg_sys::emit_log_hook);
        pg_sys::emit_log_hook = Some(on_message);
    }
}

/// The cause of the crash that is under way, with nothing of its process yet.
pub fn take_cause() -> Option<Death> {
    CAUSE.take().map(|(at, pid, exit)| Death { at, pid, exit, process: None })
}

unsafe extern "C-unwind" fn on_message(data: *mut ErrorData) {
    // SAFETY: the server passes a valid record, whose texts are null or C strings. The next hook is the one that ours displaced.
    unsafe {
        let (id, message) = ((*data).message_id, (*data).message);
        if !pg_sys::IsUnderPostmaster && !id.is_null() && !message.is_null() {
            note(CStr::from_ptr(id).to_bytes(), CStr::from_ptr(message).to_bytes());
        }
        if let Some(previous) = PREVIOUS.get() {
            previous(data);
        }
    }
}

/// `id` is the format in English, whatever the language of `message`.
fn note(id: &[u8], message: &[u8]) {
    let last = LAST_EXIT.take();
    let exit = match id {
        b"%s (PID %d) was terminated by signal %d: %s" => Exit::Signal,
        b"%s (PID %d) exited with exit code %d" => Exit::Code,
        b"terminating any other active server processes" => return CAUSE.set(CAUSE.get().or(last)),
        _ => return,
    };
    // SAFETY: it has no precondition.
    let now = unsafe { sys::GetCurrentTimestamp() };
    LAST_EXIT.set(numbers(message).map(|(pid, number)| (now, pid, exit(number))));
}

/// Every translation has the word `PID`, then the pid, and then the other number. A worker's name comes before, and can be anything.
fn numbers(message: &[u8]) -> Option<(u32, u32)> {
    let rest = &message[message.windows(3).rposition(|word| word == b"PID")?..];
    let digits = rest.split(|byte| !byte.is_ascii_digit());
    let mut numbers = digits.filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok());
    numbers.next().zip(numbers.next())
}
