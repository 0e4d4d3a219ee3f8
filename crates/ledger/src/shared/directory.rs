//! Shared totals by [`EventKey`], for what no slot and no row holds: totals restored from a file, those that a slot had
//! no room for or has spilled, and those of evicted statements. All of it is lock-free.

use super::labels::Labels;
use crate::model::{
    Amount, Buckets, Charge, DoubleBuffered, Epoch, EventKey, Label, SharedAmount, Ticks, mix,
};
use crate::sync::{AcqRel, Acquire, Array, AtomicU32, AtomicU64, Relaxed, Release, sized};

const KEYS: usize = sized(16384, 4);
const EVENTS: usize = sized(1024, 4);
const TAKEN: u64 = 1 << 63;
/// A tombstone: it matches no key, and its position may be taken again.
const VACATED: u64 = u64::MAX;

/// A lock-free hash set with linear probing, which gives each key a position. Position 0 is for every key that found no room.
#[derive(Default)]
struct Positions<const N: usize> {
    count: AtomicU32,
    keys: Array<AtomicU64, N>,
}

impl<const N: usize> Positions<N> {
    /// Finds the key, or adds it if the set has fewer than `most`. Two processes that add it at once can get two positions.
    fn of(&self, key: u64, most: usize) -> Option<usize> {
        let home = (mix(key) >> 40) as usize;
        let probe = || (0..N - 1).map(move |step| 1 + (home + step) % (N - 1));
        let mut run = probe().map(|at| (at, self.keys[at].load(Acquire))).take_while(|&(_, held)| held != 0);
        if let Some((position, _)) = run.find(|&(_, held)| held == key | TAKEN) {
            return Some(position);
        }
        ((self.count.load(Relaxed) as usize) < most).then_some(())?;
        probe().find(|&position| {
            let reserve = |held| [0, VACATED].contains(&held).then_some(key | TAKEN);
            let reserved = self.keys[position].fetch_update(AcqRel, Acquire, reserve);
            reserved.inspect(|_| _ = self.count.fetch_add(1, Relaxed)).is_ok() || reserved == Err(key | TAKEN)
        })
    }

    fn vacate(&self, position: usize) {
        self.keys[position].store(VACATED, Release);
        self.count.fetch_sub(1, Relaxed);
    }

    /// Every position in use, with its key. Position 0 is given the key `overflow`.
    fn all(&self, overflow: u64) -> impl Iterator<Item = (usize, u64)> {
        let held = self.keys.iter().map(|key| key.load(Acquire)).enumerate();
        let taken = held.filter(|(_, key)| ![0, VACATED].contains(key)).map(|(at, key)| (at, key & !TAKEN));
        [(0, overflow)].into_iter().chain(taken)
    }
}

#[derive(Default)]
struct KeyEntry {
    outside_slots: SharedAmount,
    evicted: SharedAmount,
    evicted_max_ticks: AtomicU64,
    /// The most calls and microseconds that any reader has shown.
    shown: [AtomicU64; 2],
}

#[derive(Default)]
struct EventEntry {
    outside_slots: DoubleBuffered<Buckets>,
    name: AtomicU32,
}

#[derive(Default)]
pub(crate) struct Directory {
    pub labels: Labels,
    keys: Positions<KEYS>,
    events: Positions<EVENTS>,
    key_entries: Array<DoubleBuffered<KeyEntry>, KEYS>,
    event_entries: Array<EventEntry, EVENTS>,
    /// What the collector has yet to take: CPU times, and amounts that found no room in the delta table. A reset leaves these alone.
    for_history: Array<SharedAmount, KEYS>,
}

impl Directory {
    pub fn add(&self, key: EventKey, epoch: Epoch, total: Amount<Ticks>) {
        self.entry(key, epoch).outside_slots.add(total);
    }

    pub fn add_evicted(&self, key: EventKey, epoch: Epoch, charge: Charge) {
        let entry = self.entry(key, epoch);
        entry.evicted.add(charge.total);
        entry.evicted_max_ticks.fetch_max(charge.max_ticks, Relaxed);
    }

    pub fn add_for_history(&self, key: EventKey, amount: Amount<Ticks>) {
        self.for_history[self.position(key)].add(amount);
    }

    pub fn take_for_history(
        &self,
        is_wanted: fn(EventKey) -> bool,
    ) -> impl Iterator<Item = (EventKey, Amount<Ticks>)> {
        (self.keys.all(EventKey::OVERFLOW.pack()))
            .map(|(position, key)| (EventKey::unpack(key), &self.for_history[position]))
            .filter(move |(key, amount)| is_wanted(*key) && !amount.read().is_zero())
            .map(|(key, amount)| (key, amount.take()))
    }

