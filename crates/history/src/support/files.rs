//! Listing, removing and replacing files.

use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::RawDir;

use super::memory::try_push;

/// Calls `parse` with the name of each file in `folder`, and collects the results that are `Some`.
pub fn list<T>(folder: &Path, parse: impl Fn(&str) -> Option<T>) -> io::Result<Vec<T>> {
    // `read_dir` would allocate its buffer with libc's `malloc`, which the extension's emergency reserve does not
    // cover.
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

/// The file's size in bytes, or 0 if it does not exist.
pub fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

pub fn temporary(path: &Path) -> PathBuf {
    path.with_added_extension("tmp")
}

/// Replaces a file atomically, so readers see the old contents or the new. It does not sync, so a power failure may
/// lose both.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let temporary = temporary(path);
    fs::write(&temporary, bytes)
        .and_then(|()| fs::rename(&temporary, path))
        .inspect_err(|_| _ = remove(&temporary))
}
