//! `pg_waitaccum_trace()` and its companions, which record every wait of a single process.

use std::time::Duration;

use pgrx::pg_sys::{self, FunctionCallInfo};
use pgrx::{IntoDatum, PgSqlErrorCode, pg_extern};
use waitaccum_history::{Author, TextKey};
use waitaccum_ledger::{Ledger, NotTraced, Phase, TraceRow};
use waitaccum_report::trace_events;

use crate::attach::require_ledger;
use crate::names::Names;
use crate::pg::events::is_idle;
use crate::pg::message::Message;
use crate::pg::reserve::{Reserve, out_of_memory};
use crate::pg::time::now;
use crate::sql::history::read::labels::Labels;
use crate::sql::history::read::window::flush_history;
use crate::sql::support::errors::{check_interrupts, invalid, or_out_of_memory};
use crate::sql::support::rows::{Rows, Vocabulary, argument, bigint};

#[pg_extern(sql = false)]
fn pg_waitaccum_trace_start(call: FunctionCallInfo) {
    let (ledger, pid) = (require_ledger(), pid(call));
    loop {
        match ledger.start_trace(pid, own_pid(), now()) {
            Ok(()) => return,
            Err(NotTraced::NoProcess) => {
                invalid(format!("PID {} is not a PostgreSQL server process", pid as i32)).raise()
            }
            Err(NotTraced::AllInUse) => Message::new(
                PgSqlErrorCode::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
                "four processes are being traced already",
            )
            .hint("Stop one with pg_waitaccum_trace_stop().")
            .raise(),
            Err(NotTraced::TryAgain) => std::thread::sleep(Duration::from_millis(1)),
        }
        pgrx::check_for_interrupts!();
    }
}

#[pg_extern(sql = false)]
fn pg_waitaccum_trace_stop(call: FunctionCallInfo) -> bool {
    require_ledger().stop_trace(pid(call))
}

#[pg_extern(sql = false)]
fn pg_waitaccum_trace(call: FunctionCallInfo) {
    let ledger = require_ledger();
    Rows::build(call, |rows| {
        let mut words = Vocabulary::new(ledger);
        for row in read(ledger, call) {
            let [kind, name] = words.event(row.event);
            rows.push([
                bigint(row.seq),
                (row.pid as i32).into_datum(),
                Some(row.origin.saturating_add_unsigned(row.start_nanos / 1000).into()),
                bigint(row.duration_nanos),
                words.word(row.phase.name()).into(),
                Some(row.queryid.into()),
                kind.into(),
                name.into(),
            ]);
        }
    })
}

/// The result is ASCII, so it is valid `text` in every encoding.
#[pg_extern(sql = false)]
fn pg_waitaccum_trace_json(call: FunctionCallInfo) -> Vec<u8> {
    let (ledger, _reserve) = (require_ledger(), Reserve::or_error());
    let (rows, names) = (read(ledger, call), Names::new(ledger));
    flush_history();
    let labels = Labels::new(rows.iter().map(|row| row.queryid));
    let name = |event| {
        check_interrupts();
        names.of(event)
    };
    let author = author_of(pid(call));
    let key = |id| author.map_or(TextKey::of_anyone(id, 0, 0), |author| TextKey::of_session(id, author));
    or_out_of_memory(trace_events(&rows, name, |id| labels.text(key(id))))
}

/// The database and the role of a process, or `None` if it has exited.
fn author_of(pid: u32) -> Option<Author> {
    // SAFETY: it gives null or a PGPROC, which is in shared memory for good.
    let proc = unsafe { pg_sys::BackendPidGetProc(pid as i32).as_ref() }?;
    Some(Author {
        dbid: proc.databaseId.to_u32(),
        userid: proc.roleId.to_u32(),
        login_userid: proc.roleId.to_u32(),
    })
}

fn read(ledger: Ledger, call: FunctionCallInfo) -> Vec<TraceRow> {
    let mut rows = ledger.trace(pid(call)).unwrap_or_else(|_| out_of_memory());
    rows.iter_mut()
        .filter(|row| is_idle(row.event))
        .for_each(|row| (row.phase, row.queryid) = (Phase::Idle, 0));
    rows
}

fn pid(call: FunctionCallInfo) -> u32 {
    argument(call, 0).map_or_else(|| invalid("\"pid\" must not be null").raise(), |pid| pid.value() as u32)
}

fn own_pid() -> u32 {
    // SAFETY: a plain variable, read on the process's only thread.
    unsafe { pg_sys::MyProcPid as u32 }
}
