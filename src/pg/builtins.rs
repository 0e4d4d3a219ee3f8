//! Puts a function of ours in the place of a built-in one, which has no hook. That keeps its name and its privileges.

use std::cell::{Cell, RefCell};

use pgrx::pg_sys::{self, Datum, FunctionCallInfo, Oid, PGFunction};
use waitaccum_patch::process::Edit;

use super::local::Local;
use super::sys;

pub type Function = unsafe extern "C-unwind" fn(FunctionCallInfo) -> Datum;

static REPLACED: Local<RefCell<Vec<u32>>> = Local(RefCell::new(Vec::new()));
static PREVIOUS_NEEDS_HOOK: Local<Cell<pg_sys::needs_fmgr_hook_type>> = Local(Cell::new(None));

/// The change to the table of built-in functions, which is read-only and so is made along with the rewriting. The
/// server's function is left in `original`.
pub fn replace(oid: u32, ours: Function, original: &Cell<PGFunction>) -> Result<Edit, String> {
    // SAFETY: the table has that many entries.
    let table = unsafe {
        std::slice::from_raw_parts(
            (&raw const sys::fmgr_builtins).cast::<sys::FmgrBuiltin>(),
            sys::fmgr_nbuiltins as usize,
        )
    };
    let entry = (table.iter().find(|entry| entry.oid.to_u32() == oid))
        .ok_or(format!("the server has no built-in function {oid}"))?;
    original.set(entry.function);
    REPLACED.borrow_mut().push(oid);
    Ok(Edit { address: &raw const entry.function as u64, bytes: (ours as usize).to_ne_bytes().to_vec() })
}

pub fn install() {
    // SAFETY: hooks are set during start-up, on the only thread.
    PREVIOUS_NEEDS_HOOK.set(unsafe { (&raw mut pg_sys::needs_fmgr_hook).replace(Some(needs_hook)) });
}

/// JIT-compiled code calls a built-in function by its symbol, unless a hook claims it.
unsafe extern "C-unwind" fn needs_hook(function: Oid) -> bool {
    REPLACED.borrow().contains(&function.to_u32())
        // SAFETY: it is the hook that ours displaced.
        || PREVIOUS_NEEDS_HOOK.get().is_some_and(|previous| unsafe { previous(function) })
}
