//! The ledger's place in the server's shared memory.

use std::cell::{Cell, OnceCell};
use std::ptr::{self, NonNull};

use pgrx::{PgSqlErrorCode, pg_guard, pg_sys};
use waitaccum_ledger::clock::Clock;
use waitaccum_ledger::{Capacity, Ledger};

use crate::pg::local::Local;
use crate::pg::message::Message;
use crate::pg::{compat, settings};

/// The hook that ours displaced, and what ours does next.
type Startup = (pg_sys::shmem_startup_hook_type, fn());

static STARTUP: Local<OnceCell<Startup>> = Local(OnceCell::new());
static MORE: Local<Cell<fn() -> usize>> = Local(Cell::new(|| 0));
#[unsafe(link_section = ".data.hot")]
static LEDGER: Local<Cell<Option<Ledger<'static>>>> = Local(Cell::new(None));

/// Asks for the ledger's memory and `more` bytes, and has `start` called whenever shared memory has been made.
pub fn request(more: fn() -> usize, start: fn()) {
    MORE.set(more);
    compat::on_shmem_request(|| {
        check_affordable();
        // SAFETY: this is the time for requests.
        unsafe { pg_sys::RequestAddinShmemSpace(capacity().bytes() + MORE.get()()) };
    });
    // SAFETY: hooks are set during preloading, on the only thread.
    unsafe {
        STARTUP.get_or_init(|| (pg_sys::shmem_startup_hook, start));
        pg_sys::shmem_startup_hook = Some(on_startup);
    }
}

pub fn create_ledger(clock: Clock) -> Ledger<'static> {
    let mut existed = false;
    // SAFETY: the server has just mapped this memory, so it is zero, and no other process exists
    // yet. It stays mapped in every process with a PGPROC. The postmaster replaces `LEDGER`
    // after a crash before it uses it again.
    let ledger = unsafe {
        let memory = pg_sys::ShmemInitStruct(c"pg_waitaccum".as_ptr(), capacity().bytes(), &mut existed);
        Ledger::in_memory(
            NonNull::new(memory.cast()).expect("the server raises an error instead"),
            capacity(),
            clock,
        )
    };
    LEDGER.set(Some(ledger));
    ledger
}

/// `None` unless the extension is recording.
pub fn ledger() -> Option<Ledger<'static>> {
    LEDGER.get()
}

fn capacity() -> Capacity {
    Capacity { slots: compat::process_count(), statement_rows: settings::MAX.get() as usize }
}

/// The server's own message for too large a segment blames only its own settings.
fn check_affordable() {
    let bytes = capacity().bytes();
    // SAFETY: a fresh mapping that is dropped untouched.
    let error = unsafe {
        match libc::mmap(
            ptr::null_mut(),
            bytes,
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_SHARED | libc::MAP_ANONYMOUS,
            -1,
            0,
        ) {
            libc::MAP_FAILED => std::io::Error::last_os_error(),
            mapping => {
                libc::munmap(mapping, bytes);
                return;
            }
        }
    };
    let megabytes = bytes >> 20;
    Message::new(
        PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY,
        format!("pg_waitaccum could not allocate {megabytes} MB of shared memory: {error}"),
    )
    .hint(format!("Reduce pg_waitaccum.max (now {}) or max_connections.", settings::MAX.get()))
    .raise();
}

#[pg_guard]
extern "C-unwind" fn on_startup() {
    let Some(&(previous, start)) = STARTUP.get() else { return };
    if let Some(previous) = previous {
        // SAFETY: it is the hook that ours displaced.
        unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| previous()) };
    }
    start();
}
