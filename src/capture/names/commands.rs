//! The names that a utility command mentions, and those that it changes.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_void};

use pgrx::pg_sys::{self, Node, NodeTag, ObjectType, XactEvent};
use waitaccum_history::{ObjectId, Relation, try_push};

use super::plans::catch_up;
use super::send::{Repeat, look_up, send_once};
use crate::capture::server;
use crate::pg::local::Local;
use crate::pg::{catalog, compat, lists, sys};

/// What this transaction has renamed. Each is also locked, so the server's own limit on locks bounds the list.
static RENAMED: Local<RefCell<Vec<ObjectId>>> = Local(RefCell::new(Vec::new()));
static HAS_CALLBACK: Local<Cell<bool>> = Local(Cell::new(false));

/// `Value` before 15, and `String` from then on.
#[repr(C)]
struct StringNode {
    tag: NodeTag,
    value: *const c_char,
}

/// Sends the names that a command mentions, and returns what it renames. The catalogs must be readable.
///
/// # Safety
///
/// `command` must be valid.
pub unsafe fn before_command(command: *mut Node) -> Option<ObjectId> {
    use NodeTag::*;
    use pg_sys::{CreateStmt, DropStmt, RenameStmt};
    // SAFETY: the caller's promise. The casts follow the tags. A schema that is dropped is given as a string.
    unsafe {
        let mut relation = None;
        visit_relations(command, &mut |id| {
            relation =
                Some(Relation { database: server::database(), id }.into()).inspect(|&it| send_once(it));
        });
        match (*command).type_ {
            T_RenameStmt => {
                let RenameStmt { renameType, subname, .. } = *command.cast();
                return match renameType {
                    ObjectType::OBJECT_SCHEMA => send_schema(subname),
                    ObjectType::OBJECT_ROLE => {
                        Some(ObjectId::role(sys::get_role_oid(subname, true).to_u32()))
                    }
                    ObjectType::OBJECT_DATABASE => {
                        Some(ObjectId::database(sys::get_database_oid(subname, true).to_u32()))
                    }
                    _ => relation,
                };
            }
            T_AlterObjectSchemaStmt => return relation,
            T_CreateStmt => _ = send_schema((*(*command.cast::<CreateStmt>()).relation).schemaname),
            T_DropStmt if (*command.cast::<DropStmt>()).removeType == ObjectType::OBJECT_SCHEMA => {
                lists::items::<StringNode>((*command.cast::<DropStmt>()).objects)
                    .for_each(|schema| _ = send_schema(schema.value))
            }
            _ => {}
        }
    }
    None
}

/// Calls `visit` with each existing relation that a command is about. The catalogs must be readable.
///
/// # Safety
///
/// `command` must be valid.
pub unsafe fn visit_relations(command: *mut Node, visit: &mut dyn FnMut(u32)) {
    use NodeTag::*;
    use pg_sys::*;
    // SAFETY: the caller's promise. The casts follow the tags, and each list has what its command says.
    unsafe {
        let mut one = |table: *const RangeVar| catalog::relation_of(table).into_iter().for_each(&mut *visit);
        let mut all = |tables: *const List| {
            let named = lists::items::<Node>(tables).filter(|node| node.type_ == T_RangeVar);
            named.for_each(|table| one(std::ptr::from_ref(table).cast()))
        };
        match (*command).type_ {
            T_LockStmt => all((*command.cast::<LockStmt>()).relations),
            T_TruncateStmt => all((*command.cast::<TruncateStmt>()).relations),
            T_GrantStmt => all((*command.cast::<GrantStmt>()).objects),
            T_CreateStatsStmt => all((*command.cast::<CreateStatsStmt>()).relations),
            T_RenameStmt => one((*command.cast::<RenameStmt>()).relation),
            T_AlterObjectSchemaStmt => one((*command.cast::<AlterObjectSchemaStmt>()).relation),
            T_AlterTableStmt => one((*command.cast::<AlterTableStmt>()).relation),
            T_AlterSeqStmt => one((*command.cast::<AlterSeqStmt>()).sequence),
            T_IndexStmt => one((*command.cast::<IndexStmt>()).relation),
            T_ReindexStmt => one((*command.cast::<ReindexStmt>()).relation),
            T_RefreshMatViewStmt => one((*command.cast::<RefreshMatViewStmt>()).relation),
            T_CreateTrigStmt => one((*command.cast::<CreateTrigStmt>()).relation),
            T_CreatePolicyStmt => one((*command.cast::<CreatePolicyStmt>()).table),
            T_RuleStmt => one((*command.cast::<RuleStmt>()).relation),
            T_CopyStmt => one((*command.cast::<CopyStmt>()).relation),
            T_VacuumStmt => lists::items::<VacuumRelation>((*command.cast::<VacuumStmt>()).rels)
                .for_each(|table| one(table.relation)),
            T_DropStmt => {
                let DropStmt { removeType, objects, .. } = *command.cast();
                lists::items::<Node>(objects).filter_map(|name| relation_in(removeType, name)).for_each(visit)
            }
            T_CommentStmt => {
                let CommentStmt { objtype, object, .. } = *command.cast();
                relation_in(objtype, object).into_iter().for_each(visit)
            }
            _ => one(compat::clustered_table(command)),
        }
    }
}

/// A new name is sent only at the commit, because others do not see it before. The catalogs must be readable.
pub fn after_command(renamed: Option<ObjectId>) {
    if let Some(object) = renamed {
        _ = try_push(&mut RENAMED.borrow_mut(), object);
        if !HAS_CALLBACK.replace(true) {
            // SAFETY: the callback lives as long as the process. Only sessions that rename pay for it.
            unsafe { sys::RegisterXactCallback(Some(on_transaction), std::ptr::null_mut()) };
        }
    }
    catch_up(|object| !RENAMED.borrow().contains(object));
}

extern "C-unwind" fn on_transaction(event: XactEvent::Type, _: *mut c_void) {
    // No borrow may be held during a look-up, which can raise an error.
    let next = || RENAMED.borrow_mut().pop();
    while let Some(object) = next() {
        if event == XactEvent::XACT_EVENT_PRE_COMMIT {
            look_up(object, Repeat::Always);
        }
    }
}

/// The relation that an object of that kind is, or is part of.
unsafe fn relation_in(kind: ObjectType::Type, name: *const Node) -> Option<u32> {
    use ObjectType::*;
    let own_parts = match kind {
        OBJECT_TABLE | OBJECT_INDEX | OBJECT_VIEW | OBJECT_MATVIEW | OBJECT_SEQUENCE
        | OBJECT_FOREIGN_TABLE => 0,
        OBJECT_COLUMN | OBJECT_TABCONSTRAINT | OBJECT_TRIGGER | OBJECT_RULE | OBJECT_POLICY => 1,
        _ => return None,
    };
    // SAFETY: the name of such an object is a list of strings.
    unsafe {
        let mut parts =
            lists::pointers::<StringNode>(name.cast()).rev().skip(own_parts).map(|part| (*part).value);
        let relation = parts.next()?;
        catalog::relation_named(parts.next().unwrap_or(std::ptr::null()), relation)
    }
}

unsafe fn send_schema(name: *const c_char) -> Option<ObjectId> {
    // SAFETY: it is null or a C string.
    let id = (!name.is_null()).then(|| unsafe { catalog::schema_named(name) })??;
    Some(ObjectId::schema(server::database(), id)).inspect(|&object| send_once(object))
}
