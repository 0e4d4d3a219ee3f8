//! A utility command can lock much that it does not name. So what it has locked is read from the lock manager when it ends.

use pgrx::pg_sys::{self, CopyStmt, LockStmt, Node, NodeTag, RangeVar, TransactionStmt, TransactionStmtKind};
use waitaccum_history::ObjectId;
use waitaccum_locks::Target;

use super::notebook::Notebook;
use crate::capture::recorder::RECORDER;
use crate::capture::{names, server};
use crate::locks::record::LockRecord;
use crate::pg::own_locks::visit_commands_locks;
use crate::pg::{catalog, lists};

/// False for a command that takes no lock itself. The statements that it runs are noted as any others.
///
/// # Safety
///
/// `command` must be valid.
#[inline(always)]
pub unsafe fn may_lock(command: *const Node) -> bool {
    use NodeTag::*;
    #[inline(never)]
    #[unsafe(link_section = ".text.warm")]
    fn is_other(tag: NodeTag) -> bool {
        matches!(
            tag,
            T_VariableShowStmt
                | T_PrepareStmt
                | T_ExecuteStmt
                | T_DeallocateStmt
                | T_ExplainStmt
                | T_DoStmt
                | T_CallStmt
                | T_NotifyStmt
                | T_ListenStmt
                | T_UnlistenStmt
                | T_DeclareCursorStmt
                | T_FetchStmt
                | T_ClosePortalStmt
                | T_ConstraintsSetStmt
                | T_DiscardStmt
                | T_CheckPointStmt
        )
    }
    // SAFETY: the caller's promise.
    let tag = unsafe { (*command).type_ };
    tag != T_TransactionStmt && tag != T_VariableSetStmt && !is_other(tag)
}

/// Notes a `BEGIN` or a `SET` of the client's, so that it is not suspected. `id` is its query id.
///
/// # Safety
///
/// `command` must be valid.
#[inline(always)]
pub unsafe fn note_if_harmless(command: *const Node, id: u64) {
    use TransactionStmtKind::{TRANS_STMT_BEGIN, TRANS_STMT_START};
    // SAFETY: the caller's promise. The cast follows the tag.
    let is_harmless = unsafe {
        (*command).type_ == NodeTag::T_VariableSetStmt
            || (*command).type_ == NodeTag::T_TransactionStmt
                && matches!((*command.cast::<TransactionStmt>()).kind, TRANS_STMT_BEGIN | TRANS_STMT_START)
    };
    if is_harmless && let Some(notebook) = Notebook::open().filter(|notebook| notebook.statement == id) {
        notebook.notes.add_harmless(RECORDER.listed().wrapping_sub(1) as usize);
    }
}

/// Runs a command by `call`.
///
/// # Safety
///
/// `command` must be valid.
pub unsafe fn run(command: *mut Node, call: &dyn Fn()) {
    // SAFETY: the caller's promise.
    let Some(notebook) =
        (unsafe { may_lock(command) } && catalog::is_readable()).then(Notebook::open).flatten()
    else {
        return call();
    };
    // SAFETY: the same.
    let renamed = unsafe {
        note_named_tables(notebook, command);
        names::before_command(command)
    };
    let is_nested = notebook.notes.set_in_command(true);
    if !is_nested && RECORDER.listed() > 1 {
        // A function in C may have taken some.
        note_held_locks(Notebook { statement: 0, ..notebook });
    }
    call();
    // The command may have begun another transaction.
    if let Some(notebook) = Notebook::open().filter(|_| catalog::is_readable()) {
        names::after_command(renamed);
        note_held_locks(notebook);
        notebook.notes.set_in_command(is_nested);
    }
}

/// `LOCK` and `COPY` can take weak locks, which the lock manager's shared table does not show.
unsafe fn note_named_tables(notebook: Notebook, command: *mut Node) {
    // SAFETY: the promise of `run`'s caller. The casts follow the tags.
    unsafe {
        let add = |table: *const RangeVar, target, mode| {
            catalog::relation_of(table).into_iter().for_each(|id| notebook.add(target, id, mode))
        };
        match (*command).type_ {
            NodeTag::T_LockStmt => {
                let LockStmt { relations, mode, .. } = *command.cast();
                lists::items::<RangeVar>(relations).for_each(|table| add(table, Target::Table, mode as u32));
            }
            NodeTag::T_CopyStmt => match *command.cast() {
                CopyStmt { relation, is_from: true, .. } => {
                    let class = catalog::relation_of(relation).and_then(catalog::relation);
                    if class.is_some_and(|class| class.relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE) {
                        notebook.notes.route_unnoted();
                    }
                    add(relation, Target::InsertedRows, pg_sys::RowExclusiveLock)
                }
                CopyStmt { relation, .. } => add(relation, Target::Table, pg_sys::AccessShareLock),
            },
            _ => {}
        }
    }
}

fn note_held_locks(notebook: Notebook) {
    let Some(me) = server::me().filter(|_| !notebook.notes.has_given_up()) else { return };
    let is_complete = visit_commands_locks(me, |tag, modes| {
        let lock = LockRecord::of_tag(tag);
        let (target, id) =
            lock.relation().map_or((Target::Object, lock.hash()), |table| (Target::Table, table.id));
        (1..=pg_sys::AccessExclusiveLock)
            .filter(|mode| modes >> mode & 1 != 0)
            .for_each(|mode| notebook.add(target, id, mode));
        lock.relation().map(ObjectId::from).or(lock.object()).into_iter().for_each(names::send_once);
    });
    if !is_complete {
        notebook.notes.give_up();
    }
}
