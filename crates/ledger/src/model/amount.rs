//! How often, and how long.

use std::num::Saturating;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};

use crate::sync::{AtomicU64, Relaxed};

pub type Micros = u64;
/// Summed over a thousand processes, ticks outgrow 64 bits within months.
pub type Ticks = u128;

/// A count and a time. Shared memory keeps the time in ticks of the clock, and users see microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount<Time = Micros> {
    pub calls: u64,
    pub time: Time,
}

impl<Time> Amount<Time> {
    /// A value that is not added up: `+=` keeps the greater of two. It has no calls.
    #[inline(always)]
    pub const fn greatest(time: Time) -> Self {
        Self { calls: u64::MAX, time }
    }

    #[inline(always)]
    pub fn is_greatest(&self) -> bool {
        self.calls == u64::MAX
    }
}

impl<Time: Default + PartialEq> Amount<Time> {
    pub fn is_zero(self) -> bool {
        self == Self::default()
    }
}

impl<Time> Amount<Time>
where
    Saturating<Time>: Sub<Output = Saturating<Time>>,
{
    pub fn saturating_sub(self, other: Self) -> Self {
        Self {
            calls: self.calls.saturating_sub(other.calls),
            time: (Saturating(self.time) - Saturating(other.time)).0,
        }
    }
}

impl Amount<Ticks> {
    #[inline(always)]
    pub(crate) fn of_ticks(calls: u64, ticks: u64) -> Self {
        Self { calls, time: ticks.into() }
    }
}

impl<Time: Copy + Ord> AddAssign for Amount<Time>
where
    Saturating<Time>: Add<Output = Saturating<Time>>,
{
    fn add_assign(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.time = match other.is_greatest() {
            true => self.time.max(other.time),
            false => (Saturating(self.time) + Saturating(other.time)).0,
        };
    }
}

/// An amount with its longest single wait, which is what a statement's row holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Charge {
    pub total: Amount<Ticks>,
    pub max_ticks: u64,
}

impl Charge {
    pub fn single(calls: u64, ticks: u64) -> Self {
        Self { total: Amount::of_ticks(calls, ticks), max_ticks: ticks }
    }

    pub fn merge(&mut self, other: Self) {
        self.total += other.total;
        self.max_ticks = self.max_ticks.max(other.max_ticks);
    }
}

/// An amount in shared memory that has one writer at a time.
#[derive(Default)]
pub(crate) struct StoredAmount {
    pub calls: AtomicU64,
    pub ticks: AtomicU64,
}

impl StoredAmount {
    #[inline]
    pub fn get(&self) -> Amount<Ticks> {
        Amount::of_ticks(self.calls.load(Relaxed), self.ticks.load(Relaxed))
    }

    #[inline]
    pub fn set(&self, amount: Amount<Ticks>) {
        self.calls.store(amount.calls, Relaxed);
        self.ticks.store(amount.time as u64, Relaxed);
    }
}

const LOW_BITS: u32 = 16;

/// An amount that any process may add to. Each word only grows, so any mix of old and new
/// words that a reader sees lies between the old total and the new.
#[derive(Default)]
pub(crate) struct SharedAmount {
    calls: AtomicU64,
    high_ticks: AtomicU64,
    low_ticks: AtomicU64,
}

impl SharedAmount {
    pub fn add(&self, total: Amount<Ticks>) {
        let parts = [total.calls, (total.time >> LOW_BITS) as u64, total.time as u64 & ((1 << LOW_BITS) - 1)];
        for (word, part) in self.words().into_iter().zip(parts).filter(|&(_, part)| part != 0) {
            word.fetch_add(part, Relaxed);
        }
    }

    pub fn read(&self) -> Amount<Ticks> {
        Self::join(self.words().map(|word| word.load(Relaxed)))
    }

    pub fn take(&self) -> Amount<Ticks> {
        Self::join(self.words().map(|word| word.swap(0, Relaxed)))
    }

    pub fn clear(&self) {
        self.words().into_iter().for_each(|word| word.store(0, Relaxed));
    }

    fn join([calls, high, low]: [u64; 3]) -> Amount<Ticks> {
        Amount { calls, time: (u128::from(high) << LOW_BITS) + u128::from(low) }
    }

    fn words(&self) -> [&AtomicU64; 3] {
        [&self.calls, &self.high_ticks, &self.low_ticks]
    }
}
