//! Encodes the periods of one segment.
//!
//! Items, such as statements and tags, are stored once in each segment, and are then referred to by number.

use std::io;

use crate::format::encoding::put;
use crate::format::v1::{self, Additions};
use crate::format::{envelope, v3};
use crate::model::items::{Items, Renumbering};
use crate::model::key::Column;
use crate::summaries::fitting::{Choice, Chosen, fit};
use crate::summaries::packing::{StoredRow, pack, sort};
use crate::summaries::sums::Sums;
use crate::support::time::Span;

/// Must be discarded after an error, because it may have numbered items that were never written.
#[derive(Default)]
pub struct Encoder {
    items: Items,
}

impl Encoder {
    /// Returns the record for the segment and the record for its `.keys` file. Together they have about `budget` bytes
    /// at most.
    pub fn encode(&mut self, span: Span, sums: &mut Sums, budget: u64) -> io::Result<[Vec<u8>; 2]> {
        let choice = fit(sums, budget, &self.items)?;
        self.records(span, choice, sums, sort)
    }

    /// A record with only the detail, whatever its size. It lasts for seconds, and so is not worth sorting.
    pub fn encode_detail(&mut self, span: Span, sums: &Sums) -> io::Result<Vec<u8>> {
        self.records(span, Choice::Detail(Vec::new()), sums, |_| {}).map(|[record, _]| record)
    }

    fn records(
        &mut self,
        span: Span,
        choice: Choice,
        sums: &Sums,
        order: fn(&mut [StoredRow]),
    ) -> io::Result<[Vec<u8>; 2]> {
        let before = Column::ALL.map(|column| self.items.count(column) as usize);
        // The first byte is their number.
        let (mut renumbering, mut summaries) = (Renumbering::new(&sums.items), vec![0]);
        choice.each_summary(sums, |Chosen { kind, is_complete, mut rows }| {
            for row in &mut rows {
                row.key = renumbering.key(row.key, &mut self.items)?;
            }
            order(&mut rows);
            let rows = pack(rows)?;
            // The encoding of `v3::Summary`, without a copy of the rows that could not fail.
            put(&mut summaries, &(kind.columns().0, is_complete, rows.len()))?;
            summaries.try_reserve(rows.len())?;
            summaries.extend(rows);
            summaries[0] += 1;
            Ok(())
        })?;
        let (mut definitions, mut defines_any) = (Vec::new(), false);
        put(&mut definitions, &v1::Record { span: span.into() })?;
        for (column, from) in Column::ALL.into_iter().zip(before) {
            let count = self.items.count(column) as usize - from;
            put(&mut definitions, &Additions { from, count })?;
            (from..from + count)
                .try_for_each(|index| put(&mut definitions, &self.items.bytes(column, index as u32 + 1)))?;
            defines_any |= count != 0;
        }
        let record = |summaries| envelope::around::<v3::Record>(&[&definitions, summaries]);
        Ok([record(&summaries)?, if defines_any { record(&[0])? } else { Vec::new() }])
    }
}
