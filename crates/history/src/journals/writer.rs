//! Appends records to one journal, and keeps its files within the journal's share of the size limit at every moment.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Write};
use std::marker::PhantomData;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::reader::{Entry, FileRange, Kind, entries};
use crate::support::files::{length, list, remove, temporary};
use crate::support::memory::{is_shortage, try_collect};

/// A reader may have to read a whole journal, so its size is capped.
const MAX_SHARE: u64 = 128 << 20;

struct JournalFile {
    file_range: FileRange,
    bytes: u64,
    /// The earliest and the latest time of its records.
    times: Option<(i64, i64)>,
}

impl JournalFile {
    fn extend_times(&mut self, entry: Entry) {
        let (first, last) = self.times.unwrap_or((entry.heading.at, entry.heading.at));
        self.times = Some((first.min(entry.heading.at), last.max(entry.heading.at)));
    }
}

pub struct Journal<K> {
    folder: PathBuf,
    share: u64,
    /// Oldest first.
    parts: Vec<JournalFile>,
    kind: PhantomData<K>,
}

impl<K: Kind> Journal<K> {
    /// Opens the journal, removes what an interrupted merge left behind, and calls `visit` with every record.
    pub fn open(folder: &Path, mut visit: impl FnMut(Entry) -> io::Result<()>) -> io::Result<Self> {
        let (current, covered) = FileRange::all_in::<K>(folder)?;
        covered.into_iter().try_for_each(|file_range| remove(&file_range.path::<K>(folder)))?;
        let unfinished = |name: &str| {
            (name.starts_with(K::FILE_PREFIX) && name.ends_with(".journal.tmp")).then(|| folder.join(name))
        };
        list(folder, unfinished)?.iter().try_for_each(|path| remove(path))?;
        let mut journal = Self { folder: folder.into(), share: 0, parts: Vec::new(), kind: PhantomData };
        for file_range in current {
            let mut part =
                JournalFile { file_range, bytes: length(&file_range.path::<K>(folder)), times: None };
            for entry in entries::<K>(&journal.contents(&part)?).flatten() {
                part.extend_times(entry);
                visit(entry)?;
            }
            journal.parts.push(part);
        }
        Ok(journal)
    }

