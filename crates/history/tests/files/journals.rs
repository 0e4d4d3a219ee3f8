//! Texts and single events, each within its share.

use std::path::Path;

use waitaccum_history::{
    Archive, Author, Event, Mark, MarkKind, Name, Row, SentText, Slow, Standing, StatementId, Text, TextKey,
    Texts, Window, events,
};
use waitaccum_ledger::Amount;

use crate::periods::{HOUR, SECOND, keys, size_at_one_moment, statement, sums};

const LIMIT: u64 = 1 << 20;

fn slow(ended_at: i64, elapsed_micros: u64) -> Slow {
    Slow {
        ended_at,
        pid: 1,
        userid: 10,
        login_userid: 10,
        dbid: 5,
        statement: StatementId::Query(0),
        application: Name::EMPTY,
        tag: None,
        sqlstate: None,
        elapsed_micros,
        not_waiting_micros: 0,
        waits: Vec::new(),
        worker_waits: Vec::new(),
        variant: 0,
    }
}

fn all<E: Event>(folder: &Path) -> Vec<E> {
    let mut all = Vec::new();
    let keep = |event| {
        all.push(event);
        Ok(())
    };
    assert!(events(folder, Window::ALL, keep).unwrap().is_empty());
    all
}

const AUTHOR: Author = Author { dbid: 16385, userid: 16384, login_userid: 16384 };

fn text_of(folder: &Path, index: u64) -> Option<String> {
    let (texts, troubles) = Texts::read(folder, |_| true, |_| true).unwrap();
    assert!(troubles.is_empty());
    let Text::Shown { bytes, .. } = texts.get(TextKey::of_session(statement(index).queryid, AUTHOR))? else {
        panic!("withheld")
    };
    Some(str::from_utf8(bytes).unwrap().trim_end().into())
}

fn offer(archive: &mut Archive, index: u64, text: &str) {
    let (id, bytes) = (statement(index).queryid, text.as_bytes());
    assert!(archive.offer_text(SentText { id, author: AUTHOR, standing: Standing::Own, encoding: 0, bytes }));
}

/// A period in which each of those statements takes so long, with a text of 500 bytes. Gives the texts that were dropped.
fn period(archive: &mut Archive, number: i64, statements: impl Iterator<Item = (u64, u64)>) -> u64 {
    let [key, ..] = keys();
    let mut rows = Vec::new();
    for (index, time) in statements {
        offer(archive, index, &format!("{index:<500}"));
        rows.push(Row::plain(statement(index), &key, Amount { calls: 1, time }));
    }
    let sums = sums(&rows);
    let missing = archive.missing_texts(&[&sums]).unwrap().statements;
    archive.periods().append(number * 10 * SECOND, (number + 1) * 10 * SECOND, sums).unwrap();
    let dropped =
        archive.keep_texts(0, &missing, &[]).unwrap().dropped + archive.keep_further_ids(0).unwrap();
    archive.expire_texts();
    dropped
}

#[test]
fn floods_keep_within_the_size_spare_the_other_kinds_and_keep_the_longest() {
    let folder = tempfile::tempdir().unwrap();
    let mut archive = Archive::open(folder.path(), LIMIT).unwrap();
    let note = Mark { detail: Some("deploy".into()), ..Mark::new(MarkKind::Note, 0) };
    archive.log(&note).unwrap();
    archive.log(&slow(-48 * HOUR, 5000)).unwrap();
    period(&mut archive, 0, [(0, 1_000_000)].into_iter());
    let (mut dropped, mut dropped_texts, mut greatest) = (0, 0, 0);
    let flood = || {
        for number in 1..=150 {
            dropped_texts +=
                period(&mut archive, number, (0..200).map(|index| (number as u64 * 200 + index, 1)));
            for turn in 0..100 {
                let at = number * 10 * SECOND + turn;
                dropped += archive
                    .log(&slow(at, if at % (300 * SECOND) == 0 { 9000 } else { 100 + turn as u64 }))
                    .unwrap();
            }
            archive.log(&Mark::new(MarkKind::Checkpoint, number * 10 * SECOND)).unwrap();
        }
    };
    std::thread::scope(|scope| {
        let writer = scope.spawn(flood);
        while !writer.is_finished() {
            greatest = greatest.max(size_at_one_moment(folder.path()).unwrap_or(0));
            let times: Vec<i64> = all::<Slow>(folder.path()).iter().map(|slow| slow.ended_at).collect();
            assert!(times[0] == -48 * HOUR && times.is_sorted_by(|one, next| one < next));
            assert_eq!(text_of(folder.path(), 0).as_deref(), Some("0"));
        }
    });
    assert!((LIMIT / 4..=LIMIT).contains(&greatest), "{greatest}");
    let kept = all::<Slow>(folder.path());
    assert_eq!(
        (kept.len() as u64 + dropped, kept.iter().filter(|slow| slow.elapsed_micros == 9000).count()),
        (15_001, 5)
    );
    assert!(dropped > 10_000 && dropped_texts > 0);
    assert_eq!((all::<Mark>(folder.path()).len(), all::<Mark>(folder.path()).first()), (151, Some(&note)));

    // A heavy statement that comes late still gets its text, also from a new writer.
    drop(archive);
    let mut archive = Archive::open(folder.path(), LIMIT).unwrap();
    period(&mut archive, 151, (0..200).map(|index| (90_000 + index, 1)).chain([(7, 500)]));
    assert_eq!([0, 7].map(|index| text_of(folder.path(), index).unwrap()), ["0", "7"]);
}

