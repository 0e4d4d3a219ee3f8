//! What rows have been given since history last looked, by origin and cause.
//!
//! Clients can invent origins without end, so those are kept out of the rows, where they would evict statements.
//! What finds no room here is still in its row, and history shows it as the statement's remainder.
//!
//! Each bucket has a lock that is only ever tried. A writer that does not get one goes on to the next bucket.

use std::collections::TryReserveError;

use crate::amount::{Amount, Ticks};
use crate::key::{Cause, Detail, Origin, mix};
use crate::rows::RowId;
use crate::sync::{Acquire, Array, AtomicU32, AtomicU64, Patience, Relaxed, Release, bump, sized};

const BUCKETS: usize = sized(4096, 1);
const WAYS: usize = sized(6, 1);
const TRIED_BUCKETS: usize = sized(4, 1);
const SAMPLED_BUCKETS: usize = sized(64, 1);

#[derive(Default)]
struct Entry {
    key: Array<AtomicU64, 3>,
    calls: AtomicU64,
    ticks: AtomicU64,
}

#[derive(Default)]
#[repr(C, align(64))]
struct Bucket {
    is_locked: AtomicU32,
    used: AtomicU32,
    entries: Array<Entry, WAYS>,
}

impl Bucket {
    /// `change` is given the entries that are in use.
    fn try_with<R>(&self, change: impl FnOnce(&[Entry]) -> R) -> Option<R> {
        (self.is_locked.swap(1, Acquire) == 0).then(|| {
            let result = change(&self.entries[..(self.used.load(Relaxed) as usize).min(WAYS)]);
            self.is_locked.store(0, Release);
            result
        })
    }

    fn add(&self, key: [u64; 3], amount: Amount<Ticks>) -> Option<()> {
        self.try_with(|used| {
            let is_same =
                |entry: &&Entry| entry.key.iter().zip(key).all(|(word, key)| word.load(Relaxed) == key);
            let entry = used.iter().find(is_same).or_else(|| {
                let fresh = self.entries.get(used.len())?;
                fresh.key.iter().zip(key).for_each(|(word, key)| word.store(key, Relaxed));
                [&fresh.calls, &fresh.ticks].into_iter().for_each(|word| word.store(0, Relaxed));
                self.used.store(used.len() as u32 + 1, Relaxed);
                Some(fresh)
            })?;
            bump(&entry.calls, amount.calls);
            bump(&entry.ticks, amount.time as u64);
            Some(())
        })?
    }
}

#[derive(Default)]
pub(crate) struct Breakdown {
    has_overflowed: AtomicU32,
    buckets: Array<Bucket, BUCKETS>,
}

impl Breakdown {
    pub fn add(&self, row: RowId, (origin, cause): Detail, amount: Amount<Ticks>) {
        if amount.is_zero() {
            return;
        }
        let key = [(row.index as u64) << 32 | u64::from(row.incarnation), origin.0, cause.0];
        let home = (mix(mix(key[0]) ^ key[1] ^ key[2]) >> 32) as usize;
        let added =
            (0..TRIED_BUCKETS).find_map(|step| self.buckets[(home + step) % BUCKETS].add(key, amount));
        if added.is_none() && self.has_overflowed.load(Relaxed) == 0 {
            self.has_overflowed.store(1, Relaxed);
        }
    }

    /// For one reader only. A bucket that stays in use is left for the next time.
    pub fn drain(
        &self,
        drained: &mut Vec<(RowId, Detail, Amount<Ticks>)>,
        patience: &mut Patience,
    ) -> Result<(), TryReserveError> {
        for bucket in self.buckets.iter().filter(|bucket| bucket.used.load(Relaxed) != 0) {
            drained.try_reserve(WAYS)?;
            patience.retry(|| {
                bucket.try_with(|used| {
                    drained.extend(used.iter().map(|entry| {
                        let [row, origin, cause] = entry.key.each_ref().map(|word| word.load(Relaxed));
                        (
                            RowId { index: (row >> 32) as usize, incarnation: row as u32 },
                            (Origin(origin), Cause(cause)),
                            Amount::of_ticks(entry.calls.load(Relaxed), entry.ticks.load(Relaxed)),
                        )
                    }));
                    bucket.used.store(0, Relaxed);
                })
            });
        }
        Ok(())
    }

    /// Whether anything has found no room since the last call.
    pub fn take_overflow(&self) -> bool {
        self.has_overflowed.swap(0, Relaxed) != 0
    }

    pub fn is_filling(&self) -> bool {
        let used = self.buckets.iter().take(SAMPLED_BUCKETS).map(|bucket| bucket.used.load(Relaxed) as usize);
        used.sum::<usize>() * 4 > SAMPLED_BUCKETS * WAYS
    }
}
