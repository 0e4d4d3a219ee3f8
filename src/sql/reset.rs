//! `pg_waitaccum_reset()`, and the target `waitaccum` of core's `pg_stat_reset_shared`.
//!
//! Core's function has no hook, so its entry in the table of built-in functions is made to
//! point at ours. That keeps its name, its privileges and its errors.

use std::cell::Cell;
use std::time::Duration;

use pgrx::datetime::TimestampWithTimeZone;
use pgrx::pg_sys::{self, Datum, FunctionCallInfo, TimestampTz};
use pgrx::{pg_extern, pg_guard};
use waitaccum_history::MarkKind;
use waitaccum_patch::process::Edit;

use crate::attach;
use crate::pg::local::Local;
use crate::pg::time::now;
use crate::pg::{builtins, sys};
use crate::queues::SentMark;

static CORE_FUNCTION: Local<Cell<pg_sys::PGFunction>> = Local(Cell::new(None));

pub fn builtin_edit() -> Result<Edit, String> {
    builtins::replace(pg_sys::F_PG_STAT_RESET_SHARED, reset_shared, &CORE_FUNCTION)
}

/// Unguarded, so that core's errors arrive as they always did.
unsafe extern "C-unwind" fn reset_shared(call: FunctionCallInfo) -> Datum {
    // SAFETY: the function has one argument, a text. It is null only where that means all targets.
    unsafe {
        let target = (*call).args.as_ptr().read();
        if !target.isnull && is_our_target(target.value) {
            guarded_reset();
            return Datum::from(0);
        }
        let result = CORE_FUNCTION.get().map_or(Datum::from(0), |core| core(call));
        if target.isnull {
            guarded_reset();
        }
        result
    }
}

unsafe fn is_our_target(target: Datum) -> bool {
    // SAFETY: the caller passes a text.
    unsafe { std::ffi::CStr::from_ptr(sys::text_to_cstring(target.cast_mut_ptr())) }
        .to_bytes()
        .eq_ignore_ascii_case(b"waitaccum")
}

#[pg_guard]
extern "C-unwind" fn guarded_reset() {
    reset();
}

#[pg_extern(sql = false)]
fn pg_waitaccum_reset() -> TimestampWithTimeZone {
    reset().try_into().expect("the present is a valid time")
}

fn reset() -> TimestampTz {
    let ledger = attach::require_ledger();
    ledger.read_cpu();
    let mut time = now();
    while !ledger.try_reset(time) {
        pgrx::check_for_interrupts!();
        std::thread::sleep(Duration::from_micros(100));
        time = now();
    }
    SentMark::new(MarkKind::Reset, time).send();
    time
}
