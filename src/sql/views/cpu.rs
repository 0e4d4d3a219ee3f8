//! `pg_stat_waitaccum_cpu`: each process type's total time on a core and on the run queue.

use pgrx::pg_extern;
use pgrx::pg_sys::FunctionCallInfo;
use waitaccum_history::cpu::Cpu;

use crate::attach::require_ledger;
use crate::names::Names;
use crate::sql::support::rows::{Rows, Vocabulary, cpu_columns};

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
        cpu.by_kind.into_iter().for_each(|(kind, times)| rows.push(cpu_columns(&mut words, kind, times)));
    })
}
