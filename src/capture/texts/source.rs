//! Where a statement's text is.

use std::ffi::c_char;

use pgrx::pg_sys::{PlannedStmt, Query};
use waitaccum_ledger::Identity;
use waitaccum_text::{is_one_statement, without_wrapper};

use super::location::{LOCATION, text_from};
use crate::capture::server::message;

/// A statement as a hook is given it.
#[derive(Clone, Copy)]
pub struct Source {
    pub id: Identity,
    pub text: *const c_char,
    /// -1 if it is not known, and a length of 0 means the rest.
    pub location: i32,
    pub length: i32,
    pub is_utility: bool,
}

impl Source {
    /// # Safety
    ///
    /// `query` must be valid.
    #[inline(always)]
    pub unsafe fn of_query(id: Identity, query: *mut Query, text: *const c_char) -> Self {
        // SAFETY: the caller's promise.
        let Query { stmt_location: location, stmt_len: length, utilityStmt, .. } = unsafe { *query };
        Self { id, text, location, length, is_utility: !utilityStmt.is_null() }
    }

    /// # Safety
    ///
    /// `plan` must be valid.
    #[inline(always)]
    pub unsafe fn of_plan(id: Identity, plan: *mut PlannedStmt, text: *const c_char) -> Self {
        // SAFETY: the caller's promise.
        let PlannedStmt { stmt_location: location, stmt_len: length, utilityStmt, .. } = unsafe { *plan };
        Self { id, text, location, length, is_utility: !utilityStmt.is_null() }
    }

    /// The statement, or without bounds all of the text that it is in.
    ///
    /// # Safety
    ///
    /// The text must be null or a C string.
    pub unsafe fn bytes(&self) -> Option<&'static [u8]> {
        let start = usize::try_from(self.location).unwrap_or(0);
        let length = usize::try_from(self.length).ok().filter(|&length| length > 0 && self.location >= 0);
        // SAFETY: the caller's promise. Bounds within the client's own message are the parser's.
        unsafe {
            match self.text == message() && !self.text.is_null() {
                true => text_from(self.text.add(start), 0, length.unwrap_or(usize::MAX)),
                false => text_from(self.text, start, length.unwrap_or(usize::MAX)),
            }
        }
    }

    /// The statement alone. For a query inside a command, that leaves the command out.
    ///
    /// # Safety
    ///
    /// The text must be null or a C string.
    pub unsafe fn own_text(&self) -> Option<&'static [u8]> {
        // SAFETY: the caller's promise.
        let mut text = unsafe { self.bytes() }?;
        // The query inside EXPLAIN has no bounds of its own, and a text may have several statements.
        if self.location <= 0 && self.length <= 0 && !is_one_statement(text) {
            text = LOCATION.statement().filter(|_| self.text == message())?;
        }
        Some(if self.is_utility { text } else { without_wrapper(text) })
    }
}
