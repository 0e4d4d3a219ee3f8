//! Turns the collector's ticks into the whole microseconds that files have.
//!
//! Rounding each amount by itself would make the errors add up. So the fraction that is left over is carried to the next
//! amount of the same statement and event. A statement's sum in history is then what `pg_stat_waitaccum_statements` shows.

use foldhash::HashMap;
use waitaccum_ledger::clock::Clock;
use waitaccum_ledger::{Amount, Delta, EventKey, Origin, Statement, Ticks};

/// Beyond this many, all fractions are dropped. Each is less than a microsecond.
const MOST_TOTALS: usize = 100_000;

pub struct Rounding {
    clock: Clock,
    totals: HashMap<(Statement, EventKey), Ticks>,
}

impl Rounding {
    pub fn new(clock: Clock) -> Self {
        Self { clock, totals: HashMap::default() }
    }

    pub fn in_micros(&mut self, Delta { key, amount, has_cell }: Delta) -> Delta<u64> {
        if self.totals.len() >= MOST_TOTALS || self.totals.try_reserve(1).is_err() {
            self.totals.clear();
        }
        let mut without_memory = 0;
        let total = match self.totals.len() < self.totals.capacity() {
            true => self
                .totals
                .entry((Statement { origin: Origin::NONE, variant: 0, ..key.statement }, key.key))
                .or_default(),
            false => &mut without_memory,
        };
        let before = self.clock.wide_micros(*total);
        *total += amount.time;
        Delta {
            key,
            amount: Amount { calls: amount.calls, time: self.clock.wide_micros(*total) - before },
            has_cell,
        }
    }
}
