//! Encodes the records of one file, each within a budget of bytes.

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

/// About what a key's definition takes, with its copy in the twin.
const KEY_BYTES: u64 = 14;

/// One of a file's lists of definitions.
struct Numbers<T> {
    known: HashMap<T, usize>,
    /// How many of them earlier records have.
    written: usize,
    /// The others, encoded.
    fresh: Vec<u8>,
}

impl<T> Default for Numbers<T> {
    fn default() -> Self {
        Self { known: HashMap::default(), written: 0, fresh: Vec::new() }
    }
}

impl<T: Clone + Eq + Hash> Numbers<T> {
    fn of<Stored: From<T> + Serialize>(&mut self, item: &T) -> io::Result<usize> {
        if let Some(&number) = self.known.get(item) {
            return Ok(number);
        }
        self.known.try_reserve(1)?;
        put(&mut self.fresh, &Stored::from(item.clone()))?;
        self.known.insert(item.clone(), self.known.len());
        Ok(self.known.len() - 1)
    }

    /// The bytes that the file and its twin would gain.
    fn cost<Stored: From<T> + Serialize>(&self, item: &T) -> u64 {
        if self.known.contains_key(item) {
            0
        } else {
            2 * encoded(&Stored::from(item.clone()), <[u8]>::len) as u64
        }
    }

    fn move_fresh_to(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        let from = std::mem::replace(&mut self.written, self.known.len());
        put(bytes, &Additions { from, count: self.written - from })?;
        bytes.try_reserve(self.fresh.len())?;
        bytes.extend(std::mem::take(&mut self.fresh));
        Ok(())
    }
}

/// After an error it is good for nothing.
#[derive(Default)]
pub struct Encoder {
    names: Numbers<NamedKey>,
    subjects: Numbers<Subject>,
    origins: Numbers<NamedOrigin>,
    causes: Numbers<NamedCause>,
    keys: Numbers<KeyNumbers>,
}

impl Encoder {
    /// The bytes for the segment, and those for its twin. Together they have about `budget` bytes.
    pub fn encode(&mut self, span: Span, rows: &[Row], budget: u64) -> io::Result<[Vec<u8>; 2]> {
        let mut numbered = Vec::new();
        for row in fold(rows, budget, self)? {
            try_push(&mut numbered, (self.number(&row)?, row.amount))?;
        }
        let (packed, defines_keys) = (pack(numbered)?, !self.keys.fresh.is_empty());
        let mut definitions = Vec::new();
        put(&mut definitions, &v1::Record { span: span.into() })?;
        self.names.move_fresh_to(&mut definitions)?;
        self.subjects.move_fresh_to(&mut definitions)?;
        self.origins.move_fresh_to(&mut definitions)?;
        self.causes.move_fresh_to(&mut definitions)?;
        self.keys.move_fresh_to(&mut definitions)?;
        let record = |rows: &[u8]| {
            encoded(&rows.len(), |length| envelope::around::<v3::Record>(&[&definitions, length, rows]))
        };
        Ok([record(&packed)?, if defines_keys { record(&[])? } else { Vec::new() }])
    }

    fn number(&mut self, row: &Row) -> io::Result<usize> {
        let origin = row.origin.map(|origin| self.origins.of::<NamedOrigin>(origin)).transpose()?;
        let cause = row.cause.map(|cause| self.causes.of::<NamedCause>(cause)).transpose()?;
        self.keys.of::<KeyNumbers>(&KeyNumbers {
            subject: self.subjects.of::<v3::Subject>(&row.subject)?,
            name: self.names.of::<v1::NamedKey>(row.key)?,
            origin: origin.map(|number| number as u32),
            cause: cause.map(|number| number as u32),
        })
    }

    fn known_number(&self, row: &Row) -> Option<&usize> {
        fn optional<T: Eq + Hash>(numbers: &Numbers<T>, item: Option<&T>) -> Option<Option<u32>> {
            item.map_or(Some(None), |item| numbers.known.get(item).map(|&number| Some(number as u32)))
        }
        self.keys.known.get(&KeyNumbers {
            subject: *self.subjects.known.get(&row.subject)?,
            name: *self.names.known.get(row.key)?,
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
