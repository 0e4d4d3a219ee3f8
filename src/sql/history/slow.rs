//! `pg_waitaccum_slow()`.

use pgrx::pg_sys::FunctionCallInfo;
use pgrx::{IntoDatum, pg_extern};
use waitaccum_history::{Slow, Wait, try_push};
use waitaccum_ledger::Amount;
use waitaccum_report::waits_as_json;

use super::read::labels::Labels;
use super::read::window::{scan_events, window_argument};
use crate::attach::require_ledger;
use crate::sql::support::errors::or_out_of_memory;
use crate::sql::support::rows::{Rows, Value, argument, bigint, jsonb, name, oid, queryid, text};
use crate::sql::support::viewer::{Viewer, WITHHELD};

#[pg_extern(sql = false)]
fn pg_waitaccum_slow(call: FunctionCallInfo) {
    require_ledger();
    Rows::build(call, |rows| {
        let (window, mut viewer, mut all) =
            (window_argument(call, argument(call, 2)), Viewer::current(), Vec::new());
        or_out_of_memory(scan_events(window, |slow: Slow| {
            if viewer.sees(slow.userid) { try_push(&mut all, slow) } else { Ok(()) }
        }));
        all.sort_unstable_by_key(|slow| slow.ended_at);
        let labels = Labels::new(all.iter().map(|slow| slow.text_key().id));
        for slow in all {
            let query = if viewer.sees(slow.login_userid) {
                labels.text_or_withheld(slow.text_key())
            } else {
                Some(WITHHELD.into())
            };
            rows.push_with(|| {
                [
                    Some(slow.ended_at.into()),
                    (slow.pid as i32).into_datum(),
                    oid(slow.userid),
                    oid(slow.dbid),
                    queryid(slow.statement),
                    name(&slow.application),
                    query.and_then(|query| text(&query)),
                    slow.sqlstate.and_then(|code| text(&String::from_utf8_lossy(&code))),
                    bigint(slow.elapsed_micros),
                    bigint(slow.not_waiting_micros),
                    waits(&slow.waits),
                    waits(&slow.worker_waits),
                    slow.tag.as_ref().and_then(name),
                ]
            });
        }
    })
}

fn waits(waits: &[Wait]) -> Value {
    let labelled = |wait: &Wait| {
        (format!("{}:{}", wait.kind, wait.name), Amount { calls: wait.calls, time: wait.micros })
    };
    jsonb(&waits_as_json(waits.iter().map(labelled)))
}
