//! Turns the collector's ticks into the whole microseconds that files have.
//!
//! Rounding each amount by itself would make the errors add up. So the fraction that is left over is carried to the next
//! amount of the same statement and event. A statement's sum in history is then what `pg_stat_waitaccum_statements` shows.

use std::hash::BuildHasher;

use foldhash::HashMap;
use waitaccum_ledger::clock::Clock;
use waitaccum_ledger::{Amount, Delta, Origin, Statement, Ticks};

/// Beyond this many, all fractions are dropped. Each is less than a microsecond.
const MOST_TOTALS: usize = 100_000;

pub struct Rounding {
    clock: Clock,
    /// In ticks, by a hash of the statement and the event. A collision would only move a fraction to the other.
    totals: HashMap<u64, u64>,
}

impl Rounding {
    pub fn new(clock: Clock) -> Self {
        Self { clock, totals: HashMap::default() }
    }

    pub fn in_micros(&mut self, Delta { key, amount, has_cell }: Delta) -> Delta<u64> {
        if self.totals.len() >= MOST_TOTALS || self.totals.try_reserve(1).is_err() {
            self.totals.clear();
        }
        let hash = self
            .totals
            .hasher()
            .hash_one((Statement { origin: Origin::NONE, variant: 0, ..key.statement }, key.key));
        let mut without_memory = 0;
        let total = match self.totals.len() < self.totals.capacity() {
            true => self.totals.entry(hash).or_default(),
            false => &mut without_memory,
        };
        let (before, after) = (Ticks::from(*total), Ticks::from(*total) + amount.time);
        *total = after.try_into().unwrap_or(0);
        let time = self.clock.wide_micros(after) - self.clock.wide_micros(before);
        Delta { key, amount: Amount { calls: amount.calls, time }, has_cell }
    }
}
