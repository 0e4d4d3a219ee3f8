//! Atomics and table sizes, swapped for loom's and for tiny ones under `--cfg loom`.

use std::ops::Deref;
pub(crate) use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
#[cfg(not(loom))]
pub(crate) use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};

#[cfg(loom)]
pub(crate) use loom::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};

/// Chooses between a table's real size and its size in the model that loom checks.
pub(crate) const fn sized(real: usize, model: usize) -> usize {
    if cfg!(loom) { model } else { real }
}

/// Adds to a word that only the caller writes, without the cost of a locked instruction.
#[inline(always)]
pub(crate) fn bump(word: &AtomicU64, amount: u64) {
    word.store(word.load(Relaxed).wrapping_add(amount), Relaxed);
}

/// A plain load, for the one process that writes a word. Unlike an atomic load, the compiler can fold it into a comparison.
pub(crate) trait Own {
    type Value;

    fn own(&self) -> Self::Value;
}

macro_rules! own {
    ($($atomic:ty: $value:ty),*) => {$(
        impl Own for $atomic {
            type Value = $value;

            #[inline(always)]
            fn own(&self) -> $value {
                #[cfg(loom)]
                return self.load(Relaxed);
                // SAFETY: others only read the word, and two reads do not race.
                #[cfg(not(loom))]
                return unsafe { *self.as_ptr() };
            }
        }
    )*};
}

own!(AtomicU8: u8, AtomicU16: u16, AtomicU32: u32, AtomicU64: u64);

/// Marks the branch that calls it as rarely taken.
#[cold]
#[inline(always)]
pub(crate) fn cold_path() {}

/// Begins to bring the start of `value` into the processor's caches, and does not wait for it.
#[inline(always)]
pub(crate) fn prefetch<T>(value: &T) {
    let address = std::ptr::from_ref(value);
    // SAFETY: it is only a hint, and changes no memory and no register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}

/// An array that has a `Default` at any length.
#[repr(transparent)]
pub(crate) struct Array<T, const N: usize>([T; N]);

impl<T: Default, const N: usize> Default for Array<T, N> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| T::default()))
    }
}

impl<T, const N: usize> Deref for Array<T, N> {
    type Target = [T; N];

    #[inline(always)]
    fn deref(&self) -> &[T; N] {
        &self.0
    }
}

/// How long one reading may wait, in all, for writers that are in the middle of an update: about 50 ms.
/// A writer that was merely descheduled gets time to finish. One that was stopped is left out.
pub(crate) struct RetryBudget {
    sleeps_left: u32,
}

impl RetryBudget {
    pub fn new() -> Self {
        Self { sleeps_left: sized(250, 0) as u32 }
    }

    /// For a caller that will try again later.
    pub fn none() -> Self {
        Self { sleeps_left: 0 }
    }

    pub fn has_run_out(&self) -> bool {
        self.sleeps_left == 0
    }

    pub fn retry<T>(&mut self, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        loop {
            if let Some(result) = (0..sized(64, 1)).find_map(|_| attempt()) {
                return Some(result);
            }
            self.sleeps_left = self.sleeps_left.checked_sub(1)?;
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
    }
}
