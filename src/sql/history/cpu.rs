//! `pg_waitaccum_cpu()`: each process type's time on a core and on the run queue, by period.

use pgrx::pg_sys::{Datum, FunctionCallInfo};
use pgrx::{IntoDatum, pg_extern};
use waitaccum_history::cpu::Cpu;

use super::read::window::{scan, window_argument};
use crate::attach::require_ledger;
use crate::sql::support::errors::or_out_of_memory;
use crate::sql::support::rows::{Rows, Vocabulary, argument, cpu_columns};

#[pg_extern(sql = false)]
fn pg_waitaccum_cpu(call: FunctionCallInfo) {
    let mut words = Vocabulary::new(require_ledger());
    Rows::build(call, |rows| {
        or_out_of_memory(scan(window_argument(call, argument(call, 2)), |segment| {
            for period in &segment.periods {
                let (Cpu { by_kind, core_micros }, span) = (Cpu::of(segment, period), period.span);
                let cores = (core_micros != 0)
                    .then(|| (core_micros as f64 / (span.end - span.start) as f64 * 100.0).round() / 100.0);
                for (kind, times) in by_kind {
                    let span = [span.start, span.end].map(|time| Some(Datum::from(time)));
                    rows.push(
                        span.into_iter()
                            .chain(cpu_columns(&mut words, kind, times))
                            .chain([cores.into_datum()]),
                    );
                }
            }
            Ok(())
        }))
    })
}
