//! What the unfinished period has added so far, in the history worker's memory, which is bounded.

use std::collections::BTreeMap;

use foldhash::HashMap;
use waitaccum_ledger::{Amount, Delta, HistoryKey};

use crate::support::memory::try_collect;

/// At this many rows, the lighter half loses its origins, and if that is not enough its statements.
const MOST_ROWS: usize = 100_000;

/// A row for which there is no room is added to the remainder of its wait event, so each event's total stays whole.
///
/// A row whose key has a cell is not folded, however light it is. That would split one execution, or one wait's count
/// and its time, between the row and the remainder. So folding takes three steps: [`Self::note_cells`], one more
/// collection for the cells that were retired before that, and then [`Self::shrink`] or [`Self::keep_origins_of`].
#[derive(Default)]
pub struct Sums {
    rows: HashMap<HistoryKey, Sum>,
    remainders: BTreeMap<HistoryKey, Amount>,
    left_by_shrinking: usize,
    pub has_been_short_of_memory: bool,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    amount: Amount,
    /// At some moment since the last [`Sums::note_cells`].
    had_cell: bool,
}

impl Sums {
    pub fn add(&mut self, Delta { key, amount, has_cell }: Delta<u64>) {
        if amount.is_zero() {
            return;
        }
        if self.rows.try_reserve(1).is_err() && !self.rows.contains_key(&key) {
            self.has_been_short_of_memory = true;
            return self.add_to_remainder(key, amount);
        }
        let add = |sum: &mut Sum| {
            sum.amount += amount;
            sum.had_cell |= has_cell;
        };
        match self.rows.get_mut(&key) {
            Some(sum) => add(sum),
            None => add(self.rows.entry(key).or_default()),
        }
    }

    /// With very many cells, shrinking leaves more rows, and should not be due again at once.
    pub fn is_full(&self) -> bool {
        self.rows.len() >= MOST_ROWS.max(self.left_by_shrinking + MOST_ROWS / 4)
    }

    /// `keys` are those that have cells at present.
    pub fn note_cells(&mut self, keys: impl Iterator<Item = HistoryKey>) {
        self.rows.values_mut().for_each(|sum| sum.had_cell = false);
        keys.for_each(|key| self.rows.get_mut(&key).into_iter().for_each(|sum| sum.had_cell = true));
    }

    /// Folds the lighter rows, if it is full.
    pub fn shrink(&mut self) {
        if !self.is_full() {
            return;
        }
        self.keep_origins_of(MOST_ROWS / 2);
        if self.rows.len() > MOST_ROWS / 4 * 3 {
            self.fold_all_but(MOST_ROWS / 2, Self::add_to_remainder);
        }
        self.left_by_shrinking = self.rows.len();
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
        rows.select_nth_unstable_by_key(lighter, |(_, sum)| (sum.amount.time, sum.amount.calls));
        // Removing them one by one would leave tombstones, which make the table grow.
        self.rows.clear();
        self.rows.extend(rows.drain(lighter..));
        self.rows.extend(rows.extract_if(.., |(_, sum)| sum.had_cell));
        rows.into_iter().for_each(|(key, sum)| fold(self, key, sum.amount));
    }
}
