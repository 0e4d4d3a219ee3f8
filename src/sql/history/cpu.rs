//! Time on a core and on the run queue.

use pgrx::pg_sys::{Datum, FunctionCallInfo};
use pgrx::{IntoDatum, pg_extern};
use waitaccum_history::cpu::Cpu;
use waitaccum_ledger::CpuTimes;

use super::read::window::{or_out_of_memory, scan, window_of};
use crate::attach::require_ledger;
use crate::names::Names;
use crate::sql::support::rows::{Rows, Value, Vocabulary, argument, bigint};

#[pg_extern(sql = false)]
fn pg_stat_waitaccum_cpu(call: FunctionCallInfo) {
    let ledger = require_ledger();
    Rows::build(call, |rows| {
        ledger.read_cpu();
        let (names, mut words, mut cpu) = (Names::new(ledger), Vocabulary::new(ledger), Cpu::default());
        let totals = ledger.totals().into_iter().filter(|(key, _)| key.is_cpu());
        let totals: Vec<_> =
            totals.map(|(key, amount)| (ledger.named(key, |event| names.of(event)), amount)).collect();
        totals.iter().for_each(|(key, amount)| cpu.add(key, *amount));
        cpu.by_kind.into_iter().for_each(|(kind, times)| rows.push(columns(&mut words, kind, times)));
    })
}

#[pg_extern(sql = false)]
fn pg_waitaccum_cpu(call: FunctionCallInfo) {
    let mut words = Vocabulary::new(require_ledger());
    Rows::build(call, |rows| {
        or_out_of_memory(scan(window_of(call, argument(call, 2)), |segment| {
            for period in &segment.periods {
                let (Cpu { by_kind, core_micros }, span) = (Cpu::of(segment, period), period.span);
                let cores = (core_micros != 0)
                    .then(|| (core_micros as f64 / (span.end - span.start) as f64 * 100.0).round() / 100.0);
                for (kind, times) in by_kind {
                    let span = [span.start, span.end].map(|time| Some(Datum::from(time)));
                    rows.push(
                        span.into_iter().chain(columns(&mut words, kind, times)).chain([cores.into_datum()]),
                    );
                }
            }
            Ok(())
        }))
    })
}

fn columns(words: &mut Vocabulary, kind: &str, times: CpuTimes) -> [Value; 3] {
    [words.word(kind).into(), bigint(times.on_core), times.on_run_queue.and_then(bigint)]
}
