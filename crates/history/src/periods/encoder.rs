//! Encodes the periods of one segment, each within a budget of bytes.
//!
//! Names, statements, origins, causes and keys are stored once in each segment, and are then referred to by number.

use std::hash::Hash;
use std::io;

use foldhash::HashMap;
use serde::Serialize;
use waitaccum_ledger::{Amount, NamedKey};

use super::folding::{Costs, fold};
use crate::format::encoding::{encoded, put};
use crate::format::envelope;
use crate::format::v1::{self, Additions, PeriodRow};
use crate::format::v2::{KeyNumbers, NamedCause, NamedOrigin};
use crate::format::v3;
use crate::model::row::{Row, Subject};
use crate::support::memory::try_push;
use crate::support::time::Span;

/// The approximate size of a key's definition, including its copy in the `.keys` file.
const KEY_BYTES: u64 = 14;

/// Numbers the distinct items of one type, in the order of their first use.
struct Dictionary<T> {
    numbers: HashMap<T, usize>,
    /// How many items earlier records have defined.
    written: usize,
    /// The encoded definitions of the other items.
    unwritten: Vec<u8>,
}

impl<T> Default for Dictionary<T> {
    fn default() -> Self {
        Self { numbers: HashMap::default(), written: 0, unwritten: Vec::new() }
    }
}

impl<T: Clone + Eq + Hash> Dictionary<T> {
    fn number_of<Stored: From<T> + Serialize>(&mut self, item: &T) -> io::Result<usize> {
        if let Some(&number) = self.numbers.get(item) {
            return Ok(number);
        }
        self.numbers.try_reserve(1)?;
        put(&mut self.unwritten, &Stored::from(item.clone()))?;
        self.numbers.insert(item.clone(), self.numbers.len());
        Ok(self.numbers.len() - 1)
    }

    /// The bytes that defining `item` would add to the segment and its `.keys` file.
    fn cost<Stored: From<T> + Serialize>(&self, item: &T) -> u64 {
        if self.numbers.contains_key(item) {
            0
        } else {
            2 * encoded(&Stored::from(item.clone()), <[u8]>::len) as u64
        }
    }

    fn flush_to(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        let from = std::mem::replace(&mut self.written, self.numbers.len());
        put(bytes, &Additions { from, count: self.written - from })?;
        bytes.try_reserve(self.unwritten.len())?;
        bytes.extend(std::mem::take(&mut self.unwritten));
        Ok(())
    }
}

/// Must be discarded after an error, because it may have numbered items that were never written.
#[derive(Default)]
pub struct Encoder {
    names: Dictionary<NamedKey>,
    subjects: Dictionary<Subject>,
    origins: Dictionary<NamedOrigin>,
    causes: Dictionary<NamedCause>,
    keys: Dictionary<KeyNumbers>,
    /// Whether any row has lost its origin to a budget.
    pub has_folded: bool,
}

impl Encoder {
    /// Returns the record for the segment and the record for its `.keys` file. Together they have about `budget` bytes
    /// at most.
    pub fn encode(&mut self, span: Span, rows: &[Row], budget: u64) -> io::Result<[Vec<u8>; 2]> {
        let mut numbered = Vec::new();
        let kept = fold(rows, budget, self)?;
        let with_origin = |rows: &[Row]| rows.iter().filter(|row| row.origin.is_some()).count();
        self.has_folded |= with_origin(&kept) < with_origin(rows);
        for row in kept {
            try_push(&mut numbered, (self.number(&row)?, row.amount))?;
        }
        let (packed, defines_keys) = (pack(numbered)?, !self.keys.unwritten.is_empty());
        let mut definitions = Vec::new();
        put(&mut definitions, &v1::Record { span: span.into() })?;
        self.names.flush_to(&mut definitions)?;
        self.subjects.flush_to(&mut definitions)?;
        self.origins.flush_to(&mut definitions)?;
        self.causes.flush_to(&mut definitions)?;
        self.keys.flush_to(&mut definitions)?;
        let record = |rows: &[u8]| {
            encoded(&rows.len(), |length| envelope::around::<v3::Record>(&[&definitions, length, rows]))
        };
        Ok([record(&packed)?, if defines_keys { record(&[])? } else { Vec::new() }])
    }

    fn number(&mut self, row: &Row) -> io::Result<usize> {
        let origin = row.origin.map(|origin| self.origins.number_of::<NamedOrigin>(origin)).transpose()?;
        let cause = row.cause.map(|cause| self.causes.number_of::<NamedCause>(cause)).transpose()?;
        self.keys.number_of::<KeyNumbers>(&KeyNumbers {
            subject: self.subjects.number_of::<v3::Subject>(&row.subject)?,
            name: self.names.number_of::<v1::NamedKey>(row.key)?,
            origin: origin.map(|number| number as u32),
            cause: cause.map(|number| number as u32),
        })
    }

    fn known_number(&self, row: &Row) -> Option<&usize> {
        fn optional<T: Eq + Hash>(dictionary: &Dictionary<T>, item: Option<&T>) -> Option<Option<u32>> {
            item.map_or(Some(None), |item| dictionary.numbers.get(item).map(|&number| Some(number as u32)))
        }
        self.keys.numbers.get(&KeyNumbers {
            subject: *self.subjects.numbers.get(&row.subject)?,
            name: *self.names.numbers.get(row.key)?,
            origin: optional(&self.origins, row.origin)?,
            cause: optional(&self.causes, row.cause)?,
        })
    }
}

impl Costs for Encoder {
    fn of_row(&self, row: &Row) -> u64 {
        let bytes = encoded(&PeriodRow { step: 1, amount: row.amount.into() }, <[u8]>::len) as u64;
        bytes + if self.known_number(row).is_some() { 0 } else { KEY_BYTES }
    }

    fn of_subject(&self, subject: &Subject) -> u64 {
        self.subjects.cost::<v3::Subject>(subject)
    }

    fn of_origin(&self, origin: &NamedOrigin) -> u64 {
        self.origins.cost::<NamedOrigin>(origin)
    }

    fn of_cause(&self, cause: &NamedCause) -> u64 {
        self.causes.cost::<NamedCause>(cause)
    }
}

/// Encodes rows in the order of their key numbers, which are delta-coded. Rows with the same key are added up.
pub fn pack(mut rows: Vec<(usize, Amount)>) -> io::Result<Vec<u8>> {
    rows.sort_unstable_by_key(|&(key, _)| key);
    let (mut packed, mut previous) = (Vec::new(), 0);
    for same in rows.chunk_by(|one, next| one.0 == next.0) {
        let (key, mut sum) = (same[0].0, Amount::default());
        same.iter().for_each(|&(_, amount)| sum += amount);
        put(&mut packed, &PeriodRow { step: key - previous, amount: sum.into() })?;
        previous = key;
    }
    Ok(packed)
}
