//! The server's hooks. Each tells the machine, and calls the next in the chain. Where the machine
//! need not hear of the return, that is a jump, and the hook takes no room on the stack.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use pgrx::pg_sys::{
    self, CommandDest, DestReceiver, Node, NodeTag, ParamListInfo, ParseState, PlannedStmt,
    ProcessUtilityContext, Query, QueryCompletion, QueryDesc, QueryEnvironment, SubTransactionId,
    SubXactEvent, TransactionStmtKind, XactEvent,
};
use waitaccum_attribution::{Event, Return, Step, Token, Utility};

use super::late_hook;
use crate::capture::explain::{NEXT_END, NEXT_START};
use crate::capture::locks;
use crate::capture::machine::{ignores, send};
use crate::capture::process::{follow_login, has_logged_in};
use crate::capture::server::token;
use crate::capture::texts::{self, Source, command_ids};
use crate::pg::compat::{self, query_id};
use crate::pg::local::Local;
use crate::pg::sys;

type Next<F> = Local<Cell<F>>;

#[unsafe(link_section = ".data.hot")]
static NEXT_ANALYSIS: Next<pg_sys::post_parse_analyze_hook_type> = Local(Cell::new(None));
#[unsafe(link_section = ".data.hot")]
static NEXT_PLANNER: Next<Planner> = Local(Cell::new(standard_planner));
#[unsafe(link_section = ".data.hot")]
static NEXT_UTILITY: Next<sys::Utility> = Local(Cell::new(sys::standard_ProcessUtility));

pub fn install() {
    /// # Safety
    ///
    /// `hook` must be valid.
    unsafe fn chain<F: Copy>(hook: *mut Option<F>, ours: F, next: &Cell<F>) {
        // SAFETY: the caller's promise.
        if let Some(previous) = unsafe { hook.replace(Some(ours)) } {
            next.set(previous);
        }
    }
    // SAFETY: hooks are set during start-up, on the only thread.
    unsafe {
        NEXT_ANALYSIS.set((&raw mut pg_sys::post_parse_analyze_hook).replace(Some(after_analysis)));
        chain(&raw mut pg_sys::planner_hook, plan, &NEXT_PLANNER);
        chain(&raw mut pg_sys::ExecutorStart_hook, start, &NEXT_START);
        chain(&raw mut pg_sys::ExecutorRun_hook, run, &NEXT_RUN);
        chain(&raw mut pg_sys::ExecutorEnd_hook, end, &NEXT_END);
        chain(&raw mut pg_sys::ProcessUtility_hook, utility, &NEXT_UTILITY);
        pg_sys::RegisterXactCallback(Some(on_transaction), ptr::null_mut());
        pg_sys::RegisterSubXactCallback(Some(on_subtransaction), ptr::null_mut());
    }
}

#[inline(always)]
fn around<R>(to: Option<Return>, next: impl FnOnce() -> R) -> R {
    let Some(to) = to else { return next() };
    let result = next();
    returned(to);
    result
}

#[inline(never)]
#[unsafe(link_section = ".text.hot")]
fn returned(to: Return) {
    send(|| Event::Returned(to));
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
        let mut id = Some(query_id((*query).queryId)).filter(|&id| id != 0).unwrap_or(from_core);
        let command = (*query).utilityStmt;
        if !command.is_null() {
            id = command_id(query, (*state).p_sourcetext, id);
        }
        send(|| Event::Analysed {
            step: Step { id, text: token((*state).p_sourcetext), query: Token::NONE },
            location: (*query).stmt_location,
            length: (*query).stmt_len,
        });
        texts::offer(move || match prepared((*query).utilityStmt) {
            Some(prepared) => prepared,
            None => Source { id, ..source_of_query(query, (*state).p_sourcetext) },
        });
    }
}

