//! `pg_waitaccum_diff()`.

use pgrx::pg_sys::{self, FunctionCallInfo};
use pgrx::{IntoDatum, pg_extern};
use waitaccum_history::{Window, changes};

use super::read::filter::{dimension, filter};
use super::read::labels::{Labels, in_batches};
use super::read::slicer::Slicer;
use super::read::window::{flush_history, shifted, time_argument};
use crate::attach::require_ledger;
use crate::sql::support::errors::{invalid, or_out_of_memory};
use crate::sql::support::rows::{Rows, argument, bigint, text, text_argument};

#[pg_extern(sql = false)]
fn pg_waitaccum_diff(call: FunctionCallInfo) {
    require_ledger();
    Rows::build(call, |rows| {
        let (by, filter) =
            (dimension(text_argument(call, 2).as_deref(), "value of \"by\""), filter(argument(call, 3)));
        let (windows, slicer) = (windows(call), Slicer::new());
        flush_history();
        let [before, after] = windows.map(|window| slicer.slice(window, by, filter.clone()));
        let changes = or_out_of_memory(changes(&before, &after));
        let text_key = |id| after.texts.get(id).or_else(|| before.texts.get(id));
        for batch in in_batches(&changes) {
            let labels = Labels::for_keys(batch.iter().map(|change| change.key), text_key);
            for change in batch {
                rows.push_with(|| {
                    let key = change.key.as_ref().map(ToString::to_string);
                    let label = labels.of(by, change.key, text_key);
                    let words = [key, label].map(|words| words.and_then(|words| text(&words)));
                    (words.into_iter().chain(change.sessions.map(IntoDatum::into_datum)))
                        .chain(change.counts.map(|count| count.and_then(bigint)))
                        .chain([change.grew.and_then(|event| text(event))])
                });
            }
        }
    })
}

/// Before and after.
fn windows(call: FunctionCallInfo) -> [Window; 2] {
    let (Some(at), Some(span)) = (time_argument(call, 0), argument(call, 1)) else {
        invalid("\"at\" and \"span\" must not be null").raise()
    };
    let from = |since| Window { since, until: shifted(since, span, pg_sys::timestamptz_pl_interval) };
    let just_before = || Window { since: shifted(at, span, pg_sys::timestamptz_mi_interval), until: at };
    let windows = [time_argument(call, 4).map_or_else(just_before, from), from(at)];
    if windows.iter().any(|window| window.until <= window.since) {
        invalid("\"span\" must be positive, and \"at\" and \"baseline\" finite").raise();
    }
    windows
}
