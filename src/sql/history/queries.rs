//! `pg_waitaccum_queries()`.

use pgrx::pg_sys::{self, FunctionCallInfo};
use pgrx::{IntoDatum, pg_extern};
use serde_json::{Map, Value as Json};
use waitaccum_history::{Dimension, Queries, QueryTotals};

use super::read::filter::filter;
use super::read::labels::{Labels, in_batches};
use super::read::slicer::Slicer;
use super::read::window::{scan, window_argument};
use crate::attach::require_ledger;
use crate::sql::support::errors::or_out_of_memory;
use crate::sql::support::rows::{Rows, Value, argument, bigint, jsonb, text, waits};

#[pg_extern(sql = false)]
fn pg_waitaccum_queries(call: FunctionCallInfo) {
    require_ledger();
    Rows::build(call, |rows| {
        let (mut queries, reader) = (Queries::new(filter(argument(call, 3))), Slicer::new());
        or_out_of_memory(scan(window_argument(call, argument(call, 2)), |segment| {
            queries.add(segment, &reader)
        }));
        let (ranked, text_key) = (or_out_of_memory(queries.ranked()), |id| queries.texts.get(id));
        for batch in in_batches(&ranked) {
            let labels = Labels::for_keys(batch.iter().map(|&(key, _)| key), text_key);
            for &(key, totals) in batch {
                rows.push_with(|| {
                    let names = [
                        key.as_ref().and_then(|key| text(&key.to_string())),
                        labels.of(Dimension::Query, key, text_key).and_then(|label| text(&label)),
                    ];
                    names.into_iter().chain(figures(totals, key.is_some() && !queries.lacks_origins))
                });
            }
        }
    })
}

/// The columns from `queryids` on. Without `has_durations`, those and the number of plans are not known.
fn figures(totals: &QueryTotals, has_durations: bool) -> impl Iterator<Item = Value> {
    let QueryTotals { time, work, durations, errors, .. } = totals;
    let measured = |value: Value| value.filter(|_| !totals.lacks_measures);
    let duration = |micros: Option<u64>| measured(micros.filter(|_| has_durations).and_then(bigint));
    let errors =
        errors.iter().map(|(sqlstate, count)| (String::from_utf8_lossy(sqlstate).into(), (*count).into()));
    let times = [
        Vec::from_iter(totals.query_ids.iter().map(|&id| id as i64)).into_datum(),
        bigint(time.count),
        measured(jsonb(&Json::from(errors.collect::<Map<_, _>>()).to_string())),
        bigint(time.micros),
        bigint(totals.plan_micros),
        bigint(totals.commit_micros),
        measured(bigint(work.jit_micros)),
    ];
    let durations =
        [durations.mean(), durations.percentile(0.5), durations.percentile(0.99), durations.longest()];
    let counters = [
        work.rows,
        work.hit_blocks,
        work.read_blocks,
        work.dirtied_blocks,
        work.written_blocks,
        work.temporary_blocks.saturating_mul(pg_sys::BLCKSZ.into()),
        work.wal_bytes,
        work.wal_images,
    ];
    let plans = measured(has_durations.then_some(totals.plan_ids.len() as i32).into_datum());
    (times.into_iter().chain(durations.map(duration)))
        .chain(counters.map(|counter| measured(bigint(counter))))
        .chain([plans, waits(time)])
}
