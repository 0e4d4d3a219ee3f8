//! A library that loads after start-up puts its utility hook in front of ours, and may keep a command to itself, as
//! TimescaleDB does with `COPY`. So a second hook of ours goes in front of that, from a command's analysis to its call.
//! At all other times the chain is as the libraries made it.

use std::cell::Cell;
use std::ffi::c_char;
use std::ptr::{self, fn_addr_eq};

use pgrx::pg_sys;

use crate::capture::server::utility_hook;
use crate::pg::local::Local;
use crate::pg::sys::Utility;

/// What the second hook has displaced. It stays for good if a library takes the second hook for its previous one.
#[unsafe(link_section = ".data.hot")]
static DISPLACED: Local<Cell<Option<Utility>>> = Local(Cell::new(None));
/// The text of the command that the second hook has observed, and the first must not.
#[unsafe(link_section = ".data.hot")]
static OBSERVED: Local<Cell<*const c_char>> = Local(Cell::new(ptr::null()));

fn is_in_front(hook: Utility) -> bool {
    utility_hook().is_some_and(|front| fn_addr_eq(front, hook))
}

fn put_in_front(hook: Utility) -> Option<Utility> {
    // SAFETY: a plain variable, used on the process's only thread.
    unsafe { (&raw mut pg_sys::ProcessUtility_hook).replace(Some(hook)) }
}

#[inline(always)]
pub fn overtake_once(first: Utility, second: Utility) {
    if !is_in_front(first) {
        overtake(second);
    }
}

#[cold]
#[inline(never)]
fn overtake(second: Utility) {
    if DISPLACED.get().is_none() && !is_in_front(second) {
        DISPLACED.set(put_in_front(second));
    }
}

/// For the second hook: what it must call, and whether it was in front, and so must observe.
pub fn fall_back(first: Utility, second: Utility) -> (Utility, bool) {
    match DISPLACED.get() {
        Some(displaced) if is_in_front(second) => {
            put_in_front(displaced);
            DISPLACED.set(None);
            (displaced, true)
        }
        // One that has installed itself again is the caller.
        displaced => (displaced.filter(|&displaced| !is_in_front(displaced)).unwrap_or(first), false),
    }
}

pub fn as_observed(text: *const c_char, call: impl FnOnce()) {
    OBSERVED.set(text);
    call();
    OBSERVED.set(ptr::null());
}

#[inline(always)]
pub fn was_observed(text: *const c_char) -> bool {
    !OBSERVED.get().is_null() && OBSERVED.replace(ptr::null()) == text
}
