//! The names of history's files.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::segment::Segment;
use crate::support::files::{list, remove};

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
