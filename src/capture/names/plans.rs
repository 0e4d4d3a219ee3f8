//! The names of the tables in a plan, of what this process has waited for, and of its database and roles.

use std::cell::Cell;

use pgrx::pg_sys::{FormData_pg_class, PlannedStmt, RangeTblEntry};
use waitaccum_history::{ObjectId, Relation};
use waitaccum_ledger::Handle;

use super::send::{Repeat, look_up, send_once, send_relation};
use crate::capture::recorder::RECORDER;
use crate::capture::server;
use crate::pg::local::Local;
use crate::pg::{catalog, lists};

/// A bit for each handle whose statement has not run yet. All are set while there is an [`AWAITED`], so that one test finds both.
#[unsafe(link_section = ".data.hot")]
static HAS_WORK: Local<Cell<u64>> = Local(Cell::new(0));
#[unsafe(link_section = ".data.hot")]
static NEW_HANDLES: Local<Cell<u64>> = Local(Cell::new(0));
static AWAITED: Local<Cell<Option<ObjectId>>> = Local(Cell::new(None));

/// Whether the names of the session's database and roles are to be sent.
static OWNERS_ARE_DUE: Local<Cell<bool>> = Local(Cell::new(false));

/// A text is sent for each role and database, and again when the worker has lost its names.
pub fn note_sent_text() {
    OWNERS_ARE_DUE.set(true);
}

pub fn note_new_handle(handle: Handle) {
    [&HAS_WORK, &NEW_HANDLES].into_iter().for_each(|bits| bits.set(bits.get() | 1 << handle.index()));
}

/// For a command of which no plan will run under its own handle.
#[inline(always)]
pub fn skip_handle() {
    if HAS_WORK.get() != 0
        && let Some(handle) = RECORDER.handle()
        && NEW_HANDLES.get() == HAS_WORK.get()
    {
        [&HAS_WORK, &NEW_HANDLES].into_iter().for_each(|bits| bits.set(bits.get() & !(1 << handle.index())));
    }
}

/// For a stub. A table's name is sent at once if its row of `pg_class` is at hand, and is looked up at the next chance.
pub fn of_awaited(object: ObjectId, class: Option<&FormData_pg_class>) {
    class.into_iter().for_each(|class| _ = send_relation(object, class, Repeat::IfDifferent));
    AWAITED.set(Some(object));
    HAS_WORK.set(u64::MAX);
}

/// Sends what has been put off until the catalogs are readable. `is_wanted` is asked about what was waited for.
pub fn catch_up(is_wanted: impl FnOnce(&ObjectId) -> bool) {
    if let Some(me) = server::me().filter(|_| OWNERS_ARE_DUE.replace(false)) {
        for owner in [
            ObjectId::database(server::database()),
            ObjectId::role(me.login()),
            ObjectId::role(server::user()),
        ] {
            look_up(owner, Repeat::IfDifferent);
        }
    }
    HAS_WORK.set(NEW_HANDLES.get());
    AWAITED.take().filter(is_wanted).into_iter().for_each(|object| _ = look_up(object, Repeat::IfDifferent));
}

/// Call this after the machine has been told of the executor's start.
///
/// # Safety
///
/// `plan` must be valid.
#[inline(always)]
pub unsafe fn before_start(plan: *const PlannedStmt) {
    #[cold]
    #[inline(never)]
    fn send_all(plan: &PlannedStmt, handle: Handle) {
        if !catalog::is_readable() {
            return;
        }
        let is_new =
            NEW_HANDLES.replace(NEW_HANDLES.get() & !(1 << handle.index())) >> handle.index() & 1 != 0;
        catch_up(|_| true);
        // SAFETY: the plan is valid, and its range table lists entries.
        let tables = unsafe { lists::items::<RangeTblEntry>(plan.rtable) }
            .filter(|entry| is_new && entry.rellockmode != 0);
        tables.for_each(|table| {
            send_once(Relation { database: server::database(), id: table.relid.to_u32() }.into())
        });
    }
    if HAS_WORK.get() != 0
        && let Some(handle) = RECORDER.handle()
        && HAS_WORK.get() >> handle.index() & 1 != 0
    {
        // SAFETY: the caller's promise.
        send_all(unsafe { &*plan }, handle);
    }
}
