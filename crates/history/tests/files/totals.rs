//! The file of saved totals.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use waitaccum_history::{SavedTotals, save_totals};
use waitaccum_ledger::{Amount, EventName, Phase, Statement};

use crate::empty_ledger;

/// Written out by hand from the format's description. Every later release must read this.
fn version_1() -> Vec<u8> {
    let event = b"\x02IO\x04Read";
    let payload = [
        [7, 20, 3].as_slice(),
        b"\x01\x06client\x02",
        event,
        &[5, 90],
        &[1],
        event,
        &[32, 0, 1, 4],
        &[0; 29],
        &[1, 0, 1, 42, 43, 10, 11, 1, 5, 90, 60, 99],
    ]
    .concat();
    let fields = [1_u32.to_le_bytes(), (payload.len() as u32).to_le_bytes()].concat();
    let checksum = crc32fast::hash(&[fields.as_slice(), &payload].concat()).to_le_bytes();
    [b"WAITTOTS".as_slice(), &fields, &checksum, &payload].concat()
}

fn open(path: &Path, bytes: &[u8]) -> std::io::Result<SavedTotals> {
    fs::write(path, bytes).unwrap();
    SavedTotals::open(path)
}

#[test]
fn version_1_opens_and_is_written_again_byte_for_byte() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let saved = open(file.path(), &version_1()).unwrap();
    assert_eq!(saved.system(), 7);
    let ledger = empty_ledger();
    saved.restore(&ledger, |name| (name.kind.len() * 10 + name.name.len()) as u32).unwrap();

    assert_eq!((ledger.reset_timestamp(), ledger.evictions()), (10, 3));
    let [(key, amount)] = ledger.totals()[..] else { panic!() };
    assert_eq!(
        (ledger.text(key.process_type).unwrap().as_str(), key.phase, key.event),
        ("client", Phase::Execute, 24)
    );
    assert_eq!(amount, Amount { calls: 5, time: 90 });
    assert_eq!(ledger.histograms()[&24][..4], [0, 1, 4, 0]);
    let [row] = ledger.all_statements()[..] else { panic!() };
    assert_eq!(
        row.statement,
        Some(Statement {
            queryid: 42,
            top_queryid: 43,
            userid: 10,
            dbid: 11,
            nested: true,
            ..Statement::NONE
        })
    );
    assert_eq!((row.amount, row.max_micros, row.created), (amount, 60, 99));

    fs::write(file.path(), "").unwrap();
    save_totals(file.path(), &ledger, 7, |_| EventName { kind: "IO".into(), name: "Read".into() }).unwrap();
    assert_eq!(fs::read(file.path()).unwrap(), version_1());
}

#[test]
fn any_damage_is_seen() {
    let (file, whole) = (tempfile::NamedTempFile::new().unwrap(), version_1());
    let assert_damaged = |bytes: &[u8]| {
        let error = open(file.path(), bytes).err().unwrap();
        assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::InvalidData, "it is damaged"));
    };
    assert_damaged(&[whole.as_slice(), &[0]].concat());
    for place in 0..whole.len() {
        assert_damaged(&whole[..place]);
        let mut flipped = whole.clone();
        flipped[place] ^= 1 << (place % 8);
        assert_damaged(&flipped);
    }
}
