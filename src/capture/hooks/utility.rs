//! The hook for utility commands, and their part in the hook after analysis.

use std::cell::Cell;
use std::ffi::c_char;

use pgrx::pg_sys::{
    self, DestReceiver, Node, NodeTag, ParamListInfo, PlannedStmt, ProcessUtilityContext, Query,
    QueryCompletion, QueryEnvironment, TransactionStmtKind,
};
use waitaccum_attribution::{Event, Return, Step, Token, Utility};
use waitaccum_ledger::Identity;

use super::chain::{Next, around, chain};
use super::{late_hook, named_commands};
use crate::capture::machine::send;
use crate::capture::server::token;
use crate::capture::takers::commands;
use crate::capture::texts::{self, Source, command_ids, variants};
use crate::capture::work::meter;
use crate::capture::{marks, names};
use crate::pg::compat::query_id;
use crate::pg::local::Local;
use crate::pg::sys;

#[unsafe(link_section = ".data.hot")]
static NEXT_UTILITY: Next<sys::Utility> = Local(Cell::new(sys::standard_ProcessUtility));

pub fn install() {
    // SAFETY: hooks are set during start-up, on the only thread.
    unsafe { chain(&raw mut pg_sys::ProcessUtility_hook, utility, &NEXT_UTILITY) };
}

/// Our id for a command that has just been analysed. `None` if the machine has been told of it already.
///
/// # Safety
///
/// `query` must be a valid utility statement, and `text` its text.
#[inline(never)]
#[unsafe(link_section = ".text.hot.utility")]
pub unsafe fn after_analysis(query: *mut Query, text: *const c_char, servers_id: u64) -> Option<Identity> {
    late_hook::overtake_once(utility, overtaking_utility);
    // SAFETY: the caller's promise.
    unsafe {
        let command = (*query).utilityStmt;
        if named_commands::is_one(command) && named_commands::after_analysis(query, text, servers_id) {
            return None;
        }
        let id = identify_command(query, text, servers_id);
        Some(prepared(command).map_or(id, |prepared| prepared.id))
    }
}

/// # Safety
///
/// `query` must be a valid utility statement, and `text` its text.
#[inline(always)]
unsafe fn identify_command(query: *mut Query, text: *const c_char, servers_id: u64) -> Identity {
    // SAFETY: the caller's promise.
    unsafe {
        let (command, source) = ((*query).utilityStmt, || Source::of_query(Identity::NONE, query, text));
        variants::of_command(
            command_ids::of_command(command, (*query).canSetTag, servers_id, source),
            command,
        )
    }
}

