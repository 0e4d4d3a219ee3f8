//! A journal's files, and reading them while its writer appends and merges.
//!
//! A file is named by a range of numbers. Merging makes one whose range covers those that it replaces, and
//! only then removes them. So a reader leaves out each file that another covers, and opens the rest at once.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::format::envelope::{self, Format, Unusable};
use crate::format::trouble::Trouble;
use crate::support::files::list;
use crate::support::memory::{is_shortage, try_push};

/// A kind of journal.
pub trait Kind: Format {
    const STEM: &str;
    /// It may take one of so many parts of history's size.
    const PARTS: u64;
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
    /// With its envelope.
    pub whole: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Numbers {
    pub first: u64,
    pub last: u64,
}

impl Numbers {
    pub fn path<K: Kind>(self, folder: &Path) -> PathBuf {
        folder.join(format!("{}-{:08}-{:08}.journal", K::STEM, self.first, self.last))
    }

    /// Those that count, oldest first, and those that they cover.
    pub fn all_in<K: Kind>(folder: &Path) -> io::Result<(Vec<Self>, Vec<Self>)> {
        let mut all = list(folder, |name| {
            let (first, last) =
                name.strip_suffix(".journal")?.strip_prefix(K::STEM)?.get(1..)?.split_once('-')?;
            Some(Self { first: first.parse().ok()?, last: last.parse().ok()? })
                .filter(|parsed| parsed.path::<K>(folder).ends_with(name))
        })?;
        all.sort_unstable_by_key(|numbers| (numbers.first, u64::MAX - numbers.last));
        let mut reached = 0;
        Ok(all.into_iter().partition(|numbers| {
            let counts = numbers.last > reached;
            reached = reached.max(numbers.last);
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

/// Visits every record, in the order of their writing. It fails only for want of memory, as `visit` may.
pub fn read<K: Kind>(
    folder: &Path,
    mut visit: impl FnMut(Entry) -> io::Result<()>,
) -> io::Result<Vec<Trouble>> {
    let (mut troubles, mut bytes) = (Vec::new(), Vec::new());
    for (path, file) in open_all::<K>(folder)? {
        match file.and_then(|file| read_settled::<K>(file, &mut bytes)) {
            Ok(None) => {}
            Ok(Some(problem)) => try_push(&mut troubles, Trouble::Unusable(path, problem))?,
            Err(error) if is_shortage(&error) => return Err(error),
            Err(error) => {
                try_push(&mut troubles, Trouble::Unreadable(path, error))?;
                continue;
            }
        }
        entries::<K>(&bytes).flatten().try_for_each(&mut visit)?;
    }
    Ok(troubles)
}

fn open_all<K: Kind>(folder: &Path) -> io::Result<Vec<(PathBuf, io::Result<File>)>> {
    let current = || Numbers::all_in::<K>(folder).map(|(current, _)| current);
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
            .map(|numbers| numbers.path::<K>(folder))
            .map(|path| (path.clone(), File::open(path)))
            .collect();
        // A listing can miss both a file that goes and one that comes.
        if current().is_ok_and(|again| again == listed) {
            break;
        }
    }
    Ok(files)
}

/// A record that is being appended looks like a torn one, for a moment.
fn read_settled<K: Kind>(mut file: File, bytes: &mut Vec<u8>) -> io::Result<Option<Unusable>> {
    let mut read = || {
        bytes.clear();
        file.rewind()?;
        file.read_to_end(bytes)?;
        Ok(entries::<K>(bytes).find_map(Result::err))
    };
    match read() {
        Ok(Some(Unusable::Damaged)) => std::thread::sleep(Duration::from_millis(20)),
        settled => return settled,
    }
    read()
}
