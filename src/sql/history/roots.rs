//! `pg_waitaccum_roots()`.

use pgrx::pg_sys::{self, Datum, FunctionCallInfo};
use pgrx::{IntoDatum, pg_extern};
use waitaccum_history::{Event, HoldUp, ObjectId, by_root, in_progress, try_push};
use waitaccum_report::lock_in_words;

use super::read::labels::{Labels, in_batches};
use super::read::object_names::Namer;
use super::read::window::{scan_events, window_argument};
use crate::attach::require_ledger;
use crate::pg::settings::history_directory;
use crate::pg::time::now;
use crate::sql::support::errors::or_out_of_memory;
use crate::sql::support::rows::{Rows, argument, bigint, name, parsed, text, texts};
use crate::sql::support::viewer::Viewer;

#[pg_extern(sql = false)]
fn pg_waitaccum_roots(call: FunctionCallInfo) {
    require_ledger();
    Rows::build(call, |rows| {
        let (window, mut viewer, namer) =
            (window_argument(call, argument(call, 2)), Viewer::current(), Namer::default());
        // Read those in progress before the journal, so that one that ends in between is in at least one of them.
        let mut all: Vec<HoldUp> = or_out_of_memory(in_progress(&history_directory()));
        all.retain(|one| window.holds((one.started_at, i64::MAX)) && window.since <= now());
        or_out_of_memory(scan_events(window, |one| try_push(&mut all, one)));
        all.retain(|one| viewer.sees(one.root.userid));
        by_root(&mut all);
        for batch in in_batches(&all) {
            let labels = Labels::new(batch.iter().flat_map(Event::text_keys).map(|key| key.id));
            for hold_up @ HoldUp { root, dbid, started_at, .. } in batch {
                let tag =
                    hold_up.tag.as_ref().filter(|(tag, role)| tag.bytes.is_empty() || viewer.sees(*role));
                rows.push_with(|| {
                    let name_of = |object| namer.name(object, *started_at);
                    [
                        Some((*started_at).into()),
                        hold_up.is_over.then(|| hold_up.ended_at.into()),
                        (root.pid as i32).into_datum(),
                        name_of(ObjectId::role(root.userid)).and_then(|role| text(&role.name)),
                        name_of(ObjectId::database(*dbid)).and_then(|database| text(&database.name)),
                        root.application.as_ref().and_then(name),
                        hold_up
                            .client_address
                            .and_then(|address| parsed(pg_sys::inet_in, &address.to_string())),
                        tag.and_then(|(tag, _)| name(tag)),
                        root.backend_type.as_deref().and_then(text),
                        root.state.as_deref().and_then(text),
                        root.xact_start.map(Datum::from),
                        root.lock.as_ref().and_then(|lock| text(&lock_in_words(lock, &name_of))),
                        root.lock_text_key(*dbid).and_then(|key| text(&labels.text_or_withheld(key)?)),
                        texts(root.text_keys(*dbid).map(|key| labels.text_or_withheld(key))),
                        bigint(hold_up.waits),
                        (hold_up.peak_sessions as i32).into_datum(),
                        bigint(hold_up.micros),
                    ]
                });
            }
        }
    })
}
