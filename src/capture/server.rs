//! The server's variables and functions that every statement or lock wait reads. Nothing here can raise an error.

use std::ffi::{c_char, c_int};

use pgrx::pg_sys;
use waitaccum_attribution::Token;

use crate::pg::proc::Proc;
use crate::pg::sys::{self, Timeout};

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
    command: unsafe extern "C-unwind" fn(bool) -> u32,
    subtransaction: unsafe extern "C-unwind" fn() -> u32,
    errno: *mut c_int,
    status: *const *mut pg_sys::PgBackendStatus,
    must_die: *const c_int,
    has_lost_client: *const c_int,
    must_cancel: *const c_int,
    has_fired: unsafe extern "C-unwind" fn(Timeout, bool) -> bool,
    buffers: *const pg_sys::BufferUsage,
    wal: *const pg_sys::WalUsage,
    error_callback: *const *mut pg_sys::ErrorContextCallback,
}

/// The process's running totals: of shared blocks, of temporary blocks written, and of WAL.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Usage {
    pub hit: u64,
    pub read: u64,
    pub dirtied: u64,
    pub written: u64,
    pub wal_images: u64,
    pub wal_bytes: u64,
    pub temporary: u64,
}

impl Usage {
    pub const ZERO: Self =
        Self { hit: 0, read: 0, dirtied: 0, written: 0, wal_images: 0, wal_bytes: 0, temporary: 0 };

    /// The sum of the counters that most statements leave as they are. They only grow, so it changes whenever one does.
    #[inline(always)]
    pub fn others(&self) -> u64 {
        [self.dirtied, self.written, self.temporary, self.wal_images]
            .into_iter()
            .fold(self.read, u64::wrapping_add)
    }

    #[inline(always)]
    pub fn differs_from(&self, other: &Self) -> bool {
        let sum = |it: &Self| it.others().wrapping_add(it.hit).wrapping_add(it.wal_bytes);
        sum(self) != sum(other)
    }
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
    command: sys::GetCurrentCommandId,
    subtransaction: sys::GetCurrentSubTransactionId,
    errno: std::ptr::null_mut(),
    status: &raw const pg_sys::MyBEEntry,
    must_die: &raw const pg_sys::ProcDiePending,
    has_lost_client: &raw const pg_sys::ClientConnectionLost,
    must_cancel: &raw const pg_sys::QueryCancelPending,
    has_fired: sys::get_timeout_indicator,
    buffers: &raw const pg_sys::pgBufferUsage,
    wal: &raw const pg_sys::pgWalUsage,
    error_callback: &raw const pg_sys::error_context_stack,
};

/// Call this in the postmaster, before any store is rewritten. Its children have `errno` at the same address.
pub fn find_errno() {
    // SAFETY: the process has one thread, and the address is valid for as long as that lives.
    unsafe { IMPORTS.errno = libc::__errno_location() };
}

/// Runs `work`, and then restores `errno`. [`find_errno`] must have been called.
#[inline(always)]
pub fn keeping_errno(work: impl FnOnce()) {
    // SAFETY: see `find_errno`.
    let saved = unsafe { *import!(errno) };
    work();
    // SAFETY: the same.
    unsafe { *import!(errno) = saved };
}

/// This process's entry for `pg_stat_activity`, or null.
#[inline(always)]
pub fn my_status() -> *mut pg_sys::PgBackendStatus {
    // SAFETY: a plain pointer, read on the process's only thread.
    unsafe { *import!(status) }
}

/// Whether the process has been told to exit, or has lost its client.
#[inline(always)]
pub fn is_exit_pending() -> bool {
    // SAFETY: flags that signal handlers set.
    unsafe { import!(must_die).read_volatile() != 0 || import!(has_lost_client).read_volatile() != 0 }
}

#[inline(always)]
pub fn is_cancel_pending() -> bool {
    // SAFETY: a flag that signal handlers set.
    unsafe { import!(must_cancel).read_volatile() != 0 }
}

#[inline(always)]
pub fn has_fired(timeout: Timeout) -> bool {
    // SAFETY: it reads this process's own table of timers, and changes nothing.
    unsafe { import!(has_fired)(timeout, false) }
}

#[inline(always)]
pub fn usage() -> Usage {
    // SAFETY: plain variables, read on the process's only thread.
    let (buffers, wal) = unsafe { (&*import!(buffers), &*import!(wal)) };
    Usage {
        hit: buffers.shared_blks_hit as u64,
        read: buffers.shared_blks_read as u64,
        dirtied: buffers.shared_blks_dirtied as u64,
        written: buffers.shared_blks_written as u64,
        wal_images: wal.wal_fpi as u64,
        wal_bytes: wal.wal_bytes,
        temporary: buffers.temp_blks_written as u64,
    }
}

#[inline(always)]
pub fn has_error_callback() -> bool {
    // SAFETY: a plain pointer, read on the process's only thread.
    !unsafe { *import!(error_callback) }.is_null()
}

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
pub fn me() -> Option<Proc> {
    // SAFETY: it is the server's own pointer.
    unsafe { Proc::new(my_proc()) }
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

/// The id with which a statement that starts now marks the rows that it changes.
#[inline(always)]
pub fn command() -> u32 {
    // SAFETY: with that argument, it only reads a variable.
    unsafe { import!(command)(false) }
}

#[inline(always)]
pub fn subtransaction() -> u32 {
    // SAFETY: it reads the transaction's state, which always exists.
    unsafe { import!(subtransaction)() }
}

/// The query id that `pg_stat_activity` shows.
#[inline(always)]
pub fn advertised_query_id() -> u64 {
    // SAFETY: it reads this process's own status entry.
    unsafe { import!(query_id)() }
}

/// False if there are no query ids, or only those of another extension.
pub fn computes_query_ids() -> bool {
    use pg_sys::ComputeQueryIdType::{COMPUTE_QUERY_ID_OFF, COMPUTE_QUERY_ID_ON};
    // SAFETY: plain variables, read on the process's only thread.
    match unsafe { pg_sys::compute_query_id } as u32 {
        COMPUTE_QUERY_ID_OFF => false,
        COMPUTE_QUERY_ID_ON => true,
        // SAFETY: the same.
        _ => unsafe { sys::query_id_enabled },
    }
}

#[inline(always)]
pub fn is_startup_process() -> bool {
    // SAFETY: a plain variable, read on the process's only thread.
    unsafe { pg_sys::MyBackendType == pg_sys::BackendType::B_STARTUP }
}
