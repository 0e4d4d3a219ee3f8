//! Page protection. No page is ever writable and executable at once.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::{io, ptr};

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};

use super::objects::LoadedObject;
use crate::plan::Edit;
use crate::refusal::Refusal;

/// Pages between two edits that are unprotected along with them. Each separate run costs
/// every fork two more mappings, and each page in a run counts against the commit limit.
const RUN_GAP: u64 = 64;

fn page_size() -> u64 {
    // SAFETY: sysconf has no precondition.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// Private pages that nothing else refers to.
pub(super) struct Mapping(Range<u64>);

impl Mapping {
    pub fn of_first_page(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Self::new(0, page_size(), PROT_READ | PROT_EXEC, MAP_PRIVATE, file.as_raw_fd())
    }

    /// Fresh pages that a jump reaches from anywhere in `object`. They lie below an executable,
    /// since the heap grows above it. Below a library, shared memory can fill the whole reach.
    pub fn near(object: &LoadedObject, length: usize) -> Result<Self, Refusal> {
        const REACH: u64 = if cfg!(target_arch = "aarch64") { (1 << 27) - 4 } else { i32::MAX as u64 };
        /// Keeps null-pointer offsets faulting.
        const LOWEST: u64 = 1 << 19;
        let length = (length as u64).next_multiple_of(page_size());
        let (code, step) = (object.extent(), 16 * page_size() as usize);
        let lowest = code.end.saturating_sub(REACH).max(LOWEST);
        let below = (code.start / page_size() * page_size()).saturating_sub(length);
        let highest = if object.is_executable() { below } else { code.start + REACH - length };
        let upwards = (code.end.next_multiple_of(page_size())..=highest).step_by(step);
        for address in upwards.chain((lowest..=below).rev().step_by(step)) {
            // The address is only a hint, so that nothing can be mapped over.
            let mapping = Self::new(address, length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1)
                .map_err(|_| Refusal::NoRoom)?;
            if (lowest..=highest).contains(&mapping.address()) {
                return Ok(mapping);
            }
        }
        Err(Refusal::NoRoom)
    }

    pub fn address(&self) -> u64 {
        self.0.start
    }

    pub fn fill_and_make_executable(&mut self, bytes: &[u8]) -> io::Result<()> {
        assert!(bytes.len() as u64 <= self.0.end - self.0.start);
        // SAFETY: the pages are ours alone, and long enough.
        unsafe {
            protect(&self.0, PROT_READ | PROT_WRITE)?;
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.0.start as *mut u8, bytes.len());
            synchronize_instructions(self.0.start, bytes.len());
            protect(&self.0, PROT_READ | PROT_EXEC)
        }
    }

    fn new(hint: u64, length: u64, protection: c_int, flags: c_int, file: c_int) -> io::Result<Self> {
        // SAFETY: without MAP_FIXED, mmap disturbs nothing that exists.
        match unsafe { libc::mmap(hint as *mut c_void, length as usize, protection, flags, file, 0) } {
            MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self(start as u64..start as u64 + length)),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are ours alone.
        unsafe { libc::munmap(self.0.start as *mut c_void, (self.0.end - self.0.start) as usize) };
    }
}

