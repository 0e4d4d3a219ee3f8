//! Applications and tags in periods, and slicing by them.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use waitaccum_history::{
    Dimension, Filter, Name, NamedOrigin, Reader, Row, Slice, Store, Sums, TextKey, Value, Window,
};
use waitaccum_ledger::{Amount, Statement};

use crate::periods::{HOUR, SECOND, keys, scan, statement};

pub struct Anyone;

impl Reader for Anyone {
    fn sees(&self, _: u32) -> bool {
        true
    }

    fn decode(&self, _: u8, bytes: &[u8]) -> Rc<str> {
        str::from_utf8(bytes).unwrap().into()
    }

    fn later_id(&self, _: u64) -> Option<u64> {
        None
    }

    fn query_of(&self, _: TextKey) -> Option<u64> {
        None
    }
}

fn tenant(number: u64) -> NamedOrigin {
    NamedOrigin {
        tag: Name { encoding: 0, bytes: format!("t{number}").bytes().collect() },
        ..NamedOrigin::NONE
    }
}

pub fn top(folder: &Path, by: Dimension, filter: Filter) -> BTreeMap<Option<String>, u64> {
    let mut slice = Slice::new(by, filter);
    scan(folder, Window::ALL, |segment| slice.add(segment, &Anyone).unwrap());
    slice
        .ranked()
        .unwrap()
        .into_iter()
        .map(|(key, group)| (key.as_ref().map(Value::to_string), group.micros))
        .collect()
}

#[test]
fn among_ever_new_tenants_the_heavy_one_is_named_at_every_level_and_no_statement_is_lost() {
    let (folder, [key, ..], heavy) = (tempfile::tempdir().unwrap(), keys(), tenant(0));
    let mut store = Store::open(folder.path(), 512 << 10).unwrap();
    let (periods, length) = (100, HOUR / 2);
    for period in 0..periods {
        let light: Vec<_> = (1..=900).map(|number| tenant(period * 900 + number)).collect();
        let row = |index: u64, origin, time| Row {
            origin: Some(origin),
            ..Row::plain(statement(index % 10), &key, Amount { calls: 1, time })
        };
        let rows = (0..).zip(&light).map(|(index, origin)| row(index, origin, 10));
        let rows: Vec<_> = rows.chain((0..10).map(|index| row(index, &heavy, 100))).collect();
        store.append(period as i64 * length, (period as i64 + 1) * length, Sums::of(rows)).unwrap();
    }
    let by_tag = top(folder.path(), Dimension::Tag, Filter::default());
    assert_eq!(
        (by_tag[&Some("t0".into())], by_tag.values().sum::<u64>()),
        (periods * 1000, periods * 10_000)
    );
    assert!(by_tag[&None] > periods * 5000, "{}", by_tag[&None]);
    let by_statement = top(folder.path(), Dimension::Statement, Filter::default());
    assert!(by_statement.into_values().eq([periods * 1000; 10]));
}

proptest! {
    #![proptest_config(Config { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn whatever_is_folded_the_total_stays_and_no_name_gets_more_than_it_had(
        periods in proptest::collection::vec(proptest::collection::vec((0..300_u64, 0..300_u64, 0..4_usize, 1..9000_u64), 0..400), 1..6),
        kilobytes in 64..2000_u64,
    ) {
        let (folder, keys, tenants) = (tempfile::tempdir().unwrap(), keys(), Vec::from_iter((0..300).map(tenant)));
        let mut store = Store::open(folder.path(), kilobytes << 10).unwrap();
        for (number, period) in (0..).zip(&periods) {
            let rows = period.iter().map(|&(index, tenant, key, time)| Row {
                origin: Some(&tenants[tenant as usize]),
                ..Row::plain(statement(index), &keys[key], Amount { calls: 1, time })
            });
            store.append(number * SECOND, (number + 1) * SECOND, Sums::of(rows)).unwrap();
        }
        let had = |is_wanted: &dyn Fn(Statement, u64) -> bool| -> u64 {
            periods.iter().flatten().filter(|row| is_wanted(statement(row.0), row.1)).map(|row| row.3).sum()
        };
        for (by, _) in Dimension::ALL.into_iter().filter(|(by, _)| !by.is_for_locks()) {
            assert_eq!(top(folder.path(), by, Filter::default()).values().sum::<u64>(), had(&|_, _| true));
        }
        let by_tag = top(folder.path(), Dimension::Tag, Filter::default());
        for (tag, &micros) in by_tag.iter().filter_map(|(tag, micros)| Some((tag.as_ref()?, micros))).take(20) {
            let own = had(&|_, tenant| format!("t{tenant}") == *tag);
            assert!(micros == own || micros < own && by_tag.contains_key(&None));
            let filter = Filter(vec![(Dimension::Tag, vec![Dimension::Tag.parse(tag)])]);
            let by_statement = top(folder.path(), Dimension::Statement, filter);
            let (all, remainder) = (by_statement.values().sum::<u64>(), by_statement.get(&None).copied().unwrap_or(0));
            assert!((all - remainder..=all).contains(&own), "{own} of {by_statement:?}");
        }
    }
}
