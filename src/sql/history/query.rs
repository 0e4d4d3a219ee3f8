//! `pg_waitaccum_query()`.

use std::time::{Duration, Instant};

use pgrx::pg_sys::{self, FunctionCallInfo, Oid};
use pgrx::{PgMemoryContexts, pg_extern};
use waitaccum_history::TextKey;

use super::read::labels::Labels;
use super::read::window::bring_up_to_date;
use crate::attach::require_ledger;
use crate::pg::encoding;
use crate::pg::reserve::Reserve;
use crate::sql::support::rows::argument;

/// A text that was absent this long ago may be there now.
const FRESH: Duration = Duration::from_secs(1);

/// A query mostly calls this for each of many rows, so from its second call on, it holds all texts.
struct Held {
    labels: Labels,
    reader: Oid,
    read: Instant,
}

/// A text is stored as bytes are, and pgrx's strings are UTF-8 only.
#[pg_extern(sql = false)]
fn pg_waitaccum_query(call: FunctionCallInfo) -> Option<Vec<u8>> {
    require_ledger();
    let (id, _reserve) = (argument(call, 0)?.value() as u64, Reserve::or_error());
    // SAFETY: the function manager keeps `fn_extra` for this call site, as long as `fn_mcxt` lasts.
    let (held, is_first, reader) = unsafe {
        let function = &mut *(*call).flinfo;
        let is_first = function.fn_extra.is_null();
        if is_first {
            function.fn_extra =
                PgMemoryContexts::For(function.fn_mcxt).leak_and_drop_on_delete(None::<Held>).cast();
        }
        (&mut *function.fn_extra.cast::<Option<Held>>(), is_first, pg_sys::GetUserId())
    };
    // SAFETY: a plain variable, read on the process's only thread.
    let key = TextKey::of_anyone(id, unsafe { pg_sys::MyDatabaseId }.to_u32(), reader.to_u32());
    let text = if is_first {
        bring_up_to_date();
        Labels::new([id].into_iter()).text(key)
    } else {
        held.take_if(|held| {
            held.reader != reader || held.read.elapsed() > FRESH && held.labels.text(key).is_none()
        });
        let read = || {
            bring_up_to_date();
            Held { labels: Labels::with(|_| true), reader, read: Instant::now() }
        };
        held.get_or_insert_with(read).labels.text(key)
    };
    text.map(|text| encoding::encode(&text))
}
