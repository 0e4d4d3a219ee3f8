//! A slot's histograms, one for each event that it has seen lately.

use crate::model::{Buckets, bucket_of};
use crate::sync::{Array, AtomicU32, Relaxed, prefetch, sized};

pub(crate) const HISTOGRAMS: usize = sized(32, 1);
/// The first histograms lie on or next to a page that every statement touches anyway. They keep their events for good.
const PINNED_HISTOGRAMS: usize = sized(2, 0);

#[derive(Default)]
#[repr(C)]
pub(crate) struct Histograms {
    /// The event of each histogram, or 0 if it is free.
    events: Array<AtomicU32, HISTOGRAMS>,
    buckets: Array<Buckets, HISTOGRAMS>,
}

impl Histograms {
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&Buckets> {
        self.buckets.get(index)
    }

    /// Only the buckets around a tenth of a millisecond, in the first histogram.
    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch(&self.buckets[0][bucket_of(100)]);
    }

    /// The index of the histogram for `event`, which is [`HISTOGRAMS`] if all are taken.
    pub fn find_or_add(&self, event: u32) -> usize {
        let position = self.events.iter().position(|held| [0, event].contains(&held.load(Relaxed)));
        position.inspect(|&position| self.events[position].store(event, Relaxed)).unwrap_or(HISTOGRAMS)
    }

    pub fn in_use(&self) -> impl Iterator<Item = (u32, &Buckets)> {
        let events = self.events.iter().map(|event| event.load(Relaxed));
        events.take_while(|&event| event != 0).zip(self.buckets.iter())
    }

    /// Empties them all, passing on each event, bucket and count. No cell may refer to one, and no reader may be running.
    pub fn spill(&self, mut receive: impl FnMut(u32, usize, u64)) {
        for (event, buckets) in self.in_use() {
            let counts = buckets.iter().enumerate().filter(|(_, count)| count.load(Relaxed) != 0);
            counts.for_each(|(bucket, count)| receive(event, bucket, count.swap(0, Relaxed)));
        }
        self.events.iter().skip(PINNED_HISTOGRAMS).for_each(|event| event.store(0, Relaxed));
    }
}
