//! The state of this process's state machine, and the one way in.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};

use waitaccum_attribution::{Event, Reply, Return, State, step};

use super::actions::Recording;
use super::facts::Server;
use crate::capture::texts::{LOCATION, origin};
use crate::pg::local::Local;

#[repr(C)]
struct Machine {
    /// Whoever finds this set is a signal handler that has interrupted a step.
    is_busy: AtomicBool,
    state: UnsafeCell<State>,
}

#[unsafe(link_section = ".data.hot")]
static MACHINE: Local<Machine> =
    Local(Machine { is_busy: AtomicBool::new(false), state: UnsafeCell::new(State::new()) });

/// The event is made late, so that the compiler can leave out what the step does not look at.
#[inline(always)]
pub fn send(event: impl FnOnce() -> Event) -> Option<Return> {
    with_state(
        #[inline(always)]
        |state| {
            let event = event();
            let to = step(state, event, Server, Recording);
            if let Event::Replied(reply) = event {
                LOCATION.complete();
                origin::end_statement(matches!(reply, Reply::Ready { .. }));
            }
            to
        },
    )?
}

pub fn runs_clients_statement() -> bool {
    with_state(|state| state.runs_clients_statement()) == Some(true)
}

pub fn running_id() -> Option<u64> {
    with_state(|state| state.running_id())?
}

#[inline(always)]
fn with_state<R>(work: impl FnOnce(&mut State) -> R) -> Option<R> {
    if MACHINE.is_busy.load(Relaxed) {
        return None;
    }
    MACHINE.is_busy.store(true, Relaxed);
    compiler_fence(SeqCst);
    // SAFETY: the flag keeps out the only others who could reach the state.
    let result = work(unsafe { &mut *MACHINE.state.get() });
    compiler_fence(SeqCst);
    MACHINE.is_busy.store(false, Relaxed);
    Some(result)
}
