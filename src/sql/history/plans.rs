//! `pg_waitaccum_plans()`.

use pgrx::pg_sys::{Datum, FunctionCallInfo};
use pgrx::{IntoDatum, pg_extern};
use waitaccum_history::{Dimension, Plans, TextKey};

use super::read::filter::filter;
use super::read::labels::{Labels, in_batches};
use super::read::slicer::Slicer;
use super::read::window::{scan, window_argument};
use crate::attach::require_ledger;
use crate::sql::support::errors::or_out_of_memory;
use crate::sql::support::rows::{Rows, argument, bigint, text, waits};

#[pg_extern(sql = false)]
fn pg_waitaccum_plans(call: FunctionCallInfo) {
    require_ledger();
    Rows::build(call, |rows| {
        let (mut plans, reader) = (Plans::new(filter(argument(call, 3))), Slicer::new());
        or_out_of_memory(scan(window_argument(call, argument(call, 2)), |segment| {
            plans.add(segment, &reader)
        }));
        let (ranked, text_key) = (or_out_of_memory(plans.ranked()), |id| plans.texts.get(id));
        for batch in in_batches(&ranked) {
            let labels = Labels::for_keys(batch.iter().map(|((query, _), _)| query), text_key);
            let trees = Labels::of_plans(batch.iter().filter_map(|((_, id), _)| *id));
            for &((query, id), totals) in batch {
                let if_counted = |value: Option<Datum>| value.filter(|_| !plans.lacks_origins);
                rows.push_with(|| {
                    [
                        query.as_ref().and_then(|key| text(&key.to_string())),
                        labels.of(Dimension::Query, query, text_key).and_then(|label| text(&label)),
                        id.map(Datum::from),
                        id.and_then(|id| text(&trees.text_or_withheld(TextKey::of_query(id))?)),
                        if_counted(totals.is_generic.into_datum()),
                        totals.first_seen().map(Datum::from),
                        totals.last_seen().map(Datum::from),
                        if_counted(bigint(totals.time.count)),
                        bigint(totals.time.micros),
                        if_counted(totals.mean_micros().and_then(bigint)),
                        bigint(totals.work.blocks()),
                        waits(&totals.time),
                    ]
                });
            }
        }
    })
}
