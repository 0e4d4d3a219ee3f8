//! Adding up the slots.

use std::collections::BTreeMap;
use std::ptr;

use crate::amount::{Amount, Ticks};
use crate::epoch::Epoch;
use crate::histogram::Histogram;
use crate::key::{Key, NOT_WAITING, Statement};
use crate::ledger::Ledger;
use crate::slot::{Owner, Slot};
use crate::sync::{Acquire, AtomicU32, Patience, Relaxed, Release, SeqCst, fence};

/// One live process's waits, since its start or the last reset.
pub struct ProcessWaits {
    pub slot: usize,
    pub owner: Owner,
    pub events: BTreeMap<u32, Amount>,
    /// The timed wait in progress, and its age in microseconds.
    pub waiting: Option<(u32, u64)>,
}

/// Keeps writers from moving amounts out of their slots.
pub(crate) struct Announcement<'a> {
    readers: &'a AtomicU32,
    /// Their writers were stopped in mid-move.
    stopped: Vec<&'a Slot>,
}

impl Drop for Announcement<'_> {
    fn drop(&mut self) {
        self.readers.fetch_sub(1, Release);
    }
}

impl Ledger<'_> {
    /// Everything since the last reset, waits in progress included.
    pub fn totals(&self) -> Vec<(Key, Amount)> {
        self.within_one_epoch(|epoch| {
            let mut patience = Patience::new();
            let (announcement, now) = (self.announce(&mut patience), self.clock.now());
            let directory = &self.header.directory;
            let mut sums: BTreeMap<u64, Amount<Ticks>> = BTreeMap::new();
            let mut add = |key: Key, total| *sums.entry(directory.resolve(key).pack()).or_default() += total;
            for slot in self
                .used_slots()
                .filter(|slot| !announcement.stopped.iter().any(|&stopped| ptr::eq(stopped, *slot)))
            {
                slot.observe(now, &mut patience);
                slot.read(epoch, false, &mut add);
            }
            directory.totals(epoch).for_each(|(key, total, _)| add(key, total));
            let amounts = sums.into_iter().map(|(key, total)| {
                let (key, found) = (Key::unpack(key), self.amount(total));
                let most =
                    if self.epoch() == epoch { directory.most_shown(key, epoch, found) } else { found };
                (key, if announcement.stopped.is_empty() { found } else { most })
            });
            amounts.filter(|(_, amount)| !amount.is_zero()).collect()
        })
    }

    pub fn processes(&self) -> Vec<ProcessWaits> {
        self.within_one_epoch(|epoch| {
            let (now, mut patience) = (self.clock.now(), Patience::new());
            let read = |(index, slot): (usize, &Slot)| {
                let owner = slot.owner()?;
                let wait = slot.observe(now, &mut patience).and_then(|running| running.wait);
                let waiting = wait.map(|wait| (wait.key.event, self.clock.micros(wait.ticks(now))));
                let mut events: BTreeMap<u32, Amount> =
                    waiting.iter().map(|&(event, _)| (event, Amount::default())).collect();
                slot.read(epoch, true, |key, total| {
                    if key.event != NOT_WAITING && !total.is_zero() {
                        *events.entry(key.event).or_default() += self.amount(total);
                    }
                });
                fence(Acquire);
                (slot.owner() == Some(owner)).then_some(ProcessWaits { slot: index, owner, events, waiting })
            };
            self.slots.iter().enumerate().filter_map(read).collect()
        })
    }

    pub fn histograms(&self) -> BTreeMap<u32, Histogram> {
        self.within_one_epoch(|epoch| {
            let _announcement = self.announce(&mut Patience::new());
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

    /// The statement for which the process `pid` has started parallel workers. It never waits.
    pub fn statement_led_by(&self, pid: u32) -> Option<Statement> {
        self.slot_of(pid).map(Slot::led)
    }

    /// Also waits for the moves that have begun.
    pub(crate) fn announce(&self, patience: &mut Patience) -> Announcement<'_> {
        self.header.readers.fetch_add(1, Relaxed);
        fence(SeqCst);
        let stopped =
            self.used_slots().filter(|slot| patience.retry(|| (!slot.is_moving()).then_some(())).is_none());
        Announcement { readers: &self.header.readers, stopped: stopped.collect() }
    }

    pub(crate) fn amount(&self, total: Amount<Ticks>) -> Amount {
        Amount { calls: total.calls, time: self.clock.wide_micros(total.time) }
    }

    fn used_slots(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(|slot| !slot.is_unused())
    }

    /// A reading that a reset cuts through is taken again. If resets keep coming, the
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
