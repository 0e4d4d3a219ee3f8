//! Keeps a failed allocation from ending the process, and with it every session.
//!
//! Rust aborts when an allocation fails, unless it was asked for with `try_reserve`. So all that can
//! grow large asks that way, and the rest is served from a [`Reserve`] when `malloc` has nothing.
//! Loops then call [`check`], before they have used it up. Outside any reserve, a last resort
//! serves what is small and bounded, such as an error's message or a line of the log.

use std::alloc::{GlobalAlloc, Layout, System};
use std::backtrace::Backtrace;
use std::cell::{Cell, RefCell, UnsafeCell};
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::{env, io};

use linked_list_allocator::Heap;
use pgrx::{PgSqlErrorCode, pg_sys};

use super::local::Local;
use super::message::Message;
use super::{compat, sys};

/// A reserve has room for every key's total and name, and for a summary of each process.
const BASE_BYTES: usize = 4 << 20;
const BYTES_PER_PROCESS: usize = 4 << 10;
/// A larger block may be one that the caller can do without, and must leave room for those that it cannot.
const SMALL_BYTES: usize = 32 << 10;
/// More than the least block that a memory context of the server's will settle for.
const BALLAST_BYTES: usize = 2 << 20;
const LAST_RESORT_BYTES: usize = 64 << 10;

struct Allocator {
    /// Is empty while nothing is mapped.
    reserve: RefCell<Heap>,
    holders: Cell<usize>,
    is_short: Cell<bool>,
    last_resort: RefCell<Heap>,
}

#[global_allocator]
static ALLOCATOR: Local<Allocator> = Local(Allocator {
    reserve: RefCell::new(Heap::empty()),
    holders: Cell::new(0),
    is_short: Cell::new(false),
    last_resort: RefCell::new(Heap::empty()),
});

/// Memory that is set aside for as long as this lives. It is mapped only then, so that an idle process has none.
pub struct Reserve(Box<Ballast>);

/// pgrx copies the server's error into the current memory context. If that fails too, it tries again
/// until the server panics. So this is unmapped just before, from the error's context callback.
struct Ballast {
    start: Cell<*mut c_void>,
    callback: UnsafeCell<pg_sys::ErrorContextCallback>,
}

impl Reserve {
    pub fn new() -> io::Result<Self> {
        let start = Cell::new(map(BALLAST_BYTES)?);
        if ALLOCATOR.reserve.borrow().size() == 0 {
            let bytes = (BASE_BYTES + compat::process_count() * BYTES_PER_PROCESS).next_multiple_of(64 << 10);
            let memory = map(bytes).inspect_err(|_| drop_ballast(&start))?;
            // SAFETY: a fresh mapping, which the heap alone uses until `release_if_idle`.
            ALLOCATOR.reserve.replace(unsafe { Heap::new(memory.cast(), bytes) });
        }
        ALLOCATOR.holders.update(|holders| holders + 1);
        ALLOCATOR.is_short.set(false);
        let reserve = Self(Box::new(Ballast { start, callback: UnsafeCell::default() }));
        // SAFETY: the callback is taken off the stack before the box is freed, by `drop` or by an error.
        unsafe {
            reserve.0.callback.get().write(pg_sys::ErrorContextCallback {
                previous: pg_sys::error_context_stack,
                callback: Some(on_error),
                arg: reserve.0.start.as_ptr().cast(),
            });
            pg_sys::error_context_stack = reserve.0.callback.get();
        }
        Ok(reserve)
    }

    pub fn or_error() -> Self {
        Self::new().unwrap_or_else(|_| out_of_memory())
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        // SAFETY: reserves go in the reverse order of their making.
        unsafe { pg_sys::error_context_stack = self.0.callback.get_mut().previous };
        drop_ballast(&self.0.start);
        ALLOCATOR.holders.update(|holders| holders - 1);
        ALLOCATOR.release_if_idle();
    }
}

fn map(bytes: usize) -> io::Result<*mut c_void> {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: it replaces no other mapping.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, kind, -1, 0) };
    if start == libc::MAP_FAILED { Err(io::ErrorKind::OutOfMemory.into()) } else { Ok(start) }
}

fn drop_ballast(start: &Cell<*mut c_void>) {
    if let Some(start) = NonNull::new(start.take()) {
        // SAFETY: nothing ever uses that mapping.
        unsafe { libc::munmap(start.as_ptr(), BALLAST_BYTES) };
    }
}

