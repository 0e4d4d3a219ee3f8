//! `pg_waitaccum_history()`.

use pgrx::pg_extern;
use pgrx::pg_sys::{Datum, FunctionCallInfo};
use waitaccum_history::{Filter, Selection, by_statement};

use super::read::slicer::Slicer;
use super::read::window::{open_window, scan, time_argument};
use crate::attach::require_ledger;
use crate::sql::support::errors::{check_interrupts, or_out_of_memory};
use crate::sql::support::rows::{Rows, Vocabulary, statement_columns};

#[pg_extern(sql = false)]
fn pg_waitaccum_history(call: FunctionCallInfo) {
    let (mut words, reader, filter) = (Vocabulary::new(require_ledger()), Slicer::new(), Filter::default());
    let window = open_window(|end| time_argument(call, 0).unwrap_or(end), time_argument(call, 1));
    Rows::build(call, |rows| {
        or_out_of_memory(scan(window, |segment| {
            let mut selection = Selection::new(segment, &filter, true, &reader)?;
            for period in &segment.periods {
                check_interrupts();
                let span = [period.span.start, period.span.end].map(|time| Some(Datum::from(time)));
                for (statement, key, amount) in by_statement(&mut selection, period)? {
                    let texts = [&key.process_type, key.phase.name(), &key.event.kind, &key.event.name];
                    let key = texts.map(|text| words.word(text));
                    rows.push(span.into_iter().chain(statement_columns(&statement, key, amount)));
                }
            }
            Ok(())
        }))
    })
}
