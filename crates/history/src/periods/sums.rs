//! What the unfinished period has added so far, in bounded memory.

use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::HashMap;
use waitaccum_ledger::{Amount, Item, Origin, Statement};

use crate::support::memory::try_collect;

/// At this many rows, the lighter half loses its origins, and if that is not enough its statements.
const MOST_ROWS: usize = 100_000;

/// A row for which there is no room is folded into its key's remainder, so each key's total stays whole.
pub struct Sums<K> {
    rows: HashMap<(Item, K), Amount>,
    remainders: BTreeMap<(Item, K), Amount>,
}

impl<K> Default for Sums<K> {
    fn default() -> Self {
        Self { rows: HashMap::default(), remainders: BTreeMap::new() }
    }
}

impl<K: Copy + Hash + Ord> Sums<K> {
    pub fn add(&mut self, item: Item, key: K, amount: Amount) {
        if let Some(sum) = self.rows.get_mut(&(item, key)) {
            return *sum += amount;
        }
        if self.rows.len() >= MOST_ROWS {
            self.keep_origins_of(MOST_ROWS / 2);
            if self.rows.len() > MOST_ROWS / 4 * 3 {
                self.fold_all_but(MOST_ROWS / 2, Self::give_up);
            }
        }
        match self.rows.try_reserve(1) {
            Ok(()) => *self.rows.entry((item, key)).or_default() += amount,
            Err(_) => self.give_up((item, key), amount),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Item, K, Amount)> {
        self.rows.iter().chain(&self.remainders).map(|(&(item, key), &amount)| (item, key, amount))
    }

    /// Folds those of all but the heaviest `count` rows.
    pub fn keep_origins_of(&mut self, count: usize) {
        self.fold_all_but(count, |sums, (item, key), amount| {
            let statement = Statement { origin: Origin::FOLDED, ..item.statement };
            // One that has no id has its text from its origin.
            let item = if item.pending == 0 { Item { statement, ..item } } else { item };
            *sums.rows.entry((item, key)).or_default() += amount;
        });
    }

    /// Gives back the rows' memory.
    pub fn fold_all(&mut self) {
        std::mem::take(&mut self.rows).into_iter().for_each(|(row, amount)| self.give_up(row, amount));
    }

    fn give_up(&mut self, (item, key): (Item, K), amount: Amount) {
        *self
            .remainders
            .entry((Item { cause: item.cause.unknown(), ..Item::REMAINDER }, key))
            .or_default() += amount;
    }

    fn fold_all_but(&mut self, count: usize, fold: impl Fn(&mut Self, (Item, K), Amount)) {
        let Ok(mut rows) = try_collect(self.rows.iter().map(|(&row, &amount)| (row, amount))) else {
            return self.fold_all();
        };
        let lighter @ 1.. = rows.len().saturating_sub(count) else { return };
        rows.select_nth_unstable_by_key(lighter, |(_, amount)| (amount.time, amount.calls));
        // Removing them one by one would leave marks that make the table grow.
        self.rows.clear();
        self.rows.extend(rows.drain(lighter..));
        rows.into_iter().for_each(|(row, amount)| fold(self, row, amount));
    }
}
