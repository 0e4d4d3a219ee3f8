//! The hooks for analysis, planning, the executor and transactions.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use pgrx::pg_sys::{
    self, CommandDest, ParamListInfo, ParseState, PlannedStmt, Query, QueryDesc, SubTransactionId,
    SubXactEvent, XactEvent,
};
use waitaccum_attribution::{Event, Step, Token, Utility};
use waitaccum_ledger::Identity;

use super::chain::{Next, around, chain};
use super::utility;
use crate::capture::explain::{NEXT_END, NEXT_START};
use crate::capture::machine::{ignores, send};
use crate::capture::process::{follow_login, has_logged_in};
use crate::capture::server::token;
use crate::capture::takers::{notebook, plans};
use crate::capture::texts::{self, Source, variants};
use crate::capture::{locks, names};
use crate::pg::compat::{self, query_id};
use crate::pg::local::Local;

#[unsafe(link_section = ".data.hot")]
static NEXT_ANALYSIS: Next<pg_sys::post_parse_analyze_hook_type> = Local(Cell::new(None));
#[unsafe(link_section = ".data.hot")]
static NEXT_PLANNER: Next<Planner> = Local(Cell::new(standard_planner));

pub fn install() {
    // SAFETY: hooks are set during start-up, on the only thread.
    unsafe {
        NEXT_ANALYSIS.set((&raw mut pg_sys::post_parse_analyze_hook).replace(Some(after_analysis)));
        chain(&raw mut pg_sys::planner_hook, plan, &NEXT_PLANNER);
        chain(&raw mut pg_sys::ExecutorStart_hook, start, &NEXT_START);
        chain(&raw mut pg_sys::ExecutorRun_hook, run, &NEXT_RUN);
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

        #[unsafe(link_section = ".text.hot")]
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
                    around(to, || NEXT_PLANNER.get()(query, text, options, parameters $(, $last)?))
                }
            }
            // SAFETY: the server passes valid arguments, which go on unchanged.
            unsafe {
                match ignores(|| planning(Identity::plain(query_id((*query).queryId)), text)) {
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

#[unsafe(link_section = ".text.hot")]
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
        plans::before_start((*query).plannedstmt, is_dry_run);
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

macro_rules! define_run {
    ($($once:ident: $type:ty)?) => {
        type Run = unsafe extern "C-unwind" fn(*mut QueryDesc, pg_sys::ScanDirection::Type, u64, $($type)?);

        unsafe extern "C-unwind" {
            fn standard_ExecutorRun(query: *mut QueryDesc, direction: pg_sys::ScanDirection::Type, count: u64, $($once: $type)?);
        }

        #[unsafe(link_section = ".data.hot")]
        static NEXT_RUN: Next<Run> = Local(Cell::new(standard_ExecutorRun));

        #[unsafe(link_section = ".text.hot")]
        unsafe extern "C-unwind" fn run(query: *mut QueryDesc, direction: pg_sys::ScanDirection::Type, count: u64 $(, $once: $type)?) {
            #[inline(never)]
            #[unsafe(link_section = ".text.hot")]
            unsafe extern "C-unwind" fn observe(query: *mut QueryDesc, direction: pg_sys::ScanDirection::Type, count: u64 $(, $once: $type)?) {
                // SAFETY: as below.
                unsafe { around(send(|| running(query, count)), || NEXT_RUN.get()(query, direction, count, $($once)?)) }
            }
            // SAFETY: the server passes valid arguments, which go on unchanged.
            unsafe {
                match ignores(|| running(query, count)) {
                    true => NEXT_RUN.get()(query, direction, count, $($once)?),
                    false => observe(query, direction, count, $($once)?),
                }
            }
        }
    };
}
compat::with_last_executor_run_parameter!(define_run);

#[unsafe(link_section = ".text.hot")]
unsafe extern "C-unwind" fn end(query: *mut QueryDesc) {
    // SAFETY: the server passes a valid argument, which goes on unchanged.
    unsafe {
        plans::before_end(query);
        let Some(to) = send(|| Event::End(execution(query))) else { return NEXT_END.get()(query) };
        NEXT_END.get()(query);
        send(|| Event::Returned(to));
    }
}

#[unsafe(link_section = ".text.hot")]
extern "C-unwind" fn on_transaction(event: XactEvent::Type, _: *mut c_void) {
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
        XACT_EVENT_COMMIT | XACT_EVENT_PREPARE | XACT_EVENT_ABORT => {
            send(|| Event::AfterTransaction { is_abort: event == XACT_EVENT_ABORT })
        }
        _ => None,
    };
}

extern "C-unwind" fn on_subtransaction(
    event: SubXactEvent::Type,
    id: SubTransactionId,
    parent: SubTransactionId,
    _: *mut c_void,
) {
    locks::after_transaction();
    match event {
        SubXactEvent::SUBXACT_EVENT_START_SUB => send(|| Event::Subtransaction(id)),
        SubXactEvent::SUBXACT_EVENT_COMMIT_SUB => send(|| Event::Subtransaction(parent)),
        SubXactEvent::SUBXACT_EVENT_ABORT_SUB => {
            notebook::after_abort_of(id);
            send(|| Event::SubtransactionAborted { id, parent })
        }
        _ => None,
    };
}
