//! `pg_waitaccum_metrics()`: the server's state, by period.

use std::collections::BTreeMap;

use pgrx::pg_sys::{Datum, FunctionCallInfo};
use pgrx::{IntoDatum, pg_extern};
use waitaccum_history::{Metric, MetricSubject, ServerState, Values};

use super::read::slicer::Slicer;
use super::read::window::{scan, window_argument};
use crate::attach::require_ledger;
use crate::sql::support::errors::or_out_of_memory;
use crate::sql::support::rows::{Rows, argument, text};
use crate::sql::support::viewer::require_all_stats;

#[pg_extern(sql = false)]
fn pg_waitaccum_metrics(call: FunctionCallInfo) {
    require_ledger();
    require_all_stats("the server's metrics");
    Rows::build(call, |rows| {
        let reader = &Slicer::new();
        or_out_of_memory(scan(window_argument(call, argument(call, 2)), |segment| {
            for period in &segment.periods {
                let mut state = ServerState::default();
                state.add(Values { segment, reader }, period)?;
                let span = [period.span.start, period.span.end].map(|time| Some(Datum::from(time)));
                for ((metric, subject), value) in metrics(&state) {
                    rows.push_with(|| {
                        span.into_iter().chain([
                            text(metric),
                            subject.as_deref().and_then(text),
                            value.into_datum(),
                        ])
                    });
                }
            }
            Ok(())
        }))
    })
}

/// By metric and subject.
fn metrics(state: &ServerState) -> BTreeMap<(&'static str, MetricSubject), f64> {
    let mut all = BTreeMap::new();
    let levels = [
        (Metric::Connections, "connections"),
        (Metric::Idle, "connections_idle"),
        (Metric::IdleInTransaction, "connections_idle_in_transaction"),
    ];
    for (subject, _) in state.by_subject(Metric::Connections) {
        all.extend(
            levels.map(|(metric, name)| ((name, subject.clone()), state.average(state.of(metric, subject)))),
        );
    }
    let by_subject = [
        (Metric::Connects, "connects"),
        (Metric::Refused, "connects_refused"),
        (Metric::RefusedByOwnLimit, "connects_refused"),
        (Metric::SubxactOverflows, "subxact_overflows"),
        (Metric::ReplicationLag, "replication_lag_us"),
    ];
    for (metric, name) in by_subject {
        for (subject, value) in state.by_subject(metric) {
            *all.entry((name, subject.clone())).or_default() += value as f64;
        }
    }
    let of_server = [
        (Metric::MaxConnections, "max_connections"),
        (Metric::Throttled, "throttled_us"),
        (Metric::Stolen, "steal_us"),
    ];
    for (metric, name) in of_server {
        all.extend(state.total(metric).map(|value| ((name, Some("".into())), value as f64)));
    }
    // One session can be there for its id and for its snapshot. The older comes first.
    for holder in state.holders() {
        all.entry(("xmin_age", Some(holder.subject().into()))).or_insert(holder.age as f64);
    }
    all
}
