//! A slot's totals by kind of process, phase and event.

use super::place::{COUNTERS, Place};
use crate::amount::{Amount, Ticks};
use crate::key::Key;
use crate::sync::{Acquire, Array, AtomicU32, AtomicU64, Relaxed, Release, bump};

#[derive(Clone, Copy)]
pub(crate) struct Counter<'a> {
    pub calls: &'a AtomicU64,
    /// Only ever grows, whatever key the counter is for.
    pub ticks: &'a AtomicU64,
    marks: &'a Marks,
}

/// The part of a counter that no wait touches.
#[derive(Default)]
struct Marks {
    /// The one word that readers write.
    floor: AtomicU64,
    /// `ticks` at the last reset. `calls` has no floor to keep in step, and is simply cleared.
    epoch_ticks: AtomicU64,
    owner_calls: AtomicU64,
    owner_ticks: AtomicU64,
    key: AtomicU64,
}

impl<'a> Counter<'a> {
    /// One of the two must be 0.
    #[inline(always)]
    pub fn add(&self, calls: u64, ticks: u64) {
        if calls == 0 { bump(self.ticks, ticks) } else { bump(self.calls, calls) }
    }

    pub(super) fn floor(&self) -> &'a AtomicU64 {
        &self.marks.floor
    }

    pub fn key(&self) -> Key {
        Key::unpack(self.marks.key.load(Relaxed))
    }

    /// Since the last reset: of all the slot's owners, or with `owner_only` of the present one.
    pub fn total(&self, owner_only: bool) -> Amount<Ticks> {
        let (mut base_calls, mut base_ticks) = (0, self.marks.epoch_ticks.load(Relaxed));
        if owner_only {
            base_calls = self.marks.owner_calls.load(Relaxed);
            base_ticks = base_ticks.max(self.marks.owner_ticks.load(Relaxed));
        }
        let calls = self.calls.load(Relaxed).saturating_sub(base_calls);
        Amount::of_ticks(calls, self.shown_ticks().saturating_sub(base_ticks))
    }

    /// Makes what readers were shown final, so that it does not swallow later waits.
    pub(super) fn absorb_floor(&self) -> u64 {
        let ticks = self.shown_ticks();
        self.ticks.store(ticks, Relaxed);
        ticks
    }

    /// Counts from `ticks` on.
    pub(super) fn restart(&self, ticks: u64) {
        self.marks.epoch_ticks.store(ticks, Relaxed);
        self.calls.store(0, Relaxed);
        self.marks.owner_calls.store(0, Relaxed);
    }

    pub(super) fn mark_for_new_owner(&self) {
        self.marks.owner_calls.store(self.calls.load(Relaxed), Relaxed);
        self.marks.owner_ticks.store(self.ticks.load(Relaxed), Relaxed);
    }

    fn shown_ticks(&self) -> u64 {
        self.ticks.load(Relaxed).max(self.marks.floor.load(Relaxed))
    }
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Counters {
    /// Publishes a new one (release, acquire).
    used: AtomicU32,
    calls_and_ticks: Array<[AtomicU64; 2], COUNTERS>,
    marks: Array<Marks, COUNTERS>,
}

impl Counters {
    #[inline(always)]
    pub fn get(&self, place: Place) -> Option<Counter<'_>> {
        self.nth(place.counter())
    }

    /// # Safety
    ///
    /// `place` must have a counter.
    #[inline(always)]
    pub(super) unsafe fn get_unchecked(&self, place: Place) -> Counter<'_> {
        // SAFETY: the caller's promise.
        let ([calls, ticks], marks) = unsafe {
            (self.calls_and_ticks.get_unchecked(place.counter()), self.marks.get_unchecked(place.counter()))
        };
        Counter { calls, ticks, marks }
    }

    #[inline(always)]
    pub fn nth(&self, index: usize) -> Option<Counter<'_>> {
        let [calls, ticks] = self.calls_and_ticks.get(index)?;
        Some(Counter { calls, ticks, marks: &self.marks[index] })
    }

    pub fn in_use(&self) -> impl Iterator<Item = Counter<'_>> {
        (0..self.used.load(Acquire) as usize).map_while(|index| self.nth(index))
    }

    /// Its index, unless all are taken.
    pub fn find_or_add(&self, key: Key) -> Option<usize> {
        let (used, packed) = (self.used.load(Relaxed), key.pack());
        self.in_use().position(|counter| counter.marks.key.load(Relaxed) == packed).or_else(|| {
            let fresh = self.nth(used as usize)?;
            fresh.restart(fresh.absorb_floor());
            fresh.marks.key.store(packed, Relaxed);
            self.used.store(used + 1, Release);
            Some(used as usize)
        })
    }

    /// Whether earlier owners have left too little room for a new one.
    pub fn are_crowded(&self) -> bool {
        self.used.load(Relaxed) as usize > COUNTERS / 4
    }

    /// Frees them all. No reader may be about.
    pub fn hand_in(&self, mut receive: impl FnMut(Key, Amount<Ticks>)) {
        let in_use = self.in_use();
        self.used.store(0, Release);
        in_use.for_each(|counter| receive(counter.key(), counter.total(false)));
    }
}
