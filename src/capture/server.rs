//! The server's variables and functions that every statement reads. Nothing here can raise an error.

use std::ffi::c_char;

use pgrx::pg_sys;
use waitaccum_attribution::Token;

use crate::pg::sys;

/// Their addresses. The usual place for those, the global offset table, would be one more page to touch.
struct Imports {
    portal: *const pg_sys::Portal,
    proc: *const *mut pg_sys::PGPROC,
    database: *const pg_sys::Oid,
    track_activities: *const bool,
    message: *const *const c_char,
    memory: *const pg_sys::MemoryContext,
    utility_hook: *const pg_sys::ProcessUtility_hook_type,
    is_in_parallel_mode: unsafe extern "C-unwind" fn() -> bool,
    is_in_block: unsafe extern "C-unwind" fn() -> bool,
    query_id: unsafe extern "C-unwind" fn() -> u64,
    user: unsafe extern "C-unwind" fn() -> pg_sys::Oid,
}

/// Volatile, or the compiler would know the value, and take it from that table.
macro_rules! import {
    ($field:ident) => {
        (&raw const IMPORTS.$field).read_volatile()
    };
}

#[unsafe(link_section = ".data.hot")]
static mut IMPORTS: Imports = Imports {
    portal: &raw const pg_sys::ActivePortal,
    proc: &raw const pg_sys::MyProc,
    database: &raw const pg_sys::MyDatabaseId,
    track_activities: &raw const pg_sys::pgstat_track_activities,
    message: &raw const pg_sys::debug_query_string,
    memory: &raw const pg_sys::CurrentMemoryContext,
    utility_hook: &raw const pg_sys::ProcessUtility_hook,
    is_in_parallel_mode: sys::IsInParallelMode,
    is_in_block: sys::IsTransactionBlock,
    query_id: sys::pgstat_get_my_query_id,
    user: sys::GetUserId,
};

#[inline(always)]
pub fn token<T>(address: *const T) -> Token {
    Token(address.expose_provenance())
}

/// The text of the client's present message, or null.
#[inline(always)]
pub fn message() -> *const c_char {
    // SAFETY: a plain pointer, read on the process's only thread.
    unsafe { *import!(message) }
}

/// Whether `pg_stat_activity` has that text.
#[inline(always)]
pub fn is_text_reported() -> bool {
    // SAFETY: a plain variable, read on the process's only thread.
    unsafe { *import!(track_activities) }
}

#[inline(always)]
pub fn active_portal() -> Option<&'static pg_sys::PortalData> {
    // SAFETY: it is null, or valid for as long as the caller's event lasts.
    unsafe { (*import!(portal)).as_ref() }
}

#[inline(always)]
pub fn my_proc() -> *mut pg_sys::PGPROC {
    // SAFETY: a plain variable, read on the process's only thread.
    unsafe { *import!(proc) }
}

#[inline(always)]
pub fn database() -> u32 {
    // SAFETY: a plain variable, read on the process's only thread.
    unsafe { *import!(database) }.to_u32()
}

/// Only for a process that runs statements or has a client, and so has a user.
#[inline(always)]
pub fn user() -> u32 {
    // SAFETY: it reads a plain variable.
    unsafe { import!(user)() }.to_u32()
}

#[inline(always)]
pub fn memory_context() -> pg_sys::MemoryContext {
    // SAFETY: a plain variable, read on the process's only thread.
    unsafe { *import!(memory) }
}

#[inline(always)]
pub fn utility_hook() -> pg_sys::ProcessUtility_hook_type {
    // SAFETY: a plain variable, read on the process's only thread.
    unsafe { *import!(utility_hook) }
}

#[inline(always)]
pub fn is_in_parallel_mode() -> bool {
    // SAFETY: it reads the transaction's state, which always exists.
    unsafe { import!(is_in_parallel_mode)() }
}

#[inline(always)]
pub fn is_in_transaction_block() -> bool {
    // SAFETY: it reads the transaction's state, which always exists.
    unsafe { import!(is_in_block)() }
}

/// The query id that `pg_stat_activity` shows.
#[inline(always)]
pub fn advertised_query_id() -> u64 {
    // SAFETY: it reads this process's own status entry.
    unsafe { import!(query_id)() }
}

#[inline(always)]
pub fn is_startup_process() -> bool {
    // SAFETY: a plain variable, read on the process's only thread.
    unsafe { pg_sys::MyBackendType == pg_sys::BackendType::B_STARTUP }
}
