//! Periods that have too many rows to keep, against a list of all that was appended.

use std::collections::BTreeMap;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use waitaccum_history::Dimension::{self, Application, Query, Tag, User};
use waitaccum_history::{Filter, Name, NamedOrigin, Row, Store, Sums, Value, Window};
use waitaccum_ledger::{Amount, NamedKey, Phase, Statement};

use crate::origins::top;
use crate::periods::{HOUR, SECOND, keys, scan, statement};

const DIMENSIONS: [Dimension; 5] = [Application, Tag, Query, Dimension::Statement, User];

#[derive(Clone, Copy, Debug)]
struct Execution {
    application: u64,
    tag: u64,
    statement: u64,
    query: u64,
    role: u32,
    micros: u64,
}

impl Execution {
    fn key(&self, dimension: Dimension) -> String {
        match dimension {
            Application => format!("a{}", self.application),
            Tag => format!("t{}", self.tag),
            Query => Value::Query(self.query + 1).to_string(),
            User => (self.role + 10).to_string(),
            _ => (statement(self.statement).queryid as i64).to_string(),
        }
    }
}

/// Each execution has two rows, with half of its time each.
fn sums_of(executions: &[Execution]) -> Sums {
    let (mut all, [plan, run, ..]) = (Sums::default(), keys());
    for chunk in executions.chunks(2000) {
        let mut sums = Sums::default();
        for one in chunk {
            let origin = NamedOrigin {
                application: Name { encoding: 0, bytes: one.key(Application).bytes().collect() },
                tag: Name { encoding: 0, bytes: one.key(Tag).bytes().collect() },
            };
            let statement = Statement { userid: one.role + 10, ..statement(one.statement) };
            for (key, time) in [(&plan, one.micros / 2), (&run, one.micros.div_ceil(2))] {
                let row = Row::plain(statement, key, Amount { calls: 1, time });
                sums.add(&Row { origin: Some(&origin), query: Some(one.query + 1), ..row });
            }
        }
        all.absorb(&sums);
    }
    all
}

fn filter(conditions: &[(Dimension, String)]) -> Filter {
    Filter(conditions.iter().map(|(dimension, key)| (*dimension, vec![dimension.parse(key)])).collect())
}

/// Heaviest first.
fn expected(all: &[Execution], by: Dimension, conditions: &[(Dimension, String)]) -> Vec<(String, u64)> {
    let mut sums = BTreeMap::new();
    for one in all.iter().filter(|one| conditions.iter().all(|(dimension, key)| one.key(*dimension) == *key))
    {
        *sums.entry(one.key(by)).or_default() += one.micros;
    }
    let mut ranked = Vec::from_iter(sums);
    ranked.sort_by_key(|&(_, micros)| std::cmp::Reverse(micros));
    ranked
}

/// Whether any period has been merged, and whether any has lost its detail.
fn was_merged_and_summarised(folder: &Path) -> (bool, bool) {
    let (mut is_merged, mut is_summarised) = (false, false);
    scan(folder, Window::ALL, |segment| {
        is_merged |= segment.periods.iter().any(|period| period.span.first != period.span.last);
        is_summarised |= segment.periods.iter().any(|period| !period.has_detail());
    });
    (is_merged, is_summarised)
}

/// 5,000 statements and 500 tags, the n-th of which is about n times rarer than the first, and 20 applications. One
/// query has a statement for each tag.
fn application(count: usize) -> Vec<Execution> {
    let mut random = fastrand::Rng::with_seed(1);
    let executions = (0..count).map(|_| {
        let [query, tag] = [5001.0_f64, 501.0].map(|end| end.powf(random.f64()) as u64 - 1);
        let statement = if query == 30 { 10_000 + tag } else { query };
        Execution {
            application: random.u64(..20),
            tag,
            statement,
            query,
            role: random.u32(..2),
            micros: random.u64(100..900),
        }
    });
    executions.collect()
}

/// Applications and roles must be exact, and so must tags and queries with that part of the time.
#[track_caller]
fn assert_exact_from(folder: &Path, all: &[Execution], share: f64) {
    let total: u64 = all.iter().map(|one| one.micros).sum();
    for (by, least) in [(Application, 0.0), (User, 0.0), (Tag, share), (Query, share)] {
        let ours = top(folder, by, Filter::default());
        assert_eq!(ours.values().sum::<u64>(), total);
        for (key, micros) in
            expected(all, by, &[]).into_iter().filter(|row| row.1 as f64 >= least * total as f64)
        {
            assert_eq!(ours.get(&Some(key.clone())), Some(&micros), "{key}");
        }
    }
}

