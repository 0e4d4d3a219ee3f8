//! The waits and the running time of the present execution, in the process's own memory.

use std::cell::Cell;

use crate::model::{Amount, Ticks};
use crate::slot::{self, COUNTER_INDEXES, Slot};
use crate::sync::cold_path;

#[repr(C)]
pub(super) struct Tally {
    /// The finished waits and running times together.
    active_ticks: Cell<u64>,
    /// The head of a linked list of the entries in use, so that clearing touches only those. A link is an index plus one, or 0.
    latest: Cell<u32>,
    /// By the index of the wait's counter in the slot. Waits that have none share one.
    entries: [Entry; COUNTER_INDEXES],
}

struct Entry {
    calls: Cell<u64>,
    ticks: Cell<u64>,
    earlier: Cell<u32>,
    event: Cell<u32>,
}

impl Tally {
    pub const fn new() -> Self {
        Self {
            active_ticks: Cell::new(0),
            latest: Cell::new(0),
            entries: [const {
                Entry { calls: Cell::new(0), ticks: Cell::new(0), earlier: Cell::new(0), event: Cell::new(0) }
            }; COUNTER_INDEXES],
        }
    }

    #[inline(always)]
    pub fn add_wait(&self, slot: &Slot, cell: slot::Cell, ticks: u64) {
        if !slot.account().is_active() {
            return;
        }
        let index = cell.counter();
        self.add_active(ticks);
        let entry = &self.entries[index];
        entry.ticks.set(entry.ticks.get().wrapping_add(ticks));
        entry.calls.set(entry.calls.get().wrapping_add(1));
        if entry.calls.get() == 1 {
            cold_path();
            entry.earlier.set(self.latest.replace(index as u32 + 1));
            entry.event.set(cell.event());
        }
    }

    #[inline(always)]
    pub fn add_active(&self, ticks: u64) {
        self.active_ticks.set(self.active_ticks.get().wrapping_add(ticks));
    }

    #[inline(always)]
    pub fn active_ticks(&self) -> u64 {
        self.active_ticks.get()
    }

    pub fn waited_ticks(&self) -> u64 {
        self.waits().map(|(_, amount)| amount.time as u64).sum()
    }

    /// By the index of each counter.
    pub fn waits(&self) -> impl Iterator<Item = (usize, Amount<Ticks>)> {
        self.touched().map(|(index, entry)| (index, Amount::of_ticks(entry.calls.get(), entry.ticks.get())))
    }

    /// Passes on each event and its ticks.
    #[inline(always)]
    pub fn each_wait(&self, mut visit: impl FnMut(u32, u64)) {
        let mut link = self.latest.get();
        while let Some(entry) = self.entries.get((link as usize).wrapping_sub(1)) {
            visit(entry.event.get(), entry.ticks.get());
            link = entry.earlier.get();
        }
    }

    #[inline(always)]
    pub fn clear(&self) {
        self.active_ticks.set(0);
        while let Some(entry) = self.entries.get((self.latest.get() as usize).wrapping_sub(1)) {
            entry.calls.set(0);
            entry.ticks.set(0);
            self.latest.set(entry.earlier.replace(0));
        }
    }

    fn touched(&self) -> impl Iterator<Item = (usize, &Entry)> {
        let linked = |link: u32| {
            let index = (link as usize).wrapping_sub(1);
            self.entries.get(index).map(|entry| (index, entry))
        };
        std::iter::successors(linked(self.latest.get()), move |(_, entry)| linked(entry.earlier.get()))
            .take(COUNTER_INDEXES)
    }
}
