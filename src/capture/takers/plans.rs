//! A plan's range table says which tables it locks, and in which mode. The kind of statement says what it does to their rows.

use pgrx::pg_sys::{
    self, CmdType, EState, ModifyTable, NodeTag, OnConflictAction, PlanRowMark, PlannedStmt, RangeTblEntry,
    ResultRelInfo, RowMarkType,
};
use waitaccum_locks::Target;

use super::notebook::{self, Notebook};
use crate::pg::lists;

/// # Safety
///
/// `plan` must be valid.
#[inline(always)]
pub unsafe fn before_start(plan: *const PlannedStmt, is_dry_run: bool) {
    if notebook::is_needed() {
        // SAFETY: the caller's promise.
        unsafe { note_tables(&*plan, is_dry_run) }
    }
}

/// An `INSERT` locks a partition only when a row goes there.
///
/// # Safety
///
/// `query` must be one that the executor is about to end.
#[inline(always)]
pub unsafe fn before_end(query: *const pg_sys::QueryDesc) {
    // SAFETY: the caller's promise.
    unsafe {
        let state = &*(*query).estate;
        if !state.es_tuple_routing_result_relations.is_null() {
            note_partitions(&*(*query).plannedstmt, state);
        }
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.hot")]
unsafe fn note_tables(plan: &PlannedStmt, is_dry_run: bool) {
    let Some(notebook) = Notebook::open() else { return };
    // SAFETY: the plan is valid, and its range table lists entries.
    unsafe {
        for table in lists::items::<RangeTblEntry>(plan.rtable).filter(|entry| entry.rellockmode != 0) {
            let target = match table.rellockmode as u32 {
                pg_sys::RowExclusiveLock if !is_dry_run => written_rows(plan),
                pg_sys::RowShareLock if !is_dry_run => locked_rows(plan),
                _ => Target::Table,
            };
            notebook.add(target, table.relid.to_u32(), table.rellockmode as u32);
        }
    }
}

#[cold]
#[inline(never)]
unsafe fn note_partitions(plan: &PlannedStmt, state: &EState) {
    let Some(notebook) = notebook::is_needed().then(Notebook::open).flatten() else { return };
    // SAFETY: the executor lists there the partitions that it has opened, and closes them only when it ends.
    unsafe {
        for partition in lists::items::<ResultRelInfo>(state.es_tuple_routing_result_relations) {
            let id = (*partition.ri_RelationDesc).rd_id.to_u32();
            notebook.add_for_command(written_rows(plan), id, pg_sys::RowExclusiveLock, state.es_output_cid);
        }
    }
}

#[inline(always)]
unsafe fn written_rows(plan: &PlannedStmt) -> Target {
    let only_inserts = plan.commandType == CmdType::CMD_INSERT && !plan.hasModifyingCTE
        // SAFETY: the plan is valid. The cast follows the tag.
        && unsafe {
            (*plan.planTree).type_ == NodeTag::T_ModifyTable
                && matches!((*plan.planTree.cast::<ModifyTable>()).onConflictAction, OnConflictAction::ONCONFLICT_NONE | OnConflictAction::ONCONFLICT_NOTHING)
        };
    if only_inserts { Target::InsertedRows } else { Target::ChangedRows }
}

#[inline(always)]
unsafe fn locked_rows(plan: &PlannedStmt) -> Target {
    // SAFETY: the plan is valid, and that is what it lists there.
    let mut marks = unsafe { lists::items::<PlanRowMark>(plan.rowMarks) };
    if marks.any(|mark| mark.markType < RowMarkType::ROW_MARK_KEYSHARE) {
        Target::LockedRows
    } else {
        Target::SharedKeys
    }
}