#[test]
fn a_text_that_nothing_refers_to_is_not_written_and_a_second_writer_is_kept_out() {
    let folder = tempfile::tempdir().unwrap();
    let mut archive = Archive::open(folder.path(), LIMIT).unwrap();
    offer(&mut archive, 1, "unused");
    period(&mut archive, 0, [(2, 5)].into_iter());
    assert_eq!([1, 2].map(|index| text_of(folder.path(), index)), [None, Some("2".into())]);
    assert_eq!(Archive::open(folder.path(), LIMIT).err().unwrap().to_string(), "another server writes there");
}

#[test]
fn a_stored_text_gets_its_other_ids_and_a_flood_of_them_displaces_only_the_oldest() {
    const EACH_PERIOD: u64 = 200;
    let folder = tempfile::tempdir().unwrap();
    let mut archive = Archive::open(folder.path(), LIMIT).unwrap();
    period(&mut archive, 0, [(2, 1)].into_iter());
    let text = format!("{:<500}", 1);
    for number in 1..=100 {
        (0..EACH_PERIOD).for_each(|index| offer(&mut archive, number * EACH_PERIOD + index, &text));
        assert_eq!(period(&mut archive, number as i64, [(1, 1000)].into_iter()), 0);
        // These have left the worker's memory.
        if let Some(earlier @ 1..) = number.checked_sub(3) {
            assert_eq!(text_of(folder.path(), earlier * EACH_PERIOD).as_deref(), Some("1"), "{number}");
        }
    }
    assert_eq!([2, EACH_PERIOD].map(|index| text_of(folder.path(), index)), [Some("2".into()), None]);
}

#[test]
fn a_text_of_version_1_is_only_for_one_who_may_see_all_that_may_have_run_it() {
    // The time, the id, and the fact. That is a text of one letter, or an owner.
    let record = |at: u8, id: u8, fact: &[u8]| {
        let payload = [&[2 * at, id], fact].concat();
        let fields = [1, payload.len() as u32].map(u32::to_le_bytes).concat();
        let checksum = crc32fast::hash(&[&fields[..], &payload].concat());
        [b"WAITTEXT", &fields[..], &checksum.to_le_bytes(), &payload].concat()
    };
    let (text, owner) =
        (|at, id| record(at, id, &[0, 0, 1, b'x']), |at, id, role| record(at, id, &[1, role, role]));
    let folder = tempfile::tempdir().unwrap();
    let records =
        [text(1, 7), owner(1, 7, 10), owner(2, 7, 11), text(3, 8), owner(3, 8, 10), owner(3, 8, 11)];
    std::fs::write(folder.path().join("texts-00000001-00000001.journal"), records.concat()).unwrap();
    let is_shown = |roles: &[u32], id, role| {
        let (texts, _) =
            Texts::read(folder.path(), |_| true, |author| roles.contains(&author.userid)).unwrap();
        texts.get(TextKey::of_role(id, 5, role)).unwrap() != Text::Withheld
    };
    assert!(is_shown(&[10], 7, 10) && is_shown(&[10, 11], 7, 11) && is_shown(&[10, 11], 8, 10));
    assert!(!is_shown(&[11], 7, 11) && !is_shown(&[10], 8, 10) && !is_shown(&[11], 8, 11));
}
