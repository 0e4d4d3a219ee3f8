//! A slot's totals by type of process, phase and event, whatever the statement. Only flushes of cells add to them.

use crate::model::{Amount, EventKey, StoredAmount, Ticks};
use crate::sync::{Acquire, Array, AtomicU32, AtomicU64, Relaxed, Release, bump, sized};

/// Keys that one slot can hold. Further ones go to the directory.
pub(crate) const COUNTERS: usize = sized(320, 2);
/// A new owner goes on with at most this many of the counters that it finds.
const INHERITED: usize = COUNTERS / 5;

#[derive(Default)]
pub(crate) struct SlotCounter {
    key: AtomicU64,
    /// Since the last reset, for all owners of the slot.
    total: StoredAmount,
}

impl SlotCounter {
    pub fn key(&self) -> EventKey {
        EventKey::unpack(self.key.load(Relaxed))
    }

    pub fn add(&self, amount: Amount<Ticks>) {
        bump(&self.total.calls, amount.calls);
        bump(&self.total.ticks, amount.time as u64);
    }

    pub fn total(&self) -> Amount<Ticks> {
        self.total.get()
    }

    fn clear(&self) {
        self.total.set(Amount::default());
    }
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Counters {
    /// Raising this publishes a new counter.
    used: AtomicU32,
    /// The counters from [`INHERITED`] up to here are earlier owners', and could not be spilled. Nothing is added to them.
    closed_until: AtomicU32,
    counters: Array<SlotCounter, COUNTERS>,
    /// The calls and ticks that earlier owners have contributed, including what their cells had not flushed.
    inherited: Array<[AtomicU64; 2], INHERITED>,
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
        let is_its = |&(index, counter): &(usize, &SlotCounter)| {
            counter.key.load(Relaxed) == packed && !self.is_closed(index)
        };
        self.in_use().enumerate().find(is_its).map(|(index, _)| index).unwrap_or_else(|| {
            if let Some(fresh) = self.get(used as usize) {
                fresh.clear();
                self.set_inherited(used as usize, Amount::default());
                fresh.key.store(packed, Relaxed);
                self.used.store(used + 1, Release);
            }
            used as usize
        })
    }

    /// What earlier owners have contributed to the counter at `index`, which has that `total`.
    pub fn inherited(&self, index: usize, total: Amount<Ticks>) -> Amount<Ticks> {
        match self.inherited.get(index) {
            Some([calls, ticks]) => Amount::of_ticks(calls.load(Relaxed), ticks.load(Relaxed)),
            None if self.is_closed(index) => total,
            None => Amount::default(),
        }
    }

    /// For a new owner. `unflushed` has what each cell holds for its counter. If the counters are crowded, there must be no cells.
    pub(super) fn inherit(&self, unflushed: impl Iterator<Item = (usize, Amount<Ticks>)>) {
        self.closed_until.store(self.used.load(Relaxed), Relaxed);
        self.in_use().enumerate().for_each(|(index, counter)| self.set_inherited(index, counter.total()));
        for (index, mut amount) in unflushed {
            amount += self.inherited(index, Amount::default());
            self.set_inherited(index, amount);
        }
    }

    /// For a reset.
    pub(super) fn clear(&self) {
        for (index, counter) in self.in_use().enumerate() {
            counter.clear();
            self.set_inherited(index, Amount::default());
        }
    }

    fn set_inherited(&self, index: usize, amount: Amount<Ticks>) {
        if let Some([calls, ticks]) = self.inherited.get(index) {
            calls.store(amount.calls, Relaxed);
            ticks.store(amount.time as u64, Relaxed);
        }
    }

    fn is_closed(&self, index: usize) -> bool {
        (INHERITED..self.closed_until.load(Relaxed) as usize).contains(&index)
    }

    /// Whether earlier owners have left too little room for a new one.
    pub fn are_crowded(&self) -> bool {
        self.used.load(Relaxed) as usize > INHERITED
    }

    /// Frees them all, and passes on what they held. No cell may refer to one, and no reader may be running.
    pub fn spill(&self, mut receive: impl FnMut(EventKey, Amount<Ticks>)) {
        let in_use = self.in_use();
        self.used.store(0, Release);
        self.closed_until.store(0, Relaxed);
        in_use.for_each(|counter| receive(counter.key(), counter.total()));
    }
}
