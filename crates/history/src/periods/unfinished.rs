//! The period that has not ended, in a file to which its writer appends what is new.
//!
//! The file has records as a segment does, all with the number that the period will get. Each covers a part of
//! its time, and begins where the one before it ends.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::encoder::Encoder;
use super::file_names::UNFINISHED;
use super::segment::Segment;
use crate::summaries::sums::Sums;
use crate::support::memory::{is_shortage, try_push};
use crate::support::time::Span;

/// What the writer knows of the file. After an error it is good for nothing.
#[derive(Default)]
pub struct Unfinished {
    encoder: Encoder,
    bytes: u64,
    last: Span,
    has_summarised: bool,
}

impl Unfinished {
    /// Also returns the file's first record, which has about `budget` bytes at most.
    pub fn begin(span: Span, sums: &mut Sums, budget: u64) -> io::Result<(Self, Vec<u8>)> {
        let mut file = Self::default();
        file.extend_within(span, sums, budget).map(|record| (file, record))
    }

    /// The next record, in about `budget` bytes at most.
    pub fn extend_within(&mut self, span: Span, sums: &mut Sums, budget: u64) -> io::Result<Vec<u8>> {
        let [record, _] = self.encoder.encode(span, sums, budget)?;
        (self.bytes, self.last) = (self.bytes + record.len() as u64, span);
        self.has_summarised |= sums.has_spilled();
        Ok(record)
    }

    /// The next record. It has no budget, because one part does not show which rows are light in the whole period.
    pub fn extend(&mut self, span: Span, part: &Sums) -> io::Result<Vec<u8>> {
        let record = self.encoder.encode_detail(span, part)?;
        (self.bytes, self.last) = (self.bytes + record.len() as u64, span);
        Ok(record)
    }

    /// The size of the file, once it has all the records that were encoded.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn can_go_on_from(&self, start: i64) -> bool {
        self.last.end == start
    }

    pub fn has_summarised(&self) -> bool {
        self.has_summarised
    }
}

/// The file is opened anew each time, so that its removal is noticed.
pub fn append(folder: &Path, record: &[u8]) -> io::Result<()> {
    File::options().append(true).open(folder.join(UNFINISHED))?.write_all(record)
}

/// Empty if there is no such file. Fails only for want of memory.
pub fn read(folder: &Path) -> io::Result<Vec<u8>> {
    fs::read(folder.join(UNFINISHED))
        .or_else(|error| if is_shortage(&error) { Err(error) } else { Ok(Vec::new()) })
}

/// A segment with one period at most, which ends before the first part that is torn or damaged.
pub fn decode(bytes: &[u8]) -> io::Result<Segment<'_>> {
    let mut segment = Segment::decode(bytes, || Ok(Vec::new()))?;
    let mut records = std::mem::take(&mut segment.periods).into_iter();
    if let Some(mut period) = records.next() {
        for next in records {
            if next.span.start != period.span.end {
                break;
            }
            period.span.end = next.span.end;
            next.parts.into_iter().try_for_each(|part| try_push(&mut period.parts, part))?;
        }
        segment.periods.push(period);
    }
    Ok(segment)
}
