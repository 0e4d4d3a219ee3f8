//! Files that release 0.1.0 wrote under pgbench on PostgreSQL 15, against what its own views showed of
//! them, as `psql -At` prints it. Times are microseconds since 2000. Nothing in `0.1.0/` ever changes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use waitaccum_history::{Dimension, Filter, Row, SavedTotals, Store, Window};
use waitaccum_ledger::{Amount, EventName, NamedKey, Phase, Statement, bucket_bounds};

use crate::empty_ledger;
use crate::origins::top;
use crate::periods::{rows_of, scan, sums};

const MICROS_FROM_1970_TO_2000: i64 = 946_684_800_000_000;

fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files/0.1.0").join(name)
}

#[track_caller]
fn assert_shown(view: &str, lines: impl IntoIterator<Item = String>) {
    let mut lines: Vec<String> = lines.into_iter().collect();
    lines.sort();
    assert_eq!(
        lines,
        fs::read_to_string(released(&format!("{view}.txt"))).unwrap().lines().collect::<Vec<_>>()
    );
}

fn event_line(event: &EventName, amount: Amount) -> String {
    format!("{}|{}|{}|{}", event.kind, event.name, amount.calls, amount.time)
}

fn summary_line(key: &NamedKey, amount: Amount) -> String {
    format!("{}|{}|{}", key.process_type, key.phase.name(), event_line(&key.event, amount))
}

fn statement_line(statement: Statement, key: &NamedKey, amount: Amount) -> String {
    let (ids, toplevel) = ([statement.queryid as i64, statement.top_queryid as i64], !statement.nested);
    let rest = summary_line(key, amount);
    format!("{}|{}|{}|{toplevel}|{}|{rest}", statement.userid, statement.dbid, ids[0], ids[1])
}

fn history_lines(folder: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    let troubles = scan(folder, Window::ALL, |segment| {
        for period in &segment.periods {
            lines.extend(rows_of(segment, period).into_iter().map(|(statement, key, amount)| {
                format!(
                    "{}|{}|{}",
                    period.span.start,
                    period.span.end,
                    statement_line(statement, &key, amount)
                )
            }));
        }
    });
    assert!(troubles.is_empty(), "{troubles:?}");
    lines
}

#[test]
fn history_of_every_level_opens_whole_and_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    for file in fs::read_dir(released("history")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    assert_shown("history", history_lines(folder.path()));

    for by in [Dimension::Application, Dimension::Tag] {
        assert!(top(folder.path(), by, Filter::default()).into_keys().eq([Some(String::new())]));
    }

    fs::remove_file(folder.path().join("unfinished")).unwrap();
    let mut expected = history_lines(folder.path());
    let event = EventName { kind: "IO".into(), name: "Read".into() };
    let key = NamedKey { process_type: "new".into(), phase: Phase::Plan, event };
    let mut store = Store::open(folder.path(), 1 << 20).unwrap();
    store.append(1, 2, sums(&[Row::plain(Statement::NONE, &key, Amount { calls: 3, time: 4 })])).unwrap();
    expected.push("1|2|0|0|0|true|0|new|plan|IO|Read|3|4".into());
    assert_eq!(history_lines(folder.path()), expected);
}

#[test]
fn saved_totals_open_whole() {
    let (ledger, saved) = (empty_ledger(), SavedTotals::open(&released("pg_waitaccum.stat")).unwrap());
    let (system, mut ids) = (saved.system(), BTreeMap::<EventName, u32>::new());
    let number = |name: &EventName| {
        let fresh = ids.len() as u32 + 1;
        *ids.entry(name.clone()).or_insert(fresh)
    };
    saved.restore(&ledger, number).unwrap();
    let name = |event: u32| ids.iter().find(|&(_, &id)| id == event).unwrap().0.clone();
    let reset = ledger.reset_timestamp();
    assert_shown("info", [format!("{system}|{}|{reset}", ledger.evictions())]);

    let totals: Vec<_> =
        ledger.totals().into_iter().map(|(key, sum)| (ledger.named(key, name), sum)).collect();
    let tracked = totals.iter().filter(|(key, _)| key.phase != Phase::Untracked);
    assert_shown("summary", tracked.map(|(key, amount)| summary_line(key, *amount)));
    let mut events: BTreeMap<&EventName, Amount> = BTreeMap::new();
    for (key, amount) in totals.iter().filter(|(key, _)| key.event.name != "NotWaiting") {
        *events.entry(&key.event).or_default() += *amount;
    }
    assert_shown("totals", events.into_iter().map(|(event, amount)| event_line(event, amount)));

    let buckets = ledger.histograms().into_iter().flat_map(|(event, counts)| {
        let EventName { kind, name } = name(event);
        (counts.into_iter().enumerate().filter(|&(_, calls)| calls != 0))
            .map(move |(bucket, calls)| format!("{kind}|{name}|{}|{calls}", bucket_bounds(bucket).0))
    });
    assert_shown("histogram", buckets);

    let rows = ledger.all_statements().into_iter().map(|row| {
        let since = row.statement.map_or(reset, |_| row.created as i64 - MICROS_FROM_1970_TO_2000);
        let line = statement_line(
            row.statement.unwrap_or(Statement::NONE),
            &ledger.named(row.key, name),
            row.amount,
        );
        format!("{line}|{}|{}|{since}", row.max_micros, row.statement.is_none())
    });
    assert_shown("statements", rows);
}
