//! Tells the recorder which plan the running statement has, and sends the texts of new plans.

use std::cell::Cell;

use pgrx::pg_sys::{PlannedStmt, QueryDesc};
use waitaccum_history::{SentText, Standing};
use waitaccum_ledger::{Handle, Phase, Plan};

use super::marker::{Marker, shape_from};
use super::{shape, text};
use crate::capture::recorder::RECORDER;
use crate::capture::texts::author;
use crate::capture::work::{Measures, meter, present_measures};
use crate::pg::local::Local;
use crate::pg::{catalog, compat, settings, sys};
use crate::queues::Queues;

/// The executor whose plan was followed last. Every executor starts before it runs, so a reused address does no harm.
#[unsafe(link_section = ".data.hot")]
static LATEST: Local<Cell<*const QueryDesc>> = Local(Cell::new(std::ptr::null()));

/// Call this after the machine has been told of the executor's start, unless that is only to explain it.
///
/// # Safety
///
/// `query` must be one that the executor is given.
#[inline(always)]
pub unsafe fn before_start(query: &QueryDesc) {
    LATEST.set(query);
    let Some(measures) = present_measures() else { return };
    // SAFETY: the caller's promise.
    unsafe {
        match Marker::last_of(&*query.plannedstmt) {
            // A shape is also a hash of its statement's id, so this is that statement's handle.
            Some(marker) if marker.has_shape(measures.plan().shape()) && settings::tracks_plans() => {
                measures.add_plan_start(is_generic(query, marker));
            }
            _ => start_other(query),
        }
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.hot.last")]
unsafe fn start_other(query: &QueryDesc) {
    // SAFETY: the promise of the public function's caller.
    unsafe {
        if let Some((measures, marker)) = follow(query) {
            measures.add_plan_start(marker.is_some_and(|marker| is_generic(query, marker)));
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
    #[inline(never)]
    unsafe fn follow_again(query: &QueryDesc) {
        LATEST.set(query);
        // SAFETY: the promise of the outer function's caller.
        unsafe { follow(query) };
    }
    let lacks_plan =
        || present_measures().is_some_and(|it| it.plan() == Plan::NONE) && settings::tracks_plans();
    if !std::ptr::eq(LATEST.get(), query) || lacks_plan() {
        // SAFETY: the caller's promise.
        unsafe { follow_again(query) }
    }
}

#[inline(always)]
unsafe fn is_generic(query: &QueryDesc, marker: &Marker) -> bool {
    // SAFETY: the promise of the public function's caller.
    marker.is_unbound() && unsafe { query.params.as_ref() }.is_some_and(|all| all.numParams > 0)
}

/// Gives the statement of the open account the plan of `query`. `None` if it only contains that query, or plans are not tracked.
///
/// A query without an id is that of the command around it, such as `CREATE TABLE AS`. If it has no text either, it is from the body
/// of an SQL function.
#[inline(always)]
unsafe fn follow(query: &QueryDesc) -> Option<(Measures, Option<&Marker>)> {
    let measures = present_measures().filter(|_| RECORDER.is_in(Phase::Execute))?;
    // SAFETY: the promise of the public function's caller. The text is null or a C string, and the executor runs only
    // where the catalogs are readable.
    unsafe {
        let (statement, queryid) = (&*query.plannedstmt, measures.queryid());
        let is_own = match compat::query_id(statement.queryId) {
            0 => queryid != 0 && query.sourceText.as_ref().is_some_and(|&first| first != 0),
            own => own == queryid,
        };
        is_own.then_some(())?;
        let mut marker = Marker::of(statement);
        let shape = match marker.as_ref().map_or(0, |marker| marker.shape()) {
            _ if !settings::tracks_plans() => 0,
            // Statements with the same nodes and tables can differ in their aliases.
            0 => shape_from(shape::of(statement, queryid)),
            known => known,
        };
        marker.iter_mut().for_each(|marker| marker.set_shape(shape));
        if measures.plan().shape() != shape {
            change(measures.handle, measures.plan(), shape, statement);
        }
        (shape != 0).then_some((measures, marker.map(|marker| &*marker)))
    }
}

/// The text is sent before history can have any amount of the plan, and the time that this takes goes to no earlier plan.
#[cold]
#[inline(never)]
unsafe fn change(handle: Handle, before: Plan, shape: u64, statement: &PlannedStmt) {
    let plan = Plan::new(shape, shape != 0 && settings::saves_text());
    meter::catch_up();
    if before != Plan::NONE {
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
