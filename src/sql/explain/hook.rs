//! The utility hook that handles the option `WAITS`.
//!
//! Before PostgreSQL 18 an extension cannot add an option, and `EXPLAIN EXECUTE` calls none of EXPLAIN's hooks. So the
//! server runs a copy of the command without the option. This hook collects the output, and adds the waits to it.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::mem::ManuallyDrop;

use pgrx::pg_sys::{
    self, DefElem, DestReceiver, ExplainStmt, NodeTag, ParamListInfo, PlannedStmt, ProcessUtilityContext,
    QueryCompletion, QueryEnvironment, StringInfo, TupleTableSlot,
};
use pgrx::{PgSqlErrorCode, pg_guard};
use waitaccum_ledger::{CpuTimes, WholeProfile};
use waitaccum_report::Execution;
use waitaccum_report::explain::{Format, splice};

use super::nodes::with_node_waits;
use crate::attach::require_ledger;
use crate::capture::explain::Explaining;
use crate::capture::{RECORDER, runs_clients_statement};
use crate::names::Names;
use crate::pg::local::Local;
use crate::pg::message::Message;
use crate::pg::reserve::Reserve;
use crate::pg::sys::{self, Utility};

#[unsafe(link_section = ".data.hot")]
static NEXT: Local<Cell<Utility>> = Local(Cell::new(sys::standard_ProcessUtility));

/// A `DestReceiver` that collects the output of the server's EXPLAIN.
#[repr(C)]
struct Collector {
    receiver: DestReceiver,
    format: Format,
    output: StringInfo,
    row: pg_sys::TupleDesc,
    cpu: Option<CpuTimes>,
}

pub fn install() {
    // SAFETY: hooks are set during preloading, on the only thread.
    if let Some(previous) = unsafe { (&raw mut pg_sys::ProcessUtility_hook).replace(Some(utility)) } {
        NEXT.set(previous);
    }
}

/// It has no `pg_guard`, so that the server's errors pass through unchanged. So nothing on its stack may have a
/// destructor.
#[allow(clippy::too_many_arguments, reason = "the hook's signature")]
#[unsafe(link_section = ".text.hot.utility")]
unsafe extern "C-unwind" fn utility(
    statement: *mut PlannedStmt,
    text: *const c_char,
    read_only: bool,
    context: ProcessUtilityContext::Type,
    parameters: ParamListInfo,
    environment: *mut QueryEnvironment,
    destination: *mut DestReceiver,
    completion: *mut QueryCompletion,
) {
    // SAFETY: the server passes valid arguments, which go on unchanged.
    unsafe {
        let next =
            if (*(*statement).utilityStmt).type_ == NodeTag::T_ExplainStmt { explain } else { NEXT.get() };
        next(statement, text, read_only, context, parameters, environment, destination, completion)
    }
}

#[allow(clippy::too_many_arguments, reason = "the hook's signature")]
#[inline(never)]
unsafe extern "C-unwind" fn explain(
    statement: *mut PlannedStmt,
    text: *const c_char,
    read_only: bool,
    context: ProcessUtilityContext::Type,
    parameters: ParamListInfo,
    environment: *mut QueryEnvironment,
    destination: *mut DestReceiver,
    completion: *mut QueryCompletion,
) {
    // SAFETY: the server passes valid arguments. The node is an EXPLAIN.
    unsafe {
        let next = |statement, destination| {
            NEXT.get()(statement, text, read_only, context, parameters, environment, destination, completion)
        };
        let explain = (*statement).utilityStmt.cast::<ExplainStmt>();
        if option(explain, c"waits").is_none() {
            return next(statement, destination);
        }
        let Some(collector) = collector_for(explain).as_mut() else {
            return next(without_waits(statement), destination);
        };
        let is_clients =
            context == ProcessUtilityContext::PROCESS_UTILITY_TOPLEVEL && runs_clients_statement();
        with_profile_so_far(is_clients, |earlier| {
            let (nodes, cpu) = (Explaining::begin(), own_cpu());
            next(without_waits(statement), (&raw mut *collector).cast());
            nodes.end();
            collector.cpu = own_cpu().zip(cpu).map(|(after, before)| after.since(before));
            send(collector, earlier, nodes, destination);
        });
    }
}

/// Calls `run` with the waits so far, which are later subtracted. For a top-level EXPLAIN nothing is subtracted, so
/// that waits for table locks during parsing are included. It is not inlined, because a profile would enlarge the stack
/// frame of every utility statement.
#[inline(never)]
fn with_profile_so_far(is_clients: bool, run: impl FnOnce(&WholeProfile)) {
    run(&ManuallyDrop::new(if is_clients { WholeProfile::default() } else { RECORDER.profile() }))
}

/// # Safety
///
/// `explain` must be valid, and stay so while the result is used.
unsafe fn options(explain: *mut ExplainStmt) -> impl Iterator<Item = (*mut DefElem, &'static CStr)> {
    // SAFETY: the list is null or has that many options, each with a name.
    unsafe {
        let cells = (*explain)
            .options
            .as_ref()
            .map(|list| std::slice::from_raw_parts(list.elements, list.length as usize));
        (cells.into_iter().flatten())
            .map(|cell| cell.ptr_value.cast::<DefElem>())
            .map(|option| (option, CStr::from_ptr((*option).defname)))
    }
}

