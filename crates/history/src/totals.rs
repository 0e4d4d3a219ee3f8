//! Totals as they are kept over a restart. Rows go to the file and come back one at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::ops::ControlFlow;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use waitaccum_ledger::{Amount, EventKey, EventName, Interrupted, Ledger, StatementRow};

use crate::format::envelope::{self, Unusable};
use crate::format::v1::{SavedRow, Totals};
use crate::support::memory::try_collect;

/// The ledger must be at rest: the format wants the rows' keys and their number first, so it is read twice.
pub fn save_totals(
    path: &Path,
    ledger: &Ledger,
    system: u64,
    mut name: impl FnMut(u32) -> EventName,
) -> io::Result<()> {
    let (mut totals, mut rows): (BTreeMap<EventKey, Amount>, usize) =
        (ledger.totals().into_iter().collect(), 0);
    each_row(ledger, |row| {
        totals.entry(row.key).or_default();
        rows += 1;
        Ok(())
    })?;
    let head = Totals {
        system,
        reset_timestamp: ledger.reset_timestamp(),
        evictions: ledger.evictions(),
        totals: totals.iter().map(|(&key, &sum)| (ledger.named(key, &mut name).into(), sum.into())).collect(),
        histograms: (ledger.histograms().into_iter())
            .map(|(event, buckets)| (name(event).into(), buckets.to_vec()))
            .collect(),
        rows,
    };
    let keys: Vec<EventKey> = totals.into_keys().collect();
    let changed = || io::Error::other("the totals changed meanwhile");
    envelope::write_file::<Totals>(path, |file| {
        put(file, &head)?;
        each_row(ledger, |row| {
            rows = rows.checked_sub(1).ok_or_else(changed)?;
            let saved = SavedRow {
                key: keys.binary_search(&row.key).map_err(|_| changed())?,
                statement: row.statement.map(Into::into),
                amount: row.amount.into(),
                max_micros: row.max_micros,
                created: row.created,
            };
            put(file, &saved)
        })?;
        if rows == 0 { Ok(()) } else { Err(changed()) }
    })
}

/// A file that has proved intact.
pub struct SavedTotals {
    head: Totals,
    /// Stands at the first row.
    file: BufReader<File>,
}

impl SavedTotals {
    /// An error of the kind `InvalidData` says why the file is unusable.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = envelope::read_file::<Totals>(path)?;
        let length = file.get_ref().metadata()?.len();
        // Names pass through it, and there are at most some thousands.
        let mut scratch = try_collect(std::iter::repeat_n(0, length.min(4 << 20) as usize))?;
        let head: Totals = take(&mut file, &mut scratch)?;
        let first_row = file.stream_position()?;
        for _ in 0..head.rows {
            head.totals.get(take::<SavedRow>(&mut file, &mut [])?.key).ok_or(Unusable::Damaged)?;
        }
        if !file.fill_buf()?.is_empty() {
            return Err(Unusable::Damaged.into());
        }
        file.seek(SeekFrom::Start(first_row))?;
        Ok(Self { head, file })
    }

    /// Tells one cluster's totals from another's.
    pub fn system(&self) -> u64 {
        self.head.system
    }

    /// Adds the totals to a ledger that nobody else uses yet. After an error, that has a part of them.
    pub fn restore(self, ledger: &Ledger, mut event: impl FnMut(&EventName) -> u32) -> io::Result<()> {
        let Self { head, mut file } = self;
        ledger.set_reset_timestamp(head.reset_timestamp);
        ledger.restore_evictions(head.evictions);
        let mut keys = Vec::new();
        for (name, amount) in head.totals {
            let key = ledger.numbered(&name.into(), &mut event);
            ledger.restore_total(key, amount.into());
            keys.push(key);
        }
        for (name, counts) in head.histograms {
            ledger.restore_histogram(event(&name.into()), &counts);
        }
        let restore = |row: SavedRow| {
            ledger.restore_row(&StatementRow {
                statement: row.statement.map(Into::into),
                key: *keys.get(row.key).ok_or(Unusable::Damaged)?,
                amount: row.amount.into(),
                max_micros: row.max_micros,
                created: row.created,
            });
            Ok(())
        };
        // Lightest first, memory permitting, so that a table that has shrunk ends up with the heaviest.
        let mut sorted = Vec::new();
        let can_sort = sorted.try_reserve_exact(head.rows).is_ok();
        for _ in 0..head.rows {
            let row: SavedRow = take(&mut file, &mut [])?;
            if can_sort { sorted.push(row) } else { restore(row)? }
        }
        sorted.sort_unstable_by_key(|row| row.amount.time);
        sorted.into_iter().try_for_each(restore)
    }
}

fn each_row(ledger: &Ledger, mut visit: impl FnMut(&StatementRow) -> io::Result<()>) -> io::Result<()> {
    let mut outcome = Ok(());
    let read = ledger.statements(|rows| {
        outcome = rows.iter().try_for_each(&mut visit);
        if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    match read {
        Ok(()) | Err(Interrupted::Stopped) => outcome,
        Err(Interrupted::Reset) => Err(io::Error::other("the totals were reset meanwhile")),
        Err(Interrupted::OutOfMemory) => Err(io::ErrorKind::OutOfMemory.into()),
    }
}

/// Through a buffer, because postcard's own writing would hide what went wrong.
fn put(file: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    file.write_all(&postcard::to_stdvec(value).expect("plain data always encodes"))
}

fn take<T: DeserializeOwned>(file: &mut BufReader<File>, scratch: &mut [u8]) -> io::Result<T> {
    Ok(postcard::from_io((file, scratch)).map_err(|_| Unusable::Damaged)?.0)
}
