//! The names of history's files.

use std::cmp::Reverse;
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::RawDir;

use super::segment::Segment;
use crate::support::memory::try_push;

/// Holds the period that has not ended.
pub const UNFINISHED: &str = "unfinished";
pub const INDEX: &str = "periods.index";

/// Sorts in the order of reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentName {
    pub level: Reverse<usize>,
    /// The number of its first period.
    pub first: u64,
}

impl SegmentName {
    /// The segment and its twin.
    pub fn paths(self, folder: &Path) -> [PathBuf; 2] {
        ["periods", "keys"].map(|kind| folder.join(format!("{}-{:012}.{kind}", self.level.0, self.first)))
    }

    pub fn all_in(folder: &Path) -> io::Result<Vec<Self>> {
        let parse = |name: &str| {
            let (level, first) = name.strip_suffix(".periods")?.split_once('-')?;
            Some(Self { level: Reverse(level.parse().ok()?), first: first.parse().ok()? })
                .filter(|parsed| parsed.paths(folder)[0].ends_with(name))
        };
        let mut names = list(folder, parse)?;
        names.sort_unstable();
        Ok(names)
    }

    pub fn read<T>(self, folder: &Path, receive: impl FnOnce(Segment) -> io::Result<T>) -> io::Result<T> {
        let [periods, keys] = self.paths(folder);
        receive(Segment::decode(&fs::read(periods)?, || fs::read(keys))?)
    }

    /// The twin goes first, so that none is left behind.
    pub fn remove(self, folder: &Path) -> io::Result<()> {
        self.paths(folder).iter().rev().try_for_each(|path| remove(path))
    }
}

/// What `parse` makes of the names of the folder's files.
pub fn list<T>(folder: &Path, parse: impl Fn(&str) -> Option<T>) -> io::Result<Vec<T>> {
    // `read_dir` would take its buffer from libc, for which there is no reserve.
    let (mut found, mut buffer) = (Vec::new(), [MaybeUninit::uninit(); 4096]);
    let mut entries = RawDir::new(fs::File::open(folder)?, &mut buffer);
    while let Some(entry) = entries.next() {
        if let Some(parsed) = entry?.file_name().to_str().ok().and_then(&parse) {
            try_push(&mut found, parsed)?;
        }
    }
    Ok(found)
}

pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// 0 for a file that is not there.
pub fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

pub fn temporary(path: &Path) -> PathBuf {
    path.with_added_extension("tmp")
}

/// Readers see the old contents or the new. After a power failure they may see neither.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let temporary = temporary(path);
    fs::write(&temporary, bytes)
        .and_then(|()| fs::rename(&temporary, path))
        .inspect_err(|_| _ = remove(&temporary))
}
