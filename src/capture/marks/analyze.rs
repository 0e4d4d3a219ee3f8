//! Marks for tables that have been analysed. No hook tells of that. But the server keeps an analysed table locked in
//! `SHARE UPDATE EXCLUSIVE` mode until the commit, so the locks that a process holds show which tables it has analysed.

use std::cell::Cell;
use std::ffi::CStr;
use std::io::Write;

use arrayvec::ArrayVec;
use pgrx::pg_sys::{self, DefElem, LockTagType, VacuumRelation, VacuumStmt};
use waitaccum_history::MarkKind;

use super::pending;
use crate::capture::server;
use crate::capture::work::is_measured;
use crate::pg::local::Local;
use crate::pg::own_locks::visit_commands_locks;
use crate::pg::{catalog, lists, settings, sys};

/// Of the tables that one transaction analyses, this many get marks.
const MOST_TABLES: usize = 1000;

/// The subtransaction in which an `ANALYZE` or a `VACUUM (ANALYZE)` has begun, while that is running.
static RUNNING_IN: Local<Cell<Option<u32>>> = Local(Cell::new(None));

pub fn is_autovacuum() -> bool {
    // SAFETY: a plain variable, read on the process's only thread.
    unsafe { pg_sys::MyBackendType == pg_sys::BackendType::B_AUTOVAC_WORKER }
}

/// Runs the command by `call`. Outside a transaction block it mostly commits after each table, and [`before_commit`] sees those.
///
/// # Safety
///
/// `command` must be valid, and the catalogs readable.
#[inline(never)]
pub unsafe fn run(command: &VacuumStmt, call: &dyn Fn()) {
    // SAFETY: the caller's promise. An option's name is a C string.
    let may_analyze = !command.is_vacuumcmd
        || unsafe {
            lists::items::<DefElem>(command.options).any(|it| CStr::from_ptr(it.defname) == c"analyze")
        };
    if !may_analyze {
        return call();
    }
    // SAFETY: it reads the clock.
    let (at, earlier) =
        (unsafe { sys::GetCurrentTimestamp() }, std::mem::ManuallyDrop::new(locked_tables(0)));
    pending::watch();
    RUNNING_IN.set(Some(server::subtransaction()));
    call();
    RUNNING_IN.set(None);
    // SAFETY: the caller's promise.
    let is_named = |table| unsafe {
        command.rels.is_null()
            || lists::items::<VacuumRelation>(command.rels)
                .any(|it| catalog::relation_of(it.relation) == Some(table))
    };
    if catalog::is_readable() {
        let tables = std::mem::ManuallyDrop::new(locked_tables(0));
        tables
            .iter()
            .filter(|&table| !earlier.contains(table) || is_named(*table))
            .for_each(|&table| add_mark(table, at));
    }
}

pub fn before_commit() {
    if !(RUNNING_IN.get().is_some() || is_autovacuum()) || !is_measured() {
        return;
    }
    // SAFETY: a process that commits has a PGPROC, whose flags only it changes. The function reads a variable.
    let (flags, at) =
        unsafe { ((*server::my_proc()).statusFlags, sys::GetCurrentTransactionStartTimestamp()) };
    // A vacuum takes the same lock, and a full one a stronger lock.
    if u32::from(flags) & pg_sys::PROC_IN_VACUUM == 0 && catalog::is_readable() {
        std::mem::ManuallyDrop::new(locked_tables(1 << pg_sys::AccessExclusiveLock))
            .iter()
            .for_each(|&table| add_mark(table, at));
    }
}

/// An index's function may catch an error, and the command then goes on.
pub fn after_abort_of(subtransaction: u32) {
    RUNNING_IN.set(RUNNING_IN.get().filter(|&outer| outer < subtransaction));
}

/// Those that are locked as an analysed table is, and in none of the modes that have a bit in `excluded`.
fn locked_tables(excluded: u32) -> ArrayVec<u32, MOST_TABLES> {
    let mut tables = ArrayVec::new();
    if let Some(me) = server::me() {
        visit_commands_locks(me, |tag, modes| {
            let is_table = LockTagType::Type::from(tag.locktag_type) == LockTagType::LOCKTAG_RELATION;
            if is_table && modes >> pg_sys::ShareUpdateExclusiveLock & 1 != 0 && modes & excluded == 0 {
                _ = tables.try_push(tag.locktag_field2);
            }
        });
    }
    tables
}

fn add_mark(table: u32, at: i64) {
    let Some(class) = catalog::relation(table).filter(|class| !catalog::is_temporary(class)) else { return };
    let mut name = std::mem::ManuallyDrop::new(ArrayVec::<u8, 300>::new());
    match catalog::name(pg_sys::NamespaceRelationId.to_u32(), class.relnamespace.to_u32()) {
        // SAFETY: it takes two C strings, and returns one.
        Some(schema) if settings::saves_text() => unsafe {
            let qualified =
                sys::quote_qualified_identifier(schema.data.as_ptr(), class.relname.data.as_ptr());
            _ = name.write_all(CStr::from_ptr(qualified).to_bytes());
        },
        _ => _ = write!(name, "the table with OID {table}"),
    }
    pending::add(MarkKind::Analyze, at, &name, is_autovacuum());
}
