//! Tells which group of a summary a row is in.

use std::hash::BuildHasher;
use std::io;

use foldhash::fast::FixedState;

use super::kind::Kind;
use crate::format::v3;
use crate::model::items::Items;
use crate::model::key::{Column, Key};
use crate::support::memory::try_collect;

/// Identifies a group by a hash of its values, which stays the same when items are renumbered.
pub type GroupId = u64;

pub struct Grouping {
    /// By optional column and item, a hash of what makes that item a value of its own.
    hashes: [Vec<u64>; Column::OPTIONAL.len()],
    /// By statement.
    has_id: Vec<bool>,
}

impl Grouping {
    pub fn new(items: &Items) -> io::Result<Self> {
        let mut hashes: [Vec<u64>; Column::OPTIONAL.len()] = Default::default();
        for (column, hashes) in Column::OPTIONAL.into_iter().zip(&mut hashes) {
            // One id is one group, whichever statements it is nested in.
            let id = |item| (column == Column::Statement).then(|| query_id(item)).flatten();
            let hash = |item| id(item).unwrap_or_else(|| FixedState::default().hash_one(item));
            *hashes = try_collect([0].into_iter().chain(items.all(column).map(hash)))?;
        }
        let has_id = items.all(Column::Statement).map(|item| query_id(item).is_some());
        Ok(Self { hashes, has_id: try_collect([false].into_iter().chain(has_id))? })
    }

    #[inline]
    pub fn group(&self, kind: Kind, key: Key) -> GroupId {
        let hash = |column: Column| self.hashes[column as usize][key[column] as usize];
        kind.group().iter().fold(0, |id, dimension| {
            let value = match dimension.column() {
                Column::Query if key[Column::Query] == 0 => hash(Column::Statement),
                column => hash(column),
            };
            id.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(31) ^ value
        })
    }

    /// Whether the row lacks a value of its group, which a reader may still find in the journal of texts.
    pub fn needs_lookup(&self, kind: Kind, key: Key) -> bool {
        kind.group().iter().any(|dimension| match dimension.column() {
            Column::Statement => !self.has_id[key[Column::Statement] as usize],
            column => key[column] == 0,
        })
    }
}

fn query_id(statement: &[u8]) -> Option<u64> {
    postcard::from_bytes::<v3::Statement>(statement)
        .ok()
        .map(|statement| statement.queryid)
        .filter(|&id| id != 0)
}
