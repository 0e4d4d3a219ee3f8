//! `pg_stat_waitaccum_slow`: the most recent slow statements.

use pgrx::pg_sys::FunctionCallInfo;
use pgrx::{IntoDatum, pg_extern};
use waitaccum_report::Execution;

use crate::attach::require_ledger;
use crate::names::Names;
use crate::pg::encoding::foreign_text;
use crate::sql::support::rows::{Rows, bigint, jsonb, oid};
use crate::sql::support::viewer::{Viewer, WITHHELD};

#[pg_extern(sql = false)]
fn pg_stat_waitaccum_slow(call: FunctionCallInfo) {
    let ledger = require_ledger();
    let (names, mut viewer) = (Names::new(ledger), Viewer::current());
    Rows::build(call, |rows| {
        for slow in ledger.slow_statements() {
            if !viewer.sees(slow.userid) {
                continue;
            }
            // As in `pg_stat_activity`, the text belongs to the role that logged in, even after SET ROLE or SET SESSION
            // AUTHORIZATION.
            let query = match viewer.sees(slow.login_userid) {
                true => slow.query.as_deref(),
                false => Some(WITHHELD.as_bytes()),
            };
            let execution = Execution::new(&slow.profile, |event| names.of(event));
            let [waits, worker_waits] = execution.to_json();
            rows.push_with(|| {
                [
                    Some(slow.ended_at.into()),
                    (slow.pid as i32).into_datum(),
                    oid(slow.userid),
                    oid(slow.dbid),
                    Some(slow.queryid.into()),
                    Some(foreign_text(&slow.application_name, slow.encoding)),
                    query.map(|query| foreign_text(query, slow.encoding)),
                    slow.sqlstate.map(|code| foreign_text(&code, slow.encoding)),
                    bigint(execution.elapsed_micros),
                    bigint(execution.not_waiting_micros),
                    jsonb(&waits),
                    jsonb(&worker_waits),
                ]
            });
        }
    })
}
