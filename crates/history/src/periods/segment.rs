//! Decodes one segment: a `.periods` file with one record for each period.
//!
//! A record refers to keys by number, and defines those that are new to its file. The definitions are also written to a
//! `.keys` file, so that the periods after a damaged record can still be decoded.

use std::borrow::Cow;
use std::io;

use serde::Deserialize;
use waitaccum_ledger::{self as ledger, Amount, NamedKey};

use crate::format::envelope::{self, Opened, Unusable};
use crate::format::v1::{self, Additions, PeriodRow};
use crate::format::v2::{self, KeyNumbers, NamedCause, NamedOrigin};
use crate::format::v3::{self, Record};
use crate::model::dimension::Dimension::{self, *};
use crate::model::row::{Row, Subject};
use crate::support::memory::{is_shortage, try_collect, try_push};
use crate::support::time::Span;

pub struct Period<'file> {
    pub span: Span,
    pub(crate) rows: Cow<'file, [u8]>,
    pub(crate) keys: usize,
}

impl Period<'_> {
    /// Each row's key number and amount.
    pub fn rows(&self) -> impl Iterator<Item = (usize, Amount)> {
        let (mut rest, mut key) = (&*self.rows, 0_usize);
        std::iter::from_fn(move || {
            let row: PeriodRow;
            (row, rest) = postcard::take_from_bytes(rest).ok()?;
            key = key.checked_add(row.step).filter(|&key| key < self.keys)?;
            Some((key, row.amount.into()))
        })
    }
}

#[derive(Default)]
pub struct Segment<'file> {
    pub periods: Vec<Period<'file>>,
    /// Why a part of the file could not be decoded, if any.
    pub(crate) problem: Option<Unusable>,
    pub(crate) names: Vec<NamedKey>,
    pub(crate) subjects: Vec<Subject>,
    pub(crate) origins: Vec<NamedOrigin>,
    pub(crate) causes: Vec<NamedCause>,
    pub(crate) keys: Vec<KeyNumbers>,
}

impl<'file> Segment<'file> {
    /// The dimensions that each list determines, in the order subjects, names, origins, causes.
    pub const DIMENSIONS: [&'static [Dimension]; 4] = [
        &[Statement, TopStatement, User, Database],
        &[Event, EventType, Phase, BackendType],
        &[Application, Tag],
        &[Blocker, BlockerApplication, Relation],
    ];

    /// Decodes every intact record. `read_keys_file` is called only after damage. The only error is a lack of memory.
    pub(crate) fn decode(
        bytes: &'file [u8],
        read_keys_file: impl FnOnce() -> io::Result<Vec<u8>>,
    ) -> io::Result<Self> {
        let (mut segment, mut read_keys_file) = (Self::default(), Some(read_keys_file));
        for payload in envelope::all::<Record>(bytes) {
            let payload = match payload {
                Ok(payload) => payload,
                Err(unusable) => {
                    segment.problem.get_or_insert(unusable);
                    continue;
                }
            };
            let mut period = unless_damaged(segment.decode_record(payload))?;
            if period.is_none() {
                segment.problem.get_or_insert(Unusable::Damaged);
                let definitions = read_keys_file.take().map_or(Ok(None), |read| unless_damaged(read()))?;
                for payload in envelope::all::<Record>(&definitions.unwrap_or_default()).flatten() {
                    unless_damaged(segment.decode_record(payload))?;
                }
                period = unless_damaged(segment.decode_record(payload))?;
            }
            period.into_iter().try_for_each(|period| try_push(&mut segment.periods, period))?;
        }
        Ok(segment)
    }

