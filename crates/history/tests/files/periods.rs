//! History's files, against a list of all that was appended.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use waitaccum_history::{
    Filter, Period, Row, Segment, Selection, Span, Store, Sums, Trouble, Window, by_statement, segments,
};
use waitaccum_ledger::{Amount, EventName, NamedKey, Phase, Statement};

use crate::origins::Anyone;

pub const SECOND: i64 = 1_000_000;
pub const HOUR: i64 = 3600 * SECOND;

pub fn keys() -> [NamedKey; 4] {
    [
        (Phase::Plan, "NotWaiting"),
        (Phase::Execute, "NotWaiting"),
        (Phase::Execute, "DataFileRead"),
        (Phase::Commit, "WALSync"),
    ]
    .map(|(phase, name)| NamedKey {
        process_type: "client backend".into(),
        phase,
        event: EventName { kind: "IO".into(), name: name.into() },
    })
}

pub fn statement(index: u64) -> Statement {
    let id = (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Statement { queryid: id, top_queryid: id, userid: 16384, dbid: 16385, nested: false, ..Statement::NONE }
}

pub fn scan(folder: &Path, window: Window, mut visit: impl FnMut(&Segment)) -> Vec<Trouble> {
    let visit = |segment: &Segment| {
        visit(segment);
        Ok(())
    };
    segments(folder, window, visit).unwrap()
}

pub fn sums(rows: &[Row]) -> Sums {
    Sums::of(rows.iter().copied())
}

pub fn rows_of(segment: &Segment, period: &Period) -> Vec<(Statement, NamedKey, Amount)> {
    let filter = Filter::default();
    let rows = by_statement(&mut Selection::new(segment, &filter, true, &Anyone).unwrap(), period).unwrap();
    rows.into_iter().map(|(statement, key, amount)| (statement, key.clone(), amount)).collect()
}

/// Period `number` lasts ten seconds. Each of its rows has 200 calls, and a time that tells the period.
fn append(store: &mut Store, keys: &[NamedKey], number: i64, statements: u64) {
    let amount = Amount { calls: 200, time: 100_000 + number as u64 };
    let rows: Vec<Row> = (0..statements)
        .flat_map(|index| keys.iter().map(move |key| Row::plain(statement(index), key, amount)))
        .collect();
    store.append(number * 10 * SECOND, (number + 1) * 10 * SECOND, sums(&rows)).unwrap();
}

/// Every period that can be read, having checked that it holds just what was appended for its time.
fn read(folder: &Path, rows: usize) -> (Vec<Span>, usize) {
    let mut spans = Vec::new();
    let troubles = scan(folder, Window::ALL, |segment| {
        for period in &segment.periods {
            let numbers = period.span.start / (10 * SECOND)..period.span.end / (10 * SECOND);
            let expected = Amount {
                calls: 200 * numbers.clone().count() as u64,
                time: numbers.map(|number| 100_000 + number as u64).sum(),
            };
            assert!(
                rows_of(segment, period).iter().map(|row| row.2).eq(vec![expected; rows]),
                "{:?}",
                period.span
            );
            spans.push(period.span);
        }
    });
    (spans, troubles.len())
}

fn is_unbroken(spans: &[Span]) -> bool {
    spans.windows(2).all(|pair| pair[0].end == pair[1].start)
}

/// A 32nd of the default size, for a 32nd of 2,000 statements.
#[test]
fn a_week_fits_with_the_last_hour_in_full_while_a_reader_never_sees_a_period_twice_or_not_at_all() {
    let (folder, keys, limit) = (tempfile::tempdir().unwrap(), keys(), 8 << 20);
    let mut store = Store::open(folder.path(), limit).unwrap();
    let end = 8 * 24 * HOUR;
    // During one reading, an hour passes at most. A reader that is slower than that can be overtaken.
    let (next, stop_at) = (AtomicI64::new(0), AtomicI64::new(i64::MAX));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for number in 0..end / (10 * SECOND) {
                while number >= stop_at.load(SeqCst) {
                    std::thread::yield_now();
                }
                append(&mut store, &keys, number, 63);
                next.store(number + 1, SeqCst);
            }
        });
        while !writer.is_finished() {
            stop_at.store(next.load(SeqCst) + 360, SeqCst);
            let reading = std::panic::catch_unwind(|| read(folder.path(), 63 * 4));
            stop_at.store(i64::MAX, SeqCst);
            let (spans, troubles) = reading.unwrap();
            assert!(is_unbroken(&spans) && troubles == 0, "{troubles} troubles in {spans:?}");
            std::thread::sleep(Duration::from_millis(50));
        }
    });
    let (spans, _) = read(folder.path(), 63 * 4);
    assert!(is_unbroken(&spans) && spans[0].start <= end - 7 * 24 * HOUR && spans.last().unwrap().end == end);
    assert!(spans.iter().all(|span| span.end <= end - HOUR || span.first == span.last));
    let sizes = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len());
    assert!(sizes.sum::<u64>() <= limit);
}

