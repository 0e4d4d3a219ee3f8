//! Which partitions a plan reads is no part of its identity. So a partition stands for the table that the statement
//! names, and its index for that table's index. A child table of plain inheritance is treated in the same way.

use std::cell::RefCell;

use arrayvec::ArrayVec;
use foldhash::HashMap;
use pgrx::pg_sys::{self, AppendRelInfo, List, Oid, PlannedStmt};

use crate::pg::local::Local;
use crate::pg::{catalog, lists, sys};

const MOST_INDEXES: usize = 100_000;

/// By the index's OID.
static INDEX_HASHES: Local<RefCell<Option<HashMap<u32, IndexHash>>>> = Local(RefCell::new(None));

#[derive(Clone, Copy)]
struct IndexHash {
    hash: u64,
    /// An index without a parent can be attached to one. So its hash holds only while [`catalog_changes`] stays at this.
    changes: Option<u64>,
}

fn catalog_changes() -> u64 {
    // SAFETY: a plain variable, read on the process's only thread.
    unsafe { pg_sys::SharedInvalidMessageCounter }
}

/// Finds a partition's parent in a plan's list of children and parents.
pub struct Parents<'plan> {
    all: Option<&'plan List>,
    /// For the last child that was found, its position in the range table less its position in the list. That is
    /// mostly the same for all children.
    offset: u32,
    /// The last position that was found to have no parent.
    last_root: u32,
}

impl<'plan> Parents<'plan> {
    /// # Safety
    ///
    /// `plan` must be valid.
    #[inline(always)]
    pub unsafe fn new(plan: &'plan PlannedStmt) -> Self {
        // SAFETY: the caller's promise.
        Self { all: unsafe { plan.appendRelations.as_ref() }, offset: 0, last_root: 0 }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.all.is_none()
    }

    /// The position in the range table of the topmost parent, or else `position` itself.
    #[inline(always)]
    pub fn root_of(&mut self, position: u32) -> u32 {
        self.all.map_or(position, |all| self.root_in(all, position))
    }

    #[inline(never)]
    fn root_in(&mut self, all: &List, mut position: u32) -> u32 {
        while position != self.last_root {
            // The parent of a branch of a UNION ALL is no table. A parent comes before its children.
            let is_its = |link: &&AppendRelInfo| {
                link.child_relid == position
                    && link.parent_reloid != Oid::INVALID
                    && link.parent_relid < position
            };
            // SAFETY: that is what the server lists there.
            let link = unsafe {
                lists::nth(all, position.wrapping_sub(self.offset) as usize).filter(is_its).or_else(|| {
                    let (index, link) = lists::items(all).enumerate().find(|(_, link)| is_its(link))?;
                    self.offset = position.wrapping_sub(index as u32);
                    Some(link)
                })
            };
            match link {
                Some(link) => position = link.parent_relid,
                None => self.last_root = position,
            }
        }
        position
    }
}

/// What stands for the index of a partition.
pub enum IndexName {
    /// That of the partitioned index that it belongs to.
    Parent(u32),
    /// It was made for this partition alone, and has this many columns.
    Columns(i16),
}

/// The catalogs must be readable.
pub fn name_of_index(index: u32) -> IndexName {
    let class = catalog::relation(index);
    if !class.is_some_and(|class| class.relispartition) {
        return IndexName::Columns(class.map_or(0, |class| class.relnatts));
    }
    // SAFETY: it takes any OID, and returns null or a list of OIDs that is ours.
    unsafe {
        let ancestors = sys::get_partition_ancestors(index.into());
        let root = ancestors.as_ref().map(|list| (*list.elements.add(list.length as usize - 1)).oid_value);
        sys::list_free(ancestors);
        IndexName::Parent(root.map_or(index, Oid::to_u32))
    }
}

/// A hash of [`name_of_index`]. The catalogs must be readable.
#[inline(never)]
pub fn hash_of_index(index: u32) -> u64 {
    let known = INDEX_HASHES.try_borrow().ok().and_then(|hashes| hashes.as_ref()?.get(&index).copied());
    let known = known.filter(|known| known.changes.is_none_or(|changes| changes == catalog_changes()));
    if let Some(known) = known {
        return known.hash;
    }
    // No borrow may be held meanwhile, because this can raise an error.
    let name = name_of_index(index);
    let changes = matches!(name, IndexName::Columns(_)).then(catalog_changes);
    let hash = match name {
        IndexName::Parent(parent) => parent.into(),
        IndexName::Columns(count) => (1..=count)
            .filter_map(|column| catalog::column_name(index, column))
            .fold(0, |hash, name| sys::hash(&ArrayVec::<u8, 64>::from_iter(catalog::bytes(&name)), hash)),
    };
    if let Ok(mut hashes) = INDEX_HASHES.try_borrow_mut() {
        let hashes = hashes.get_or_insert_default();
        if hashes.len() >= MOST_INDEXES {
            hashes.clear();
        }
        _ = hashes.try_reserve(1).map(|()| hashes.insert(index, IndexHash { hash, changes }));
    }
    hash
}
