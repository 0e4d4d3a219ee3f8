//! `pg_waitaccum_reset()`, and the target `waitaccum` of core's `pg_stat_reset_shared`.
//!
//! Core's function has no hook, so its entry in the table of built-in functions is made to
//! point at ours. That keeps its name, its privileges and its errors.

use std::cell::Cell;
use std::time::Duration;

use pgrx::datetime::TimestampWithTimeZone;
use pgrx::pg_sys::{self, Datum, FunctionCallInfo, Oid, TimestampTz};
use pgrx::{pg_extern, pg_guard};
use waitaccum_history::MarkKind;
use waitaccum_patch::process::Edit;

use crate::attach;
use crate::pg::local::Local;
use crate::pg::sys;
use crate::pg::time::now;
use crate::queues::SentMark;

const PG_STAT_RESET_SHARED: Oid = Oid::from_u32(pg_sys::F_PG_STAT_RESET_SHARED);

static CORE_FUNCTION: Local<Cell<pg_sys::PGFunction>> = Local(Cell::new(None));
static PREVIOUS_NEEDS_HOOK: Local<Cell<pg_sys::needs_fmgr_hook_type>> = Local(Cell::new(None));

/// The change to the table, which is read-only and so is made along with the rewriting.
pub fn builtin_edit() -> Result<Edit, String> {
    // SAFETY: the table has that many entries.
    let table = unsafe {
        std::slice::from_raw_parts(
            (&raw const sys::fmgr_builtins).cast::<sys::FmgrBuiltin>(),
            sys::fmgr_nbuiltins as usize,
        )
    };
    let entry = table
        .iter()
        .find(|entry| entry.oid == PG_STAT_RESET_SHARED)
        .ok_or("the server has no pg_stat_reset_shared")?;
    CORE_FUNCTION.set(entry.function);
    Ok(Edit {
        address: &raw const entry.function as u64,
        bytes: (reset_shared as *const () as usize).to_ne_bytes().to_vec(),
    })
}

pub fn install() {
    // SAFETY: hooks are set during start-up, on the only thread.
    unsafe {
        PREVIOUS_NEEDS_HOOK.set(pg_sys::needs_fmgr_hook);
        pg_sys::needs_fmgr_hook = Some(needs_hook);
    }
}

/// JIT-compiled code calls a built-in function by its symbol, unless a hook claims it.
unsafe extern "C-unwind" fn needs_hook(function: Oid) -> bool {
    // SAFETY: it is the hook that ours displaced.
    function == PG_STAT_RESET_SHARED
        || PREVIOUS_NEEDS_HOOK.get().is_some_and(|previous| unsafe { previous(function) })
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