/// Reads a small history of six hours. After each segment, `stall` gets the folder, the last period that was read, and a
/// function that appends one more.
fn read_slowly(mut stall: impl FnMut(&Path, Span, &mut dyn FnMut())) -> (Vec<Span>, Vec<Trouble>) {
    let (folder, keys, mut spans) = (tempfile::tempdir().unwrap(), keys(), Vec::new());
    let (mut store, mut numbers) = (Store::open(folder.path(), 1 << 20).unwrap(), 0..);
    let mut append_one = || append(&mut store, &keys, numbers.next().unwrap(), 10);
    (0..6 * 360).for_each(|_| append_one());
    let troubles = scan(folder.path(), Window::ALL, |segment| {
        spans.extend(segment.periods.iter().map(|period| period.span));
        stall(folder.path(), *spans.last().unwrap(), &mut append_one);
    });
    (spans, troubles)
}

#[test]
fn a_reader_whose_next_file_is_merged_again_and_again_sees_every_period_once() {
    let mut merges = 0;
    let (spans, troubles) = read_slowly(|folder, read, append_one| {
        let next_file = folder.join(format!("0-{:012}.periods", read.last + 1));
        if merges < 30 && next_file.exists() {
            while next_file.exists() {
                append_one();
            }
            merges += 1;
        }
    });
    assert!(merges == 30 && is_unbroken(&spans) && troubles.is_empty(), "{merges} {troubles:?}");
}

#[test]
fn a_reader_that_stalls_for_a_day_says_that_it_missed_periods() {
    let mut has_stalled = false;
    let (spans, troubles) = read_slowly(|_, read, append_one| {
        if !has_stalled && read.first == read.last && read.end % (600 * SECOND) != 0 {
            (0..24 * 360).for_each(|_| append_one());
            has_stalled = true;
        }
    });
    assert!(!is_unbroken(&spans) && matches!(troubles[..], [Trouble::Overtaken]), "{troubles:?}");
}

#[test]
fn a_record_whose_writer_is_suspended_between_two_pages_is_not_taken_for_damage() {
    let (folder, keys) = (tempfile::tempdir().unwrap(), keys());
    let path = folder.path().join("0-000000000001.periods");
    let mut store = Store::open(folder.path(), 64 << 20).unwrap();
    let last = (0..).find(|&number| {
        append(&mut store, &keys, number, 63);
        path.metadata().unwrap().len() > 4096
    });
    let (bytes, mut file) = (fs::read(&path).unwrap(), fs::File::create(&path).unwrap());
    file.write_all(&bytes[..4096]).unwrap();
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| read(folder.path(), 63 * 4));
        // The suspended writer. The reader may come before or after its end.
        for _ in 0..20 {
            file.set_modified(std::time::SystemTime::now()).unwrap();
            std::thread::sleep(Duration::from_millis(5));
        }
        file.write_all(&bytes[4096..]).unwrap();
        let (spans, troubles) = reader.join().unwrap();
        assert_eq!((spans.len() as i64, troubles), (last.unwrap() + 1, 0));
    });
    file.set_len(4096).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(read(folder.path(), 63 * 4).1, 1);
}