    pub fn set_limit(&mut self, history_bytes: u64) {
        self.share = (history_bytes / K::SHARE_DIVISOR).min(MAX_SHARE);
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.bytes).sum()
    }

    /// The bytes that the journal may hold. The rest of its share is for the temporary file of a merge.
    pub fn capacity(&self) -> u64 {
        self.share - self.file_limit()
    }

    /// The largest size of one file, and so also of one record.
    pub fn file_limit(&self) -> u64 {
        (self.share / 16).max((self.share / 4).min(32 << 10))
    }

    pub fn last_time(&self) -> Option<i64> {
        self.parts.iter().rev().find_map(|part| Some(part.times?.1))
    }

    /// Appends complete, encoded records. The caller must have made room for them.
    pub fn append(&mut self, mut records: &[u8]) -> io::Result<()> {
        while !records.is_empty() {
            let room = self.parts.last().map_or(0, |part| self.file_limit().saturating_sub(part.bytes));
            let mut fitting = 0;
            let mut taken = entries::<K>(records).flatten().take_while(|entry| {
                fitting += entry.whole.len();
                fitting as u64 <= room
            });
            let Some(part) = self.parts.last_mut() else {
                self.begin_file();
                continue;
            };
            let length = taken
                .by_ref()
                .inspect(|&entry| part.extend_times(entry))
                .map(|entry| entry.whole.len())
                .sum();
            let file = File::options()
                .append(true)
                .create(part.bytes == 0)
                .open(part.file_range.path::<K>(&self.folder));
            match file {
                Ok(_) if length == 0 && part.bytes == 0 => return Err(io::ErrorKind::FileTooLarge.into()),
                Ok(mut file) if length != 0 => {
                    file.write_all(&records[..length]).inspect_err(|_| _ = file.set_len(part.bytes))?;
                    (part.bytes, records) = (part.bytes + length as u64, &records[length..]);
                }
                Ok(full) => full.sync_data().map(|()| self.begin_file())?,
                Err(error) if part.bytes != 0 && error.kind() != io::ErrorKind::NotFound => self.begin_file(),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Makes room for `bytes`, and returns the number of records that were dropped.
    ///
    /// It merges two adjacent files into one, and keeps the heaviest records that fit. It picks the pair with the
    /// smallest ratio of time covered to age. So a burst of events displaces mostly its own, and older times keep their
    /// heaviest events.
    pub fn make_room(&mut self, bytes: u64) -> io::Result<u64> {
        let mut dropped = 0;
        while self.bytes() + bytes > self.capacity() && self.bytes() != 0 {
            let newest = self.last_time().unwrap_or(0);
            let spread = |pair: &[JournalFile]| {
                let (Some((start, _)), Some((_, end))) = (pair[0].times, pair[1].times) else { return 0.0 };
                (end.abs_diff(start) as f64 + 1.0) / (newest.abs_diff(start) as f64 + 1.0)
            };
            let densest = self.parts.windows(2).map(spread).enumerate().min_by(|a, b| a.1.total_cmp(&b.1));
            let range = densest.map_or(0..1, |(first, _)| first..first + 2);
            let contents = self.parts[range.clone()]
                .iter()
                .map(|part| self.contents(part))
                .collect::<io::Result<Vec<_>>>()?;
            let mut all =
                try_collect(contents.iter().flat_map(|bytes| entries::<K>(bytes).flatten()).enumerate())?;
            all.sort_unstable_by_key(|&(position, entry)| Reverse((entry.heading.number, position)));
            let (count, mut room) = (all.len(), self.file_limit().min(self.capacity().saturating_sub(bytes)));
            all.retain(|(_, entry)| {
                room.checked_sub(entry.whole.len() as u64).inspect(|&left| room = left).is_some()
            });
            all.sort_unstable_by_key(|&(position, _)| position);
            self.replace(range, all.iter().map(|&(_, entry)| entry))?;
            dropped += (count - all.len()) as u64;
        }
        Ok(dropped)
    }

    /// Rewrites every file with only the records that `keep` accepts, and merges adjacent files that then fit in one.
    pub fn retain(&mut self, keep: impl Fn(Entry) -> bool) -> io::Result<()> {
        let (mut index, mut earlier) = (0, Vec::new());
        while index < self.parts.len() {
            let contents = self.contents(&self.parts[index])?;
            let kept = || entries::<K>(&contents).flatten().filter(|&entry| keep(entry));
            let bytes = earlier.len() + kept().map(|entry| entry.whole.len()).sum::<usize>();
            let joins = index > 0 && bytes as u64 <= self.file_limit();
            let first = index - usize::from(joins);
            let all = entries::<K>(if joins { &earlier } else { &[] }).flatten().chain(kept());
            (earlier, index) = (self.replace(first..index + 1, all)?, first + 1);
        }
        Ok(())
    }

    /// Replaces the files in `range` with one file that holds `kept`, and returns its contents.
    fn replace<'a>(
        &mut self,
        range: Range<usize>,
        kept: impl Iterator<Item = Entry<'a>>,
    ) -> io::Result<Vec<u8>> {
        let file_range = FileRange {
            first: self.parts[range.start].file_range.first,
            last: self.parts[range.end - 1].file_range.last,
        };
        let (mut merged, mut bytes) = (JournalFile { file_range, bytes: 0, times: None }, Vec::new());
        for entry in kept {
            bytes.try_reserve(entry.whole.len())?;
            bytes.extend_from_slice(entry.whole);
            merged.extend_times(entry);
        }
        merged.bytes = bytes.len() as u64;
        let path = file_range.path::<K>(&self.folder);
        let temporary = temporary(&path);
        File::create(&temporary)
            .and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_data()))
            .and_then(|()| fs::rename(&temporary, path))
            .inspect_err(|_| _ = remove(&temporary))?;
        let replaced: Vec<JournalFile> = self.parts.splice(range, [merged]).collect();
        (replaced.iter().filter(|part| part.file_range != file_range))
            .try_for_each(|part| remove(&part.file_range.path::<K>(&self.folder)))?;
        Ok(bytes)
    }

    fn begin_file(&mut self) {
        let number = self.parts.last().map_or(0, |part| part.file_range.last) + 1;
        self.parts.push(JournalFile {
            file_range: FileRange { first: number, last: number },
            bytes: 0,
            times: None,
        });
    }

    /// An unreadable file counts as empty, so that it does not stop the journal.
    fn contents(&self, part: &JournalFile) -> io::Result<Vec<u8>> {
        fs::read(part.file_range.path::<K>(&self.folder))
            .or_else(|error| if is_shortage(&error) { Err(error) } else { Ok(Vec::new()) })
    }
}
