//! `pg_waitaccum_blocking()`.

use std::io;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo};
use pgrx::{IntoDatum, direct_function_call_as_datum, pg_extern};
use waitaccum_history::{Event, LockWait, Window, distinct, try_collect, try_push};

use super::read::labels::{Labels, relation_name};
use super::read::window::{scan_events, window_argument};
use crate::attach::require_ledger;
use crate::lock_wait::going_on;
use crate::pg::time::now;
use crate::sql::support::errors::{check_interrupts, or_out_of_memory};
use crate::sql::support::rows::{Rows, Value, argument, bigint, name, oid, queryid, text};
use crate::sql::support::viewer::{Viewer, WITHHELD};

/// The lock waits in a window, finished or in progress, sorted by their start. `open` must flush history and return the
/// window.
pub fn lock_waits(open: impl FnOnce() -> Window) -> io::Result<(Window, Vec<LockWait>)> {
    // Read the waits in progress before the journal, so that a wait that ends in between is in at least one of them.
    let mut waits = try_collect(going_on(require_ledger()).inspect(|_| check_interrupts()))?;
    let window = open();
    waits.retain(|wait| window.holds((wait.started_at, i64::MAX)) && window.since <= now());
    scan_events(window, |wait| try_push(&mut waits, wait))?;
    distinct(&mut waits);
    Ok((window, waits))
}

#[pg_extern(sql = false)]
fn pg_waitaccum_blocking(call: FunctionCallInfo) {
    require_ledger();
    Rows::build(call, |rows| {
        let (mut viewer, (_, mut waits)) =
            (Viewer::current(), or_out_of_memory(lock_waits(|| window_argument(call, argument(call, 2)))));
        waits.retain(|wait| viewer.sees(wait.userid));
        let labels = Labels::new(waits.iter().flat_map(Event::text_keys).map(|key| key.id));
        for wait in waits {
            let query = if viewer.sees(wait.login_userid) {
                labels.text_or_withheld(wait.text_key())
            } else {
                Some(WITHHELD.into())
            };
            let root = wait.root.as_ref().filter(|root| viewer.sees(root.userid));
            let pid = |pid: u32| (pid as i32).into_datum();
            rows.push_with(|| {
                [
                    Some(wait.started_at.into()),
                    bigint(wait.micros),
                    text(wait.outcome.name()),
                    pid(wait.pid),
                    oid(wait.userid),
                    oid(wait.dbid),
                    name(&wait.application),
                    queryid(wait.statement),
                    query.and_then(|query| text(&query)),
                    text(&wait.locktype),
                    text(&wait.mode),
                    wait.relation.and_then(|relation| oid(relation.id)),
                    wait.relation.and_then(relation_name).and_then(|name| text(&name)),
                    wait.row.and_then(tid),
                    wait.blocker_pid.and_then(pid),
                    wait.root.as_ref().and_then(|root| pid(root.pid)),
                    root.and_then(|root| oid(root.userid)),
                    root.and_then(|root| text(root.backend_type.as_ref()?)),
                    root.and_then(|root| name(root.application.as_ref()?)),
                    root.and_then(|root| text(root.state.as_ref()?)),
                    root.and_then(|root| root.xact_start.map(Datum::from)),
                    root.and_then(|_| texts(wait.roots_text_keys().map(|key| labels.text_or_withheld(key)))),
                ]
            });
        }
    })
}

fn tid((block, offset): (u32, u16)) -> Value {
    let written = format!("({block},{offset})\0");
    // SAFETY: the input function takes a C string.
    unsafe { direct_function_call_as_datum(pg_sys::tidin, &[Some(written.as_ptr().into())]) }
}

fn texts(texts: impl Iterator<Item = Option<String>>) -> Value {
    // SAFETY: each element is a text or null, and the array is made in the current memory.
    unsafe {
        let memory = pg_sys::CurrentMemoryContext;
        let array = texts.map(|one| one.and_then(|one| text(&one))).fold(
            pg_sys::initArrayResult(pg_sys::TEXTOID, memory, false),
            |array, one| {
                pg_sys::accumArrayResult(
                    array,
                    one.unwrap_or(Datum::null()),
                    one.is_none(),
                    pg_sys::TEXTOID,
                    memory,
                )
            },
        );
        Some(pg_sys::makeArrayResult(array, memory))
    }
}
