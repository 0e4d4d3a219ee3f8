//! One summary in memory.

use std::hash::BuildHasher;
use std::io;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use waitaccum_ledger::Amount;

use super::grouping::{GroupId, Grouping};
use super::kind::Kind;
use crate::model::items::Items;
use crate::model::key::{Column, Columns, Key};
use crate::model::row::Activity;
use crate::support::memory::try_collect_set;

#[derive(Default)]
pub struct Table {
    /// In the order in which they came. So those of one statement lie together, and adding one touches little memory.
    rows: Vec<(Key, Amount)>,
    /// The index has all rows, or no room for any.
    positions: HashTable<u32>,
    hasher: RandomState,
    /// `None` while nothing has been left out. After that, the groups of which nothing has.
    whole_groups: Option<HashSet<GroupId>>,
}

impl Table {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_complete(&self) -> bool {
        self.whole_groups.is_none()
    }

    pub fn is_whole(&self, group: impl FnOnce() -> GroupId) -> bool {
        self.whole_groups.as_ref().is_none_or(|whole| whole.contains(&group()))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Key, Amount)> {
        self.rows.iter().copied()
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.iter().map(|(key, _)| key)
    }

    #[inline]
    pub fn add(&mut self, key: Key, amount: Amount) -> io::Result<()> {
        if self.len() >= self.rows.capacity().min(self.positions.capacity()) {
            self.reserve(1)?;
        }
        let hash = self.hasher.hash_one(key);
        if let Some(&position) = self.positions.find(hash, |&position| self.rows[position as usize].0 == key)
        {
            self.rows[position as usize].1 += amount;
            return Ok(());
        }
        self.positions.insert_unique(hash, self.rows.len() as u32, no_rehash);
        self.rows.push((key, amount));
        Ok(())
    }

    /// So many more rows can then be added without an error.
    pub fn reserve(&mut self, more: usize) -> io::Result<()> {
        self.rows.try_reserve(more)?;
        if self.positions.capacity() < self.len() + more {
            // Growing the old index would read the rows in a random order.
            let mut positions = HashTable::new();
            positions.try_reserve(self.len() + more, no_rehash).map_err(|_| io::ErrorKind::OutOfMemory)?;
            for (position, key) in (0..).zip(self.keys()) {
                positions.insert_unique(self.hasher.hash_one(key), position, no_rehash);
            }
            self.positions = positions;
        }
        Ok(())
    }

    /// Saves memory until a row is added again.
    pub fn drop_index(&mut self) {
        self.positions = HashTable::new();
    }

    /// Notes that amounts have been left out, though none of the groups in `spared`.
    pub fn note_loss(&mut self, mut spared: HashSet<GroupId>) {
        spared.retain(|&group| self.is_whole(|| group));
        self.whole_groups = Some(spared);
    }

    /// Adds up those of `rows` that are in the groups `kept`.
    ///
    /// A row whose value a reader has to look up may turn out to belong to one of those. So it is not left out, but
    /// loses its values, and readers then know that it may belong to any group.
    pub fn of_groups(
        mut rows: impl Iterator<Item = (Key, Amount)>,
        kept: HashSet<GroupId>,
        kind: Kind,
        grouping: &Grouping,
    ) -> io::Result<Self> {
        let (mut table, mut has_all) = (Self::default(), true);
        let mut latest: Option<(Key, bool)> = None;
        rows.try_for_each(|(key, amount)| {
            let known = latest.filter(|(latest, _)| latest.differs_only_in_activity(key));
            let (_, is_kept) =
                *latest.insert(known.unwrap_or_else(|| (key, kept.contains(&grouping.group(kind, key)))));
            has_all &= is_kept;
            match is_kept {
                true => table.add(key, amount),
                false if grouping.needs_lookup(kind, key) => table.add(key.only(Columns::NONE), amount),
                false => Ok(()),
            }
        })?;
        table.whole_groups = (!has_all).then_some(kept);
        Ok(table)
    }

    /// Adds up the time of `rows` by `columns` and their owner.
    pub fn of_times(
        rows: impl Iterator<Item = (Key, Amount)>,
        columns: Columns,
        items: &Items,
    ) -> io::Result<Self> {
        let (mut subjects, is_time) =
            (Self::default(), Activity::test_all(items, |it| it.measure.is_none() && it.metric.is_none())?);
        for (mut key, amount) in rows.filter(|(key, _)| is_time[key[Column::Activity] as usize]) {
            key[Column::Activity] = 0;
            subjects.add(key.only(columns), amount)?;
        }
        Ok(subjects)
    }

    /// A copy with only the groups in `kept`.
    pub fn with_only(&self, kept: HashSet<GroupId>, kind: Kind, grouping: &Grouping) -> io::Result<Self> {
        let whole = try_collect_set(kept.iter().copied().filter(|&group| self.is_whole(|| group)))?;
        let mut copy = Self::of_groups(self.iter(), kept, kind, grouping)?;
        if !self.is_complete() {
            copy.whole_groups = Some(whole);
        }
        Ok(copy)
    }

    pub fn change_keys(&mut self, mut change: impl FnMut(Key) -> io::Result<Key>) -> io::Result<()> {
        let mut changed = Self::default();
        for (key, amount) in self.iter() {
            changed.add(change(key)?, amount)?;
        }
        *self = Self { whole_groups: self.whole_groups.take(), ..changed };
        Ok(())
    }
}

fn no_rehash(_: &u32) -> u64 {
    unreachable!("the index is empty or has room")
}
