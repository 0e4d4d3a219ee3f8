//! The state of this process's state machine, and the one way in.

use std::cell::{Cell, UnsafeCell};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use waitaccum_attribution::{Event, Machine, Reply, Return};
use waitaccum_ledger::Handle;

use super::actions::Recording;
use super::facts::Server;
use crate::capture::texts::{LOCATION, origin};
use crate::pg::local::Local;

#[unsafe(link_section = ".data.hot")]
static MACHINE: Local<UnsafeCell<Machine<Server, Recording>>> =
    Local(UnsafeCell::new(Machine::new(Server, Recording)));
/// Whoever finds this set is a signal handler that has interrupted a step.
#[unsafe(link_section = ".data.hot")]
static IS_BUSY: Local<Cell<bool>> = Local(Cell::new(false));

/// Runs one step of the machine. It takes a closure, so that the compiler can leave out what the step does not look at.
#[inline(always)]
pub fn send(event: impl FnOnce() -> Event) -> Option<Return> {
    with_machine(
        None,
        #[inline(always)]
        |machine| {
            let event = event();
            let to = machine.step(event);
            if let Event::Replied(reply) = event {
                LOCATION.complete();
                origin::end_statement(matches!(reply, Reply::Ready { .. }));
            }
            to
        },
    )
}

/// True only if [`send`] would do nothing.
#[inline(always)]
pub fn ignores(event: impl FnOnce() -> Event) -> bool {
    with_machine(
        true,
        #[inline(always)]
        |machine| machine.ignores(event()),
    )
}

pub fn runs_clients_statement() -> bool {
    with_machine(false, |machine| machine.runs_clients_statement())
}

pub fn executing() -> Option<Handle> {
    with_machine(None, |machine| machine.executing())
}

#[inline(always)]
pub fn is_in_cursor_command() -> bool {
    with_machine(false, |machine| machine.is_in_cursor_command())
}

pub fn running_id() -> Option<u64> {
    with_machine(None, |machine| machine.running_id())
}

#[inline(always)]
fn with_machine<R>(if_busy: R, work: impl FnOnce(&mut Machine<Server, Recording>) -> R) -> R {
    if IS_BUSY.get() {
        return if_busy;
    }
    IS_BUSY.set(true);
    compiler_fence(SeqCst);
    // SAFETY: the flag keeps out the only others who could reach the machine.
    let result = work(unsafe { &mut *MACHINE.get() });
    compiler_fence(SeqCst);
    IS_BUSY.set(false);
    result
}
