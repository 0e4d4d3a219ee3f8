//! The hooks for analysis, planning, the executor and transactions.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use pgrx::pg_sys::{
    self, CommandDest, ParamListInfo, ParseState, PlannedStmt, Query, QueryDesc, SubTransactionId,
    SubXactEvent, XactEvent,
};
use waitaccum_attribution::{Event, Return, Step, Token, Utility};
use waitaccum_ledger::Identity;

use super::chain::{Next, around, chain};
use super::utility;
use crate::capture::explain::{NEXT_END, NEXT_START};
use crate::capture::machine::{executing, ignores, is_in_cursor_command, send};
use crate::capture::process::{counts, follow_login, has_logged_in};
use crate::capture::server::token;
use crate::capture::takers::{self, notebook};
use crate::capture::texts::{self, Source, variants};
use crate::capture::work::meter;
use crate::capture::{locks, marks, names, plans};
use crate::pg::compat::{self, query_id};
use crate::pg::local::Local;
use crate::pg::{lists, sys};

#[unsafe(link_section = ".data.hot")]
static NEXT_ANALYSIS: Next<pg_sys::post_parse_analyze_hook_type> = Local(Cell::new(None));
#[unsafe(link_section = ".data.hot")]
static NEXT_PLANNER: Next<Planner> = Local(Cell::new(standard_planner));
#[unsafe(link_section = ".data.hot")]
static NEXT_FINISH: Next<unsafe extern "C-unwind" fn(*mut QueryDesc)> =
    Local(Cell::new(sys::standard_ExecutorFinish));

pub fn install() {
    // SAFETY: hooks are set during start-up, on the only thread.
    unsafe {
        NEXT_ANALYSIS.set((&raw mut pg_sys::post_parse_analyze_hook).replace(Some(after_analysis)));
        chain(&raw mut pg_sys::planner_hook, plan, &NEXT_PLANNER);
        chain(&raw mut pg_sys::ExecutorStart_hook, start, &NEXT_START);
        chain(&raw mut pg_sys::ExecutorRun_hook, run, &NEXT_RUN);
        chain(&raw mut pg_sys::ExecutorFinish_hook, finish, &NEXT_FINISH);
        chain(&raw mut pg_sys::ExecutorEnd_hook, end, &NEXT_END);
        pg_sys::RegisterXactCallback(Some(on_transaction), ptr::null_mut());
        pg_sys::RegisterSubXactCallback(Some(on_subtransaction), ptr::null_mut());
    }
}

#[unsafe(link_section = ".text.hot")]
unsafe extern "C-unwind" fn after_analysis(
    state: *mut ParseState,
    query: *mut Query,
    jumble: compat::Jumble,
) {
    // SAFETY: the server passes valid arguments, which go on unchanged.
    unsafe {
        // Later hooks may compute an id, or erase one.
        let from_core = query_id((*query).queryId);
        if let Some(next) = NEXT_ANALYSIS.get() {
            next(state, query, jumble);
        }
        let servers_id = Some(query_id((*query).queryId)).filter(|&id| id != 0).unwrap_or(from_core);
        let id = if (*query).utilityStmt.is_null() {
            notebook::after_analysis();
            variants::of_query(servers_id, query)
        } else {
            let Some(id) = utility::after_analysis(query, (*state).p_sourcetext, servers_id) else { return };
            id
        };
        send(|| Event::Analysed {
            step: Step { id, text: token((*state).p_sourcetext), query: Token::NONE },
            kind: Utility::Ordinary,
            location: (*query).stmt_location,
            length: (*query).stmt_len,
        });
        texts::offer(move || match utility::prepared((*query).utilityStmt) {
            Some(prepared) => prepared,
            None => Source::of_query(id, query, (*state).p_sourcetext),
        });
    }
}

#[inline(always)]
fn planning(id: Identity, text: *const c_char) -> Event {
    Event::Plan(Step { id, text: token(text), query: Token::NONE })
}

macro_rules! define_plan {
    ($($last:ident: $type:ty)?) => {
        type Planner = unsafe extern "C-unwind" fn(*mut Query, *const c_char, c_int, ParamListInfo $(, $type)?) -> *mut PlannedStmt;

        unsafe extern "C-unwind" {
            fn standard_planner(_: *mut Query, _: *const c_char, _: c_int, _: ParamListInfo $(, _: $type)?) -> *mut PlannedStmt;
        }

        #[unsafe(link_section = ".text.hot.executor")]
        unsafe extern "C-unwind" fn plan(
            query: *mut Query, text: *const c_char, options: c_int, parameters: ParamListInfo $(, $last: $type)?
        ) -> *mut PlannedStmt {
            #[inline(never)]
            #[unsafe(link_section = ".text.warm")]
            unsafe extern "C-unwind" fn observe(
                query: *mut Query, text: *const c_char, options: c_int, parameters: ParamListInfo $(, $last: $type)?
            ) -> *mut PlannedStmt {
                // SAFETY: as below.
                unsafe {
                    let id = variants::of_query(query_id((*query).queryId), query);
                    let to = send(|| planning(id, text));
                    texts::offer(move || Source::of_query(id, query, text));
                    let plan = around(to, || NEXT_PLANNER.get()(query, text, options, parameters $(, $last)?));
                    if plans::needs_marker(parameters) {
                        plans::after_planning(plan, parameters);
                    }
                    plan
                }
            }
            // SAFETY: the server passes valid arguments, which go on unchanged.
            unsafe {
                let is_ignored = ignores(|| planning(Identity::plain(query_id((*query).queryId)), text));
                match is_ignored && !plans::needs_marker(parameters) {
                    true => NEXT_PLANNER.get()(query, text, options, parameters $(, $last)?),
                    false => observe(query, text, options, parameters $(, $last)?),
                }
            }
        }
    };
}
compat::with_last_planner_parameter!(define_plan);

