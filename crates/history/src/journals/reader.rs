//! Names a journal's files, and reads them without locks while the writer appends and merges.
//!
//! Each file is named by a range of numbers. A merge writes a file whose range covers those that it replaces, and only
//! then removes them. So a reader ignores any file whose range another file covers, and opens all the others before
//! reading any.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::format::envelope::{self, Format, Unusable};
use crate::format::trouble::Trouble;
use crate::support::files::list;
use crate::support::memory::{is_shortage, try_push};

/// A kind of journal.
pub trait Kind: Format {
    const FILE_PREFIX: &str;
    /// The journal may use history's size limit divided by this.
    const SHARE_DIVISOR: u64;
}

/// Begins the payload of every record.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Heading {
    pub at: i64,
    /// An event's weight, or a text's id.
    pub number: u64,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub version: u32,
    pub heading: Heading,
    pub body: &'a [u8],
    /// The whole record, including its envelope's header.
    pub whole: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileRange {
    pub first: u64,
    pub last: u64,
}

impl FileRange {
    pub fn path<K: Kind>(self, folder: &Path) -> PathBuf {
        folder.join(format!("{}-{:08}-{:08}.journal", K::FILE_PREFIX, self.first, self.last))
    }

    /// Returns the current files, oldest first, and the obsolete files that a merge has replaced.
    pub fn all_in<K: Kind>(folder: &Path) -> io::Result<(Vec<Self>, Vec<Self>)> {
        let mut all = list(folder, |name| {
            let (first, last) =
                name.strip_suffix(".journal")?.strip_prefix(K::FILE_PREFIX)?.get(1..)?.split_once('-')?;
            Some(Self { first: first.parse().ok()?, last: last.parse().ok()? })
                .filter(|parsed| parsed.path::<K>(folder).ends_with(name))
        })?;
        all.sort_unstable_by_key(|file_range| (file_range.first, u64::MAX - file_range.last));
        let mut reached = 0;
        Ok(all.into_iter().partition(|file_range| {
            let counts = file_range.last > reached;
            reached = reached.max(file_range.last);
            counts
        }))
    }
}

pub fn entries<K: Kind>(bytes: &[u8]) -> impl Iterator<Item = Result<Entry<'_>, Unusable>> {
    envelope::all::<K>(bytes).map(|opened| {
        let opened = opened?;
        let (heading, body) = postcard::take_from_bytes(opened.payload).map_err(|_| Unusable::Damaged)?;
        Ok(Entry { version: opened.version, heading, body, whole: opened.whole })
    })
}

/// Visits every record in the order of writing, and returns the files that could not be read. The only error of its own
/// is a lack of memory.
pub fn read<K: Kind>(
    folder: &Path,
    mut visit: impl FnMut(Entry) -> io::Result<()>,
) -> io::Result<Vec<Trouble>> {
    let (mut troubles, mut bytes) = (Vec::new(), Vec::new());
    for (path, file) in open_all::<K>(folder)? {
        match file.and_then(|file| envelope::read_appended::<K>(&file, &mut bytes)) {
            Ok(()) => {}
            Err(error) if is_shortage(&error) => return Err(error),
            Err(error) => {
                try_push(&mut troubles, Trouble::Unreadable(path, error))?;
                continue;
            }
        }
        let mut problem = None;
        for entry in entries::<K>(&bytes) {
            match entry {
                Ok(entry) => visit(entry)?,
                Err(unusable) => _ = problem.get_or_insert(unusable),
            }
        }
        if let Some(problem) = problem {
            try_push(&mut troubles, Trouble::Unusable(path, problem))?;
        }
    }
    Ok(troubles)
}

fn open_all<K: Kind>(folder: &Path) -> io::Result<Vec<(PathBuf, io::Result<File>)>> {
    let current = || FileRange::all_in::<K>(folder).map(|(current, _)| current);
    let mut files = Vec::new();
    for _ in 0..10 {
        let listed = match current() {
            Ok(listed) => listed,
            Err(error) if is_shortage(&error) => return Err(error),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) => return Ok(vec![(folder.into(), Err(error))]),
        };
        files = listed
            .iter()
            .map(|file_range| file_range.path::<K>(folder))
            .map(|path| (path.clone(), File::open(path)))
            .collect();
        // A listing made during a merge can miss both the old files and the new one, so repeat until two listings
        // agree.
        if current().is_ok_and(|again| again == listed) {
            break;
        }
    }
    Ok(files)
}