#[test]
fn a_period_that_was_short_of_memory_is_reported_once() {
    let folder = tempfile::tempdir().unwrap();
    let (mut store, mut short) = (Store::open(folder.path(), 1 << 20).unwrap(), Sums::default());
    short.has_been_short_of_memory = true;
    store.append(0, 10, Sums::default()).unwrap();
    assert!(!store.take_memory_shortage());
    store.append(10, 20, short).unwrap();
    store.append(20, 30, Sums::default()).unwrap();
    assert!(store.take_memory_shortage() && !store.take_memory_shortage());
}

/// Statement 0 with a second in each period, and `count` that never come again with a microsecond.
fn flood(key: &NamedKey, period: i64, count: u64) -> Vec<Row<'_>> {
    let passing = (1..=count)
        .map(|index| Row::plain(statement(period as u64 * count + index), key, Amount { calls: 1, time: 1 }));
    passing.chain([Row::plain(statement(0), key, Amount { calls: 1, time: SECOND as u64 })]).collect()
}

#[test]
fn a_flood_of_statements_leaves_the_week_its_totals_and_its_heavy_statement() {
    let (folder, [key, ..], length) = (tempfile::tempdir().unwrap(), keys(), 120 * SECOND);
    let mut store = Store::open(folder.path(), 4 << 20).unwrap();
    let end = 9 * 24 * HOUR;
    for period in 0..end / length {
        store.append(period * length, (period + 1) * length, sums(&flood(&key, period, 200))).unwrap();
    }
    let (mut spans, mut folded) = (Vec::new(), 0);
    scan(folder.path(), Window::ALL, |segment| {
        for period in &segment.periods {
            let calls_of = |is_wanted: &dyn Fn(Statement) -> bool| -> u64 {
                rows_of(segment, period).iter().filter(|row| is_wanted(row.0)).map(|row| row.2.calls).sum()
            };
            let periods = ((period.span.end - period.span.start) / length) as u64;
            assert_eq!((calls_of(&|_| true), calls_of(&|one| one == statement(0))), (periods * 201, periods));
            folded += calls_of(&|one| one == Statement::NONE);
            spans.push(period.span);
        }
    });
    assert!(is_unbroken(&spans) && spans[0].start <= end - 7 * 24 * HOUR && folded > 0, "{:?}", spans[0]);
}

/// What the folder held at one moment. Files only grow, so two listings that agree show one.
pub fn size_at_one_moment(folder: &Path) -> Option<u64> {
    let list = || -> Option<BTreeSet<_>> {
        let describe = |entry: fs::DirEntry| {
            entry.metadata().ok().map(|file| (entry.file_name(), file.ino(), file.ctime_nsec(), file.len()))
        };
        fs::read_dir(folder).unwrap().map(|entry| describe(entry.unwrap())).collect()
    };
    let files = list().filter(|first| list().as_ref() == Some(first))?;
    Some(files.iter().map(|&(.., length)| length).sum())
}

#[test]
fn the_folder_is_within_its_size_at_every_moment() {
    let (folder, [key, ..], limit) = (tempfile::tempdir().unwrap(), keys(), 64 << 10);
    let mut store = Store::open(folder.path(), limit).unwrap();
    // Remainders cannot be folded, so these make periods that are a good part of the whole.
    let many: Vec<_> =
        (0..200).map(|number| NamedKey { process_type: format!("worker {number}"), ..key.clone() }).collect();
    let mut write = |period: i64| {
        let mut rows = flood(&key, period, 3000);
        rows.extend(
            many.iter()
                .take(period as usize % 200)
                .map(|key| Row::plain(Statement::NONE, key, Amount { calls: 1, time: 0 })),
        );
        for _ in 0..2 {
            store
                .publish_unfinished(period * HOUR, period * HOUR + 1, &mut sums(&rows), &mut Sums::default())
                .unwrap();
        }
        (period * HOUR + 1..).find(|&start| !store.extend_unfinished(start, start + 1, &sums(&rows[..10])));
        store.append(period * HOUR, (period + 1) * HOUR, sums(&rows)).unwrap();
    };
    let mut greatest = 0;
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (0..400).for_each(&mut write));
        while !writer.is_finished() {
            greatest = greatest.max(size_at_one_moment(folder.path()).unwrap_or(0));
        }
    });
    assert!((limit / 2..=limit).contains(&greatest), "{greatest}");
}