/// In a history of 8 MB, a new period has as much room as a merged one has by default.
#[test]
fn a_minute_of_a_real_application_keeps_what_is_promised() {
    let (folder, all) = (tempfile::tempdir().unwrap(), application(60_000));
    let (folder, total) = (folder.path(), all.iter().map(|one| one.micros).sum::<u64>());
    Store::open(folder, 8 << 20).unwrap().append(0, 60 * SECOND, sums_of(&all)).unwrap();
    assert!(top(folder, Dimension::Statement, Filter::default()).contains_key(&None));
    assert_exact_from(folder, &all, 0.0005);
    for by in [Application, Tag] {
        for (key, micros) in expected(&all, by, &[]).into_iter().filter(|row| row.1 >= total / 100) {
            let condition = [(by, key)];
            let ours = top(folder, Query, filter(&condition));
            assert_eq!(ours.values().sum::<u64>(), micros, "{condition:?}");
            for (query, micros) in expected(&all, Query, &condition).into_iter().take(10) {
                assert_eq!(ours.get(&Some(query)), Some(&micros), "{condition:?}");
            }
        }
    }
}

#[test]
fn merged_periods_keep_every_application_and_the_heavy_tags_and_queries_even_in_a_small_history() {
    let (folder, all) = (tempfile::tempdir().unwrap(), application(120_000));
    let mut store = Store::open(folder.path(), 4 << 20).unwrap();
    for (number, period) in (0..).zip(all.chunks(5000)) {
        store.append(number * 10 * SECOND, (number + 1) * 10 * SECOND, sums_of(period)).unwrap();
    }
    assert_eq!(was_merged_and_summarised(folder.path()), (true, true));
    assert_exact_from(folder.path(), &all, 0.05);
}

#[test]
fn a_period_with_more_rows_than_memory_has_room_for_keeps_every_application_tag_and_query() {
    let (folder, all) = (tempfile::tempdir().unwrap(), application(150_000));
    Store::open(folder.path(), 256 << 20).unwrap().append(0, HOUR, sums_of(&all)).unwrap();
    assert!(was_merged_and_summarised(folder.path()).1);
    for by in DIMENSIONS {
        let expected = expected(&all, by, &[]).into_iter().map(|(key, micros)| (Some(key), micros));
        assert_eq!(top(folder.path(), by, Filter::default()), expected.collect(), "{by:?}");
    }
    for condition in [(Application, "a3"), (Tag, "t0"), (Tag, "t12")].map(|(by, key)| [(by, key.to_owned())])
    {
        let ours = top(folder.path(), Query, filter(&condition));
        for (query, micros) in expected(&all, Query, &condition).into_iter().take(10) {
            assert_eq!(ours.get(&Some(query)), Some(&micros), "{condition:?}");
        }
    }
}

#[test]
fn rows_without_names_leave_the_least_room_to_the_heaviest_statements() {
    let (folder, [key, ..]) = (tempfile::tempdir().unwrap(), keys());
    let execution = |statement| {
        let micros = if statement < 5 { 100_000 } else { 100 };
        Execution { application: 0, tag: 0, statement, query: statement, role: 0, micros }
    };
    let all = Vec::from_iter((0..500).map(execution));
    let mut sums = sums_of(&all);
    // Each process type's CPU time is like this. Every summary repeats it.
    for number in 0..25 {
        let key =
            NamedKey { process_type: format!("worker {number}"), phase: Phase::Untracked, ..key.clone() };
        let row = Row::plain(Statement::NONE, &key, Amount { calls: 1, time: 1_000_000 });
        sums.add(&Row { origin: None, ..row });
    }
    Store::open(folder.path(), 64 << 10).unwrap().append(0, 10 * SECOND, sums).unwrap();
    assert_eq!(was_merged_and_summarised(folder.path()), (false, true));
    assert_exact_from(folder.path(), &all, 0.1);
}

#[test]
fn a_tag_that_was_left_out_has_a_remainder_and_one_that_was_kept_has_none() {
    let each = |tag| Execution {
        application: 0,
        tag,
        statement: 0,
        query: 0,
        role: 0,
        micros: if tag == 0 { 9000 } else { 2 },
    };
    let (folder, all) = (tempfile::tempdir().unwrap(), Vec::from_iter((0..5000).map(each)));
    Store::open(folder.path(), 256 << 10).unwrap().append(0, SECOND, sums_of(&all)).unwrap();
    let by_tag = top(folder.path(), Tag, Filter::default());
    let left_out =
        all.iter().map(|one| one.key(Tag)).find(|tag| !by_tag.contains_key(&Some(tag.clone()))).unwrap();
    for (by, key) in [(Application, "a0"), (Dimension::EventType, "IO")] {
        let of = |tag: &str| Vec::from_iter(top(folder.path(), by, filter(&[(Tag, tag.into())])));
        assert_eq!(of("t0"), [(Some(key.into()), 9000)]);
        assert_eq!(of(&left_out), [(None, by_tag[&None])]);
    }
}

