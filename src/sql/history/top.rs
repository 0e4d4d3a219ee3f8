//! `pg_waitaccum_top()`.

use pgrx::pg_sys::FunctionCallInfo;
use pgrx::{IntoDatum, pg_extern};

use super::read::filter::{dimension, filter};
use super::read::labels::{Labels, in_batches};
use super::read::slicer::Slicer;
use super::read::window::window_argument;
use crate::attach::require_ledger;
use crate::sql::support::errors::or_out_of_memory;
use crate::sql::support::rows::{Rows, argument, bigint, text, text_argument, waits};

#[pg_extern(sql = false)]
fn pg_waitaccum_top(call: FunctionCallInfo) {
    require_ledger();
    Rows::build(call, |rows| {
        let (by, filter) =
            (dimension(text_argument(call, 3).as_deref(), "value of \"by\""), filter(argument(call, 4)));
        let slice = Slicer::new().slice(window_argument(call, argument(call, 2)), by, filter);
        let ranked = or_out_of_memory(slice.ranked());
        let text_key = |id| slice.texts.get(id);
        let total: u64 = ranked.iter().map(|(_, group)| group.micros).sum();
        for batch in in_batches(&ranked) {
            let labels = Labels::for_keys(batch.iter().map(|&(key, _)| key), text_key);
            for &(key, group) in batch {
                rows.push_with(|| {
                    [
                        key.as_ref().and_then(|key| text(&key.to_string())),
                        labels.of(by, key, text_key).and_then(|label| text(&label)),
                        bigint(group.micros),
                        slice.sessions(group.micros).into_datum(),
                        (total != 0).then(|| group.micros as f64 / total as f64).into_datum(),
                        bigint(group.count),
                        waits(group),
                    ]
                });
            }
        }
    })
}