#[test]
fn a_window_opens_only_its_own_files_although_the_clock_was_set_back() {
    let (folder, keys) = (tempfile::tempdir().unwrap(), keys());
    for numbers in [100..110, 200..210, 105..115, 300..310] {
        let mut store = Store::open(folder.path(), 4 << 20).unwrap();
        numbers.for_each(|number| append(&mut store, &keys, number, 5));
    }
    // As a release without an index would have left it.
    assert!(!folder.path().join("periods.index").exists());
    Store::open(folder.path(), 4 << 20).unwrap().tidy().unwrap();
    // Whoever opens these finds them damaged, but nothing else tells that they changed.
    for name in ["0-000000000011.periods", "0-000000000031.periods"] {
        let path = folder.path().join(name);
        let before = path.metadata().unwrap();
        fs::write(&path, vec![0; before.len() as usize]).unwrap();
        fs::File::open(path).unwrap().set_modified(before.modified().unwrap()).unwrap();
    }
    let read = |since: i64, until: i64| {
        let (window, mut numbers) =
            (Window { since: since * 10 * SECOND, until: until * 10 * SECOND }, Vec::new());
        let troubles = scan(folder.path(), window, |segment| {
            numbers.extend(segment.periods.iter().map(|period| period.span.start / (10 * SECOND)));
        });
        (numbers, troubles.len())
    };
    assert_eq!(read(108, 112), (vec![108, 109, 108, 109, 110, 111], 0));
    assert_eq!(read(115, 200), (vec![], 0));
    assert_eq!(read(114, 201), (vec![114], 1));
}

/// The time and the calls of each period.
fn calls(folder: &Path) -> Vec<(i64, i64, u64)> {
    let mut all = Vec::new();
    let troubles = scan(folder, Window::ALL, |segment| {
        for period in &segment.periods {
            all.push((period.span.start, period.span.end, period.totals().map(|(_, sum)| sum.calls).sum()));
        }
    });
    assert!(troubles.is_empty());
    all
}

#[test]
fn the_parts_of_an_unfinished_period_are_one_period_up_to_any_cut_and_are_recovered_once() {
    let (folder, [key, ..]) = (tempfile::tempdir().unwrap(), keys());
    let (folder, path) = (folder.path(), folder.path().join("unfinished"));
    let row = |index, calls| sums(&[Row::plain(statement(index), &key, Amount { calls, time: 1 })]);
    let mut store = Store::open(folder, 4 << 20).unwrap();
    store.append(0, 10, row(0, 1000)).unwrap();
    assert!(!store.extend_unfinished(10, 11, &row(0, 1)));
    store.publish_unfinished(10, 11, &mut row(0, 1), &mut Sums::default()).unwrap();
    let first_record = fs::read(&path).unwrap().windows(8).rposition(|kind| kind == b"WAITHIST").unwrap();
    let mut states = vec![(0, None), (first_record as u64, Some((10, 11, 1)))];
    for (start, end, index, calls, sum) in
        [(11, 12, 1, 2, 3), (12, 13, 2, 4, 7), (13, 14, 2, 8, 15), (14, 15, 0, 16, 31)]
    {
        assert!(store.extend_unfinished(start, end, &row(index, calls)));
        states.push((path.metadata().unwrap().len(), Some((10, end, sum))));
    }
    assert!(!store.extend_unfinished(16, 17, &row(0, 32)));
    let bytes = fs::read(&path).unwrap();
    for length in 0..=bytes.len() {
        fs::write(&path, &bytes[..length]).unwrap();
        let (_, expected) = states.iter().rfind(|&&(whole, _)| whole <= length as u64).unwrap();
        assert_eq!(calls(folder).get(1), expected.as_ref(), "{length}");
    }
    // The second time, it is as after a crash in the midst of the first.
    for _ in 0..2 {
        fs::write(&path, &bytes).unwrap();
        store = Store::open(folder, 4 << 20).unwrap();
        store.recover().unwrap();
        assert!(!path.exists());
    }
    store.append(20, 30, row(0, 64)).unwrap();
    assert_eq!(calls(folder), [(0, 10, 1000), (10, 15, 31), (20, 30, 64)]);
}