/// # Safety
///
/// `query` must be a valid utility statement, and `text` its text.
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
unsafe fn command_id(query: *mut Query, text: *const c_char, servers_id: u64) -> u64 {
    late_hook::overtake_once(utility, overtaking_utility);
    // SAFETY: the caller's promise.
    unsafe {
        let command = (*query).utilityStmt;
        let id =
            command_ids::of_command(command, (*query).canSetTag, servers_id, || source_of_query(query, text));
        prepared(command).map_or(id, |prepared| prepared.id)
    }
}

/// # Safety
///
/// `query` must be valid.
#[inline(always)]
unsafe fn planning(query: *mut Query, text: *const c_char) -> Event {
    // SAFETY: the caller's promise.
    Event::Plan(Step { id: query_id(unsafe { (*query).queryId }), text: token(text), query: Token::NONE })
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
                    let to = send(|| planning(query, text));
                    texts::offer(move || source_of_query(query, text));
                    around(to, || NEXT_PLANNER.get()(query, text, options, parameters $(, $last)?))
                }
            }
            // SAFETY: the server passes valid arguments, which go on unchanged.
            unsafe {
                match ignores(|| planning(query, text)) {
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
/// `query` must be valid.
#[inline(always)]
unsafe fn source_of_query(query: *mut Query, text: *const c_char) -> Source {
    // SAFETY: the caller's promise.
    let Query { queryId, stmt_location, stmt_len, utilityStmt, .. } = unsafe { *query };
    Source {
        id: query_id(queryId),
        text,
        location: stmt_location,
        length: stmt_len,
        is_utility: !utilityStmt.is_null(),
    }
}

/// # Safety
///
/// `plan` must be valid.
#[inline(always)]
unsafe fn source_of_plan(plan: *mut PlannedStmt, text: *const c_char) -> Source {
    // SAFETY: the caller's promise.
    let PlannedStmt { queryId, stmt_location, stmt_len, utilityStmt, .. } = unsafe { *plan };
    Source {
        id: query_id(queryId),
        text,
        location: stmt_location,
        length: stmt_len,
        is_utility: !utilityStmt.is_null(),
    }
}

/// # Safety
///
/// `query` must be one that the executor is given.
#[inline(always)]
unsafe fn execution(query: *mut QueryDesc) -> Step {
    // SAFETY: the caller's promise.
    unsafe {
        Step {
            id: query_id((*(*query).plannedstmt).queryId),
            text: token((*query).sourceText),
            query: token(query),
        }
    }
}

#[unsafe(link_section = ".text.hot")]
unsafe extern "C-unwind" fn start(query: *mut QueryDesc, flags: c_int) {
    // SAFETY: the server passes valid arguments, which go on unchanged.
    unsafe {
        let to = send(|| Event::Start {
            step: execution(query),
            is_main: (*(*query).plannedstmt).canSetTag,
            is_dry_run: flags as u32 & pg_sys::EXEC_FLAG_EXPLAIN_ONLY != 0,
        });
        texts::offer(move || source_of_plan((*query).plannedstmt, (*query).sourceText));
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
        let Some(to) = send(|| Event::End(execution(query))) else { return NEXT_END.get()(query) };
        NEXT_END.get()(query);
        send(|| Event::Returned(to));
    }
}

macro_rules! define_utility {
    ($(#[$attribute:meta])* fn $name:ident($statement:ident, $text:ident, $call:ident) $body:block) => {
        #[allow(clippy::too_many_arguments, reason = "the hook's signature")]
        $(#[$attribute])*
        unsafe extern "C-unwind" fn $name(
            $statement: *mut PlannedStmt, $text: *const c_char, read_only: bool, context: ProcessUtilityContext::Type,
            parameters: ParamListInfo, environment: *mut QueryEnvironment, destination: *mut DestReceiver,
            completion: *mut QueryCompletion,
        ) {
            // SAFETY: the server passes valid arguments, which go on unchanged.
            unsafe {
                let $call = |next: sys::Utility| {
                    next($statement, $text, read_only, context, parameters, environment, destination, completion)
                };
                $body
            }
        }
    };
}

define_utility! {
    #[unsafe(link_section = ".text.hot")]
    fn utility(statement, text, call) {
        let to = if late_hook::was_observed(text) { None } else { before_utility(statement, text) };
        around(to, || call(NEXT_UTILITY.get()))
    }
}

define_utility! {
    fn overtaking_utility(statement, text, call) {
        match late_hook::fall_back(utility, overtaking_utility) {
            (next, true) => around(before_utility(statement, text), || late_hook::as_observed(text, || call(next))),
            (next, false) => call(next),
        }
    }
}

/// # Safety
///
/// `statement` must be a valid utility statement.
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
unsafe fn before_utility(statement: *mut PlannedStmt, text: *const c_char) -> Option<Return> {
    use TransactionStmtKind::*;
    // SAFETY: the caller's promise. The cast follows the tag.
    let (id, kind, is_main) = unsafe {
        let node = (*statement).utilityStmt;
        let id =
            command_ids::of_command(node, (*statement).canSetTag, query_id((*statement).queryId), || {
                source_of_plan(statement, text)
            });
        let transaction = ((*node).type_ == NodeTag::T_TransactionStmt)
            .then(|| (*node.cast::<pg_sys::TransactionStmt>()).kind);
        let (id, kind) = match (prepared(node), transaction) {
            (Some(prepared), _) => (prepared.id, Utility::Execute(token(prepared.text))),
            (_, Some(TRANS_STMT_COMMIT | TRANS_STMT_ROLLBACK | TRANS_STMT_PREPARE)) => {
                (id, Utility::EndsTransaction)
            }
            (_, Some(TRANS_STMT_COMMIT_PREPARED | TRANS_STMT_ROLLBACK_PREPARED)) => {
                (id, Utility::EndsPrepared)
            }
            _ => (id, Utility::Ordinary),
        };
        (id, kind, (*statement).canSetTag)
    };
    let to =
        send(|| Event::Utility { step: Step { id, text: token(text), query: Token::NONE }, kind, is_main });
    // SAFETY: the caller's promise.
    unsafe {
        texts::offer(move || {
            prepared((*statement).utilityStmt).unwrap_or(Source { id, ..source_of_plan(statement, text) })
        });
    }
    to
}

/// The statement that `node` runs, if it is an EXECUTE of one that exists.
///
/// # Safety
///
/// `node` must be null or valid.
#[inline(always)]
unsafe fn prepared(node: *mut Node) -> Option<Source> {
    // SAFETY: the caller's promise. The cast follows the tag.
    unsafe {
        node.as_ref().filter(|node| node.type_ == NodeTag::T_ExecuteStmt)?;
        prepared_by_name((*node.cast::<pg_sys::ExecuteStmt>()).name)
    }
}

/// # Safety
///
/// `name` must be a C string.
#[inline(never)]
unsafe fn prepared_by_name(name: *const c_char) -> Option<Source> {
    // SAFETY: the caller's promise. A plan source lists `Query` nodes.
    unsafe {
        let prepared = sys::FetchPreparedStatement(name, false).as_ref()?;
        let (queries, text) =
            ((*prepared.plansource).query_list.as_ref(), (*prepared.plansource).query_string);
        let empty = Source { id: 0, text, location: -1, length: 0, is_utility: false };
        let Some(query) = queries.map(|queries| (*queries.elements).ptr_value.cast::<Query>()) else {
            return Some(empty);
        };
        let mut source = source_of_query(query, text);
        // The protocol can prepare a command too.
        if source.is_utility {
            source.id = command_ids::of_command((*query).utilityStmt, (*query).canSetTag, source.id, || {
                source_of_query(query, text)
            });
        }
        Some(source)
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
        SubXactEvent::SUBXACT_EVENT_ABORT_SUB => send(|| Event::SubtransactionAborted { id, parent }),
        _ => None,
    };
}
