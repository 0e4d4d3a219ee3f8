//! Generated transactions, against a model that remembers which statement took every lock.

use std::sync::atomic::AtomicU64;

use waitaccum_locks::{Note, Pool, RowLock, Target, Transaction};

struct Taken {
    note: Note,
    row: Option<RowLock>,
}

fn generate(random: &mut fastrand::Rng, command: u32, subtransaction: u32, variety: u32) -> Taken {
    let (target, mode, row) = [
        (Target::Table, 1, None),
        (Target::Table, 8, None),
        (Target::InsertedRows, 3, Some(RowLock::DuplicateKey)),
        (Target::ChangedRows, 3, Some(RowLock::Changed(command))),
        (Target::LockedRows, 2, Some(RowLock::Locked)),
        (Target::SharedKeys, 2, Some(RowLock::KeyShared)),
    ][random.usize(..6)];
    let (id, statement) = (random.u32(1..=variety), random.u64(1..=variety.into()));
    Taken { note: Note { target, id, mode, statement, command, subtransaction }, row }
}

#[test]
fn an_answer_is_never_a_statement_that_did_not_take_the_lock() {
    const PROCESSES: usize = 2000;
    let words: Vec<_> = (0..Pool::words_for(PROCESSES)).map(|_| AtomicU64::new(0)).collect();
    let notes = Pool::new(&words, PROCESSES).block(7).unwrap().notes();
    let (mut random, mut known, mut unknown) = (fastrand::Rng::with_seed(1), 0, 0);
    for transaction in (1..400).map(Transaction) {
        let (variety, mut held, mut subtransaction) = (random.u32(2..30), Vec::<Taken>::new(), 1);
        notes.enter(transaction).add_harmless(0);
        for command in 0..random.u32(1..150) {
            if random.u32(..10) == 0 {
                if subtransaction > 1 && random.bool() {
                    notes.roll_back(subtransaction);
                    held.retain(|taken| taken.note.subtransaction < subtransaction);
                }
                subtransaction += 1;
            }
            let taken = generate(&mut random, command, subtransaction, variety);
            notes.add(taken.note);
            held.push(taken);
        }
        for Taken { note, row } in &held {
            let first =
                held.iter().find(|other| (other.note.id, other.note.mode) == (note.id, note.mode)).unwrap();
            let taker =
                notes.taker_of_lock(transaction, &[], (Target::Table, note.id), 1 << note.mode, false);
            assert!(taker == Some(first.note.statement) || taker.is_none() && notes.has_given_up());
            match row.map(|row| notes.taker_of_row(transaction, &[], note.id, row)) {
                Some(Some(taker)) => {
                    assert_eq!(taker, note.statement);
                    known += 1;
                }
                Some(None) => unknown += 1,
                None => {}
            }
            assert_eq!(
                notes.taker_of_lock(Transaction(999), &[], (Target::Table, note.id), u32::MAX, false),
                None
            );
        }
    }
    assert!(known > 5000 && unknown > 1000, "{known} {unknown}");
}
