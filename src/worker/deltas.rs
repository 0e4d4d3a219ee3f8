//! Deltas that have been collected and have not got their names yet, added up by key.

use std::collections::BTreeMap;

use foldhash::HashMap;
use waitaccum_ledger::{Amount, Delta, HistoryKey};

#[derive(Default)]
pub struct Deltas {
    /// Each with whether its key had a cell, and so may go on growing.
    sums: HashMap<HistoryKey, (Amount, bool)>,
    /// What there was no memory for, by wait event. So each event's total stays whole.
    remainders: BTreeMap<HistoryKey, Amount>,
}

impl Deltas {
    pub fn add(&mut self, Delta { key, amount, has_cell }: Delta<u64>) {
        if amount.is_zero() {
        } else if let Some((sum, had_cell)) = self.sums.get_mut(&key) {
            *sum += amount;
            *had_cell |= has_cell;
        } else if self.sums.try_reserve(1).is_ok() {
            self.sums.insert(key, (amount, has_cell));
        } else {
            let remainder = HistoryKey { cause: key.cause.unknown(), ..HistoryKey::remainder(key.key) };
            *self.remainders.entry(remainder).or_default() += amount;
        }
    }

    pub fn len(&self) -> usize {
        self.sums.len()
    }

    pub fn has_been_short_of_memory(&self) -> bool {
        !self.remainders.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Delta<u64>> {
        let sums = self.sums.iter().map(|(&key, &(amount, has_cell))| Delta { key, amount, has_cell });
        sums.chain(self.remainders.iter().map(|(&key, &amount)| Delta { key, amount, has_cell: false }))
    }

    /// Keeps about as much memory as was in use, because the next deltas are likely to need that again.
    pub fn clear(&mut self) {
        let used = self.len();
        self.remainders.clear();
        self.sums.clear();
        if self.sums.capacity() > 4 * used {
            self.sums = HashMap::default();
        }
    }
}
