//! `pg_waitaccum_blocking()`.

use std::io;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo};
use pgrx::{IntoDatum, pg_extern};
use waitaccum_history::{Event, Lock, LockWait, Window, distinct, in_progress, try_collect_set, try_push};

use super::read::labels::Labels;
use super::read::object_names::Namer;
use super::read::window::{scan_events, window_argument};
use crate::attach::require_ledger;
use crate::locks::follower::Follower;
use crate::pg::settings::history_directory;
use crate::pg::time::now;
use crate::sql::support::errors::or_out_of_memory;
use crate::sql::support::rows::{Rows, argument, bigint, name, oid, parsed, queryid, text, texts};
use crate::sql::support::viewer::{Viewer, WITHHELD};

/// The lock waits in a window, finished or in progress, sorted by their start. `open` must flush history and return the
/// window.
pub fn lock_waits(open: impl FnOnce() -> Window) -> io::Result<(Window, Vec<LockWait>)> {
    // Read the waits in progress before the journal, so that a wait that ends in between is in at least one of them.
    let mut follower = Follower::new(require_ledger());
    follower.look(None);
    let (mut waits, window) = (follower.going_on()?, open());
    // Only the worker knows their earlier roots. If it has not answered, its list may have waits that are over.
    let seen = try_collect_set(waits.iter().map(|wait| (wait.started_at, wait.pid)))?;
    for wait in in_progress::<LockWait>(&history_directory())? {
        if seen.contains(&(wait.started_at, wait.pid)) {
            try_push(&mut waits, wait)?;
        }
    }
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
        let namer = Namer::default();
        for wait in waits {
            let query = if viewer.sees(wait.login_userid) {
                labels.text_or_withheld(wait.text_key())
            } else {
                Some(WITHHELD.into())
            };
            let (part, Lock { kind, relation, row, .. }) = (wait.main_part(), &wait.lock);
            let any_root = part.and_then(|part| part.root.as_ref());
            let root = any_root.filter(|root| viewer.sees(root.userid));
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
                    text(kind),
                    (!wait.mode.is_empty()).then(|| text(&wait.mode)).flatten(),
                    relation.and_then(|relation| oid(relation.id)),
                    relation.and_then(|relation| text(&namer.name(relation.into(), wait.started_at)?.name)),
                    row.and_then(|(block, offset)| parsed(pg_sys::tidin, &format!("({block},{offset})"))),
                    part.and_then(|part| pid(part.blocker_pid?)),
                    any_root.and_then(|root| pid(root.pid)),
                    root.and_then(|root| oid(root.userid)),
                    root.and_then(|root| text(root.backend_type.as_ref()?)),
                    root.and_then(|root| name(root.application.as_ref()?)),
                    root.and_then(|root| text(root.state.as_ref()?)),
                    root.and_then(|root| root.xact_start.map(Datum::from)),
                    root.and_then(|root| {
                        texts(root.text_keys(wait.dbid).map(|key| labels.text_or_withheld(key)))
                    }),
                ]
            });
        }
    })
}
