//! `pg_stat_waitaccum`, `_summary` and `_histogram`: totals over the whole server.

use std::collections::BTreeMap;

use pgrx::pg_extern;
use pgrx::pg_sys::FunctionCallInfo;
use waitaccum_ledger::{Amount, NOT_WAITING, Phase, bucket_bounds};

use crate::attach::require_ledger;
use crate::sql::support::rows::{Rows, Vocabulary, Word, bigint, summary_columns};

#[pg_extern(sql = false)]
fn pg_stat_waitaccum(call: FunctionCallInfo) {
    let ledger = require_ledger();
    Rows::build(call, |rows| {
        let mut words = Vocabulary::new(ledger);
        let mut events: BTreeMap<[Word; 2], Amount> = BTreeMap::new();
        for (key, amount) in
            ledger.totals().into_iter().filter(|(key, _)| key.event != NOT_WAITING && !key.is_cpu())
        {
            *events.entry(words.event(key.event)).or_default() += amount;
        }
        for ([kind, name], amount) in events {
            rows.push([kind.into(), name.into(), bigint(amount.calls), bigint(amount.time)]);
        }
    })
}

#[pg_extern(sql = false)]
fn pg_stat_waitaccum_summary(call: FunctionCallInfo) {
    let ledger = require_ledger();
    Rows::build(call, |rows| {
        let mut words = Vocabulary::new(ledger);
        let mut keys: BTreeMap<[Word; 4], Amount> = BTreeMap::new();
        for (key, amount) in ledger.totals().into_iter().filter(|(key, _)| key.phase != Phase::Untracked) {
            *keys.entry(words.key(key)).or_default() += amount;
        }
        for (key, amount) in keys {
            rows.push(summary_columns(key, amount));
        }
    })
}

#[pg_extern(sql = false)]
fn pg_stat_waitaccum_histogram(call: FunctionCallInfo) {
    let ledger = require_ledger();
    Rows::build(call, |rows| {
        let mut words = Vocabulary::new(ledger);
        let mut buckets: BTreeMap<([Word; 2], usize), u64> = BTreeMap::new();
        for (event, histogram) in ledger.histograms() {
            for (bucket, calls) in histogram.into_iter().enumerate().filter(|&(_, calls)| calls != 0) {
                *buckets.entry((words.event(event), bucket)).or_default() += calls;
            }
        }
        for (([kind, name], bucket), calls) in buckets {
            let (lower, upper) = bucket_bounds(bucket);
            rows.push([kind.into(), name.into(), bigint(lower), upper.and_then(bigint), bigint(calls)]);
        }
    })
}
