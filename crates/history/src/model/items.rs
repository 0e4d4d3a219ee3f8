//! The values that keys refer to by number: one list for each column.
//!
//! Items are kept as they are encoded in files. That is compact, and lets a writer copy and measure them whatever
//! their type. `format/v3.rs` has the type of each column's items.

use std::hash::BuildHasher;
use std::io;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::key::{Column, Key};
use crate::format::encoding::encoded;
use crate::support::memory::{try_collect, try_push};

#[derive(Default)]
struct List {
    bytes: Vec<u8>,
    /// Where each item ends in `bytes`.
    ends: Vec<u32>,
}

impl List {
    fn get(&self, number: u32) -> &[u8] {
        let start = number.checked_sub(2).map_or(0, |before| self.ends[before as usize]);
        &self.bytes[start as usize..self.ends[number as usize - 1] as usize]
    }
}

/// Each column's items are numbered from 1.
#[derive(Default)]
pub struct Items {
    lists: [List; Column::ALL.len()],
    /// Finds an item's number. It does not have the items that were added by [`Self::push`].
    indexes: [HashTable<u32>; Column::ALL.len()],
    hasher: RandomState,
}

impl Items {
    pub fn count(&self, column: Column) -> u32 {
        self.lists[column as usize].ends.len() as u32
    }

    /// The approximate memory that they take.
    pub fn size(&self) -> usize {
        self.lists.iter().map(|list| list.bytes.len() + 12 * list.ends.len()).sum()
    }

    pub fn bytes(&self, column: Column, number: u32) -> &[u8] {
        self.lists[column as usize].get(number)
    }

    /// The item that `key` has in `column`, or `None` if that was not kept.
    pub fn get<T: DeserializeOwned>(&self, column: Column, key: Key) -> Option<T> {
        (key[column] != 0).then(|| postcard::from_bytes(self.bytes(column, key[column])).ok())?
    }

    /// Each item of `column` in turn, from number 1 on.
    pub fn all(&self, column: Column) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.count(column)).map(move |index| self.bytes(column, index + 1))
    }

    /// For a reader, who never looks an item up.
    pub fn push(&mut self, column: Column, item: &[u8]) -> io::Result<u32> {
        let List { bytes, ends } = &mut self.lists[column as usize];
        let end = u32::try_from(bytes.len() + item.len()).map_err(|_| io::ErrorKind::OutOfMemory)?;
        bytes.try_reserve(item.len())?;
        try_push(ends, end)?;
        bytes.extend_from_slice(item);
        Ok(ends.len() as u32)
    }

    /// The copy is as one that [`Self::push`] has filled.
    pub fn try_clone(&self) -> io::Result<Self> {
        let mut copy = Self::default();
        for column in Column::ALL {
            self.all(column).try_for_each(|item| copy.push(column, item).map(drop))?;
        }
        Ok(copy)
    }

    pub fn find(&self, column: Column, item: &[u8]) -> Option<u32> {
        let is_same = |&number: &u32| self.bytes(column, number) == item;
        self.indexes[column as usize].find(self.hasher.hash_one(item), is_same).copied()
    }

    /// The number of an item, which is added if it is new.
    pub fn number(&mut self, column: Column, item: &[u8]) -> io::Result<u32> {
        if let Some(number) = self.find(column, item) {
            return Ok(number);
        }
        let (at, hash) = (column as usize, self.hasher.hash_one(item));
        let reserved =
            self.indexes[at].try_reserve(1, |&number| self.hasher.hash_one(self.lists[at].get(number)));
        reserved.map_err(|_| io::ErrorKind::OutOfMemory)?;
        let number = self.push(column, item)?;
        self.indexes[at].insert_unique(hash, number, |_| unreachable!("it has room"));
        Ok(number)
    }

    pub fn number_of(&mut self, column: Column, item: &impl Serialize) -> io::Result<u32> {
        encoded(item, |bytes| self.number(column, bytes))
    }

    /// One `value` for each item of `column`, and one more at index 0 for "not kept".
    pub fn for_each<T: Clone>(&self, column: Column, value: T) -> io::Result<Vec<T>> {
        try_collect(std::iter::repeat_n(value, self.count(column) as usize + 1))
    }
}

/// Translates keys from one set of items to another.
pub struct Renumbering<'a> {
    from: &'a Items,
    /// By the old number, the new one, or 0 if it has not been looked up yet.
    numbers: [Vec<u32>; Column::ALL.len()],
}

impl<'a> Renumbering<'a> {
    /// Without memory to remember the numbers, it is only slower.
    pub fn new(from: &'a Items) -> Self {
        Self { from, numbers: Column::ALL.map(|column| from.for_each(column, 0).unwrap_or_default()) }
    }

    /// Adds the key's items to `to` as needed. `to` must be the same in every call.
    #[inline]
    pub fn key(&mut self, mut key: Key, to: &mut Items) -> io::Result<Key> {
        for column in Column::ALL {
            let (old, mut unremembered) = (key[column], 0);
            let new = self.numbers[column as usize].get_mut(old as usize).unwrap_or(&mut unremembered);
            if *new == 0 && old != 0 {
                *new = to.number(column, self.from.bytes(column, old))?;
            }
            key[column] = *new;
        }
        Ok(key)
    }
}
