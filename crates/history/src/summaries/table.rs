//! One summary in memory.

use std::io;

use foldhash::{HashMap, HashSet};
use waitaccum_ledger::Amount;

use crate::model::key::Key;

/// Identifies a group by a hash of its values, which stays the same when items are renumbered.
pub type GroupId = u64;

#[derive(Clone, Default)]
pub struct Table {
    pub rows: HashMap<Key, Amount>,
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
        self.rows.iter().map(|(&key, &amount)| (key, amount))
    }

    #[inline]
    pub fn add(&mut self, key: Key, amount: Amount) -> io::Result<()> {
        match self.rows.get_mut(&key) {
            Some(sum) => *sum += amount,
            None => self.rows.try_reserve(1).map(|()| _ = self.rows.insert(key, amount))?,
        }
        Ok(())
    }

    /// Notes that amounts have been left out, though none of the groups in `spared`.
    pub fn note_loss(&mut self, mut spared: HashSet<GroupId>) {
        spared.retain(|&group| self.is_whole(|| group));
        self.whole_groups = Some(spared);
    }

    /// Leaves out all groups but those in `kept`.
    pub fn keep(&mut self, kept: HashSet<GroupId>, group_of: impl Fn(Key) -> GroupId) -> io::Result<()> {
        let before = self.len();
        self.change_keys(|key| Ok(kept.contains(&group_of(key)).then_some(key)))?;
        if self.len() < before {
            self.note_loss(kept);
        }
        Ok(())
    }

    /// Builds the table anew, which also frees the memory of the rows for which `change` gives `None`.
    pub fn change_keys(&mut self, mut change: impl FnMut(Key) -> io::Result<Option<Key>>) -> io::Result<()> {
        let mut changed = Self::default();
        for (key, amount) in self.iter() {
            change(key)?.map_or(Ok(()), |key| changed.add(key, amount))?;
        }
        self.rows = changed.rows;
        Ok(())
    }
}
