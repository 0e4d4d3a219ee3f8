//! Hashes what makes a plan's identity: its nodes in order, and their tables and indexes. Two plans of one statement that have
//! the same hash have the same text.

use std::ptr;

use arrayvec::ArrayVec;
use pgrx::pg_sys::NodeTag::*;
use pgrx::pg_sys::{self, List, Plan, PlannedStmt, RangeTblEntry};

use super::node_types::{JOINS, TABLE_SCANS, WITH_DETAILS};
use super::partitions::{self, Parents};
use crate::pg::lists;

/// Deeper nodes are left out, so that the stack that a walk takes is bounded.
pub const MOST_DEPTH: u32 = 200;
/// Of the different ways in which one node's partitions are read, this many are shown once each. Further ones count as other children.
const MOST_WAYS: usize = 16;

pub struct Walk<'plan> {
    plan: &'plan PlannedStmt,
    parents: Parents<'plan>,
    /// How many scans of partitions it has come across.
    partition_scans: u32,
}

/// The children of an `Append`. Partitions that are read in the same way count as one.
#[derive(Default)]
pub struct Branches<'plan> {
    /// One subtree for each way, ordered by their hashes.
    pub of_partitions: ArrayVec<(u64, &'plan Plan), MOST_WAYS>,
    /// The hash of the other children, or 0 if there are none.
    others: u64,
}

impl<'plan> Branches<'plan> {
    /// The server leaves out an `Append` of one partition. So one whose partitions are all read alike is left out too.
    pub fn only(&self) -> Option<(u64, &'plan Plan)> {
        self.of_partitions.first().copied().filter(|_| self.of_partitions.len() == 1 && self.others == 0)
    }
}

