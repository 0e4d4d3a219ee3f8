//! This process's state machine.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};

use waitaccum_attribution::{Event, Reply, Return, Routine, State, shortcut, step};

use super::books::OwnBooks;
use super::facts::Server;
use super::location::LOCATION;
use super::origin;
use crate::pg::local::Local;

#[repr(C)]
struct Machine {
    routine: Routine,
    /// Whoever finds this set is a signal handler that has interrupted a step.
    is_busy: AtomicBool,
    state: UnsafeCell<State>,
}

#[unsafe(link_section = ".data.hot")]
static MACHINE: Local<Machine> = Local(Machine {
    routine: Routine::new(),
    is_busy: AtomicBool::new(false),
    state: UnsafeCell::new(State::new()),
});

/// The event is made late, so that the compiler can leave out what the step does not look at.
#[inline(always)]
pub fn send(event: impl FnOnce() -> Event) -> Option<Return> {
    with_state(
        #[inline(always)]
        |state| {
            MACHINE.routine.give_up(state, OwnBooks);
            let event = event();
            let to = step(state, event, Server, OwnBooks);
            if let Event::Replied(reply) = event {
                LOCATION.complete();
                origin::end_statement(matches!(reply, Reply::Ready { .. }));
            }
            // A routine read looks at no comment.
            if let Event::Replied(Reply::Ready { .. }) | Event::Returned(Return::Closed) = event
                && !origin::is_by_comment()
            {
                MACHINE.routine.offer(state, OwnBooks);
            }
            to
        },
    )?
}

/// `None` if the event must be sent after all.
#[inline(always)]
pub fn follow_routine(event: impl FnOnce() -> Event) -> Option<Option<Return>> {
    MACHINE.routine.follow(event(), Server, OwnBooks)
}

/// The same. While a routine is under way, the state is at rest, and no shortcut starts from there.
#[inline(always)]
pub fn take_shortcut(event: impl FnOnce() -> Event) -> Option<Option<Return>> {
    with_state(
        #[inline(always)]
        |state| shortcut(state, event(), Server, OwnBooks),
    )?
}

/// Defines a function that tells the machine of `$event`, and goes on with `$then`, given what the machine
/// says. It tries each of the `$way`s first. Each has a function of its own, and so saves only the registers that it needs.
macro_rules! observer {
    (fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?, [], $event:expr, |$to:pat_param| $then:expr $(, else $also:expr)?) => {
        #[inline(never)]
        #[unsafe(link_section = ".text.hot")]
        #[allow(unused_unsafe, reason = "it depends on the event")]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: the server passes valid arguments, which go on unchanged.
            unsafe {
                let $to = $crate::capture::machine::send(|| $event);
                $($also;)?
                $then
            }
        }
    };
    (fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?, [$way:ident $(, $later:ident)*], $event:expr, |$to:pat_param| $then:expr $(, else $also:expr)?) => {
        #[inline(never)]
        #[unsafe(link_section = $crate::capture::machine::section!($way))]
        #[allow(unused_unsafe, reason = "it depends on the event")]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) $(-> $result)? {
            observer!(fn otherwise($($argument: $type),*) $(-> $result)?, [$($later),*], $event, |$to| $then $(, else $also)?);
            // SAFETY: the server passes valid arguments, which go on unchanged.
            unsafe {
                match $crate::capture::machine::$way(#[inline(always)] || $event) {
                    Some($to) => $then,
                    None => otherwise($($argument),*),
                }
            }
        }
    };
}
pub(super) use observer;

macro_rules! section {
    (follow_routine) => {
        ".text.routine"
    };
    (take_shortcut) => {
        ".text.hot"
    };
}
pub(super) use section;

pub fn runs_clients_statement() -> bool {
    ask(State::runs_clients_statement) == Some(true)
}

pub fn running_id() -> Option<u64> {
    ask(State::running_id)?
}

fn ask<R>(question: fn(&State) -> R) -> Option<R> {
    with_state(|state| {
        MACHINE.routine.give_up(state, OwnBooks);
        question(state)
    })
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