/// The option named `wanted`. If it is given several times, the last one counts.
///
/// # Safety
///
/// `explain` must be valid.
unsafe fn option(explain: *mut ExplainStmt, wanted: &CStr) -> Option<*mut DefElem> {
    // SAFETY: the caller's promise.
    unsafe { options(explain) }.filter(|&(_, name)| name == wanted).map(|(option, _)| option).last()
}

/// Checks the options, and allocates a collector. Returns null for `WAITS false`.
#[pg_guard]
unsafe extern "C-unwind" fn collector_for(explain: *mut ExplainStmt) -> *mut Collector {
    let _reserve = Reserve::or_error();
    // SAFETY: the hook's own valid tree. The collector lives in the statement's memory.
    unsafe {
        let is_on = |name| option(explain, name).is_some_and(|option| pg_sys::defGetBoolean(option));
        if !is_on(c"waits") {
            return std::ptr::null_mut();
        }
        if !is_on(c"analyze") {
            Message::new(
                PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE,
                "EXPLAIN option WAITS requires ANALYZE",
            )
            .raise();
        }
        require_ledger();
        if !RECORDER.mode().statements {
            Message::new(
                PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                "EXPLAIN option WAITS requires that statements are tracked",
            )
            .hint("Set pg_waitaccum.track to \"statements\".")
            .raise();
        }
        // The server refuses any other format.
        let format = match option(explain, c"format")
            .map(|format| CStr::from_ptr(pg_sys::defGetString(format)).to_bytes())
        {
            Some(b"json") => Format::Json,
            Some(b"xml") => Format::Xml,
            Some(b"yaml") => Format::Yaml,
            _ => Format::Text,
        };
        let receiver = DestReceiver { receiveSlot: Some(collect), ..*pg_sys::None_Receiver };
        let (output, row) = (pg_sys::makeStringInfo(), pg_sys::ExplainResultDesc(explain));
        in_server_memory(Collector { receiver, format, output, row, cpu: None })
    }
}

/// Returns a copy without the option `WAITS`. The original may be cached, so it must not change.
unsafe fn without_waits(statement: *mut PlannedStmt) -> *mut PlannedStmt {
    // SAFETY: the hook's own valid tree, which is an EXPLAIN.
    unsafe {
        let explain = (*statement).utilityStmt.cast::<ExplainStmt>();
        let others = options(explain).filter(|&(_, name)| name != c"waits");
        let options =
            others.fold(std::ptr::null_mut(), |list, (option, _)| sys::lappend(list, option.cast()));
        let explain = in_server_memory(ExplainStmt { options, ..*explain });
        in_server_memory(PlannedStmt { utilityStmt: explain.cast(), ..*statement })
    }
}

unsafe extern "C-unwind" fn collect(slot: *mut TupleTableSlot, receiver: *mut DestReceiver) -> bool {
    // SAFETY: the receiver is a collector's first field. EXPLAIN sends virtual rows of one text.
    unsafe {
        let Collector { format, output, .. } = *receiver.cast::<Collector>();
        sys::appendStringInfoString(output, sys::text_to_cstring((*(*slot).tts_values).cast_mut_ptr()));
        if format == Format::Text {
            sys::appendStringInfoChar(output, b'\n' as c_char);
        }
    }
    true
}

#[pg_guard]
unsafe extern "C-unwind" fn send(
    collector: &Collector,
    earlier: &WholeProfile,
    nodes: &Explaining,
    destination: *mut DestReceiver,
) {
    let _reserve = Reserve::or_error();
    let profile = RECORDER.profile().since(earlier);
    let names = Names::new(require_ledger());
    let execution = Execution { cpu: collector.cpu, ..Execution::new(&profile, |event| names.of(event)) };
    // SAFETY: the output is a C string, and the row has one column that is stored as a text.
    unsafe {
        // A plan can be of any size, so it stays in the server's memory.
        let output = with_node_waits(collector.output, collector.format, nodes, &names);
        let plans = CStr::from_ptr((*output).data).to_bytes();
        let (kept, addition) = splice(plans, collector.format, &execution, RECORDER.mode().timed);
        (*output).len = kept as i32;
        pg_sys::appendBinaryStringInfo(output, addition.as_ptr().cast(), addition.len() as i32);
        let output = CStr::from_ptr((*output).data).to_bytes();
        let is_text = collector.format == Format::Text;
        let rows =
            if is_text { output.trim_ascii_end() } else { output }.split(|&byte| is_text && byte == b'\n');
        let state =
            pg_sys::begin_tup_output_tupdesc(destination, collector.row, &raw const pg_sys::TTSOpsVirtual);
        for row in rows {
            let mut value = pg_sys::cstring_to_text_with_len(row.as_ptr().cast(), row.len() as i32).into();
            pg_sys::do_tup_output(state, &raw mut value, [false].as_mut_ptr());
        }
        pg_sys::end_tup_output(state);
    }
}

fn own_cpu() -> Option<CpuTimes> {
    CpuTimes::of(std::process::id())
}

fn in_server_memory<T>(value: T) -> *mut T {
    // SAFETY: the allocation is large enough, and aligned for any of the server's types.
    unsafe {
        let place = sys::palloc(size_of::<T>()).cast::<T>();
        place.write(value);
        place
    }
}
