//! How much of a process's CPU time has been added to the totals.
//!
//! Anyone may ask the kernel for a process's times and add what is new. Whoever raises a mark adds the difference, so nothing is
//! added twice. A mark also counts the slot's owners, so that one process's times never raise the mark of the next.

use crate::sync::{AcqRel, Acquire, AtomicU64, Relaxed, Release};

const MICROS_BITS: u32 = 48;

/// For one of the two times: a count of the slot's owners, above the microseconds.
#[derive(Default)]
pub(crate) struct CpuMark(AtomicU64);

/// A mark as it was before the kernel was asked.
#[derive(Clone, Copy)]
pub(crate) struct CpuMarkReading(u64);

impl CpuMarkReading {
    pub fn micros(self) -> u64 {
        self.0 & ((1 << MICROS_BITS) - 1)
    }
}

impl CpuMark {
    /// Call this before a new owner is published.
    pub fn restart(&self) {
        self.0.store((self.0.load(Relaxed) >> MICROS_BITS).wrapping_add(1) << MICROS_BITS, Release);
    }

    pub fn read(&self) -> CpuMarkReading {
        CpuMarkReading(self.0.load(Acquire))
    }

    /// Gives the microseconds by which the mark has risen. `None` if the slot has had a new owner since `before`.
    pub fn raise(&self, before: CpuMarkReading, micros: u64) -> Option<u64> {
        let owners = before.0 >> MICROS_BITS;
        let new = owners << MICROS_BITS | micros;
        let raise = |old: u64| (old >> MICROS_BITS == owners).then_some(old.max(new));
        self.0.fetch_update(AcqRel, Acquire, raise).ok().map(|old| new.saturating_sub(old))
    }
}