proptest! {
    #![proptest_config(Config { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn one_damaged_byte_costs_one_period_at_most(periods in 1..400_i64, reopen in 20..400_i64, file: proptest::sample::Index, place: proptest::sample::Index, bit in 0..8_u8) {
        let (folder, keys) = (tempfile::tempdir().unwrap(), keys());
        let mut store = Store::open(folder.path(), 64 << 10).unwrap();
        for number in 0..periods {
            if number % reopen == 0 {
                store = Store::open(folder.path(), 64 << 10).unwrap();
            }
            append(&mut store, &keys, number, 5);
        }
        let (whole, troubles) = read(folder.path(), 20);
        assert!(is_unbroken(&whole) && troubles == 0 && whole[0].start == 0);

        let mut paths: Vec<_> = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        let path = file.get(&paths);
        let mut bytes = fs::read(path).unwrap();
        *place.get_mut(&mut bytes) ^= 1 << bit;
        fs::write(path, bytes).unwrap();
        let (left, troubles) = read(folder.path(), 20);
        let lost = usize::from(path.extension().unwrap() == "periods");
        assert_eq!((left.len(), troubles), (whole.len() - lost, lost));
    }
}

/// Written out by hand from the format's description. Every later release must read this.
#[test]
fn version_1_opens_and_a_newer_one_is_skipped() {
    let record = |version: u32, payload: &[u8]| {
        let fields = [version.to_le_bytes(), (payload.len() as u32).to_le_bytes()].concat();
        let checksum = crc32fast::hash(&[&fields, payload].concat()).to_le_bytes();
        [b"WAITHIST".as_slice(), &fields, &checksum, payload].concat()
    };
    let first = [
        [1, 1, 20, 40].as_slice(),
        b"\x00\x01\x06client\x02\x02IO\x04Read",
        &[0, 1, 42, 43, 10, 11, 1],
        &[0, 1, 0, 0],
        &[3, 0, 5, 90],
    ];
    let second = [2, 2, 40, 60, 1, 0, 1, 0, 1, 0, 3, 0, 6, 91];
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("0-000000000001.periods"),
        [record(1, &first.concat()), record(99, b"?"), record(1, &second)].concat(),
    )
    .unwrap();

    let mut seen = Vec::new();
    let troubles = scan(folder.path(), Window::ALL, |segment| {
        for (statement, key, _) in segment.periods.iter().flat_map(|period| rows_of(segment, period)) {
            assert_eq!(
                statement,
                Statement {
                    queryid: 42,
                    top_queryid: 43,
                    userid: 10,
                    dbid: 11,
                    nested: true,
                    ..Statement::NONE
                }
            );
            assert_eq!(
                (key.process_type.as_str(), key.phase, key.event.name.as_str()),
                ("client", Phase::Execute, "Read")
            );
        }
        seen.extend(segment.periods.iter().flat_map(|period| {
            period.totals().map(|(_, amount)| (period.span.start, period.span.end, amount.calls, amount.time))
        }));
    });
    assert_eq!(seen, [(10, 20, 5, 90), (20, 30, 6, 91)]);
    assert!(troubles[0].to_string().contains("format version 99"));
}
