//! Statements' texts for a report, from `pg_stat_statements` where this database has it.

use std::collections::HashMap;
use std::panic::UnwindSafe;
use std::ptr;

use pgrx::pg_sys::panic::CaughtError;
use pgrx::spi::SpiResult;
use pgrx::{PgSqlErrorCode, PgTryBuilder, Spi, pg_sys};
use waitaccum_text::{EXAMINED_BYTES, normalise};

use crate::pg::message::Message;
use crate::pg::{encoding, reserve};

const SHOWN_BYTES: usize = 2048;

/// The view is taken from the extension, never found by its name alone.
const FIND_QUERY: &str = "
    SELECT format($$
        SELECT DISTINCT ON (queryid) queryid, convert_to(left(query, $2), getdatabaseencoding())
        FROM %s.pg_stat_statements
        WHERE queryid = ANY ($1)$$, extnamespace::regnamespace)
    FROM pg_extension WHERE extname = 'pg_stat_statements'";

pub fn from_pg_stat_statements(ids: &[u64]) -> HashMap<u64, String> {
    let ids: Vec<i64> = ids.iter().map(|&id| id as i64).collect();
    // It raises an error if it was not preloaded, or cannot convert another database's text.
    unless_error(|| read(ids)).and_then(Result::ok).unwrap_or_default()
}

fn read(ids: Vec<i64>) -> SpiResult<HashMap<u64, String>> {
    Spi::connect(|spi| {
        let mut texts = HashMap::new();
        spi.select("SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true)", None, &[])?;
        let Some(found) = spi.select(FIND_QUERY, None, &[])?.next() else { return Ok(texts) };
        // One character more than is examined shows that a text is too long to be sure of.
        let arguments = [ids.into(), (EXAMINED_BYTES as i32 + 1).into()];
        for row in spi.select(&found.get::<String>(1)?.unwrap_or_default(), None, &arguments)? {
            if let (Some(id), Some(text)) = (row.get::<i64>(1)?, row.get::<&[u8]>(2)?) {
                texts.insert(id as u64, to_show(text, encoding::database()));
            }
        }
        Ok(texts)
    })
}

/// `pg_stat_statements` keeps the comments of one execution, and the literals of utility statements.
pub fn to_show(text: &[u8], encoding: i32) -> String {
    encoding::decode(normalise(text, None, &mut [0; SHOWN_BYTES]), encoding)
}

/// PL/pgSQL's `EXCEPTION WHEN OTHERS`, which lets a cancel through, and a lack of memory. It undoes `work` in any case.
fn unless_error<T>(work: impl FnOnce() -> T + UnwindSafe) -> Option<T> {
    // SAFETY: the subtransaction ends on either path, and the caller gets its memory and owner back.
    let outcome = unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(ptr::null());
        let outcome = PgTryBuilder::new(|| Ok(work()))
            .catch_others(|caught| {
                let (CaughtError::PostgresError(error)
                | CaughtError::ErrorReport(error)
                | CaughtError::RustPanic { ereport: error, .. }) = caught;
                Err((error.sql_error_code(), error.message().to_owned()))
            })
            .execute();
        pg_sys::RollbackAndReleaseCurrentSubTransaction();
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        outcome
    };
    reserve::check();
    match outcome {
        Err((code @ PgSqlErrorCode::ERRCODE_QUERY_CANCELED, message)) => Message::new(code, message).raise(),
        outcome => outcome.ok(),
    }
}
