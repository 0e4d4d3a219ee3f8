//! The server's wall clock.

use pgrx::pg_sys::{self, TimestampTz};

pub fn now() -> TimestampTz {
    // SAFETY: it has no precondition.
    unsafe { pg_sys::GetCurrentTimestamp() }
}

/// To the second, in the session's time zone.
pub fn format_time(time: TimestampTz) -> String {
    let is_infinite = matches!(time, TimestampTz::MIN | TimestampTz::MAX);
    let whole = if is_infinite { time } else { time - time.rem_euclid(1_000_000) };
    // SAFETY: it takes any value, and returns a C string that lasts until the next call.
    unsafe { std::ffi::CStr::from_ptr(pg_sys::timestamptz_to_str(whole)) }.to_string_lossy().into_owned()
}
