//! Marks for what can change plans: DDL (`ddl.rs`), and the analysis of a table (`analyze.rs`). A transaction keeps its marks
//! until it commits (`pending.rs`), because nothing has happened if it does not.

mod analyze;
mod ddl;
mod pending;

use std::ffi::c_char;

use pgrx::pg_sys::{self, PlannedStmt, XactEvent};

pub use self::pending::is_watching;
use crate::capture::work::is_measured;
use crate::pg::catalog;

/// Runs a utility command by `call`. It must be one that can take a lock, and no part of another command.
///
/// # Safety
///
/// `statement` must be a valid utility statement, and `text` its text.
pub unsafe fn run(statement: *mut PlannedStmt, text: *const c_char, call: &dyn Fn()) {
    // SAFETY: the caller's promise, and a plain variable.
    unsafe {
        let command = (*statement).utilityStmt;
        match (*command).type_ {
            _ if !is_measured() || !catalog::is_readable() || pg_sys::creating_extension => call(),
            pg_sys::NodeTag::T_VacuumStmt => analyze::run(&*command.cast(), call),
            _ => ddl::run(statement, text, call),
        }
    }
}

/// Call this when the process has logged in.
pub fn follow_login() {
    if analyze::is_autovacuum() {
        pending::watch();
    }
}

/// Only needed while [`is_watching`].
#[cold]
#[inline(never)]
pub fn on_transaction(event: XactEvent::Type) {
    match event {
        XactEvent::XACT_EVENT_PRE_COMMIT => analyze::before_commit(),
        XactEvent::XACT_EVENT_COMMIT | XactEvent::XACT_EVENT_PREPARE => pending::send_all(),
        XactEvent::XACT_EVENT_ABORT => after_abort_of(0),
        _ => {}
    }
}

/// 0 stands for the whole transaction.
pub fn after_abort_of(subtransaction: u32) {
    analyze::after_abort_of(subtransaction);
    pending::forget_from(subtransaction);
}
