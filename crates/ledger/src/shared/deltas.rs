//! The delta table: amounts on their way to history from cells that have been given to another key.
//!
//! It is a hash table by [`HistoryKey`], so repeats merge, and its size bounds the number of different keys between two
//! visits of the history worker rather than the rate of waits. The worker empties it at each visit.
//!
//! Each bucket has a lock that writers only try. One that does not get it goes on to the next bucket, so a key can
//! be in the table twice, and nobody ever waits. The same holds if a signal handler makes a writer exit with a lock: that one
//! bucket is then out of use until the server restarts.

use arrayvec::ArrayVec;

use crate::model::{Amount, Cause, EventKey, HistoryKey, Plan, Statement, StoredAmount, Ticks, mix};
use crate::sync::{Acquire, Array, AtomicU32, AtomicU64, Relaxed, Release, RetryBudget, prefetch, sized};

const WAYS: usize = sized(8, 4);
const TRIED_BUCKETS: usize = sized(6, 1);
const SAMPLED_BUCKETS: usize = sized(256, 1);
const BUCKETS_READ_AHEAD: usize = 64;
const KEY_WORDS: usize = 8;

/// Kept apart from its entries, so that emptying a table that has few reads few pages.
#[derive(Default)]
struct Bucket {
    is_locked: AtomicU32,
    used: AtomicU32,
    /// One byte of each entry's hash.
    fingerprints: AtomicU64,
}

#[derive(Default)]
struct Entry {
    key: Array<AtomicU64, KEY_WORDS>,
    amount: StoredAmount,
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct DeltaTable<const BUCKETS: usize> {
    overflows: AtomicU64,
    dropped: AtomicU64,
    buckets: Array<Bucket, BUCKETS>,
    deltas: Array<Array<Entry, WAYS>, BUCKETS>,
}

impl<const BUCKETS: usize> DeltaTable<BUCKETS> {
    /// If there is no room for the key, the amount loses its origin, and then its cause and its plan too. Part of the table
    /// is reserved for such keys. False if there is no room even so.
    #[inline]
    pub fn add(&self, key: HistoryKey, amount: Amount<Ticks>) -> bool {
        self.try_add(key, amount, WAYS - 1) || self.add_coarsely(key, amount)
    }