    /// Each key, what it has outside slots, and what its evicted rows had. A key can come twice.
    pub fn totals(&self, epoch: Epoch) -> impl Iterator<Item = (EventKey, Amount<Ticks>, Charge)> {
        self.entries(epoch).map(|(_, key, entry)| {
            let evicted =
                Charge { total: entry.evicted.read(), max_ticks: entry.evicted_max_ticks.load(Relaxed) };
            (self.resolve(key), entry.outside_slots.read(), evicted)
        })
    }

    /// Notes the total that a reader has found, and gives the most that any reader has. Keys with evictable labels are not noted.
    pub fn most_shown(&self, key: EventKey, epoch: Epoch, found: Amount) -> Amount {
        let position =
            (!self.labels.is_evictable(key.process_type)).then(|| self.keys.of(key.pack(), KEYS / 2));
        let Some(position) = position.flatten() else { return found };
        let [calls, time] = &self.key_entries[position].of(epoch).shown;
        let raise = |word: &AtomicU64, value: u64| word.fetch_max(value, Relaxed).max(value);
        Amount { calls: raise(calls, found.calls), time: raise(time, found.time) }
    }

    /// The key itself, or that of the generic `background worker` if its label is stale.
    pub fn resolve(&self, key: EventKey) -> EventKey {
        EventKey { process_type: self.labels.resolve(key.process_type), ..key }
    }

    /// Moves the totals of a stale label to the generic `background worker`. No reader may be running.
    pub fn forget(&self, stale: Label, epoch: Epoch) {
        for (position, key, entry) in self.entries(epoch).filter(|(_, key, _)| key.process_type == stale) {
            self.add(key, epoch, entry.outside_slots.take());
            let max_ticks = entry.evicted_max_ticks.swap(0, Relaxed);
            self.add_evicted(key, epoch, Charge { total: entry.evicted.take(), max_ticks });
            self.add_for_history(key, self.for_history[position].take());
            self.keys.vacate(position);
        }
    }

    pub fn buckets(&self, event: u32, epoch: Epoch) -> &Buckets {
        self.event_entries[self.events.of(event.into(), EVENTS).unwrap_or(0)].outside_slots.of(epoch)
    }

    pub fn all_buckets(&self, epoch: Epoch) -> impl Iterator<Item = (u32, &Buckets)> {
        (self.events.all(EventKey::OVERFLOW.event.into())).map(move |(position, event)| {
            (event as u32, self.event_entries[position].outside_slots.of(epoch))
        })
    }

    pub fn set_name(&self, event: u32, name: Label) {
        if let Some(position) = self.events.of(event.into(), EVENTS) {
            self.event_entries[position].name.store(name.0, Release);
        }
    }

    pub fn name(&self, event: u32) -> Label {
        self.events
            .of(event.into(), 0)
            .map_or(Label::NONE, |at| Label(self.event_entries[at].name.load(Acquire)))
    }

    /// Clears the copies that `epoch` is about to use, also at vacated positions.
    pub fn clear(&self, epoch: Epoch) {
        let positions =
            self.keys.keys.iter().enumerate().filter(|(at, key)| *at == 0 || key.load(Relaxed) != 0);
        for entry in positions.map(|(position, _)| self.key_entries[position].of(epoch)) {
            entry.outside_slots.clear();
            entry.evicted.clear();
            entry.shown.iter().chain([&entry.evicted_max_ticks]).for_each(|word| word.store(0, Relaxed));
        }
        for (_, buckets) in self.all_buckets(epoch) {
            buckets.iter().for_each(|bucket| bucket.store(0, Relaxed));
        }
    }

    fn entry(&self, key: EventKey, epoch: Epoch) -> &KeyEntry {
        self.key_entries[self.position(key)].of(epoch)
    }

    /// Keys with evictable labels may fill only three quarters of the table, so that the others always find room.
    fn position(&self, key: EventKey) -> usize {
        let key = self.resolve(key);
        let position = match self.labels.is_evictable(key.process_type) {
            true => (self.keys.of(key.pack(), KEYS * 3 / 4))
                .or_else(|| self.keys.of(EventKey { process_type: Label::GENERIC, ..key }.pack(), KEYS)),
            false => self.keys.of(key.pack(), KEYS),
        };
        position.unwrap_or(0)
    }

    fn entries(&self, epoch: Epoch) -> impl Iterator<Item = (usize, EventKey, &KeyEntry)> {
        (self.keys.all(EventKey::OVERFLOW.pack())).map(move |(position, key)| {
            (position, EventKey::unpack(key), self.key_entries[position].of(epoch))
        })
    }
}