/// # Safety
///
/// `query` must be one that the executor is given.
#[inline(always)]
unsafe fn execution(query: *mut QueryDesc) -> Step {
    // SAFETY: the caller's promise.
    unsafe {
        Step {
            id: variants::of_plan((*query).plannedstmt),
            text: token((*query).sourceText),
            query: token(query),
        }
    }
}

#[unsafe(link_section = ".text.hot.executor")]
unsafe extern "C-unwind" fn start(query: *mut QueryDesc, flags: c_int) {
    // SAFETY: the server passes valid arguments, which go on unchanged.
    unsafe {
        let is_dry_run = flags as u32 & pg_sys::EXEC_FLAG_EXPLAIN_ONLY != 0;
        let to = send(|| Event::Start {
            step: execution(query),
            is_main: (*(*query).plannedstmt).canSetTag,
            is_dry_run,
        });
        texts::offer(move || Source::of_plan(execution(query).id, (*query).plannedstmt, (*query).sourceText));
        names::before_start((*query).plannedstmt);
        takers::plans::before_start((*query).plannedstmt, is_dry_run);
        if !is_dry_run {
            plans::before_start(&*query);
        }
        around(to, || NEXT_START.get()(query, flags));
    }
}

/// # Safety
///
/// `query` must be one that the executor is given.
#[inline(always)]
unsafe fn running(query: *mut QueryDesc, count: u64) -> Event {
    // SAFETY: the caller's promise.
    unsafe {
        Event::Run {
            step: execution(query),
            may_pause: count != 0 && (*(*query).dest).mydest == CommandDest::DestSQLFunction,
        }
    }
}

/// Runs an executor for so many rows, by the next hook.
trait Runner: FnOnce(*mut QueryDesc, u64) {}

impl<F: FnOnce(*mut QueryDesc, u64)> Runner for F {}

/// # Safety
///
/// `query` must be one that the executor is given.
#[inline(never)]
#[unsafe(link_section = ".text.hot.executor")]
unsafe fn observe_run(query: *mut QueryDesc, count: u64, next: impl Runner) {
    let is_fetching = is_in_cursor_command();
    // SAFETY: the caller's promise.
    unsafe {
        let to = send(|| running(query, count));
        plans::before_run(&*query);
        match to {
            None if !is_fetching => measure_run(query, count, next),
            // The `FETCH` has a cursor's rows.
            _ => measure_any_run(query, count, next, !is_fetching && to != Some(Return::CursorFilled), to),
        }
    }
}

/// # Safety
///
/// The same.
#[inline(never)]
#[unsafe(link_section = ".text.hot.executor")]
unsafe fn measure_run(query: *mut QueryDesc, count: u64, next: impl Runner) {
    // SAFETY: the caller's promise.
    unsafe {
        if meter::has_owner() || (*(*query).plannedstmt).jitFlags != 0 {
            return measure_any_run(query, count, next, true, None);
        }
        meter::measure_outermost(
            #[inline(always)]
            || {
                next(query, count);
                ((*(*query).estate).es_processed, query_id((*(*query).plannedstmt).queryId))
            },
        );
    }
}

/// # Safety
///
/// The same.
#[inline(never)]
#[unsafe(link_section = ".text.warm")]
unsafe fn measure_any_run(
    query: *mut QueryDesc,
    count: u64,
    next: impl Runner,
    has_rows: bool,
    to: Option<Return>,
) {
    let outer = meter::enter(true);
    // SAFETY: the caller's promise.
    unsafe {
        match (*(*query).plannedstmt).jitFlags {
            0 => next(query, count),
            _ => meter::with_jit(query, move || next(query, count)),
        }
        let rows = if has_rows { (*(*query).estate).es_processed } else { 0 };
        meter::leave(outer, rows, query_id((*(*query).plannedstmt).queryId));
    }
    around(to, || {});
}

