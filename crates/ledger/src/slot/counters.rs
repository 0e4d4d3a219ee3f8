//! A slot's totals by type of process, phase and event, whatever the statement. Only flushes of cells add to them.

use crate::model::{Amount, EventKey, Ticks};
use crate::sync::{Acquire, Array, AtomicU32, AtomicU64, Relaxed, Release, bump, sized};

/// Keys that one slot can hold. Further ones go to the directory.
pub(crate) const COUNTERS: usize = sized(320, 2);

#[derive(Default)]
pub(crate) struct SlotCounter {
    key: AtomicU64,
    /// Since the last reset, for all owners of the slot.
    calls: AtomicU64,
    ticks: AtomicU64,
    /// What earlier owners have contributed, including what their cells had not flushed.
    inherited_calls: AtomicU64,
    inherited_ticks: AtomicU64,
}

impl SlotCounter {
    pub fn key(&self) -> EventKey {
        EventKey::unpack(self.key.load(Relaxed))
    }

    pub fn add(&self, amount: Amount<Ticks>) {
        bump(&self.calls, amount.calls);
        bump(&self.ticks, amount.time as u64);
    }

    pub fn total(&self) -> Amount<Ticks> {
        Amount::of_ticks(self.calls.load(Relaxed), self.ticks.load(Relaxed))
    }

    pub fn inherited(&self) -> Amount<Ticks> {
        Amount::of_ticks(self.inherited_calls.load(Relaxed), self.inherited_ticks.load(Relaxed))
    }

    pub(super) fn set_inherited(&self, amount: Amount<Ticks>) {
        self.inherited_calls.store(amount.calls, Relaxed);
        self.inherited_ticks.store(amount.time as u64, Relaxed);
    }

    pub(super) fn clear(&self) {
        self.calls.store(0, Relaxed);
        self.ticks.store(0, Relaxed);
        self.set_inherited(Amount::default());
    }
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Counters {
    /// Raising this publishes a new counter.
    used: AtomicU32,
    counters: Array<SlotCounter, COUNTERS>,
}

impl Counters {
    pub fn get(&self, index: usize) -> Option<&SlotCounter> {
        self.counters.get(index)
    }

    pub fn in_use(&self) -> impl Iterator<Item = &SlotCounter> {
        self.counters.iter().take(self.used.load(Acquire) as usize)
    }

    /// The index of the counter for `key`, which is [`COUNTERS`] if all are taken.
    pub fn find_or_add(&self, key: EventKey) -> usize {
        let (used, packed) = (self.used.load(Relaxed), key.pack());
        self.in_use().position(|counter| counter.key.load(Relaxed) == packed).unwrap_or_else(|| {
            if let Some(fresh) = self.get(used as usize) {
                fresh.clear();
                fresh.key.store(packed, Relaxed);
                self.used.store(used + 1, Release);
            }
            used as usize
        })
    }

    /// Whether earlier owners have left too little room for a new one.
    pub fn are_crowded(&self) -> bool {
        self.used.load(Relaxed) as usize > COUNTERS / 5
    }

    /// Frees them all, and passes on what they held. No cell may refer to one, and no reader may be running.
    pub fn spill(&self, mut receive: impl FnMut(EventKey, Amount<Ticks>)) {
        let in_use = self.in_use();
        self.used.store(0, Release);
        in_use.for_each(|counter| receive(counter.key(), counter.total()));
    }
}
