//! Charges the growth of the server's counters of blocks and WAL to the statement that is running.
//!
//! As in `pg_stat_statements`, a statement *runs* during `ExecutorRun`, `ExecutorFinish` or `ProcessUtility`. So its own planning and
//! its commit are left out. While statements run inside each other, the innermost is the *owner*, and gets all growth.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use pgrx::pg_sys::QueryDesc;
use waitaccum_ledger::{Counters, Handle, Plan};

use super::measures::{Measures, present_measures};
use crate::capture::recorder::RECORDER;
use crate::capture::server::{self, Usage};
use crate::pg::compat;
use crate::pg::local::Local;

#[derive(Clone, Copy)]
pub struct Owner {
    /// [`Handle::NONE`] if there is no owner.
    handle: Handle,
    /// The plan that its executor runs, or [`Plan::NONE`].
    plan: Plan,
}

const NOBODY: Owner = Owner { handle: Handle::NONE, plan: Plan::NONE };

#[unsafe(link_section = ".data.hot")]
static OWNER: Local<Cell<Owner>> = Local(Cell::new(NOBODY));
/// Keeps a signal handler from charging what is just being charged.
#[unsafe(link_section = ".data.hot")]
static IS_CHARGING: Local<Cell<bool>> = Local(Cell::new(false));
/// While there is an owner, the server's counters as they were when it was last charged.
#[unsafe(link_section = ".data.hot")]
static CHARGED: Local<Cell<Usage>> = Local(Cell::new(Usage::ZERO));

#[inline(always)]
pub fn has_owner() -> bool {
    OWNER.get().handle != Handle::NONE
}

/// Makes the statement of the open account the owner, and returns the previous one for [`leave`].
#[inline(always)]
pub fn enter(has_plan: bool) -> Owner {
    let outer = OWNER.get();
    if outer.handle == Handle::NONE {
        CHARGED.set(server::usage());
    } else if server::usage().differs_from(&CHARGED.get()) {
        charge(0, 0);
    }
    change_owner(has_plan);
    outer
}

/// A quicker [`enter`] and [`leave`] around an executor's run, for when there is no owner. `run` returns its rows and its query id.
#[inline(always)]
pub fn measure_outermost(run: impl FnOnce() -> (u64, u64)) {
    CHARGED.set(server::usage());
    change_owner(true);
    let (rows, queryid) = run();
    charge_and_then(rows, queryid, |_| OWNER.set(NOBODY));
}

#[inline(always)]
fn change_owner(has_plan: bool) {
    compiler_fence(SeqCst);
    if let Some(measures) = present_measures().filter(|it| it.handle != Handle::UNNAMED) {
        OWNER.set(Owner {
            handle: measures.handle,
            plan: if has_plan { measures.plan() } else { Plan::NONE },
        });
    }
}

/// Charges the owner. `rows` count only if it has that query id, and not if it merely contains their statement.
/// An error skips this, and [`unwind_to`] must then be called.
#[inline(always)]
pub fn leave(outer: Owner, rows: u64, queryid: u64) {
    charge(rows, queryid);
    OWNER.set(outer);
    // A statement that runs inside itself has the same handle, and may have had another plan.
    if outer.plan != Plan::NONE && RECORDER.measuring(outer.handle).is_some_and(|it| it.plan() != outer.plan)
    {
        restore_plan(outer.handle, outer.plan);
    }
}

#[cold]
#[inline(never)]
fn restore_plan(handle: Handle, plan: Plan) {
    RECORDER.set_plan(handle, plan);
}

/// For [`leave`], where the rows are the owner's whatever its id.
pub fn owners_queryid() -> u64 {
    RECORDER.measuring(OWNER.get().handle).map_or(0, Measures::queryid)
}

/// Charges the owner for its work so far. Safe to call from the recorder.
#[inline(never)]
pub fn catch_up() {
    if !IS_CHARGING.get() {
        charge(0, 0);
    }
}

/// After an error, names the statement that goes on running, if any. Call [`catch_up`] before the failed one loses its handle.
pub fn unwind_to(handle: Option<Handle>) {
    if has_owner() {
        OWNER.set(
            handle.filter(|&it| it != Handle::UNNAMED).map_or(NOBODY, |handle| Owner { handle, ..NOBODY }),
        );
    }
}

/// For an error that ends all statements.
pub fn abandon() {
    catch_up();
    unwind_to(None);
}

/// Calls `run`, and charges the owner for the JIT compilation that `query` has had since its previous run.
///
/// # Safety
///
/// `query` must be one that the executor is given, and `run` must run it.
#[cold]
#[inline(never)]
pub unsafe fn with_jit(query: *const QueryDesc, run: impl FnOnce()) {
    // SAFETY: the caller's promise.
    let micros = || unsafe { (*(*query).estate).es_jit.as_ref() }.map_or(0, compat::jit_micros);
    // SAFETY: the same.
    let earlier = if unsafe { (*query).already_executed } { micros() } else { 0 };
    run();
    if let Some(measures) = owners_measures() {
        while_charging(|| measures.add_work(Counters::JitMicros, 0, micros().saturating_sub(earlier)));
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.warm")]
fn charge(rows: u64, queryid: u64) {
    charge_and_then(rows, queryid, |now| CHARGED.set(now));
}

/// `finish` is given the counters, and must see to it that they are not charged again.
#[inline(always)]
fn charge_and_then(rows: u64, queryid: u64, finish: impl FnOnce(Usage)) {
    while_charging(
        #[inline(always)]
        || {
            let (now, before) = (server::usage(), CHARGED.get());
            if let Some(measures) = owners_measures() {
                let rows = if measures.queryid() == queryid { rows } else { 0 };
                let [hit, wal_bytes] =
                    [now.hit.wrapping_sub(before.hit), now.wal_bytes.wrapping_sub(before.wal_bytes)];
                if now.others() != before.others() || !measures.try_add_ordinary_work(rows, hit, wal_bytes) {
                    charge_in_full(rows);
                }
            }
            finish(now);
        },
    );
}

#[inline(never)]
#[unsafe(link_section = ".text.hot.last")]
fn charge_in_full(rows: u64) {
    let Some(measures) = owners_measures() else { return };
    let (now, before) = (server::usage(), CHARGED.get());
    let grown = |counter: fn(&Usage) -> u64| counter(&now).wrapping_sub(counter(&before));
    if !measures.try_add_ordinary_work(rows, grown(|it| it.hit), grown(|it| it.wal_bytes)) {
        measures.make_room();
        measures.add_work(Counters::RowsAndHitBlocks, rows, grown(|it| it.hit));
        measures.add_work(Counters::WalImagesAndBytes, 0, grown(|it| it.wal_bytes));
    }
    measures.add_work(Counters::WalImagesAndBytes, grown(|it| it.wal_images), 0);
    measures.add_work(Counters::DirtiedAndReadBlocks, grown(|it| it.dirtied), grown(|it| it.read));
    measures.add_work(Counters::WrittenAndTemporaryBlocks, grown(|it| it.written), grown(|it| it.temporary));
}

#[inline(always)]
fn owners_measures() -> Option<Measures> {
    RECORDER.measuring(OWNER.get().handle).filter(|it| it.handle != Handle::NONE)
}

#[inline(always)]
fn while_charging(work: impl FnOnce()) {
    IS_CHARGING.set(true);
    compiler_fence(SeqCst);
    work();
    compiler_fence(SeqCst);
    IS_CHARGING.set(false);
}
