//! Ways in which a function ends early: a bad argument, a cancel, or a lack of memory.

use std::io;

use pgrx::PgSqlErrorCode;

use crate::pg::message::Message;
use crate::pg::reserve;

pub fn invalid(message: impl Into<String>) -> Message {
    Message::new(PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE, message)
}

/// Lets a cancel or a lack of memory end a long reading.
pub fn pause() {
    pgrx::check_for_interrupts!();
    reserve::check();
}

pub fn or_out_of_memory<T>(outcome: io::Result<T>) -> T {
    outcome.unwrap_or_else(|_| reserve::out_of_memory())
}
