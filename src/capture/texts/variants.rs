//! Tells apart statements on different tables that share a query id, as they can from PostgreSQL 18 on.
//!
//! A statement's *variant* is a hash of its tables' OIDs, in order. It is 0 before 18, and for a statement without tables or without
//! an id. The variant of a query need not be that of its plan, which also has the tables behind views. Both have the same text.
//!
//! To walk a query can raise an error if the stack is full, as the server's own walks of it would. So no step of the machine may do that.

use std::ffi::{c_int, c_void};

use pgrx::pg_sys::{self, Node, NodeTag, Oid, PlannedStmt, Query, RTEKind, RangeTblEntry};
use waitaccum_ledger::Identity;

use crate::pg::compat::{self, HAS_VARIANTS};
use crate::pg::lists;

/// The state of a walk.
struct Walk {
    hash: u32,
    /// How many of the queries inside the statement name a table.
    inner_queries: u32,
}

/// # Safety
///
/// `query` must have been analysed.
#[inline(always)]
pub unsafe fn of_query(queryid: u64, query: *mut Query) -> Identity {
    // SAFETY: the caller's promise.
    Identity { queryid, variant: if HAS_VARIANTS && queryid != 0 { unsafe { hash_query(query) } } else { 0 } }
}

/// For the plan of a query, and not of a command.
///
/// # Safety
///
/// `plan` must be valid.
#[inline(always)]
pub unsafe fn of_plan(plan: *const PlannedStmt) -> Identity {
    // SAFETY: the caller's promise.
    let plan = unsafe { &*plan };
    let queryid = compat::query_id(plan.queryId);
    Identity { queryid, variant: if queryid != 0 { compat::tables_of_plan(plan).fold(0, add) } else { 0 } }
}

/// A command has the variant of the query that was analysed with it, if any. Its id has the names of all other tables.
///
/// # Safety
///
/// `command` must have been analysed.
#[inline(always)]
pub unsafe fn of_command(queryid: u64, command: *mut Node) -> Identity {
    // SAFETY: the caller's promise.
    match HAS_VARIANTS.then(|| unsafe { query_inside(command) }).flatten() {
        // SAFETY: the same.
        Some(query) => unsafe { of_query(queryid, query) },
        None => Identity::plain(queryid),
    }
}

#[inline(always)]
fn add(hash: u32, table: Oid) -> u32 {
    (hash ^ table.to_u32()).wrapping_mul(0x9e37_79b1).rotate_left(15).max(1)
}

#[inline(always)]
unsafe fn query_inside(command: *mut Node) -> Option<*mut Query> {
    // SAFETY: the promise of `of_command`'s caller. The casts follow the tags.
    unsafe {
        let inner = match (*command).type_ {
            NodeTag::T_ExplainStmt => (*command.cast::<pg_sys::ExplainStmt>()).query,
            NodeTag::T_CreateTableAsStmt => (*command.cast::<pg_sys::CreateTableAsStmt>()).query,
            NodeTag::T_DeclareCursorStmt => (*command.cast::<pg_sys::DeclareCursorStmt>()).query,
            _ => return None,
        };
        (inner.as_ref()?.type_ == NodeTag::T_Query).then_some(inner.cast())
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.warm")]
unsafe fn hash_query(query: *mut Query) -> u32 {
    // SAFETY: the promise of `of_query`'s caller.
    let command = unsafe { (*query).utilityStmt };
    if !command.is_null() {
        // SAFETY: the same.
        return unsafe { query_inside(command).map_or(0, |inner| hash_query(inner)) };
    }
    // SAFETY: the same.
    let mut walk = Walk { hash: compat::tables_of_query(unsafe { &*query }).fold(0, add), inner_queries: 0 };
    // SAFETY: the same.
    unsafe { walk_inside(query, &raw mut walk) };
    // A plan may list the tables of several inner queries in another order. The hash must then differ from any plan's, or
    // it could be that of a statement which has the same tables the other way round.
    if walk.inner_queries > 1 { add(walk.hash, Oid::INVALID) } else { walk.hash }
}

/// Most queries have no other inside them, and are not walked.
#[inline(always)]
unsafe fn walk_inside(query: *mut Query, walk: *mut Walk) {
    // SAFETY: the query is valid, and its range table lists entries.
    let has_inner_query = unsafe {
        (*query).hasSubLinks
            || !(*query).cteList.is_null()
            || lists::items::<RangeTblEntry>((*query).rtable)
                .any(|entry| entry.rtekind == RTEKind::RTE_SUBQUERY)
    };
    if has_inner_query {
        // SAFETY: `visit` takes that state.
        unsafe {
            compat::query_tree_walker(query, visit, walk.cast(), pg_sys::QTW_IGNORE_JOINALIASES as c_int)
        };
    }
}

unsafe extern "C-unwind" fn visit(node: *mut Node, walk: *mut c_void) -> bool {
    // SAFETY: the server's walkers pass null or a valid node.
    match unsafe { node.as_ref() }.map(|node| node.type_) {
        None => false,
        Some(NodeTag::T_Query) => {
            // SAFETY: the first cast follows the tag, and the state is the one that `walk_inside` has passed.
            let (query, state) = unsafe { (&*node.cast::<Query>(), &mut *walk.cast::<Walk>()) };
            state.inner_queries += u32::from(compat::tables_of_query(query).next().is_some());
            state.hash = compat::tables_of_query(query).fold(state.hash, add);
            // SAFETY: the same.
            unsafe { walk_inside(node.cast(), walk.cast()) };
            false
        }
        // SAFETY: the arguments go on unchanged.
        Some(_) => unsafe { compat::expression_tree_walker(node, visit, walk) },
    }
}
