//! The period that has not ended, in a file to which its writer appends what is new.
//!
//! The file has records as a segment does, all with the number that the period will get. Each covers a part of
//! its time, and begins where the one before it ends.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::encoder::{Encoder, pack};
use super::file_names::UNFINISHED;
use super::segment::{Period, Segment};
use crate::model::row::Row;
use crate::support::memory::{is_shortage, try_collect, try_push};
use crate::support::time::Span;

/// What the writer knows of the file. After an error it is good for nothing.
#[derive(Default)]
pub struct Unfinished {
    encoder: Encoder,
    bytes: u64,
    last: Span,
}

impl Unfinished {
    /// The next record, in about `budget` bytes.
    pub fn encode(&mut self, span: Span, rows: &[Row], budget: u64) -> io::Result<Vec<u8>> {
        let [record, _] = self.encoder.encode(span, rows, budget)?;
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

    pub fn has_folded(&self) -> bool {
        self.encoder.has_folded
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
    let mut parts: Vec<Period> = Vec::new();
    for part in std::mem::take(&mut segment.periods) {
        if parts.last().is_some_and(|last| part.span.start != last.span.end) {
            break;
        }
        try_push(&mut parts, part)?;
    }
    if let [first, .., last] = parts.as_slice() {
        let rows = pack(try_collect(segment.sums(&parts)?)?)?;
        parts = vec![Period { span: Span { end: last.span.end, ..first.span }, rows: rows.into(), ..*last }];
    }
    segment.periods = parts;
    Ok(segment)
}
