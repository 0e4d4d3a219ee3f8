//! The time range of each segment, so that a reader opens only the segments that overlap its window.
//!
//! A segment's name does not give its time, because the wall clock can be set back. The index is only a cache: a
//! segment that is missing from it, or that has changed since it was indexed, is read in full.

use std::cmp::Reverse;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::file_names::{INDEX, SegmentName};
use crate::format::envelope::{self, Format};
use crate::support::memory::{is_shortage, try_collect, try_push};
use crate::support::time::{Span, Window};

/// A file's length and modification time (seconds and nanoseconds), which show whether it has changed.
type Stamp = (u64, i64, i64);

/// The index file is a sequence of these, sorted by segment name.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Entry {
    level: usize,
    first: u64,
    stamp: Stamp,
    start: i64,
    end: i64,
}

#[derive(Default, PartialEq)]
pub struct Index(Vec<Entry>);

impl Format for Index {
    const KIND: &[u8; 8] = b"WAITSPAN";
    const VERSION: u32 = 1;
}

impl Index {
    /// Empty if the file is missing or unusable.
    pub fn read(folder: &Path) -> Self {
        let bytes = fs::read(folder.join(INDEX)).unwrap_or_default();
        let mut rest =
            envelope::all::<Self>(&bytes).flatten().next().map_or(&[][..], |opened| opened.payload);
        let entries = std::iter::from_fn(|| {
            let entry;
            (entry, rest) = postcard::take_from_bytes(rest).ok()?;
            Some(entry)
        });
        Self(try_collect(entries).unwrap_or_default())
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let mut payload = Vec::new();
        // No entry takes twice its size.
        payload.try_reserve(2 * size_of_val(self.0.as_slice()))?;
        self.0.iter().for_each(|entry| _ = postcard::to_io(entry, &mut payload));
        envelope::around::<Self>(&[&payload])
    }

    /// When the last of its periods ended.
    pub fn end(&self) -> Option<i64> {
        self.0.iter().rev().map(|entry| entry.end).find(|&end| end != i64::MAX)
    }

    /// Whether the segment is known to hold nothing of `window`.
    pub fn excludes(&self, folder: &Path, name: SegmentName, window: Window) -> bool {
        let entry = stamp(folder, name).ok().and_then(|stamp| self.entry(name, stamp));
        entry.is_some_and(|Entry { start, end, .. }| !window.overlaps(Span { start, end, ..Span::default() }))
    }

    /// Returns the index of `names`, which must be sorted. Only segments that are new or changed are read.
    pub fn updated(&self, folder: &Path, names: impl Iterator<Item = SegmentName>) -> io::Result<Self> {
        let mut entries = Vec::new();
        for name in names {
            let entry = stamp(folder, name).and_then(|stamp| {
                self.entry(name, stamp).map_or_else(|| read_entry(folder, name, stamp), Ok)
            });
            match entry {
                Ok(entry) => try_push(&mut entries, entry)?,
                Err(error) if is_shortage(&error) => return Err(error),
                // Leave it out. Readers then open the segment, and report the same error.
                Err(_) => {}
            }
        }
        Ok(Self(entries))
    }

    fn entry(&self, name: SegmentName, stamp: Stamp) -> Option<Entry> {
        let name_of = |entry: &Entry| SegmentName { level: Reverse(entry.level), first: entry.first };
        let position = self.0.binary_search_by_key(&name, name_of).ok()?;
        Some(self.0[position]).filter(|entry| entry.stamp == stamp)
    }
}

fn stamp(folder: &Path, name: SegmentName) -> io::Result<Stamp> {
    let [periods, _] = name.paths(folder);
    periods.metadata().map(|file| (file.len(), file.mtime(), file.mtime_nsec()))
}

fn read_entry(folder: &Path, name: SegmentName, stamp: Stamp) -> io::Result<Entry> {
    name.read(folder, |segment| {
        let spans = || segment.periods.iter().map(|period| period.span);
        let (start, end) = match segment.problem {
            // The damaged part could be from any time, so every reader must open the segment and warn.
            Some(_) => (None, None),
            None => (spans().map(|span| span.start).min(), spans().map(|span| span.end).max()),
        };
        let (start, end) = (start.unwrap_or(i64::MIN), end.unwrap_or(i64::MAX));
        Ok(Entry { level: name.level.0, first: name.first, stamp, start, end })
    })
}
