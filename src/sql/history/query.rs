//! `pg_waitaccum_query()`.

use std::time::{Duration, Instant};

use pgrx::pg_sys::{self, FunctionCallInfo, Oid};
use pgrx::{PgMemoryContexts, pg_extern};
use waitaccum_history::TextKey;

use super::read::labels::Labels;
use super::read::window::flush_history;
use crate::attach::require_ledger;
use crate::pg::encoding;
use crate::pg::reserve::Reserve;
use crate::sql::support::rows::argument;

/// If a text is missing from a cache that is older than this, the cache is loaded again.
const RELOAD_AFTER: Duration = Duration::from_secs(1);

/// A query usually calls the function for many rows. So from its second call on, all texts are cached for the call
/// site.
struct Cache {
    labels: Labels,
    reader: Oid,
    read: Instant,
}

/// Returns bytes, because `text` has the layout of `bytea`, and pgrx's strings support only UTF-8.
#[pg_extern(sql = false)]
fn pg_waitaccum_query(call: FunctionCallInfo) -> Option<Vec<u8>> {
    require_ledger();
    let (id, _reserve) = (argument(call, 0)?.value() as u64, Reserve::or_error());
    // SAFETY: the function manager keeps `fn_extra` for this call site, as long as `fn_mcxt` lasts.
    let (cache, is_first, reader) = unsafe {
        let function = &mut *(*call).flinfo;
        let is_first = function.fn_extra.is_null();
        if is_first {
            function.fn_extra =
                PgMemoryContexts::For(function.fn_mcxt).leak_and_drop_on_delete(None::<Cache>).cast();
        }
        (&mut *function.fn_extra.cast::<Option<Cache>>(), is_first, pg_sys::GetUserId())
    };
    // SAFETY: a plain variable, read on the process's only thread.
    let key = TextKey::of_anyone(id, unsafe { pg_sys::MyDatabaseId }.to_u32(), reader.to_u32());
    let text = if is_first {
        flush_history();
        Labels::new([id].into_iter()).text(key)
    } else {
        cache.take_if(|cache| {
            cache.reader != reader || cache.read.elapsed() > RELOAD_AFTER && cache.labels.text(key).is_none()
        });
        let read = || {
            flush_history();
            Cache { labels: Labels::with(|_| true), reader, read: Instant::now() }
        };
        cache.get_or_insert_with(read).labels.text(key)
    };
    text.map(|text| encoding::encode(&text))
}
