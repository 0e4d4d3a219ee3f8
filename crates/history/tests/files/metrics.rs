//! The server's state in periods that are merged and summarised, among many queries and applications.

use std::collections::BTreeMap;
use std::path::Path;

use waitaccum_history::{
    Holder, HolderKind, Metric, Name, NamedOrigin, Row, ServerState, Store, Sums, Values, Window,
};
use waitaccum_ledger::{Amount, Statement};

use crate::origins::Anyone;
use crate::periods::{SECOND, keys, scan, statement};

const PERIODS: u64 = 120;
const LENGTH: u64 = 10 * SECOND as u64;
/// In each period, this many applications run one query each, and are never seen again.
const JOBS: u64 = 400;

fn origin(application: &str) -> NamedOrigin {
    NamedOrigin {
        application: Name { encoding: 0, bytes: application.bytes().collect() },
        ..NamedOrigin::NONE
    }
}

fn sums_of(period: u64) -> Sums {
    let (mut sums, [_, running, ..]) = (Sums::default(), keys());
    let once = |time| Amount { calls: 1, time };
    let mut add = |metric: Metric, subject: &str, dbid, amount| {
        let (origin, key) = (origin(subject), metric.key());
        sums.add(&Row {
            origin: Some(&origin),
            ..Row::plain(Statement { dbid, ..Statement::NONE }, &key, amount)
        });
    };
    let job = |number| format!("job {}", period * JOBS + number);
    add(Metric::Observed, "", 0, once(LENGTH));
    add(Metric::MaxConnections, "", 0, Amount::greatest(100));
    add(Metric::Connections, "shop", 0, once((10 + 10 * (period % 2)) * LENGTH));
    add(Metric::Connects, "shop", 0, once(3));
    (0..JOBS).for_each(|number| add(Metric::Connects, &job(number), 0, once(1)));
    // None of these three runs a query.
    add(Metric::ReplicationLag, "eu-1", 0, Amount::greatest(if period == 7 { 9_000_000 } else { 500 }));
    add(
        Metric::XminAge(HolderKind::CatalogSlot),
        "stale",
        0,
        Metric::xmin_age(1000 * (period as u32 + 1), 0),
    );
    if (5..15).contains(&period) {
        add(
            Metric::XminAge(HolderKind::Session),
            "notebook",
            5,
            Metric::xmin_age(2000 * period as u32, 4711),
        );
        add(Metric::XminSince(HolderKind::Session), "notebook", 5, Metric::xmin_since(50 * SECOND, 4711));
    }
    for number in 0..JOBS {
        for (application, query, micros) in
            [(job(number), period * JOBS + number, 100), ("shop".into(), number, 300)]
        {
            let (origin, row) = (origin(&application), Row::plain(statement(query), &running, once(micros)));
            sums.add(&Row { origin: Some(&origin), query: Some(query + 1), ..row });
        }
    }
    sums
}

/// Returns the state in each stored period, with the periods that were appended for it.
fn write_and_read(folder: &Path, budget: u64) -> Vec<(std::ops::Range<u64>, ServerState)> {
    let (mut store, mut states, mut is_merged) = (Store::open(folder, budget).unwrap(), Vec::new(), false);
    for period in 0..PERIODS {
        store.append((period * LENGTH) as i64, ((period + 1) * LENGTH) as i64, sums_of(period)).unwrap();
    }
    scan(folder, Window::ALL, |segment| {
        for period in &segment.periods {
            let mut state = ServerState::default();
            state.add(Values { segment, reader: &Anyone }, period).unwrap();
            states.push((period.span.start as u64 / LENGTH..period.span.end as u64 / LENGTH, state));
            is_merged |= period.span.first != period.span.last && !period.has_detail();
        }
    });
    assert!(is_merged);
    states
}

#[test]
fn sums_stay_whole_and_the_greatest_values_keep_their_subjects() {
    let (folder, mut all) = (tempfile::tempdir().unwrap(), ServerState::default());
    for (periods, state) in write_and_read(folder.path(), 2 << 20) {
        let count = periods.end - periods.start;
        assert_eq!(state.total(Metric::Observed), Some(count * LENGTH));
        assert_eq!(state.total(Metric::Connects), Some(count * (JOBS + 3)));
        assert_eq!(state.total(Metric::MaxConnections), Some(100));
        assert_eq!(
            state.total(Metric::ReplicationLag),
            Some(if periods.contains(&7) { 9_000_000 } else { 500 })
        );
        all.absorb(&state).unwrap();
    }
    let connects = BTreeMap::from_iter(all.by_subject(Metric::Connects));
    let shop = Some("shop".into());
    assert!(connects[&None] > 0 && connects[&shop] == 3 * PERIODS, "{}", connects[&shop]);
    assert!(connects.iter().all(|(subject, &count)| subject.is_none() || **subject == shop || count == 1));
    assert_eq!(all.average(all.of(Metric::Connections, &shop)), 15.0);
    assert_eq!(all.of(Metric::ReplicationLag, &Some("eu-1".into())), 9_000_000);
    let slot = Holder {
        kind: HolderKind::CatalogSlot,
        name: "stale".into(),
        pid: 0,
        dbid: 0,
        age: 120_000,
        since: None,
    };
    let session = Holder {
        kind: HolderKind::Session,
        name: "notebook".into(),
        pid: 4711,
        dbid: 5,
        age: 28_000,
        since: Some(50 * SECOND),
    };
    assert_eq!(all.holders(), [slot, session]);
}