/// # Safety
///
/// `plan` must be valid, and the catalogs readable.
#[inline(always)]
pub unsafe fn of(plan: &PlannedStmt, seed: u64) -> u64 {
    // SAFETY: the caller's promise. A subplan that is not used is null.
    unsafe {
        let mut walk = Walk::new(plan);
        let hash = walk.tree(&*plan.planTree, 0) ^ seed;
        let subplans = lists::pointers::<Plan>(plan.subplans);
        subplans.fold(hash, |hash, subplan| mix(hash, subplan.as_ref().map_or(0, |it| walk.tree(it, 0))))
    }
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The children that a node has beside its left and its right one, and whether they are appended to each other.
///
/// # Safety
///
/// `node` must be valid.
#[inline(always)]
pub unsafe fn listed_children(node: &Plan) -> (*const List, bool) {
    // SAFETY: the casts follow the tag.
    unsafe {
        match node.type_ {
            T_Append => (cast::<pg_sys::Append>(node).appendplans, true),
            T_MergeAppend => (cast::<pg_sys::MergeAppend>(node).mergeplans, true),
            T_BitmapAnd => (cast::<pg_sys::BitmapAnd>(node).bitmapplans, false),
            T_BitmapOr => (cast::<pg_sys::BitmapOr>(node).bitmapplans, false),
            T_CustomScan => (cast::<pg_sys::CustomScan>(node).custom_plans, false),
            _ => (ptr::null(), false),
        }
    }
}

/// # Safety
///
/// `node` must be the start of a `T`.
#[inline(always)]
pub unsafe fn cast<T>(node: &Plan) -> &T {
    // SAFETY: the caller's promise.
    unsafe { &*ptr::from_ref(node).cast() }
}

impl<'plan> Walk<'plan> {
    /// # Safety
    ///
    /// `plan` must be valid, and the catalogs readable. The nodes that other methods are given must be of that plan.
    #[inline(always)]
    pub unsafe fn new(plan: &'plan PlannedStmt) -> Self {
        // SAFETY: the caller's promise.
        Self { plan, parents: unsafe { Parents::new(plan) }, partition_scans: 0 }
    }

    /// The entry at a position of the range table, or that of its partitioned table, and whether it is the latter.
    #[inline(always)]
    pub fn table(&mut self, position: u32) -> (u32, Option<&'plan RangeTblEntry>, bool) {
        let root = self.parents.root_of(position);
        // SAFETY: the plan is valid, and its range table lists entries.
        let entry = unsafe { lists::nth::<RangeTblEntry>(self.plan.rtable, root.wrapping_sub(1) as usize) };
        (root, entry, root != position)
    }

    /// `each_other` is called with the children that are not among the ways of reading partitions.
    pub unsafe fn branches(
        &mut self,
        children: *const List,
        depth: u32,
        mut each_other: impl FnMut(&'plan Plan),
    ) -> Branches<'plan> {
        let mut branches = Branches::default();
        // SAFETY: the promise of `new`'s caller.
        for child in unsafe { lists::items::<Plan>(children) } {
            let scans_before = self.partition_scans;
            // SAFETY: the same.
            let hash = unsafe { self.tree(child, depth + 1) };
            let ways = &mut branches.of_partitions;
            let is_a_way = self.partition_scans != scans_before
                && (ways.binary_search_by_key(&hash, |&(hash, _)| hash).map(drop))
                    .or_else(|position| ways.try_insert(position, (hash, child)))
                    .is_ok();
            if !is_a_way {
                branches.others = mix(branches.others, hash) | 1;
                each_other(child);
            }
        }
        branches
    }

    /// Each of these steps hands on to the next what it cannot do. So the commonest nodes need no room on the stack.
    #[inline(never)]
    #[unsafe(link_section = ".text.hot.last")]
    unsafe fn tree(&mut self, node: &Plan, depth: u32) -> u64 {
        // SAFETY: the promise of `new`'s caller. The casts follow the tag.
        unsafe {
            if self.parents.is_empty()
                && let Some(leaf) = self.common_leaf(node)
            {
                leaf
            } else if !WITH_DETAILS.has(node) {
                self.with_children(node, 0, depth)
            } else if JOINS.has(node) {
                self.with_children(node, cast::<pg_sys::Join>(node).jointype.into(), depth)
            } else if node.type_ == T_ModifyTable {
                self.modification(node, depth)
            } else {
                self.other_tree(node, depth)
            }
        }
    }

    #[inline(always)]
    unsafe fn common_leaf(&mut self, node: &Plan) -> Option<u64> {
        // SAFETY: the promise of `new`'s caller. The casts follow the tag.
        let details = unsafe {
            match node.type_ {
                T_IndexScan => {
                    let scan = cast::<pg_sys::IndexScan>(node);
                    self.index_scan(node, scan.indexid, scan.indexorderdir < 0)
                }
                T_IndexOnlyScan => {
                    let scan = cast::<pg_sys::IndexOnlyScan>(node);
                    self.index_scan(node, scan.indexid, scan.indexorderdir < 0)
                }
                T_SeqScan => self.table_scan(node),
                _ => return None,
            }
        };
        Some(own_hash(node, details))
    }

    #[inline(never)]
    #[unsafe(link_section = ".text.hot.last")]
    unsafe fn with_children(&mut self, node: &Plan, details: u64, depth: u32) -> u64 {
        let mut hash = own_hash(node, details);
        if depth + 1 < MOST_DEPTH {
            for child in [&node.lefttree, &node.righttree] {
                // SAFETY: the promise of `new`'s caller.
                unsafe {
                    child.as_ref().into_iter().for_each(|child| hash = mix(hash, self.tree(child, depth + 1)))
                }
            }
        }
        hash
    }

    #[inline(never)]
    #[unsafe(link_section = ".text.hot.last")]
    unsafe fn modification(&mut self, node: &Plan, depth: u32) -> u64 {
        // SAFETY: the promise of `new`'s caller, and the caller has checked the tag.
        unsafe {
            let pg_sys::ModifyTable { operation, nominalRelation, .. } = *cast(node);
            let table = oid_of(self.table(nominalRelation).1);
            self.with_children(node, table << 32 | u64::from(operation), depth)
        }
    }

    #[inline(never)]
    unsafe fn other_tree(&mut self, node: &Plan, depth: u32) -> u64 {
        use pg_sys::{Agg, BitmapIndexScan, SetOp, SubqueryScan};
        // SAFETY: the promise of `new`'s caller. The casts follow the tag.
        unsafe {
            if let Some(leaf) = self.common_leaf(node) {
                return leaf;
            }
            let details = match node.type_ {
                _ if depth >= MOST_DEPTH => 0,
                _ if TABLE_SCANS.has(node) => self.table_scan(node),
                T_BitmapIndexScan => self.index_scan(node, cast::<BitmapIndexScan>(node).indexid, false),
                T_Agg => mix(cast::<Agg>(node).aggstrategy.into(), cast::<Agg>(node).aggsplit.into()),
                T_SetOp => mix(cast::<SetOp>(node).strategy.into(), cast::<SetOp>(node).cmd.into()),
                T_SubqueryScan => {
                    mix(self.table_scan(node), self.tree(&*cast::<SubqueryScan>(node).subplan, depth + 1))
                }
                _ => return self.tree_with_list(node, depth),
            };
            self.with_children(node, details, depth)
        }
    }

    #[inline(never)]
    unsafe fn tree_with_list(&mut self, node: &Plan, depth: u32) -> u64 {
        // SAFETY: the promise of `new`'s caller. The cast follows the tag.
        unsafe {
            let (children, is_append) = listed_children(node);
            let mut hash = 0;
            if node.type_ == T_CustomScan {
                hash = mix(self.table_scan(node), cast::<pg_sys::CustomScan>(node).methods.addr() as u64);
            } else if !is_append {
                hash = lists::items::<Plan>(children)
                    .fold(0, |hash, child| mix(hash, self.tree(child, depth + 1)));
                return self.with_children(node, hash, depth);
            }
            let branches = self.branches(children, depth, |_| {});
            if let Some((only, _)) = branches.only().filter(|_| is_append) {
                return only;
            }
            let all = branches.of_partitions.iter().map(|&(hash, _)| hash).chain([branches.others]);
            self.with_children(node, all.fold(hash, mix), depth)
        }
    }

    /// `node` must be a scan.
    #[inline(always)]
    unsafe fn table_scan(&mut self, node: &Plan) -> u64 {
        // SAFETY: the caller's promise.
        let (position, table, is_partition) = self.table(unsafe { cast::<pg_sys::Scan>(node) }.scanrelid);
        if is_partition {
            self.partition_scans += 1;
        }
        oid_of(table) << 32 | u64::from(position)
    }

    /// The same. An index tells its table too, unless that is a partition.
    #[inline(always)]
    unsafe fn index_scan(&mut self, node: &Plan, index: pg_sys::Oid, is_backward: bool) -> u64 {
        // SAFETY: the caller's promise.
        let position = unsafe { cast::<pg_sys::Scan>(node) }.scanrelid;
        let root = self.parents.root_of(position);
        let index = if root == position {
            u64::from(index.to_u32()) << 32
        } else {
            self.index_of_partition(root, index)
        };
        index ^ u64::from(2 * root + u32::from(is_backward))
    }

    #[inline(never)]
    fn index_of_partition(&mut self, root: u32, index: pg_sys::Oid) -> u64 {
        self.partition_scans += 1;
        mix(oid_of(self.table(root).1), partitions::hash_of_index(index.to_u32()))
    }
}

#[inline(always)]
fn oid_of(table: Option<&RangeTblEntry>) -> u64 {
    table.map_or(0, |table| table.relid.to_u32()).into()
}

#[inline(always)]
fn own_hash(node: &Plan, details: u64) -> u64 {
    mix(0, details) ^ (2 * node.type_ as u64 + u64::from(node.parallel_aware))
}
