//! Carries out what the machine decides.

use std::cell::Cell;

use pgrx::pg_sys::{self, WaitEventClient};
use waitaccum_attribution::{Actions, Execution, Keep, Watch};
use waitaccum_ledger::{Account, Handle, Identity, Listed, Origin, Statement, Switch};

use crate::capture::recorder::RECORDER;
use crate::capture::slow::SLOW;
use crate::capture::takers::notebook;
use crate::capture::texts::{self, LOCATION, origin};
use crate::capture::work::outcomes;
use crate::capture::{names, server};
use crate::pg::compat::HAS_VARIANTS;
use crate::pg::events::CLASS_SIZE;
use crate::pg::local::Local;

/// The events that take the slow path: the first, and how many follow. The range can wrap around.
#[unsafe(link_section = ".data.hot")]
static WATCHED: Local<Cell<(u32, u32)>> = Local(Cell::new(LOCKS));
/// These are watched even if the machine does not ask for them, because the slow path finds their roots.
const LOCKS: (u32, u32) = (pg_sys::PG_WAIT_LOCK, CLASS_SIZE);

#[inline(always)]
pub fn is_watched(event: u32) -> bool {
    event.wrapping_sub(WATCHED.get().0) < WATCHED.get().1
        // Roots are wanted only while statements are tracked.
        && (WATCHED.get().0 != LOCKS.0 || RECORDER.mode().statements)
}

/// For a process that runs no statements, and so never changes what is watched.
pub fn watch_all() {
    Recording.watch(Watch::All);
}

/// For the startup process: the classes from locks to `IPC`, which have its conflicts with queries, but not its reads and writes.
pub fn watch_conflicts() {
    WATCHED.set((pg_sys::PG_WAIT_LOCK, pg_sys::PG_WAIT_IPC + CLASS_SIZE - pg_sys::PG_WAIT_LOCK));
}

/// Each kind of switch has one copy of the fast path, without the branches that it does not need.
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
fn switch_to_running(unassigned: Option<Account>, next: Account, counts: bool) {
    if !RECORDER.switch_fast::<true>(Switch { unassigned, next, counts }) {
        switch_slowly(unassigned, next, counts);
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.hot")]
fn switch_to_idle(unassigned: Option<Account>, next: Account) {
    if !RECORDER.switch_fast::<false>(Switch { unassigned, next, counts: false }) {
        switch_slowly(unassigned, next, false);
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.hot")]
fn backdate(account: Account) {
    if !RECORDER.backdate_fast(account) {
        switch_slowly(Some(account), account, false);
    }
}

#[cold]
#[inline(never)]
fn switch_slowly(unassigned: Option<Account>, next: Account, counts: bool) {
    RECORDER.switch(Switch { unassigned, next, counts });
}

#[inline(never)]
#[unsafe(link_section = ".text.hot.utility")]
fn end_current(execution: &Execution) {
    // One that has been set aside may always be slow.
    if SLOW.may_be_slow() || !outcomes::try_record_ordinary(execution) {
        end_any(execution, true);
    }
}

#[cold]
#[inline(never)]
fn end_any(execution: &Execution, is_current: bool) {
    SLOW.end(execution, is_current);
    outcomes::record(execution, is_current);
}

/// Gives the client's statement, which has no id, the hash of its text. Returns that hash, or 0.
#[cold]
#[inline(never)]
pub fn describe_unnamed(text: Option<u64>) -> u64 {
    let Some((text, session)) = text.zip(RECORDER.session()) else { return 0 };
    session.set_text(text);
    let described = origin::send(origin::current(), server::database(), text);
    SLOW.set_origin(described);
    RECORDER.describe_unnamed(described);
    text
}

pub struct Recording;

impl Actions for Recording {
    #[inline(always)]
    fn find(&self, statement: &Statement) -> Option<Handle> {
        RECORDER.find(statement)
    }

    fn intern<I: Iterator<Item = Handle>>(
        &mut self,
        statement: &Statement,
        in_use: impl FnOnce() -> I,
    ) -> Option<Handle> {
        let handle = RECORDER.intern(statement, in_use)?;
        origin::send(statement.origin, statement.dbid, 0);
        if statement.queryid != 0 {
            names::note_new_handle(handle);
            texts::note_new_handle();
        }
        Some(handle)
    }

    fn begin_unnamed(&mut self, statement: &Statement) {
        RECORDER.begin_unnamed(statement);
    }

    fn assign_id(&mut self, handle: Handle) {
        RECORDER.assign_id(handle);
    }

    fn origin_of_failed(&mut self) -> Origin {
        // A lock wait may have sent its text already.
        if RECORDER.unnamed_origin() == origin::current() {
            describe_unnamed(texts::send_failed());
        }
        RECORDER.unnamed_origin()
    }

    #[inline(always)]
    fn switch(&mut self, Switch { unassigned, next, counts }: Switch) {
        if next.has_running_time() {
            switch_to_running(unassigned, next, counts)
        } else {
            switch_to_idle(unassigned, next)
        }
    }

    #[inline(always)]
    fn backdate(&mut self, account: Account) {
        backdate(account);
    }

    fn set_parallel_statement(&mut self, handle: Option<Handle>) {
        RECORDER.set_parallel_statement(handle);
    }

    #[inline(always)]
    fn watch(&mut self, watch: Watch) {
        WATCHED.set(match watch {
            Watch::Nothing | Watch::Locks => LOCKS,
            Watch::AllButClientRead => (WaitEventClient::WAIT_EVENT_CLIENT_READ + 1, u32::MAX),
            Watch::All => (1, u32::MAX),
        });
    }

    fn variant_by_text(&mut self, queryid: u64) -> u32 {
        texts::send_bound(queryid).unwrap_or(0)
    }

    #[inline(always)]
    fn list(&mut self, id: Identity, listed: Listed) {
        RECORDER.list::<HAS_VARIANTS>(id, listed);
    }

    #[inline(always)]
    fn end_transaction(&mut self) {
        RECORDER.end_transaction();
        notebook::after_transaction();
    }

    #[inline(always)]
    fn begin(&mut self, record: u8) {
        SLOW.begin(record);
    }

    fn set_aside(&mut self, record: u8) {
        SLOW.set_aside(record);
    }

    fn resume(&mut self) {
        SLOW.resume();
    }

    #[inline(always)]
    fn locate(&mut self, location: i32, length: i32) {
        LOCATION.locate(location, length);
    }

    #[inline(always)]
    fn forget_location(&mut self) {
        LOCATION.forget();
    }

    #[inline(always)]
    fn keep(&mut self, record: u8, text: Keep) {
        SLOW.keep(record, text);
    }

    #[inline(always)]
    fn end(&mut self, execution: &Execution, is_current: bool) {
        if is_current { end_current(execution) } else { end_any(execution, false) }
    }
}