macro_rules! define_run {
    ($($once:ident: $type:ty)?) => {
        type Run = unsafe extern "C-unwind" fn(*mut QueryDesc, pg_sys::ScanDirection::Type, u64, $($type)?);

        unsafe extern "C-unwind" {
            fn standard_ExecutorRun(query: *mut QueryDesc, direction: pg_sys::ScanDirection::Type, count: u64, $($once: $type)?);
        }

        #[unsafe(link_section = ".data.hot")]
        static NEXT_RUN: Next<Run> = Local(Cell::new(standard_ExecutorRun));

        #[unsafe(link_section = ".text.hot.executor")]
        unsafe extern "C-unwind" fn run(query: *mut QueryDesc, direction: pg_sys::ScanDirection::Type, count: u64 $(, $once: $type)?) {
            // SAFETY: the server passes valid arguments, which go on unchanged.
            unsafe {
                let next = move |query, count| NEXT_RUN.get()(query, direction, count, $($once)?);
                if ignores(|| running(query, count)) { measure_run(query, count, next) } else { observe_run(query, count, next) }
            }
        }
    };
}
compat::with_last_executor_run_parameter!(define_run);

/// Only a statement that changes rows has anything left to do: its `AFTER` triggers, and the rest of its `WITH` queries.
#[unsafe(link_section = ".text.hot.executor")]
unsafe extern "C-unwind" fn finish(query: *mut QueryDesc) {
    // SAFETY: the server passes a valid argument, which goes on unchanged.
    unsafe {
        if !may_work_in_finish(&*query) {
            return NEXT_FINISH.get()(query);
        }
        measure_finish(query);
    }
}

#[inline(always)]
unsafe fn may_work_in_finish(query: &QueryDesc) -> bool {
    // SAFETY: the executor's state is valid. It lists the tables that it has opened for changes.
    unsafe {
        let state = &*query.estate;
        let mut changed = lists::items::<pg_sys::ResultRelInfo>(state.es_opened_result_relations);
        !state.es_opened_result_relations.is_null()
            && (!state.es_auxmodifytables.is_null()
                || !state.es_tuple_routing_result_relations.is_null()
                || changed.any(|table| !table.ri_TrigDesc.is_null()))
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.warm")]
unsafe fn measure_finish(query: *mut QueryDesc) {
    let outer = meter::enter(true);
    // SAFETY: as in `finish`.
    unsafe { NEXT_FINISH.get()(query) };
    meter::leave(outer, 0, 0);
}

#[unsafe(link_section = ".text.hot.executor")]
unsafe extern "C-unwind" fn end(query: *mut QueryDesc) {
    // SAFETY: the server passes a valid argument, which goes on unchanged.
    unsafe {
        takers::plans::before_end(query);
        let Some(to) = send(|| Event::End(execution(query))) else { return NEXT_END.get()(query) };
        NEXT_END.get()(query);
        send(|| Event::Returned(to));
    }
}

#[unsafe(link_section = ".text.hot")]
extern "C-unwind" fn on_transaction(event: XactEvent::Type, _: *mut c_void) {
    if marks::is_watching() {
        marks::on_transaction(event);
    }
    if event == XactEvent::XACT_EVENT_PRE_COMMIT {
        send(|| Event::BeforeCommit);
    } else if event == XactEvent::XACT_EVENT_COMMIT && has_logged_in() && !locks::is_open() {
        send(|| Event::AfterTransaction { is_abort: false });
    } else {
        on_other_transaction_event(event);
    }
}

#[inline(never)]
fn on_other_transaction_event(event: XactEvent::Type) {
    use XactEvent::*;
    // A process ends a transaction before it can run a statement, but need not have waited by then.
    follow_login();
    locks::after_transaction();
    match event {
        XACT_EVENT_PRE_PREPARE => send(|| Event::BeforeCommit),
        XACT_EVENT_COMMIT | XACT_EVENT_PREPARE => send(|| Event::AfterTransaction { is_abort: false }),
        XACT_EVENT_ABORT => abort(Event::AfterTransaction { is_abort: true }),
        _ => None,
    };
}

/// An abort may have ended statements that were running.
fn abort(event: Event) -> Option<Return> {
    meter::catch_up();
    let to = send(|| event);
    meter::unwind_to(executing());
    to
}

extern "C-unwind" fn on_subtransaction(
    event: SubXactEvent::Type,
    id: SubTransactionId,
    parent: SubTransactionId,
    _: *mut c_void,
) {
    locks::after_transaction();
    counts::on_subtransaction();
    match event {
        SubXactEvent::SUBXACT_EVENT_START_SUB => send(|| Event::Subtransaction(id)),
        SubXactEvent::SUBXACT_EVENT_COMMIT_SUB => send(|| Event::Subtransaction(parent)),
        SubXactEvent::SUBXACT_EVENT_ABORT_SUB => {
            notebook::after_abort_of(id);
            marks::after_abort_of(id);
            abort(Event::SubtransactionAborted { id, parent })
        }
        _ => None,
    };
}
