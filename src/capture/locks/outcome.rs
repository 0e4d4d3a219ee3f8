//! Why a lock wait has failed.
//!
//! The error's code says so, unless a function catches the error. Then the outcome is inferred from the interrupt that was
//! pending, and from the times at which the process's timers were due.

use pgrx::pg_sys::{self, TimestampTz};
use waitaccum_history::Outcome;

use crate::capture::server::{has_fired, is_cancel_pending, is_exit_pending};
use crate::pg::sys::{self, Timeout};

#[derive(Clone, Copy)]
pub struct Error {
    pub sqlstate: [u8; 5],
    pub is_fatal: bool,
    /// The lock manager has found a deadlock. Others can raise an error with the same code.
    pub is_deadlock_report: bool,
}

/// What has been noticed since the wait's last sleep began.
pub struct Signs {
    interrupt: Option<Outcome>,
    is_deadlock_check_due: bool,
    has_had_deadlock_check: bool,
}

impl Signs {
    pub const NONE: Self =
        Self { interrupt: None, is_deadlock_check_due: false, has_had_deadlock_check: false };

    #[inline(always)]
    pub fn check(&mut self) {
        self.is_deadlock_check_due |= has_fired(Timeout::Deadlock) && !self.has_had_deadlock_check;
        if is_exit_pending() {
            self.interrupt = Some(Outcome::Canceled);
        } else if is_cancel_pending() {
            let is_timeout = has_fired(Timeout::Lock) || has_fired(Timeout::Statement);
            self.interrupt = Some(if is_timeout { Outcome::Timeout } else { Outcome::Canceled });
        }
    }

    /// The server checks for a deadlock once in a wait, and sleeps again if there is none.
    pub fn sleep_again(&mut self) {
        *self = Self {
            has_had_deadlock_check: self.has_had_deadlock_check || self.is_deadlock_check_due,
            ..Self::NONE
        };
    }

    pub fn is_deadlock_check_due(&self) -> bool {
        self.is_deadlock_check_due
    }

    /// Whether an interrupt is pending. The server then raises an error even though the lock has just been granted.
    pub fn is_interrupted(&self) -> bool {
        self.interrupt.is_some()
    }

    /// For a wait that began at `start`.
    pub fn failure(&self, error: Option<Error>, start: TimestampTz) -> Outcome {
        // SAFETY: these read the clock, and this process's own settings and timers.
        let (is_exiting, timed_out) = unsafe {
            let during = start..=sys::GetCurrentTimestamp();
            let was_due =
                |setting, timeout| setting > 0 && during.contains(&sys::get_timeout_finish_time(timeout));
            let by_lock = was_due(pg_sys::LockTimeout, Timeout::Lock);
            (pg_sys::proc_exit_inprogress, by_lock || was_due(pg_sys::StatementTimeout, Timeout::Statement))
        };
        match (error.as_ref().map(|error| &error.sqlstate), self.interrupt) {
            (Some(b"55P03" | b"25P04"), _) => Outcome::Timeout,
            _ if is_exiting || error.is_some_and(|error| error.is_fatal) => Outcome::Canceled,
            (Some(b"40P01"), _) => Outcome::Deadlock,
            (_, Some(interrupt)) => interrupt,
            (Some(b"57014") | None, _) if timed_out => Outcome::Timeout,
            (None, _) if self.is_deadlock_check_due => Outcome::Deadlock,
            _ => Outcome::Canceled,
        }
    }
}
