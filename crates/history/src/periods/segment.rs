//! Decodes one segment: a `.periods` file with one record for each period.
//!
//! A record refers to items by number, and defines those that are new to its file. The definitions are also written to
//! a `.keys` file, so that the periods after a damaged record can still be decoded.

use std::io;

use waitaccum_ledger::Amount;

use super::earlier::EarlierDefinitions;
use crate::format::encoding::{take, take_additions};
use crate::format::envelope::{self, Format, Opened, Unusable};
use crate::format::v1;
use crate::format::v3::{self, Record};
use crate::model::items::Items;
use crate::model::key::{Column, Columns, Key};
use crate::model::measure::measured_key;
use crate::model::row::{Activity, Subject};
use crate::summaries::kind::Kind;
use crate::summaries::stored::{Part, Summary};
use crate::support::memory::{is_shortage, try_push};
use crate::support::time::Span;

pub struct Period<'file> {
    pub span: Span,
    pub(crate) parts: Vec<Part<'file>>,
}

impl Period<'_> {
    pub fn micros(&self) -> u64 {
        self.span.end.abs_diff(self.span.start)
    }

    /// Rows that add up to the whole period, whoever owns them. Their keys are only good for their activities.
    pub fn totals(&self) -> impl Iterator<Item = (Key, Amount)> {
        self.parts.iter().flat_map(Part::totals).map(|row| (row.key, row.amount))
    }

    /// Whether it has kept every combination of its values.
    pub fn has_detail(&self) -> bool {
        self.parts.iter().all(|part| part.detail().is_some())
    }
}

#[derive(Default)]
pub struct Segment<'file> {
    pub periods: Vec<Period<'file>>,
    /// Why a part of the file could not be decoded, if any.
    pub(crate) problem: Option<Unusable>,
    pub(crate) items: Items,
    activities: Vec<Activity>,
}

impl<'file> Segment<'file> {
    /// Decodes every intact record. `read_keys_file` is called only after damage. The only error is a lack of memory.
    pub(crate) fn decode(
        bytes: &'file [u8],
        read_keys_file: impl FnOnce() -> io::Result<Vec<u8>>,
    ) -> io::Result<Self> {
        let (mut segment, mut read_keys_file) = (Self::default(), Some(read_keys_file));
        let earlier = &mut EarlierDefinitions::default();
        for payload in envelope::all::<Record>(bytes) {
            let payload = match payload {
                Ok(payload) => payload,
                Err(unusable) => {
                    segment.problem.get_or_insert(unusable);
                    continue;
                }
            };
            let mut period = unless_damaged(segment.decode_record(payload, earlier))?;
            if period.is_none() {
                segment.problem.get_or_insert(Unusable::Damaged);
                let definitions = read_keys_file.take().map_or(Ok(None), |read| unless_damaged(read()))?;
                for payload in envelope::all::<Record>(&definitions.unwrap_or_default()).flatten() {
                    unless_damaged(segment.decode_record(payload, earlier))?;
                }
                period = unless_damaged(segment.decode_record(payload, earlier))?;
            }
            period.into_iter().try_for_each(|period| try_push(&mut segment.periods, period))?;
        }
        Ok(segment)
    }

    pub fn activity(&self, key: Key) -> &Activity {
        &self.activities[key[Column::Activity] as usize - 1]
    }

    /// In the order of their numbers, which begin with 1.
    pub fn activities(&self) -> &[Activity] {
        &self.activities
    }

    /// Whether measures were recorded throughout one of its periods.
    pub fn is_measured(&self, period: &Period) -> bool {
        let marker = measured_key();
        let measured = period.totals().filter(|&(key, _)| self.activity(key).key == marker);
        measured.map(|(_, amount)| amount.time).sum::<u64>() >= period.micros()
    }

    pub fn subject(&self, key: Key) -> Subject {
        Subject::of(&self.items, key)
    }

    /// One `value` for each item of `column`, and one more at index 0 for "not kept".
    pub fn for_each_item<T: Clone>(&self, column: Column, value: T) -> io::Result<Vec<T>> {
        self.items.for_each(column, value)
    }

    /// Adds a record's definitions to the items, and returns its period.
    fn decode_record<'record>(
        &mut self,
        Opened { version, mut payload, .. }: Opened<'record>,
        earlier: &mut EarlierDefinitions,
    ) -> io::Result<Period<'record>> {
        let (rest, mut part) = (&mut payload, Part::default());
        let v1::Record { span } = take(rest)?;
        if version < Record::VERSION {
            let packed = earlier.decode(version, rest, &mut self.items)?.into();
            let item_counts = Key(Column::ALL.map(|column| self.items.count(column)));
            part.0.push(Summary { kind: Kind::Detail, is_complete: true, packed, item_counts });
        } else {
            let mut item_counts = Key::default();
            for column in Column::ALL {
                let known = self.items.count(column) as usize;
                item_counts[column] =
                    take_additions(rest, known, |item| self.items.push(column, item).map(drop))? as u32;
            }
            for _ in 0..take::<u8>(rest)? {
                let v3::Summary { columns, is_complete, rows } = take(rest)?;
                let kind = Kind::with(Columns(columns)).ok_or(Unusable::Damaged)?;
                part.0.push(Summary { kind, is_complete, packed: rows.into(), item_counts });
            }
        }
        for number in self.activities.len() as u32..self.items.count(Column::Activity) {
            let activity = Activity::decode(self.items.bytes(Column::Activity, number + 1));
            try_push(&mut self.activities, activity.ok_or(Unusable::Damaged)?)?;
        }
        Ok(Period { span: span.into(), parts: vec![part] })
    }
}

fn unless_damaged<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if is_shortage(&error) => Err(error),
        outcome => Ok(outcome.ok()),
    }
}