#[test]
fn the_statements_of_a_query_that_has_many_are_kept_through_merges() {
    let each = |turn: u64| Execution {
        application: 0,
        tag: turn % 97,
        statement: turn % 40,
        query: turn % 2,
        role: 0,
        micros: 10,
    };
    let (folder, all) = (tempfile::tempdir().unwrap(), Vec::from_iter((0..3880).map(each)));
    let mut store = Store::open(folder.path(), 1 << 20).unwrap();
    for number in 0..30 {
        store.append(number * HOUR, (number + 1) * HOUR, sums_of(&all)).unwrap();
    }
    assert!(folder.path().join("periods.index").exists() && was_merged_and_summarised(folder.path()).1);
    assert!(top(folder.path(), Dimension::Statement, Filter::default()).into_values().eq([30 * 970; 40]));
}

/// Such a row gets its statement only when it is read, so it is not in that statement's group.
#[test]
fn a_statement_that_was_blocked_before_it_had_an_id_is_not_taken_to_be_whole() {
    let (folder, [_, key, ..]) = (tempfile::tempdir().unwrap(), keys());
    let row = |statement, time| Row::plain(statement, &key, Amount { calls: 1, time });
    let without_id = |index| {
        let statement = statement(index);
        Statement { queryid: 0, nested: true, ..statement }
    };
    // Statement 0 has its heavy row without an id, and statement 1 its light one.
    let own =
        [row(without_id(0), 90_000), row(statement(0), 1), row(statement(1), 90_000), row(without_id(1), 1)];
    let sums = Sums::of(own.into_iter().chain((2..3000).map(|index| row(statement(index), 10))));
    Store::open(folder.path(), 256 << 10).unwrap().append(0, SECOND, sums).unwrap();
    for index in [0, 1] {
        let condition = [(Dimension::Statement, (statement(index).queryid as i64).to_string())];
        let ours = top(folder.path(), User, filter(&condition));
        assert!(ours[&Some("16384".into())] == 90_000 && ours.contains_key(&None), "{ours:?}");
    }
}

fn any_execution() -> impl Strategy<Value = Execution> {
    let skewed = |end: u64| (0..end, 0..end).prop_map(move |(one, other)| one * other / end * one / end);
    (skewed(12), skewed(200), skewed(300), skewed(40), 1..9000_u64).prop_map(
        |(application, tag, statement, role, micros)| {
            let query = if statement < 30 { statement % 3 } else { statement };
            Execution { application, tag, statement, query, role: role as u32, micros }
        },
    )
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Config::default() })]

    #[test]
    fn whatever_is_left_out_no_row_has_too_much_and_the_remainder_covers_the_rest(
        periods in proptest::collection::vec(proptest::collection::vec(any_execution(), 1..500), 20..30),
        kilobytes in 128..900_u64,
        questions in proptest::collection::vec((0..5_usize, 0..32_usize, any::<proptest::sample::Index>()), 25),
    ) {
        let (folder, all) = (tempfile::tempdir().unwrap(), periods.concat());
        let mut store = Store::open(folder.path(), kilobytes << 10).unwrap();
        for (number, period) in (0..).zip(&periods) {
            store.append(number * 10 * SECOND, (number + 1) * 10 * SECOND, sums_of(period)).unwrap();
        }
        for (by, mask, example) in questions {
            let named = DIMENSIONS.into_iter().enumerate().filter(|(bit, _)| mask >> bit & 1 != 0).take(1 + mask % 3);
            let conditions = Vec::from_iter(named.map(|(_, dimension)| (dimension, example.get(&all).key(dimension))));
            let mut ours = top(folder.path(), DIMENSIONS[by], filter(&conditions));
            let (remainder, mut missing) = (ours.remove(&None).unwrap_or(0), 0);
            for (key, micros) in expected(&all, DIMENSIONS[by], &conditions) {
                missing += micros.checked_sub(ours.remove(&Some(key)).unwrap_or(0)).expect("a row has too much");
            }
            assert!(ours.is_empty(), "{ours:?} are not in {conditions:?}");
            assert!(missing == remainder || missing < remainder && !conditions.is_empty(), "{missing} > {remainder} for {conditions:?}");
        }
    }
}
