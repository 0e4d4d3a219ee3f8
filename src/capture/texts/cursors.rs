//! The ids of cursors' queries, under which `DECLARE`, `FETCH` and `MOVE` are recorded.
//!
//! From PostgreSQL 18 on, such a query has the id that it would have by itself. Before that it has none, and gets the hash of its
//! normalised text. A `DECLARE` leaves the id in a *note* in its portal's memory, which is freed with the cursor.

use std::ffi::{c_char, c_void};
use std::{iter, ptr};

use pgrx::pg_sys::{
    self, DeclareCursorStmt, FetchStmt, MemoryContextCallback, PlannedStmt, PortalData, Query,
};

use waitaccum_ledger::Identity;

use super::normalised::with_normalised;
use super::source::Source;
use super::{send, variants};
use crate::pg::{compat, lists, sys};

/// It is found again in the memory context's list of callbacks.
#[repr(C)]
struct Note {
    callback: MemoryContextCallback,
    id: Identity,
}

/// Its address is the argument of a note's callback, and of no other.
static MARK: u8 = 0;

fn mark() -> *mut c_void {
    (&raw const MARK).cast_mut().cast()
}

/// The query that `command` declares a cursor for. From 18 on this allocates, and so can raise an error.
///
/// # Safety
///
/// `command` must have been analysed, and `source` must be its text.
pub unsafe fn declared(command: *mut DeclareCursorStmt, source: Source) -> Option<Source> {
    let source = Source { is_utility: false, ..source };
    // SAFETY: the caller's promise. Analysis leaves a `Query` in the command.
    let query = unsafe { (*command).query.cast::<Query>() };
    // SAFETY: the same.
    let queryid = match unsafe { compat::id_of_cursors_query(query) } {
        Some(id) => id,
        // SAFETY: the caller's promise.
        None => with_normalised(unsafe { source.own_text() }?, |text| sys::hash(text, 0).max(1))?,
    };
    // SAFETY: the same.
    Some(Source { id: unsafe { variants::of_query(queryid, query) }, ..source })
}

/// Call this when the cursor `name` has been declared for `query`. If there is no memory, it gets no note.
///
/// # Safety
///
/// `name` and the query's text must be C strings.
pub unsafe fn remember(name: *const c_char, query: &Source) {
    extern "C-unwind" fn do_nothing(_: *mut c_void) {}
    // SAFETY: the caller's promise.
    let Some(portal) = (unsafe { sys::GetPortalByName(name).as_ref() }) else { return };
    // A function that reads the cursor, and CLOSE, know only its plan.
    if let Some(id) = of_plan(portal).filter(|&id| id != query.id) {
        // SAFETY: the caller's promise.
        unsafe { send::send(Source { id, ..*query }) };
    }
    let callback = MemoryContextCallback { func: Some(do_nothing), arg: mark(), next: ptr::null_mut() };
    // SAFETY: a portal's context is valid. The note lies in that context, and so lasts as long as the callback is registered.
    unsafe {
        let (memory, flags) = (portal.portalContext, pg_sys::MCXT_ALLOC_NO_OOM as i32);
        let note = sys::MemoryContextAllocExtended(memory, size_of::<Note>(), flags).cast::<Note>();
        if !note.is_null() {
            note.write(Note { callback, id: query.id });
            sys::MemoryContextRegisterResetCallback(memory, note.cast());
        }
    }
}

/// The id of the query that a `FETCH` or `MOVE` goes on with, if the cursor exists and that has one.
///
/// # Safety
///
/// `command` must be valid.
pub unsafe fn fetched(command: *mut FetchStmt) -> Option<Identity> {
    // SAFETY: the caller's promise.
    of_portal(unsafe { sys::GetPortalByName((*command).portalname).as_ref() }?)
}

/// The id of a `FETCH` or `MOVE` that has no query to be charged to.
///
/// # Safety
///
/// `command` must be valid.
pub unsafe fn own_id(command: *mut FetchStmt) -> Identity {
    // SAFETY: the caller's promise.
    Identity::plain(sys::hash(if unsafe { (*command).ismove } { b"MOVE" } else { b"FETCH" }, 0))
}

/// A cursor that a function has opened has no note, but has the id in its plan.
pub fn of_portal(portal: &PortalData) -> Option<Identity> {
    // SAFETY: a portal's context and its callbacks are valid, and a callback with the mark begins a note.
    let noted = unsafe {
        let next = |&callback: &*mut MemoryContextCallback| Some(callback.as_ref()?.next);
        let mut callbacks = iter::successors(Some((*portal.portalContext).reset_cbs), next);
        let note =
            callbacks.find(|callback| callback.as_ref().is_some_and(|callback| callback.arg == mark()));
        note.map(|note| (*note.cast::<Note>()).id)
    };
    noted.or_else(|| of_plan(portal))
}

fn of_plan(portal: &PortalData) -> Option<Identity> {
    // SAFETY: a portal lists valid plans, or nothing once it has released them.
    let id = unsafe {
        variants::of_plan(lists::items::<PlannedStmt>(portal.stmts).find(|plan| plan.utilityStmt.is_null())?)
    };
    (id.queryid != 0).then_some(id)
}
