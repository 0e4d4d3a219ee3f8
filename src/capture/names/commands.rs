//! The names that a utility command mentions, and those that it changes.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_void};

use pgrx::pg_sys::{self, List, Node, NodeTag, ObjectType, RangeVar, XactEvent};
use waitaccum_history::{ObjectId, Relation, try_push};

use super::plans::catch_up;
use super::send::{Repeat, look_up, send_once};
use crate::capture::server;
use crate::pg::local::Local;
use crate::pg::{catalog, lists, sys};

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
    use pg_sys::*;
    // SAFETY: the caller's promise. The casts follow the tags, and each list has what its command says.
    unsafe {
        let send_all =
            |tables: *const List| lists::items::<RangeVar>(tables).for_each(|table| _ = send_table(table));
        match (*command).type_ {
            T_RenameStmt => {
                let RenameStmt { renameType, relation, subname, .. } = *command.cast();
                return match renameType {
                    ObjectType::OBJECT_SCHEMA => send_schema(subname),
                    ObjectType::OBJECT_ROLE => {
                        Some(ObjectId::role(sys::get_role_oid(subname, true).to_u32()))
                    }
                    ObjectType::OBJECT_DATABASE => {
                        Some(ObjectId::database(sys::get_database_oid(subname, true).to_u32()))
                    }
                    _ => send_table(relation),
                };
            }
            T_AlterObjectSchemaStmt => {
                return send_table((*command.cast::<AlterObjectSchemaStmt>()).relation);
            }
            T_AlterTableStmt => _ = send_table((*command.cast::<AlterTableStmt>()).relation),
            T_IndexStmt => _ = send_table((*command.cast::<IndexStmt>()).relation),
            T_ReindexStmt => _ = send_table((*command.cast::<ReindexStmt>()).relation),
            T_RefreshMatViewStmt => _ = send_table((*command.cast::<RefreshMatViewStmt>()).relation),
            T_CreateTrigStmt => _ = send_table((*command.cast::<CreateTrigStmt>()).relation),
            T_CopyStmt => _ = send_table((*command.cast::<CopyStmt>()).relation),
            T_CreateStmt => _ = send_schema((*(*command.cast::<CreateStmt>()).relation).schemaname),
            T_LockStmt => send_all((*command.cast::<LockStmt>()).relations),
            T_TruncateStmt => send_all((*command.cast::<TruncateStmt>()).relations),
            T_VacuumStmt => lists::items::<VacuumRelation>((*command.cast::<VacuumStmt>()).rels)
                .for_each(|table| _ = send_table(table.relation)),
            T_DropStmt => send_dropped(&*command.cast()),
            _ => {}
        }
    }
    None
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

unsafe fn send_dropped(command: &pg_sys::DropStmt) {
    use ObjectType::*;
    // SAFETY: a schema is given as a string, and a relation as a list of strings.
    unsafe {
        match command.removeType {
            OBJECT_SCHEMA => {
                lists::items::<StringNode>(command.objects).for_each(|schema| _ = send_schema(schema.value))
            }
            OBJECT_TABLE | OBJECT_INDEX | OBJECT_VIEW | OBJECT_MATVIEW | OBJECT_SEQUENCE
            | OBJECT_FOREIGN_TABLE => {
                for parts in lists::items::<List>(command.objects) {
                    let null = std::ptr::null();
                    let (schema, name) = lists::items::<StringNode>(parts)
                        .fold((null, null), |(_, last), part| (last, part.value));
                    send_relation(catalog::relation_named(schema, name));
                }
            }
            _ => {}
        }
    }
}

unsafe fn send_table(table: *const RangeVar) -> Option<ObjectId> {
    // SAFETY: it is null or valid.
    send_relation(unsafe { catalog::relation_of(table) })
}

fn send_relation(id: Option<u32>) -> Option<ObjectId> {
    Some(Relation { database: server::database(), id: id? }.into()).inspect(|&object| send_once(object))
}

unsafe fn send_schema(name: *const c_char) -> Option<ObjectId> {
    // SAFETY: it is null or a C string.
    let id = (!name.is_null()).then(|| unsafe { catalog::schema_named(name) })??;
    Some(ObjectId::schema(server::database(), id)).inspect(|&object| send_once(object))
}
