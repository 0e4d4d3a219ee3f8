//! The waits of a leader's parallel workers, for the profile of its execution.

use crate::model::{Amount, EventKey, PROFILE_EVENTS, SharedAmount, Ticks};
use crate::sync::{Array, AtomicU32, AtomicU64, Relaxed};

#[derive(Default)]
struct EventTotal {
    event: AtomicU32,
    amount: SharedAmount,
}

/// Parallel workers add their profiles here as they exit. The leader waits for that
/// before it goes on, which orders their writes before its reads.
#[derive(Default)]
#[repr(C)]
pub(crate) struct WorkerWaits {
    ticks: AtomicU64,
    entries: Array<EventTotal, PROFILE_EVENTS>,
}

impl WorkerWaits {
    pub fn add(&self, event: u32, amount: Amount<Ticks>) {
        let [own @ .., last] = &*self.entries;
        let reserve = |entry: &EventTotal, event: u32| {
            entry
                .event
                .compare_exchange(0, event, Relaxed, Relaxed)
                .map_or_else(|held| held == event, |_| true)
        };
        let entry = own.iter().find(|entry| reserve(entry, event)).unwrap_or_else(|| {
            reserve(last, EventKey::OVERFLOW.event);
            last
        });
        entry.amount.add(amount);
        self.ticks.fetch_add(amount.time as u64, Relaxed);
    }

    pub fn has_any(&self) -> bool {
        self.entries[0].event.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn ticks(&self) -> u64 {
        self.ticks.load(Relaxed)
    }

    pub fn entries(&self) -> impl Iterator<Item = (u32, Amount<Ticks>)> {
        (self.entries.iter())
            .map(|entry| (entry.event.load(Relaxed), entry.amount.read()))
            .take_while(|&(event, ..)| event != 0)
    }

    #[cold]
    pub fn clear(&self) {
        self.ticks.store(0, Relaxed);
        for entry in self.entries.iter() {
            entry.event.store(0, Relaxed);
            entry.amount.clear();
        }
    }
}
