//! A plan's range table says which tables it locks, and in which mode. The kind of statement says what it does to their rows.

use std::ptr;

use pgrx::pg_sys::{
    self, CmdType, EState, ModifyTable, ModifyTableState, NodeTag, OnConflictAction, PlanRowMark,
    PlannedStmt, RangeTblEntry, ResultRelInfo, RowMarkType,
};
use waitaccum_locks::Target;

use super::notebook::{self, Notebook};
use crate::pg::{compat, lists};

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

/// Some locks of a statement that changes rows are known only when it has run.
///
/// # Safety
///
/// `query` must be one that the executor is about to end.
#[inline(always)]
pub unsafe fn before_end(query: *const pg_sys::QueryDesc) {
    // SAFETY: the caller's promise.
    unsafe {
        if notebook::is_needed() && (*query).operation != CmdType::CMD_SELECT {
            note_changes(&*query);
        }
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.hot.last")]
unsafe fn note_tables(plan: &PlannedStmt, is_dry_run: bool) {
    let Some(notebook) = Notebook::open() else { return };
    // SAFETY: the plan is valid, and its range table lists entries.
    unsafe {
        for table in lists::items::<RangeTblEntry>(plan.rtable).filter(|entry| entry.rellockmode != 0) {
            let (id, mode) = (table.relid.to_u32(), table.rellockmode as u32);
            let target = match mode {
                pg_sys::RowExclusiveLock if !is_dry_run => written_rows(plan),
                pg_sys::RowShareLock if !is_dry_run => locked_rows(plan),
                _ => Target::Table,
            };
            notebook.add(target, id, mode);
            let may_insert = !matches!(plan.commandType, CmdType::CMD_UPDATE | CmdType::CMD_DELETE)
                || plan.hasModifyingCTE;
            if may_insert && matches!(target, Target::InsertedRows | Target::ChangedRows) {
                note_insert(notebook, table, target);
            }
        }
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.warm")]
fn note_insert(notebook: Notebook, table: &RangeTblEntry, target: Target) {
    if table.relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE {
        notebook.notes.set_routing(true);
    }
    // `ON CONFLICT DO UPDATE` locks a row before it tests its condition.
    if target == Target::ChangedRows {
        notebook.add(Target::LockedRows, table.relid.to_u32(), pg_sys::RowExclusiveLock);
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.hot.last")]
unsafe fn note_changes(query: &pg_sys::QueryDesc) {
    // SAFETY: the executor's state is valid, and the cast follows the tag. It lists the tables that it has
    // opened for changes, and closes them only when it ends.
    unsafe {
        let Some(node) = query.planstate.as_ref().filter(|node| node.type_ == NodeTag::T_ModifyTableState)
        else {
            return;
        };
        let is_rechecked =
            !(*ptr::from_ref(node).cast::<ModifyTableState>()).mt_epqstate.recheckestate.is_null();
        let state = &*query.estate;
        let mut tables = lists::items::<ResultRelInfo>(state.es_opened_result_relations);
        if is_rechecked
            || !state.es_tuple_routing_result_relations.is_null()
            || tables.any(|table| !table.ri_TrigDesc.is_null())
        {
            note_changes_in_detail(&*query.plannedstmt, state, is_rechecked);
        }
    }
}

/// `is_rechecked` says that a row had been changed meanwhile. It was then locked, and may no longer have met the condition.
#[inline(never)]
#[unsafe(link_section = ".text.warm")]
unsafe fn note_changes_in_detail(plan: &PlannedStmt, state: &EState, is_rechecked: bool) {
    let Some(notebook) = Notebook::open() else { return };
    // SAFETY: as in the caller.
    unsafe {
        let add = |target, id: pg_sys::Oid, mode| {
            notebook.add_for_command(target, id.to_u32(), mode, state.es_output_cid)
        };
        let (routed, written) =
            (|| lists::items::<ResultRelInfo>(state.es_tuple_routing_result_relations), written_rows(plan));
        // An INSERT locks a partition only when a row goes there.
        for partition in routed() {
            add(written, (*partition.ri_RelationDesc).rd_id, pg_sys::RowExclusiveLock);
            notebook.notes.set_routing(false);
        }
        for table in lists::items::<ResultRelInfo>(state.es_opened_result_relations).chain(routed()) {
            let triggers = table.ri_TrigDesc.as_ref();
            // A trigger gets its row locked, and can leave it as it is.
            let may_skip = triggers
                .is_some_and(|triggers| triggers.trig_update_before_row || triggers.trig_delete_before_row);
            if written == Target::ChangedRows
                && (is_rechecked || may_skip || plan.commandType == CmdType::CMD_INSERT)
            {
                add(Target::LockedRows, (*table.ri_RelationDesc).rd_id, pg_sys::RowExclusiveLock);
            }
            if !compat::CHECKS_KEYS_BY_PLAN
                && plan.commandType != CmdType::CMD_DELETE
                && let Some(triggers) = triggers
            {
                let is_check = |trigger: &&pg_sys::Trigger| {
                    trigger.tgfoid.to_u32() == pg_sys::F_RI_FKEY_CHECK_INS && !trigger.tginitdeferred
                };
                let checks = std::slice::from_raw_parts(triggers.triggers, triggers.numtriggers as usize)
                    .iter()
                    .filter(is_check);
                checks.for_each(|check| add(Target::SharedKeys, check.tgconstrrelid, pg_sys::RowShareLock));
            }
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
