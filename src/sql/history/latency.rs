//! `pg_waitaccum_latency()`.

use pgrx::pg_extern;
use pgrx::pg_sys::FunctionCallInfo;
use serde_json::{Map, Value as Json, json};
use waitaccum_history::{Latency, RangeTotals};

use super::read::filter::filter;
use super::read::slicer::Slicer;
use super::read::window::{scan, window_argument};
use crate::attach::require_ledger;
use crate::sql::support::errors::{invalid, or_out_of_memory};
use crate::sql::support::rows::{Rows, argument, bigint, jsonb};

#[pg_extern(sql = false)]
fn pg_waitaccum_latency(call: FunctionCallInfo) {
    require_ledger();
    Rows::build(call, |rows| {
        let filter = filter(argument(call, 3));
        if let Some((dimension, _)) = filter.0.iter().find(|(dimension, _)| dimension.divides_executions()) {
            invalid(format!("filter key \"{}\" does not select whole executions", dimension.name()))
                .hint(
                    "Use query, statement, top_statement, application, tag, user, database or backend_type.",
                )
                .raise();
        }
        let (mut latency, reader) = (Latency::new(filter), Slicer::new());
        or_out_of_memory(scan(window_argument(call, argument(call, 2)), |segment| {
            latency.add(segment, &reader)
        }));
        let ranges = latency.ranges.iter().map(|(range, totals)| (range.bounds().map(bigint), totals));
        let all = ranges.chain([([None; 2], &latency.remainder)]);
        for ([lower, upper], totals) in all.filter(|(_, totals)| totals.executions.calls != 0) {
            let executions = totals.executions;
            rows.push_with(|| {
                [lower, upper, bigint(executions.calls), bigint(executions.time), jsonb(&by_type(totals))]
            });
        }
    })
}

fn by_type(totals: &RangeTotals) -> String {
    let waited = totals.waited.iter().map(|(kind, &micros)| (kind.as_str(), micros));
    let all = waited.chain([("None", totals.not_waiting_micros())]).filter(|&(_, micros)| micros != 0);
    Json::from(all.map(|(kind, micros)| (kind.into(), json!({"times": micros}))).collect::<Map<_, _>>())
        .to_string()
}
