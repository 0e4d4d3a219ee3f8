//! Who holds up replay on a standby, other than by a lock.

use std::cell::Cell;
use std::ptr;

use pgrx::pg_sys::{self, Oid};

use super::local::Local;
use super::proc::Proc;
use super::sys;

/// The server's own list of the transactions that conflict with replay. It ends with one whose number is 0.
static CONFLICTS: Local<Cell<*const [u32; 2]>> = Local(Cell::new(ptr::null()));

/// For the postmaster, while it has no child. The server allocates that list at the first call and never moves it, so
/// the startup process will have it at the same address.
pub fn find_conflicts() {
    // SAFETY: it takes a lock that nobody else can hold yet.
    CONFLICTS.set(unsafe { sys::GetConflictingVirtualXIDs(0, Oid::INVALID) });
}

/// For the startup process, while it waits for a snapshot or a tablespace: the transactions that it still has to wait for.
pub fn conflicting() -> impl Iterator<Item = Proc> {
    let list = Some(CONFLICTS.get()).filter(|list| !list.is_null());
    let ids = move || {
        (0..).map_while(move |index| {
            // SAFETY: the list has an end, and only this process writes to it.
            Some(unsafe { list?.add(index).read() }).filter(|&[_, number]| number != 0)
        })
    };
    Proc::all().filter(move |proc| proc.transaction() != 0 && ids().any(|id| id == proc.virtual_id()))
}

/// The buffer whose other pins the startup process is waiting for.
pub fn awaited_buffer() -> Option<u32> {
    // SAFETY: it reads a word of shared memory.
    unsafe { sys::GetStartupBufferPinWaitBufId() }.try_into().ok()
}

/// Whether this process has pinned that buffer. `None` if the startup process is between two sleeps.
pub fn has_awaited_pin() -> Option<bool> {
    let buffer = awaited_buffer()?;
    // SAFETY: it only looks in this process's table of pins.
    let has_pin = unsafe { sys::HoldingBufferPinThatDelaysRecovery() };
    (awaited_buffer() == Some(buffer)).then_some(has_pin)
}

/// Ends the process's sleep. The server does the same to all when replay has waited for `deadlock_timeout`.
pub fn wake(proc: Proc) {
    // SAFETY: a PGPROC's latch is always safe to set.
    unsafe { pg_sys::SetLatch(&raw mut (*proc.as_ptr()).procLatch) };
}
