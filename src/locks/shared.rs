//! The place of the processes' blocks in the server's shared memory.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;

use pgrx::pg_sys;
use waitaccum_locks::{Block, Pool, Transaction};

use crate::pg::compat::process_count;
use crate::pg::local::Local;
use crate::pg::proc::Proc;

const PAGE_BYTES: usize = 4096;

static POOL: Local<Cell<Option<Pool<'static>>>> = Local(Cell::new(None));
/// Finding it anew would touch two more pages in each statement.
#[unsafe(link_section = ".data.hot")]
static OWN_BLOCK: Local<Cell<Option<Block<'static>>>> = Local(Cell::new(None));

pub fn bytes() -> usize {
    Pool::words_for(process_count()) * size_of::<AtomicU64>() + PAGE_BYTES
}

/// For the postmaster, whenever it has made shared memory.
pub fn create() {
    // SAFETY: room was requested, for the alignment too. It is zero, and stays mapped in every process with a PGPROC.
    let words = unsafe {
        let memory =
            pg_sys::ShmemInitStruct(c"pg_waitaccum locks".as_ptr(), bytes(), &mut false).cast::<u8>();
        std::slice::from_raw_parts(
            memory.add(memory.align_offset(PAGE_BYTES)).cast(),
            Pool::words_for(process_count()),
        )
    };
    POOL.set(Some(Pool::new(words, process_count())));
}

/// `None` for a prepared transaction.
pub fn block(proc: Proc) -> Option<Block<'static>> {
    POOL.get()?.block(proc.index())
}

/// Call this when the process gets or gives up its PGPROC.
pub fn follow_own_block(me: Option<Proc>) {
    OWN_BLOCK.set(me.and_then(block));
}

#[inline(always)]
pub fn own_block() -> Option<Block<'static>> {
    OWN_BLOCK.get()
}

/// What a process's notes are marked with.
#[inline(always)]
pub fn transaction(pid: u32, number: u32) -> Transaction {
    Transaction(u64::from(pid) << 32 | u64::from(number))
}
