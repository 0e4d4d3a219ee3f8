//! Deltas that have been collected and have not got their names yet, added up by key.
//!
//! The deltas of one *subject*, which is a statement with its origin, cause and plan, have the same names. They are kept
//! together, so that those are looked up once.

use std::collections::BTreeMap;

use foldhash::HashMap;
use waitaccum_ledger::{Amount, Delta, EventKey, HistoryKey, Phase};

struct Entry {
    key: EventKey,
    amount: Amount,
    /// The index of the subject's previous entry.
    previous: Option<u32>,
}

#[derive(Default)]
pub struct Deltas {
    /// Each with the index of its last entry, and whether it had a cell and so may go on growing.
    subjects: HashMap<HistoryKey, (Option<u32>, bool)>,
    entries: Vec<Entry>,
    /// What there was no memory for, by wait event. So each event's total stays whole.
    remainders: BTreeMap<HistoryKey, Amount>,
}

impl Deltas {
    pub fn add(&mut self, Delta { key, amount, has_cell }: Delta<u64>) {
        if amount.is_zero() {
            return;
        }
        if self.subjects.try_reserve(1).and(self.entries.try_reserve(1)).is_err() {
            let remainder = HistoryKey { cause: key.cause.unknown(), ..HistoryKey::remainder(key.key) };
            return *self.remainders.entry(remainder).or_default() += amount;
        }
        // Without a statement, active time is a remainder and other time is not.
        let phase = if key.key.phase.is_active() || key.statement.queryid != 0 {
            Phase::Execute
        } else {
            Phase::Idle
        };
        let subject = HistoryKey { key: EventKey { phase, event: 0, ..key.key }, ..key };
        let (last, had_cell) = self.subjects.entry(subject).or_default();
        *had_cell |= has_cell;
        let known = indexes(&self.entries, *last).find(|&index| self.entries[index].key == key.key);
        match known {
            Some(index) => self.entries[index].amount += amount,
            None => {
                let previous = last.replace(self.entries.len() as u32);
                self.entries.push(Entry { key: key.key, amount, previous });
            }
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn has_been_short_of_memory(&self) -> bool {
        !self.remainders.is_empty()
    }

    /// Each comes at least once.
    pub fn events(&self) -> impl Iterator<Item = EventKey> {
        self.entries
            .iter()
            .map(|entry| entry.key)
            .chain(self.remainders.keys().map(|remainder| remainder.key))
    }

    /// The deltas of each subject. There is at least one.
    pub fn by_subject(&self) -> impl Iterator<Item = impl Iterator<Item = Delta<u64>>> {
        let subjects =
            self.subjects.iter().map(|(&subject, &(last, has_cell))| (subject, last, has_cell, None));
        let remainders =
            self.remainders.iter().map(|(&key, &amount)| (key, None, false, Some((key.key, amount))));
        subjects.chain(remainders).map(|(subject, last, has_cell, remainder)| {
            let amounts = indexes(&self.entries, last)
                .map(|index| (self.entries[index].key, self.entries[index].amount));
            amounts.chain(remainder).map(move |(key, amount)| Delta {
                key: HistoryKey { key, ..subject },
                amount,
                has_cell,
            })
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = Delta<u64>> {
        self.by_subject().flatten()
    }

    /// Keeps about as much memory as was in use, because the next deltas are likely to need that again.
    pub fn clear(&mut self) {
        if self.entries.capacity() > 8 * self.len() {
            *self = Self::default();
        }
        self.subjects.clear();
        self.entries.clear();
        self.remainders.clear();
    }
}

fn indexes(entries: &[Entry], last: Option<u32>) -> impl Iterator<Item = usize> {
    std::iter::successors(last, |&index| entries[index as usize].previous).map(|index| index as usize)
}
