//! The ids of the statements that the client has prepared, for while `track_activities` is off.
//!
//! The server then advertises none at Bind, and a statement that fails while it waits for its locks reaches no hook.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use pgrx::pg_sys;

use super::location::text_from;
use crate::pg::local::Local;
use crate::pg::sys;

const SETS: usize = 1024;

/// A fingerprint and an id.
type Entry = Cell<(u64, u64)>;

/// Newest first. Beyond that a statement is forgotten, and is known only by its text.
static PREPARED: Local<[[Entry; 4]; SETS]> = Local([const { [const { Cell::new((0, 0)) }; 4] }; SETS]);

/// # Safety
///
/// `text` must be null or a C string.
#[cold]
#[inline(never)]
pub unsafe fn remember(text: *const c_char, id: u64) {
    // SAFETY: the caller's promise.
    let Some(fingerprint) = (unsafe { fingerprint(text) }) else { return };
    let set = &PREPARED[fingerprint as usize % SETS];
    let last = set.iter().position(|entry| entry.get().0 == fingerprint).unwrap_or(set.len() - 1);
    set[..=last].iter().fold((fingerprint, id), |newer, entry| entry.replace(newer));
}

/// 0 if it is not known.
///
/// # Safety
///
/// `text` must be null or a C string.
#[cold]
#[inline(never)]
pub unsafe fn recall(text: *const c_char) -> u64 {
    // SAFETY: the caller's promise.
    let Some(fingerprint) = (unsafe { fingerprint(text) }) else { return 0 };
    let mut entries = PREPARED[fingerprint as usize % SETS].iter().map(Cell::get);
    entries.find(|&(known, _)| known == fingerprint).map_or(0, |(_, id)| id)
}

/// The same text is another statement for another role or search path.
unsafe fn fingerprint(text: *const c_char) -> Option<u64> {
    // SAFETY: the caller's promise. A setting's value is a C string, and a process with a client has a user.
    unsafe {
        let text = text_from(text, 0, usize::MAX)?;
        let path = CStr::from_ptr(pg_sys::namespace_search_path).to_bytes();
        Some(sys::hash(text, sys::hash(path, sys::GetUserId().to_u32().into())))
    }
}
