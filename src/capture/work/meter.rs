//! Charges the growth of the server's counters of blocks and WAL to the statement that is running.
//!
//! As in `pg_stat_statements`, a statement *runs* during `ExecutorRun`, `ExecutorFinish` or `ProcessUtility`. So its own planning and
//! its commit are left out. While statements run inside each other, the innermost is the *owner*, and gets all growth.

use std::cell::Cell;

use pgrx::pg_sys::QueryDesc;
use waitaccum_ledger::{Counters, Handle, Measure, Measuring, Plan};

use super::is_measured;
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
/// While there is an owner, the server's counters as they were when it was last charged.
#[unsafe(link_section = ".data.hot")]
static CHARGED: Local<Cell<Usage>> = Local(Cell::new(Usage::ZERO));

/// Makes the statement of the open account the owner, and returns the previous one for [`leave`].
#[inline(always)]
pub fn enter(has_plan: bool) -> Owner {
    let outer = OWNER.get();
    if let Some(handle) = RECORDER.handle().filter(|_| is_measured()) {
        if outer.handle == Handle::NONE {
            CHARGED.set(server::usage())
        } else {
            charge(0)
        }
        OWNER.set(Owner { handle, plan: if has_plan { RECORDER.plan(handle) } else { Plan::NONE } });
    }
    outer
}

/// Charges the owner, also for `rows`. An error skips this, and [`unwind_to`] must then be called.
#[inline(always)]
pub fn leave(outer: Owner, rows: u64) {
    if OWNER.get().handle == Handle::NONE {
        return;
    }
    charge(rows);
    OWNER.set(outer);
    // A statement that runs inside itself has the same handle, and may have had another plan.
    if outer.plan != Plan::NONE && RECORDER.plan(outer.handle) != outer.plan {
        RECORDER.set_plan(outer.handle, outer.plan);
    }
}

/// Whether the owner is the statement with that id, and not one that it is part of.
#[inline(always)]
pub fn is_owner(queryid: u64) -> bool {
    RECORDER.queryid(OWNER.get().handle) == queryid
}

/// Charges the owner for its work so far.
#[inline(always)]
pub fn catch_up() {
    if OWNER.get().handle != Handle::NONE {
        charge(0);
    }
}

/// After an error, names the statement that goes on running, if any. Call [`catch_up`] before the failed one loses its handle.
pub fn unwind_to(handle: Option<Handle>) {
    if OWNER.get().handle != Handle::NONE {
        OWNER.set(handle.map_or(NOBODY, |handle| Owner { handle, ..NOBODY }));
    }
}

/// For an error that ends all statements.
pub fn abandon() {
    catch_up();
    unwind_to(None);
}

/// The time that JIT compilation had taken for `query` at the end of its last run.
///
/// # Safety
///
/// `query` must be one that the executor is about to run.
#[inline(always)]
pub unsafe fn jit_micros_so_far(query: &QueryDesc) -> u64 {
    // SAFETY: the caller's promise. Before the first run, nothing has been charged.
    if query.already_executed {
        unsafe { (*query.estate).es_jit.as_ref() }.map_or(0, compat::jit_micros)
    } else {
        0
    }
}

/// # Safety
///
/// `query` must be one that the executor has just run.
#[inline(always)]
pub unsafe fn charge_jit(query: &QueryDesc, earlier_micros: u64) {
    #[cold]
    #[inline(never)]
    fn charge_micros(micros: u64) {
        if micros != 0 && OWNER.get().handle != Handle::NONE {
            RECORDER.measure(OWNER.get().handle, |it| it.add(Measure::Work(Counters::JitMicros), 0, micros));
        }
    }
    // SAFETY: the caller's promise.
    if let Some(jit) = unsafe { (*query.estate).es_jit.as_ref() } {
        charge_micros(compat::jit_micros(jit).saturating_sub(earlier_micros));
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.hot")]
fn charge(rows: u64) {
    RECORDER.measure(
        OWNER.get().handle,
        #[inline(always)]
        |measuring| {
            let now = server::usage();
            let before = CHARGED.replace(now);
            let grown = |counter: fn(&Usage) -> u64| counter(&now).wrapping_sub(counter(&before));
            add(measuring, Counters::RowsAndHitBlocks, rows, grown(|it| it.hit));
            add(measuring, Counters::DirtiedAndReadBlocks, grown(|it| it.dirtied), grown(|it| it.read));
            add(
                measuring,
                Counters::WrittenAndTemporaryBlocks,
                grown(|it| it.written),
                grown(|it| it.temporary),
            );
            add(measuring, Counters::WalImagesAndBytes, grown(|it| it.wal_images), grown(|it| it.wal_bytes));
        },
    );
}

#[inline(always)]
fn add(measuring: Measuring, counters: Counters, first: u64, second: u64) {
    if first | second != 0 {
        measuring.add(Measure::Work(counters), first, second);
    }
}