    /// All keys, in the order of their numbers.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = (ledger::Statement, &NamedKey)> {
        (0..self.keys.len()).map(|number| self.key(number))
    }

    /// Keys that differ only in origin or cause give the same result.
    pub fn key(&self, number: usize) -> (ledger::Statement, &NamedKey) {
        let KeyNumbers { subject, name, .. } = self.keys[number];
        (self.subjects[subject].statement, &self.names[name])
    }

    pub fn row(&self, number: usize, amount: Amount) -> Row<'_> {
        let KeyNumbers { subject, name, origin, cause } = self.keys[number];
        Row {
            subject: self.subjects[subject],
            key: &self.names[name],
            origin: origin.map(|number| &self.origins[number as usize]),
            cause: cause.map(|number| &self.causes[number as usize]),
            amount,
        }
    }

    /// An empty cache with one entry for each item of the four lists, and one more for "none". Many keys share an item,
    /// so a caller can use it to compute something once for each item.
    pub fn for_each_item<T>(&self) -> io::Result<[Vec<Option<T>>; 4]> {
        let room = |length| try_collect((0..=length).map(|_| None));
        Ok([
            room(self.subjects.len())?,
            room(self.names.len())?,
            room(self.origins.len())?,
            room(self.causes.len())?,
        ])
    }

    /// A key's index into each of the four caches from [`Self::for_each_item`].
    pub fn items(&self, number: usize) -> [usize; 4] {
        let key = self.keys[number];
        let optional = |number: Option<u32>| number.map_or(0, |number| number as usize + 1);
        let subject = if self.row(number, Amount::default()).is_remainder() { 0 } else { key.subject + 1 };
        [subject, key.name, optional(key.origin), optional(key.cause)]
    }

    /// Adds up `periods` by key number, and leaves out the sums that are zero.
    pub fn sums<'a>(
        &self,
        periods: impl IntoIterator<Item = &'a Period<'a>>,
    ) -> io::Result<std::vec::IntoIter<(usize, Amount)>> {
        let mut sums = try_collect(self.keys.iter().map(|_| Amount::default()))?;
        periods.into_iter().flat_map(Period::rows).for_each(|(number, amount)| sums[number] += amount);
        try_collect(sums.into_iter().enumerate().filter(|(_, sum)| !sum.is_zero())).map(Vec::into_iter)
    }

    /// Adds a record's definitions to the lists, and returns its period.
    fn decode_record<'record>(
        &mut self,
        Opened { version, mut payload, .. }: Opened<'record>,
    ) -> io::Result<Period<'record>> {
        let rest = &mut payload;
        let v1::Record { span } = take(rest)?;
        extend_list(rest, &mut self.names, |name: v1::NamedKey| Some(name.into()))?;
        if version == 1 {
            extend_list(rest, &mut self.subjects, |statement: v1::Statement| {
                Some(Subject { statement: statement.into(), ..Subject::default() })
            })?;
            self.origins.resize(self.origins.len().max(1), NamedOrigin::NONE);
        } else {
            match version {
                2 => extend_list(rest, &mut self.subjects, |subject: v2::Subject| Some(subject.into()))?,
                _ => extend_list(rest, &mut self.subjects, |subject: v3::Subject| Some(subject.into()))?,
            };
            extend_list(rest, &mut self.origins, Some)?;
            extend_list(rest, &mut self.causes, Some)?;
        }
        let if_defined = |key: KeyNumbers| {
            let is_within =
                |number: Option<u32>, count| number.is_none_or(|number| (number as usize) < count);
            let has_both = key.subject < self.subjects.len() && key.name < self.names.len();
            (has_both && is_within(key.origin, self.origins.len()) && is_within(key.cause, self.causes.len()))
                .then_some(key)
        };
        let keys = match version {
            1 => extend_list(rest, &mut self.keys, |v1::KeyNumbers { statement, name }| {
                if_defined(KeyNumbers { subject: statement, name, origin: Some(0), cause: None })
            })?,
            _ => extend_list(rest, &mut self.keys, if_defined)?,
        };
        Ok(Period { span: span.into(), rows: Cow::Borrowed(take(rest)?), keys })
    }
}

/// Reads a record's additions to `list`, and skips those that it already has. Returns the list's length as of that
/// record.
fn extend_list<'a, Stored: Deserialize<'a>, T>(
    rest: &mut &'a [u8],
    list: &mut Vec<T>,
    accept: impl Fn(Stored) -> Option<T>,
) -> io::Result<usize> {
    let Additions { from, count } = take(rest)?;
    let known = list.len().checked_sub(from).ok_or(Unusable::Damaged)?;
    for position in 0..count {
        let item = accept(take(rest)?).ok_or(Unusable::Damaged)?;
        if position >= known {
            try_push(list, item)?;
        }
    }
    Ok(from + count)
}

fn take<'a, T: Deserialize<'a>>(rest: &mut &'a [u8]) -> Result<T, Unusable> {
    let value;
    (value, *rest) = postcard::take_from_bytes(rest).map_err(|_| Unusable::Damaged)?;
    Ok(value)
}

fn unless_damaged<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if is_shortage(&error) => Err(error),
        outcome => Ok(outcome.ok()),
    }
}