unsafe extern "C-unwind" fn on_error(ballast: *mut c_void) {
    // SAFETY: the server calls this while it reports an error, with the argument that `Reserve::new` gave.
    unsafe {
        if sys::geterrcode() == PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY as i32 {
            drop_ballast(&*ballast.cast());
            ALLOCATOR.is_short.set(true);
        }
    }
}

/// Where the environment asks for backtraces, pgrx adds one to each error, which takes megabytes that
/// cannot be refused. Rust reads the variable only once, so it is put back for the server's children.
pub fn forgo_backtraces() {
    const VARIABLE: &str = "RUST_LIB_BACKTRACE";
    let before = env::var_os(VARIABLE);
    // SAFETY: the process has one thread.
    unsafe {
        env::set_var(VARIABLE, "0");
        _ = Backtrace::capture();
        before.map_or_else(|| env::remove_var(VARIABLE), |before| env::set_var(VARIABLE, before));
    }
}

/// Raises an error if the reserve has been drawn on.
pub fn check() {
    if ALLOCATOR.is_short.get() {
        out_of_memory();
    }
}

/// For the worker, whose loops cannot raise an error: whether they must stop keeping what they make.
pub fn is_drawn_on() -> bool {
    let heap = ALLOCATOR.reserve.borrow();
    heap.used() > heap.size() / 2
}

pub fn out_of_memory() -> ! {
    Message::new(PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY, "out of memory")
        .detail("Failed while pg_waitaccum was reading waits.")
        .raise()
}

impl Allocator {
    #[cold]
    fn fall_back(&self, layout: Layout) -> *mut u8 {
        self.is_short.set(true);
        let reserved = (self.holders.get() != 0).then(|| self.take_reserve(layout)).flatten();
        let block = reserved.or_else(|| self.take_last_resort(layout));
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    fn take_reserve(&self, layout: Layout) -> Option<NonNull<u8>> {
        let (mut heap, bytes) = (self.reserve.borrow_mut(), layout.size());
        let is_modest = bytes <= heap.size() / 8 && bytes + heap.size() / 4 <= heap.free();
        (bytes <= SMALL_BYTES || is_modest).then(|| heap.allocate_first_fit(layout).ok())?
    }

    fn take_last_resort(&self, layout: Layout) -> Option<NonNull<u8>> {
        static MEMORY: Local<UnsafeCell<[u8; LAST_RESORT_BYTES]>> = Local(UnsafeCell::new([0; _]));
        let mut heap = self.last_resort.borrow_mut();
        if heap.size() == 0 {
            // SAFETY: this happens once, and nothing else can name the memory.
            unsafe { heap.init(MEMORY.get().cast(), LAST_RESORT_BYTES) };
        }
        heap.allocate_first_fit(layout).ok()
    }

    /// `None` for a block of `malloc`'s.
    fn owner(&self, block: *mut u8) -> Option<&RefCell<Heap>> {
        [&self.reserve, &self.last_resort].into_iter().find(|heap| {
            let heap = heap.borrow();
            block.addr().wrapping_sub(heap.bottom().addr()) < heap.size()
        })
    }

    /// A block can outlive the last holder, as an error's message does.
    fn release_if_idle(&self) {
        let mut heap = self.reserve.borrow_mut();
        if self.holders.get() == 0 && heap.size() != 0 && heap.used() == 0 {
            // SAFETY: it is the mapping that `Reserve::new` made, and no block of it is in use.
            unsafe { libc::munmap(heap.bottom().cast(), heap.size()) };
            *heap = Heap::empty();
        }
    }
}

// SAFETY: each block goes back to where it came from, which its address tells. Nothing here allocates or
// unwinds: no borrow lasts over a call that could come back here, and signal handlers do not allocate.
unsafe impl GlobalAlloc for Local<Allocator> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { self.fall_back(layout) } else { block }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller passes a block of ours with its layout, and so not null.
        unsafe {
            let Some(heap) = self.owner(block) else { return System.dealloc(block, layout) };
            heap.borrow_mut().deallocate(NonNull::new_unchecked(block), layout);
        }
        self.release_if_idle();
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller passes a block of ours with its layout, and a size that makes a valid one.
        // A block that `malloc` could not resize is still there.
        unsafe {
            let resized = self.owner(block).is_none().then(|| System.realloc(block, layout, bytes));
            if let Some(resized) = resized.filter(|resized| !resized.is_null()) {
                return resized;
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, bytes.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
