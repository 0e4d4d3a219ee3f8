//! Tells the recorder which plan the running statement has, and sends the texts of new plans.

use std::cell::Cell;

use pgrx::pg_sys::{PlannedStmt, QueryDesc};
use waitaccum_history::{SentText, Standing};
use waitaccum_ledger::{Handle, Plan};

use super::marker::{Marker, SHAPE_BITS};
use super::{shape, text};
use crate::capture::recorder::RECORDER;
use crate::capture::texts::author;
use crate::capture::work::{is_measured, meter};
use crate::pg::local::Local;
use crate::pg::{catalog, compat, settings, sys};
use crate::queues::Queues;

/// The executor that started last, and the shape of its plan or 0. Every executor starts before it runs, so a reused address does no harm.
#[unsafe(link_section = ".data.hot")]
static LAST_STARTED: Local<Cell<(*const QueryDesc, u64)>> = Local(Cell::new((std::ptr::null(), 0)));

/// Call this after the machine has been told of the executor's start.
///
/// # Safety
///
/// `query` must be one that the executor is given.
#[inline(always)]
pub unsafe fn before_start(query: &QueryDesc, is_dry_run: bool) {
    LAST_STARTED.set((query, 0));
    // SAFETY: the caller's promise.
    unsafe {
        let Some((handle, queryid)) = own_handle(query).filter(|_| !is_dry_run) else { return };
        let (shape, is_unbound) = shape_of(&*query.plannedstmt);
        LAST_STARTED.set((query, shape));
        follow(handle, queryid, shape, &*query.plannedstmt);
        if shape != 0 {
            let is_generic = is_unbound && query.params.as_ref().is_some_and(|all| all.numParams > 0);
            RECORDER.measure(
                handle,
                #[inline(always)]
                |it| it.add_plan_start(is_generic),
            );
        }
    }
}

/// For an executor that runs again after other statements may have, as that of a cursor does.
///
/// # Safety
///
/// `query` must be one that the executor is given.
#[inline(always)]
pub unsafe fn before_run(query: &QueryDesc) {
    // SAFETY: the caller's promise.
    unsafe {
        let Some((handle, queryid)) = own_handle(query) else { return };
        let shape = match LAST_STARTED.get() {
            (last, shape @ 1..) if std::ptr::eq(last, query) => shape,
            _ => shape_again(&*query.plannedstmt),
        };
        follow(handle, queryid, shape, &*query.plannedstmt);
    }
}

/// The handle of the open account and its query id, unless that statement only contains the one of `query`.
///
/// A query without an id is that of the command around it, such as `CREATE TABLE AS`. If it has no text either, it is from the body
/// of an SQL function.
#[inline(always)]
unsafe fn own_handle(query: &QueryDesc) -> Option<(Handle, u64)> {
    let handle = RECORDER.executing().filter(|_| is_measured())?;
    // SAFETY: the promise of the public function's caller. The text is null or a C string.
    let (own, has_text) = unsafe {
        (compat::query_id((*query.plannedstmt).queryId), || {
            query.sourceText.as_ref().is_some_and(|&it| it != 0)
        })
    };
    let queryid = RECORDER.queryid(handle);
    (queryid != 0 && (own == queryid || own == 0 && has_text())).then_some((handle, queryid))
}

/// The shape, which is 0 if plans are not tracked, and whether the plan was made without values for its parameters.
#[inline(always)]
unsafe fn shape_of(plan: &PlannedStmt) -> (u64, bool) {
    if !settings::tracks_plans() {
        return (0, false);
    }
    // SAFETY: the promise of the public function's caller. The executor runs only where the catalogs are readable.
    unsafe {
        let walk = || (shape::of(plan) >> SHAPE_BITS.leading_zeros()).max(1);
        let Some(marker) = Marker::of(plan) else { return (walk(), false) };
        if marker.shape() == 0 {
            marker.set_shape(walk());
        }
        (marker.shape(), marker.is_unbound())
    }
}

#[inline(never)]
unsafe fn shape_again(plan: &PlannedStmt) -> u64 {
    // SAFETY: the promise of the public function's caller.
    unsafe { shape_of(plan) }.0
}

#[inline(always)]
unsafe fn follow(handle: Handle, queryid: u64, shape: u64, statement: &PlannedStmt) {
    // Statements with the same shape can differ in their aliases.
    let plan = if shape == 0 { Plan::NONE } else { Plan::new(shape ^ queryid, settings::saves_text()) };
    if RECORDER.plan(handle) != plan {
        // SAFETY: the promise of the public function's caller.
        unsafe { change(handle, plan, statement) }
    }
}

/// The text is sent before history can have any amount of the plan, and its time goes to no earlier plan.
#[cold]
#[inline(never)]
unsafe fn change(handle: Handle, plan: Plan, statement: &PlannedStmt) {
    meter::catch_up();
    if RECORDER.plan(handle) != Plan::NONE {
        RECORDER.set_plan(handle, Plan::NONE);
    }
    if let Some(Queues { plans, sent_plans, .. }) =
        Queues::get().filter(|_| plan.has_text() && catalog::is_readable())
    {
        let author = author();
        let key =
            [plan.0, u64::from(author.userid) << 32 | u64::from(author.login_userid), author.dbid.into()];
        // SAFETY: the promise of the public function's caller.
        sent_plans.send_once(key, || unsafe {
            let (standing, encoding) = (Standing::Own, sys::GetDatabaseEncoding() as u8);
            match plans.room() < text::MOST_BYTES {
                true => plans.drop_one(),
                false => text::with_text(statement, |bytes| {
                    plans.push(&SentText { id: plan.0, author, standing, encoding, bytes })
                }),
            }
        });
    }
    RECORDER.set_plan(handle, plan);
}
