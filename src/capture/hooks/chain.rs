//! What all hooks have in common. Each tells the machine, and calls the next in the chain. Where the machine
//! need not hear of the return, that is a jump, and the hook takes no room on the stack.

use std::cell::Cell;

use waitaccum_attribution::{Event, Return};

use crate::capture::machine::send;
use crate::pg::local::Local;

pub type Next<F> = Local<Cell<F>>;

/// # Safety
///
/// `hook` must be valid.
pub unsafe fn chain<F: Copy>(hook: *mut Option<F>, ours: F, next: &Cell<F>) {
    // SAFETY: the caller's promise.
    if let Some(previous) = unsafe { hook.replace(Some(ours)) } {
        next.set(previous);
    }
}

#[inline(always)]
pub fn around<R>(to: Option<Return>, next: impl FnOnce() -> R) -> R {
    let Some(to) = to else { return next() };
    let result = next();
    returned(to);
    result
}

#[inline(never)]
#[unsafe(link_section = ".text.hot")]
fn returned(to: Return) {
    send(|| Event::Returned(to));
}
