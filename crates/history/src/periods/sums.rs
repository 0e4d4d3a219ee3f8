//! What the unfinished period has added so far, in the history worker's memory, which is bounded.

use std::collections::BTreeMap;

use foldhash::HashMap;
use waitaccum_ledger::{Amount, Delta, HistoryKey};

use crate::support::memory::try_collect;

/// At this many rows, the lighter half loses its origins, and if that is not enough its statements.
const MOST_ROWS: usize = 100_000;

/// A row for which there is no room is added to the remainder of its wait event, so each event's total stays whole.
#[derive(Default)]
pub struct Sums {
    rows: HashMap<HistoryKey, Sum>,
    remainders: BTreeMap<HistoryKey, Amount>,
    /// Counts the calls of [`Self::begin_round`].
    round: u32,
    pub has_been_short_of_memory: bool,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    amount: Amount,
    /// Up to this round, the rest of a wait in progress may still come. The row is not folded before, since that
    /// would leave the wait's time under one key and its count under another.
    open_until: Option<u32>,
}

impl Sums {
    /// Call this before each collection.
    pub fn begin_round(&mut self) {
        self.round += 1;
    }

    pub fn add(&mut self, Delta { key, amount, is_in_progress }: Delta<u64>) {
        if amount.is_zero() {
            return;
        }
        if self.rows.len() >= MOST_ROWS && !self.rows.contains_key(&key) {
            self.keep_origins_of(MOST_ROWS / 2);
            if self.rows.len() > MOST_ROWS / 4 * 3 {
                self.fold_all_but(MOST_ROWS / 2, Self::add_to_remainder);
            }
        }
        if self.rows.try_reserve(1).is_err() && !self.rows.contains_key(&key) {
            self.has_been_short_of_memory = true;
            return self.add_to_remainder(key, amount);
        }
        let add = |sum: &mut Sum| {
            sum.amount += amount;
            sum.open_until = is_in_progress.then_some(self.round + 1).or(sum.open_until);
        };
        match self.rows.get_mut(&key) {
            Some(sum) => add(sum),
            None => add(self.rows.entry(key).or_default()),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (HistoryKey, Amount)> {
        let rows = self.rows.iter().map(|(&key, sum)| (key, sum.amount));
        rows.chain(self.remainders.iter().map(|(&key, &amount)| (key, amount)))
    }

    /// All but the heaviest `count` rows lose their origins.
    pub fn keep_origins_of(&mut self, count: usize) {
        self.fold_all_but(count, |sums, key, amount| {
            // A statement that has no id has its text from its origin.
            let key = if key.pending == 0 { key.without_origin() } else { key };
            sums.rows.entry(key).or_default().amount += amount;
        });
    }

    /// For when memory is short: gives back that of the rows.
    pub fn fold_all(&mut self) {
        self.has_been_short_of_memory = true;
        std::mem::take(&mut self.rows)
            .into_iter()
            .for_each(|(key, sum)| self.add_to_remainder(key, sum.amount));
    }

    fn add_to_remainder(&mut self, HistoryKey { key, cause, .. }: HistoryKey, amount: Amount) {
        let remainder = HistoryKey { cause: cause.unknown(), ..HistoryKey::remainder(key) };
        *self.remainders.entry(remainder).or_default() += amount;
    }

    fn fold_all_but(&mut self, count: usize, fold: impl Fn(&mut Self, HistoryKey, Amount)) {
        let Ok(mut rows) = try_collect(self.rows.iter().map(|(&key, &sum)| (key, sum))) else {
            return self.fold_all();
        };
        let lighter @ 1.. = rows.len().saturating_sub(count) else { return };
        rows.select_nth_unstable_by_key(lighter, |(_, sum)| {
            (sum.open_until >= Some(self.round), sum.amount.time, sum.amount.calls)
        });
        // Removing them one by one would leave tombstones, which make the table grow.
        self.rows.clear();
        self.rows.extend(rows.drain(lighter..));
        rows.into_iter().for_each(|(key, sum)| fold(self, key, sum.amount));
    }
}