macro_rules! define_utility {
    ($(#[$attribute:meta])* fn $name:ident($statement:ident, $text:ident, $context:ident, $completion:ident, $call:ident) $body:block) => {
        #[allow(clippy::too_many_arguments, reason = "the hook's signature")]
        $(#[$attribute])*
        unsafe extern "C-unwind" fn $name(
            $statement: *mut PlannedStmt, $text: *const c_char, read_only: bool, $context: ProcessUtilityContext::Type,
            parameters: ParamListInfo, environment: *mut QueryEnvironment, destination: *mut DestReceiver,
            $completion: *mut QueryCompletion,
        ) {
            // SAFETY: the server passes valid arguments, which go on unchanged.
            unsafe {
                let $call = |next: sys::Utility| {
                    next($statement, $text, read_only, $context, parameters, environment, destination, $completion)
                };
                $body
            }
        }
    };
}

define_utility! {
    #[unsafe(link_section = ".text.hot.utility")]
    fn utility(statement, text, context, completion, call) {
        if late_hook::was_observed(text) {
            call(NEXT_UTILITY.get())
        } else if named_commands::is_one((*statement).utilityStmt) || commands::may_lock((*statement).utilityStmt) {
            call(rare_utility)
        } else {
            let next = if may_work((*statement).utilityStmt) { measured_utility } else { NEXT_UTILITY.get() };
            around(before_utility(statement, text), || call(next))
        }
    }
}

define_utility! {
    #[inline(never)]
    #[unsafe(link_section = ".text.warm")]
    fn measured_utility(statement, text, context, completion, call) {
        measure(completion, || call(NEXT_UTILITY.get()))
    }
}

define_utility! {
    #[inline(never)]
    fn rare_utility(statement, text, context, completion, call) {
        observe(statement, text, context, completion, &|| call(NEXT_UTILITY.get()))
    }
}

define_utility! {
    fn overtaking_utility(statement, text, context, completion, call) {
        match late_hook::fall_back(utility, overtaking_utility) {
            (next, true) => observe(statement, text, context, completion, &|| late_hook::as_observed(text, || call(next))),
            (next, false) => call(next),
        }
    }
}

/// Tells the machine of any command, which `call` runs.
///
/// # Safety
///
/// `statement` must be a valid utility statement, and `text` its text.
unsafe fn observe(
    statement: *mut PlannedStmt,
    text: *const c_char,
    context: ProcessUtilityContext::Type,
    completion: *mut QueryCompletion,
    call: &dyn Fn(),
) {
    // SAFETY: the caller's promise.
    unsafe {
        let command = (*statement).utilityStmt;
        let measured = &|| if may_work(command) { measure(completion, call) } else { call() };
        let may_mark =
            context != ProcessUtilityContext::PROCESS_UTILITY_SUBCOMMAND && commands::may_lock(command);
        let marked = &|| if may_mark { marks::run(statement, text, measured) } else { measured() };
        if !named_commands::run(statement, text, measured) {
            around(before_utility(statement, text), || commands::run(command, marked));
        }
    }
}

/// False for a command that reads and writes nothing, or whose work is that of the statement that it prepares or executes.
///
/// # Safety
///
/// `command` must be valid.
#[inline(always)]
unsafe fn may_work(command: *const Node) -> bool {
    use TransactionStmtKind::{TRANS_STMT_COMMIT_PREPARED, TRANS_STMT_ROLLBACK_PREPARED};
    // SAFETY: the caller's promise. The cast follows the tag.
    unsafe {
        match (*command).type_ {
            NodeTag::T_TransactionStmt => matches!(
                (*command.cast::<pg_sys::TransactionStmt>()).kind,
                TRANS_STMT_COMMIT_PREPARED | TRANS_STMT_ROLLBACK_PREPARED
            ),
            tag => tag != NodeTag::T_ExecuteStmt && tag != NodeTag::T_PrepareStmt,
        }
    }
}

/// Runs a command by `call`, and counts its work.
///
/// # Safety
///
/// `completion` must be null, or where the command reports its rows.
#[inline(always)]
unsafe fn measure(completion: *const QueryCompletion, call: impl FnOnce()) {
    use pg_sys::CommandTag::*;
    let outer = meter::enter(false);
    call();
    let has_rows = |done: &&QueryCompletion| {
        matches!(
            done.commandTag,
            CMDTAG_COPY | CMDTAG_FETCH | CMDTAG_SELECT | CMDTAG_REFRESH_MATERIALIZED_VIEW
        )
    };
    // SAFETY: the caller's promise.
    let rows = unsafe { completion.as_ref() }.filter(has_rows).map_or(0, |done| done.nprocessed);
    meter::leave(outer, rows, if rows == 0 { 0 } else { meter::owners_queryid() });
}

/// # Safety
///
/// `statement` must be a valid utility statement.
#[inline(never)]
#[unsafe(link_section = ".text.hot.utility")]
unsafe fn before_utility(statement: *mut PlannedStmt, text: *const c_char) -> Option<Return> {
    use TransactionStmtKind::*;
    // SAFETY: the caller's promise. The cast follows the tag.
    let (id, kind, is_main) = unsafe {
        let node = (*statement).utilityStmt;
        let id =
            command_ids::of_command(node, (*statement).canSetTag, query_id((*statement).queryId), || {
                Source::of_plan(Identity::NONE, statement, text)
            });
        let id = variants::of_command(id, node);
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
    if !matches!(kind, Utility::Execute(_)) {
        names::skip_handle();
    }
    // SAFETY: the caller's promise.
    unsafe {
        commands::note_if_harmless((*statement).utilityStmt, id.queryid);
        texts::offer(move || {
            prepared((*statement).utilityStmt).unwrap_or(Source::of_plan(id, statement, text))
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
pub unsafe fn prepared(node: *mut Node) -> Option<Source> {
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
        let empty = Source { id: Identity::NONE, text, location: -1, length: 0, is_utility: false };
        let Some(query) = queries.map(|queries| (*queries.elements).ptr_value.cast::<Query>()) else {
            return Some(empty);
        };
        let (command, servers_id) = ((*query).utilityStmt, query_id((*query).queryId));
        // The protocol can prepare a command too. One with a made-up name gets its id when it reaches the hook itself.
        let id = match command.is_null() {
            true => variants::of_query(servers_id, query),
            false if named_commands::is_one(command) => return Some(empty),
            false => identify_command(query, text, servers_id),
        };
        Some(Source::of_query(id, query, text))
    }
}