    /// For a table of measures. If there is no room even without the origin, the amount is only counted as dropped.
    #[inline]
    pub fn add_or_drop(&self, key: HistoryKey, amount: Amount<Ticks>) {
        if !self.add(key, amount) {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    pub fn take_dropped(&self) -> u64 {
        self.dropped.swap(0, Relaxed)
    }

    #[cold]
    fn add_coarsely(&self, key: HistoryKey, amount: Amount<Ticks>) -> bool {
        self.overflows.fetch_add(1, Relaxed);
        let coarser = key.without_origin();
        self.try_add(coarser, amount, WAYS)
            || self.try_add(
                HistoryKey { cause: key.cause.unknown(), plan: Plan::NONE, ..coarser },
                amount,
                WAYS,
            )
    }

    /// A new entry is made only in a bucket that has fewer than `ways`.
    #[unsafe(link_section = ".text.hot.last")]
    fn try_add(&self, key: HistoryKey, amount: Amount<Ticks>, ways: usize) -> bool {
        let words = pack(key);
        let hash = words.into_iter().fold(0, |hash: u64, word| mix(hash.rotate_left(29) ^ word));
        let (home, fingerprint) = ((hash >> 40) as usize, (hash >> 32) as u8);
        prefetch(&self.deltas[home % BUCKETS]);
        let add = |bucket: &Bucket, deltas: &[Entry; WAYS]| {
            let (used, fingerprints) =
                (bucket.used.load(Relaxed) as usize, bucket.fingerprints.load(Relaxed));
            let is_same =
                |delta: &&Entry| delta.key.iter().zip(words).all(|(word, key)| word.load(Relaxed) == key);
            let mut candidates = bytes_like(fingerprints, fingerprint).take_while(|&way| way < used);
            if let Some(delta) = candidates.find_map(|way| deltas.get(way).filter(is_same)) {
                let mut sum = delta.amount.get();
                sum += amount;
                delta.amount.set(sum);
                return true;
            }
            let Some(fresh) = deltas.get(used).filter(|_| used < ways) else { return false };
            fresh.key.iter().zip(words).for_each(|(word, key)| word.store(key, Relaxed));
            fresh.amount.set(amount);
            let earlier = fingerprints & !(u64::MAX << (8 * used));
            bucket.fingerprints.store(earlier | u64::from(fingerprint) << (8 * used), Relaxed);
            bucket.used.store(used as u32 + 1, Relaxed);
            true
        };
        (0..TRIED_BUCKETS).any(|step| self.try_locked((home + step) % BUCKETS, add) == Some(true))
    }

    /// Empties the table. A bucket whose writer has been stopped with the lock is left for the next call.
    pub fn drain(&self, retries: &mut RetryBudget, mut visit: impl FnMut(HistoryKey, Amount<Ticks>)) {
        let take = |bucket: &Bucket, deltas: &[Entry; WAYS]| -> ArrayVec<_, WAYS> {
            let read = |delta: &Entry| {
                (unpack(delta.key.each_ref().map(|word| word.load(Relaxed))), delta.amount.get())
            };
            deltas.iter().take(bucket.used.swap(0, Relaxed) as usize).map(read).collect()
        };
        let used = |index: usize| self.buckets[index].used.load(Relaxed) as usize;
        for first in (0..BUCKETS).step_by(BUCKETS_READ_AHEAD) {
            let batch = first..BUCKETS.min(first + BUCKETS_READ_AHEAD);
            // Other cores have written the entries. Under the locks, each miss in the cache would wait for the one before it.
            for delta in batch.clone().flat_map(|index| self.deltas[index].iter().take(used(index))) {
                prefetch(&delta.key);
                prefetch(&delta.amount.ticks);
            }
            for index in batch.filter(|&index| used(index) != 0) {
                for (key, amount) in retries.retry(|| self.try_locked(index, take)).unwrap_or_default() {
                    visit(key, amount);
                }
            }
        }
    }

    /// How many amounts have lost part of their key since the last call.
    pub fn take_overflows(&self) -> u64 {
        self.overflows.swap(0, Relaxed)
    }

    /// Whether more than one in `parts` of its entries is in use, judging by a sample.
    pub fn is_filling(&self, parts: usize) -> bool {
        let used = self.buckets.iter().take(SAMPLED_BUCKETS).map(|bucket| bucket.used.load(Relaxed) as usize);
        used.sum::<usize>() * parts > SAMPLED_BUCKETS * WAYS
    }

    #[inline(always)]
    fn try_locked<R>(&self, index: usize, work: impl FnOnce(&Bucket, &[Entry; WAYS]) -> R) -> Option<R> {
        let bucket = &self.buckets[index];
        bucket.is_locked.compare_exchange(0, 1, Acquire, Relaxed).is_ok().then(|| {
            let result = work(bucket, &self.deltas[index]);
            bucket.is_locked.store(0, Release);
            result
        })
    }
}

/// The positions of the bytes of `word` that equal `byte`, and perhaps of a few more, from the lowest up.
#[inline(always)]
fn bytes_like(word: u64, byte: u8) -> impl Iterator<Item = usize> {
    const ONES: u64 = u64::MAX / 255;
    let differences = word ^ (ONES * u64::from(byte));
    let mut found = differences.wrapping_sub(ONES) & !differences & ONES << 7;
    std::iter::from_fn(move || {
        let position = (found != 0).then(|| found.trailing_zeros() as usize / 8)?;
        found &= found - 1;
        Some(position)
    })
}

/// Only the collector makes keys that are `pending`, so those are never in the table.
#[inline]
fn pack(HistoryKey { key, statement, cause, plan, .. }: HistoryKey) -> [u64; KEY_WORDS] {
    let [id, top, owner, origin, kind] = statement.words();
    [id, top, owner, origin, kind, key.pack(), cause.0, plan.0]
}

fn unpack([statement @ .., key, cause, plan]: [u64; KEY_WORDS]) -> HistoryKey {
    let (key, statement) = (EventKey::unpack(key), Statement::from_words(statement));
    HistoryKey { key, statement, cause: Cause(cause), plan: Plan(plan), pending: 0 }
}
