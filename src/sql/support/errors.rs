//! Ways in which a function ends early: a bad argument, a cancel, or a lack of memory.

use std::io;

use pgrx::PgSqlErrorCode;

use crate::pg::message::Message;
use crate::pg::reserve;

/// An error message about an invalid argument.
pub fn invalid(message: impl Into<String>) -> Message {
    Message::new(PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE, message)
}

/// Raises an error if the statement was canceled, or if memory has run out. Call it in every long loop.
pub fn check_interrupts() {
    pgrx::check_for_interrupts!();
    reserve::check();
}

/// Unwraps a result whose only possible error is a lack of memory, and raises the server's error for that.
pub fn or_out_of_memory<T>(outcome: io::Result<T>) -> T {
    outcome.unwrap_or_else(|_| reserve::out_of_memory())
}
