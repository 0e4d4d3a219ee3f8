//! Writes a slow statement to the server log, on one line.

use std::ffi::CString;
use std::ptr;

use pgrx::{pg_guard, pg_sys};
use waitaccum_ledger::SlowStatement;
use waitaccum_report::Execution;

use crate::names::Names;
use crate::pg::sys;
use crate::shmem;

#[pg_guard]
pub extern "C-unwind" fn write(statement: &SlowStatement) {
    let Some(ledger) = shmem::ledger() else { return };
    let names = Names::new(ledger);
    let waits = Execution::new(&statement.profile, |event| names.of(event)).to_line();
    let mut line = format!("{waits}; queryid: {}", statement.queryid as i64).into_bytes();
    if let Some(sqlstate) = statement.sqlstate {
        line.extend([b"; sqlstate: ".as_slice(), &sqlstate].concat());
    }
    if let Some(query) = &statement.query {
        line.extend([b"; statement: ".as_slice(), query].concat());
    }
    let line = CString::new(without_controls(&line)).expect("a NUL is escaped");
    // SAFETY: the sequence that `ereport` expands to. The text is in the database's encoding,
    // so it cannot go through pgrx's strings. A pending cancel must not hit a finished statement.
    unsafe {
        pg_sys::ffi::pg_guard_ffi_boundary(|| {
            pg_sys::InterruptHoldoffCount += 1;
            if sys::errstart(pg_sys::LOG_SERVER_ONLY as i32, ptr::null()) {
                sys::errmsg_internal(c"pg_waitaccum: %s".as_ptr(), line.as_ptr());
                sys::errhidestmt(true);
                sys::errhidecontext(true);
                sys::errfinish(c"log.rs".as_ptr(), 0, c"pg_waitaccum".as_ptr());
            }
            pg_sys::InterruptHoldoffCount -= 1;
        });
    }
}

/// In every server encoding, a byte below 128 is that ASCII character.
fn without_controls(text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(text.len());
    for &byte in text {
        match byte.is_ascii_control() {
            true => plain.extend(byte.escape_ascii()),
            false => plain.push(byte),
        }
    }
    plain
}
