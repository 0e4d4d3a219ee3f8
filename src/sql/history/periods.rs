//! `pg_waitaccum_history()`.

use std::io;

use foldhash::HashMap;
use pgrx::pg_extern;
use pgrx::pg_sys::{Datum, FunctionCallInfo};
use waitaccum_history::{Segment, try_collect};
use waitaccum_ledger::Phase;

use super::read::window::{open_window, scan, time_argument};
use crate::attach::require_ledger;
use crate::sql::support::errors::or_out_of_memory;
use crate::sql::support::rows::{Rows, Vocabulary, statement_columns};
use crate::sql::support::viewer::Viewer;

#[pg_extern(sql = false)]
fn pg_waitaccum_history(call: FunctionCallInfo) {
    let (mut words, mut viewer) = (Vocabulary::new(require_ledger()), Viewer::current());
    let window = open_window(|end| time_argument(call, 0).unwrap_or(end), time_argument(call, 1));
    Rows::build(call, |rows| {
        or_out_of_memory(scan(window, |segment| {
            let (mut keys, representatives) =
                (try_collect(segment.keys().map(|_| None))?, representatives(segment)?);
            for period in &segment.periods {
                let span = [period.span.start, period.span.end].map(|time| Some(Datum::from(time)));
                let mut amounts =
                    try_collect(period.rows().map(|(number, amount)| (representatives[number], amount)))?;
                amounts.sort_unstable_by_key(|&(number, _)| number);
                for same in amounts.chunk_by(|one, next| one.0 == next.0) {
                    let (number, mut amount) = same[0];
                    same[1..].iter().for_each(|&(_, more)| amount += more);
                    let (statement, key) = segment.key(number);
                    if key.phase != Phase::Untracked && viewer.sees(statement.userid) {
                        let texts = [&key.process_type, key.phase.name(), &key.event.kind, &key.event.name];
                        let key = *keys[number].get_or_insert_with(|| texts.map(|text| words.word(text)));
                        rows.push(span.into_iter().chain(statement_columns(&statement, key, amount)));
                    }
                }
            }
            Ok(())
        }))
    })
}

/// For each key number, the lowest number with the same columns in the result. Keys that differ only in something that
/// this function does not show, such as the tag, are added up under that number.
fn representatives(segment: &Segment) -> io::Result<Vec<usize>> {
    let mut known = HashMap::default();
    known.try_reserve(segment.keys().len())?;
    try_collect(segment.keys().enumerate().map(|(number, key)| *known.entry(key).or_insert(number)))
}
