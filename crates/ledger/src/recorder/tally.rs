//! The waits and the running time of the present execution, in the process's own memory.

use std::cell::Cell;

use crate::model::{Amount, Ticks};
use crate::slot::{self, COUNTERS, Slot};
use crate::sync::{Relaxed, cold_path};

#[repr(C)]
pub(super) struct Tally {
    pub not_waiting: Cell<u64>,
    /// One more than the entry that was touched last, or 0. Entries link the earlier ones alike.
    latest: Cell<usize>,
    /// By the slot's counter. The last is for waits that have none.
    entries: [Entry; COUNTERS + 1],
}

struct Entry {
    calls: Cell<u64>,
    ticks: Cell<u64>,
    earlier: Cell<usize>,
}

impl Tally {
    pub const fn new() -> Self {
        Self {
            not_waiting: Cell::new(0),
            latest: Cell::new(0),
            entries: [const { Entry { calls: Cell::new(0), ticks: Cell::new(0), earlier: Cell::new(0) } };
                COUNTERS + 1],
        }
    }

    #[inline(always)]
    pub fn add_wait(&self, slot: &Slot, cell: slot::Cell, ticks: u64) {
        if !slot.account().is_active() {
            return;
        }
        let index = cell.counter().min(COUNTERS);
        let entry = &self.entries[index];
        entry.ticks.set(entry.ticks.get().wrapping_add(ticks));
        entry.calls.set(entry.calls.get().wrapping_add(1));
        if entry.calls.get() == 1 {
            cold_path();
            slot.has_waited.store(1, Relaxed);
            entry.earlier.set(self.latest.replace(index + 1));
        }
    }

    #[inline(always)]
    pub fn add_not_waiting(&self, ticks: u64) {
        self.not_waiting.set(self.not_waiting.get().wrapping_add(ticks));
    }

    /// By the index of each counter.
    pub fn waits(&self) -> impl Iterator<Item = (usize, Amount<Ticks>)> {
        self.touched().map(|(index, entry)| (index, Amount::of_ticks(entry.calls.get(), entry.ticks.get())))
    }

    pub fn clear_waits(&self) {
        for (_, entry) in self.touched() {
            entry.calls.set(0);
            entry.ticks.set(0);
        }
        self.latest.set(0);
    }

    fn touched(&self) -> impl Iterator<Item = (usize, &Entry)> {
        let linked = |link: usize| self.entries.get(link.wrapping_sub(1)).map(|entry| (link - 1, entry));
        std::iter::successors(linked(self.latest.get()), move |(_, entry)| linked(entry.earlier.get()))
            .take(COUNTERS + 1)
    }
}
