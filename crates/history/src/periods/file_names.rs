//! The names of the files that hold periods.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::segment::Segment;
use crate::format::envelope;
use crate::format::v3::Record;
use crate::support::files::{list, remove};

/// The file of the period that has not ended.
pub const UNFINISHED: &str = "unfinished";
pub const INDEX: &str = "periods.index";

/// Sorts oldest first: by level from coarse to fine, and then by period number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentName {
    pub level: Reverse<usize>,
    /// The number of its first period.
    pub first: u64,
}

impl SegmentName {
    /// The `.periods` file, and the `.keys` file that has a second copy of its definitions.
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
        let mut bytes = Vec::new();
        envelope::read_appended::<Record>(&fs::File::open(periods)?, &mut bytes)?;
        receive(Segment::decode(&bytes, || fs::read(keys))?)
    }

    /// Removes the `.keys` file first. Segments are found by their `.periods` file, so a lone `.keys` file would stay
    /// forever.
    pub fn remove(self, folder: &Path) -> io::Result<()> {
        self.paths(folder).iter().rev().try_for_each(|path| remove(path))
    }
}