/// Makes all of `edits` to `object`, or none. The pages stay backed by their file, so
/// that profilers, debuggers and core dumps still resolve symbols.
///
/// # Safety
///
/// No other thread may run the object's code meanwhile, it must not be the one that holds this
/// function, and the edits must leave the program sound.
pub(super) unsafe fn write_all(
    object: &LoadedObject,
    edits: Vec<Edit>,
    guards_branch_targets: bool,
) -> io::Result<()> {
    let mut runs = runs(object, &edits).ok_or(io::ErrorKind::InvalidInput)?;
    for (_, protection) in
        runs.iter_mut().filter(|(_, protection)| guards_branch_targets && protection & PROT_EXEC != 0)
    {
        *protection |= branch_target_protection();
    }
    // A signal's handler may lie in a page that cannot run just now.
    let _blocked = BlockedSignals::new();
    let mut outcome = Ok(());
    let mut opened = 0;
    while opened < runs.len() && outcome.is_ok() {
        // SAFETY: nothing runs the object's code until its protection is back.
        outcome = unsafe { protect(&runs[opened].0, PROT_READ | PROT_WRITE) };
        opened += usize::from(outcome.is_ok());
    }
    for edit in edits.iter().filter(|_| outcome.is_ok()) {
        for (&byte, address) in edit.bytes.iter().zip(edit.address..) {
            // SAFETY: the page is writable now. Volatile, because a call to memcpy could pass
            // through a fixed-address executable's PLT.
            unsafe { (address as *mut u8).write_volatile(byte) };
        }
        // SAFETY: the bytes are readable.
        unsafe { synchronize_instructions(edit.address, edit.bytes.len()) };
    }
    if let Some((pages, protection)) = runs.get(opened) {
        // SAFETY: this is the protection that the pages had. A call that fails may have changed some of them.
        _ = unsafe { protect(pages, *protection) };
    }
    for (pages, protection) in &runs[..opened] {
        // SAFETY: this is the protection that the pages had.
        if let Err(error) = unsafe { protect(pages, *protection) } {
            // The rehearsal passed, so this is not expected, and there is no code left to return to.
            eprintln!("could not make rewritten code executable again: {error}");
            // SAFETY: _exit has no precondition.
            unsafe { libc::_exit(1) };
        }
        // A fork copies the page table of a run, so what is touched here costs no child a fault.
        for page in pages.clone().step_by(page_size() as usize) {
            // SAFETY: it is mapped and readable.
            unsafe { (page as *const u8).read_volatile() };
        }
    }
    outcome
}

/// The page ranges that hold `edits`, and the protection of each.
fn runs(object: &LoadedObject, edits: &[Edit]) -> Option<Vec<(Range<u64>, c_int)>> {
    let page = page_size();
    let mut spans: Vec<Range<u64>> =
        edits.iter().map(|edit| edit.address..edit.address + edit.bytes.len() as u64).collect();
    spans.sort_unstable_by_key(|span| span.start);
    let mut runs: Vec<(Range<u64>, c_int)> = Vec::new();
    for span in spans {
        let protection = object.protection(span.start, page)?;
        let pages = span.start / page * page..span.end.next_multiple_of(page);
        let bridges = |run: &Range<u64>| {
            pages.start <= run.end + RUN_GAP * page
                && (run.end..pages.start)
                    .step_by(page as usize)
                    .all(|gap| object.protection(gap, page) == Some(protection))
        };
        match runs.last_mut() {
            Some((run, same)) if *same == protection && bridges(run) => run.end = pages.end,
            _ => runs.push((pages, protection)),
        }
    }
    Some(runs)
}

/// # Safety
///
/// Nothing may use `pages` in a way that `protection` forbids.
unsafe fn protect(pages: &Range<u64>, protection: c_int) -> io::Result<()> {
    // SAFETY: the caller's promise.
    match unsafe {
        libc::mprotect(pages.start as *mut c_void, (pages.end - pages.start) as usize, protection)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// `PROT_BTI`, where the processor has it.
fn branch_target_protection() -> c_int {
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("bti") {
        return libc::PROT_BTI;
    }
    0
}

/// Makes the instruction cache see what was written. On x86-64 it does so by itself.
///
/// # Safety
///
/// The bytes must be readable.
#[cfg_attr(not(target_arch = "aarch64"), expect(unused_variables))]
unsafe fn synchronize_instructions(start: u64, length: usize) {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the caller's promise.
    unsafe {
        unsafe extern "C" {
            fn __clear_cache(start: u64, end: u64);
        }
        __clear_cache(start, start + length as u64);
    }
}

struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    fn new() -> Self {
        let (mut all, mut previous) = (MaybeUninit::uninit(), MaybeUninit::zeroed());
        // SAFETY: both sets are valid for writing, and `all` is filled before it is read.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), previous.as_mut_ptr());
            Self(previous.assume_init())
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the set came from pthread_sigmask.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}
