//! The views that add up slots: totals by key, totals by process, and histograms.

use std::collections::BTreeMap;
use std::ptr;

use super::unflushed::{Unflushed, read_unflushed, read_without};
use crate::ledger::Ledger;
use crate::model::{Amount, Epoch, EventKey, Histogram, NOT_WAITING, Ticks};
use crate::slot::{COUNTERS, Owner, Slot};
use crate::sync::{Acquire, AtomicU32, Relaxed, Release, RetryBudget, SeqCst, fence};

/// One live process's waits, since its start or the last reset.
pub struct ProcessWaits {
    pub slot: usize,
    pub owner: Owner,
    pub events: BTreeMap<u32, Amount>,
    /// The timed wait in progress, and its age in microseconds.
    pub waiting: Option<(u32, u64)>,
}

/// While this exists, no recorder spills totals to the directory.
struct Registration<'a> {
    readers: &'a AtomicU32,
    /// The slots whose recorders were stopped while they were doing so.
    stopped: Vec<&'a Slot>,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.readers.fetch_sub(1, Release);
    }
}

/// A counter of a slot, with what its cells hold for it.
struct CounterReading {
    key: EventKey,
    total: Amount<Ticks>,
    inherited: Amount<Ticks>,
}

impl Ledger<'_> {
    /// Everything since the last reset, waits in progress included.
    pub fn totals(&self) -> Vec<(EventKey, Amount)> {
        self.within_one_epoch(|epoch| {
            let (directory, mut retries) = (&self.header.directory, RetryBudget::new());
            let (registration, now) = (self.register(&mut retries), self.clock.now());
            let mut sums: BTreeMap<u64, Amount<Ticks>> = BTreeMap::new();
            let mut add =
                |key: EventKey, total| *sums.entry(directory.resolve(key).pack()).or_default() += total;
            let (mut parts, mut without_counter) = (Vec::new(), Vec::new());
            let is_stopped = |slot: &Slot| registration.stopped.iter().any(|&stopped| ptr::eq(stopped, slot));
            for slot in self.used_slots().filter(|slot| !is_stopped(slot)) {
                read_unflushed(slot, (epoch, now), &mut retries, &mut parts);
                for counter in read_counters(slot, epoch, &mut parts, &mut retries) {
                    add(counter.key, counter.total);
                }
                without_counter.extend(parts.iter().filter(|part| part.counter >= COUNTERS));
            }
            let outside_slots =
                read_without(&mut without_counter, &mut retries, || Vec::from_iter(directory.totals(epoch)));
            outside_slots.into_iter().for_each(|(key, total, _)| add(key, total));
            without_counter.iter().for_each(|part| add(part.key, part.charge.total));
            let amounts = sums.into_iter().map(|(key, total)| {
                let (key, found) = (EventKey::unpack(key), self.clock.in_micros(total));
                let most =
                    if self.epoch() == epoch { directory.most_shown(key, epoch, found) } else { found };
                // A stopped recorder may be hiding an amount that an earlier reader has shown.
                (key, if retries.has_run_out() { most } else { found })
            });
            amounts.filter(|(_, amount)| !amount.is_zero()).collect()
        })
    }

    pub fn processes(&self) -> Vec<ProcessWaits> {
        self.within_one_epoch(|epoch| {
            let (now, mut retries, mut parts) = (self.clock.now(), RetryBudget::new(), Vec::new());
            let read = |(index, slot)| {
                let owner = Slot::owner(slot)?;
                let state = read_unflushed(slot, (epoch, now), &mut retries, &mut parts);
                let waiting = state
                    .and_then(|state| Some((state.key?.event, self.clock.micros(state.wait?.ticks(now)))));
                let mut events: BTreeMap<u32, Amount> =
                    waiting.iter().map(|&(event, _)| (event, Amount::default())).collect();
                for CounterReading { key, total, inherited } in
                    read_counters(slot, epoch, &mut parts, &mut retries)
                {
                    let own = total.saturating_sub(inherited);
                    if key.event != NOT_WAITING && !own.is_zero() {
                        *events.entry(key.event).or_default() += self.clock.in_micros(own);
                    }
                }
                fence(Acquire);
                (slot.owner() == Some(owner)).then_some(ProcessWaits { slot: index, owner, events, waiting })
            };
            self.slots.iter().enumerate().filter_map(read).collect()
        })
    }

    pub fn histograms(&self) -> BTreeMap<u32, Histogram> {
        self.within_one_epoch(|epoch| {
            let _registration = self.register(&mut RetryBudget::new());
            let mut sums: BTreeMap<u32, Histogram> = BTreeMap::new();
            let current = self.used_slots().filter(|slot| slot.epoch() == epoch);
            for (event, buckets) in current
                .flat_map(|slot| slot.histograms.in_use())
                .chain(self.header.directory.all_buckets(epoch))
            {
                let sum = sums.entry(event).or_default();
                sum.iter_mut().zip(buckets.iter()).for_each(|(sum, bucket)| *sum += bucket.load(Relaxed));
            }
            sums.retain(|_, buckets| buckets.iter().any(|&calls| calls != 0));
            sums
        })
    }

    /// Keeps recorders from spilling, and waits for those that have already begun.
    fn register(&self, retries: &mut RetryBudget) -> Registration<'_> {
        self.header.readers.fetch_add(1, Relaxed);
        fence(SeqCst);
        let stopped =
            self.used_slots().filter(|slot| retries.retry(|| (!slot.is_spilling()).then_some(())).is_none());
        Registration { readers: &self.header.readers, stopped: stopped.collect() }
    }

    /// A reading that a reset interrupts is taken again. If resets keep coming, the
    /// answer is the one that was true at the last of them: nothing.
    fn within_one_epoch<T: Default>(&self, mut read: impl FnMut(Epoch) -> T) -> T {
        let attempt = |_| {
            let epoch = self.epoch();
            let reading = read(epoch);
            fence(Acquire);
            (self.epoch() == epoch).then_some(reading)
        };
        (0..3).find_map(attempt).unwrap_or_default()
    }
}

fn read_counters(
    slot: &Slot,
    epoch: Epoch,
    parts: &mut Vec<Unflushed>,
    retries: &mut RetryBudget,
) -> Vec<CounterReading> {
    let mut counters: Vec<_> = read_without(parts, retries, || {
        let is_current = slot.epoch() == epoch;
        let readings = slot.counters.in_use().enumerate().map(|(index, counter)| {
            let total = if is_current { counter.total() } else { Amount::default() };
            let inherited = if is_current { slot.counters.inherited(index, total) } else { total };
            CounterReading { key: counter.key(), total, inherited }
        });
        readings.collect()
    });
    for part in parts {
        if let Some(counter) = counters.get_mut(part.counter) {
            counter.total += part.charge.total;
        }
    }
    counters
}
