//! Reads the segments oldest first, without locks, while the writer appends, merges and deletes.
//!
//! Periods move only from a finer level to a coarser one, oldest first, and are written there before their old segment
//! is deleted. So a reader sees each period exactly once if it goes from coarse to fine, and skips the period numbers
//! that it has already seen. If a file disappears meanwhile, the reader lists the folder again.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::file_names::SegmentName;
use super::index::Index;
use super::segment::Segment;
use super::unfinished;
use crate::format::envelope::Unusable;
use crate::format::trouble::Trouble;
use crate::support::memory::{is_shortage, try_collect, try_push};
use crate::support::time::Window;

/// Calls `visit` with each segment that has periods in `window`, after removing its other periods and those already
/// seen. Returns the files that could not be read. The only error of its own is a lack of memory.
pub fn segments(
    folder: &Path,
    window: Window,
    mut visit: impl FnMut(&Segment) -> io::Result<()>,
) -> io::Result<Vec<Trouble>> {
    let (mut troubles, mut last) = (Vec::new(), 0);
    let mut deliver = |mut segment: Segment| {
        segment.periods.retain(|period| period.span.first > last);
        last = segment.periods.last().map_or(last, |period| period.span.last);
        segment.periods.retain(|period| window.overlaps(period.span));
        if !segment.periods.is_empty() {
            visit(&segment)?;
        }
        Ok(segment.problem)
    };
    let latest = unfinished::read(folder)?;
    'listing: for attempts_left in (0..10).rev() {
        troubles.clear();
        let names = match list_twice(folder) {
            Ok(names) => names,
            Err(error) if is_shortage(&error) => return Err(error),
            Err(error) if error.kind() == io::ErrorKind::NotFound => break,
            Err(error) => {
                troubles.push(Trouble::Unreadable(folder.into(), error));
                break;
            }
        };
        let index = Index::read(folder);
        for name in names.into_iter().filter(|&name| !index.excludes(folder, name, window)) {
            let [path, _] = name.paths(folder);
            match read_with_retry(name, folder, &mut deliver) {
                Ok(None) => {}
                Ok(Some(problem)) => try_push(&mut troubles, Trouble::Unusable(path, problem))?,
                Err(error) if is_shortage(&error) => return Err(error),
                Err(error) if error.kind() == io::ErrorKind::NotFound && attempts_left > 0 => {
                    continue 'listing;
                }
                Err(error) => try_push(&mut troubles, Trouble::Unreadable(path, error))?,
            }
        }
        break;
    }
    deliver(unfinished::decode(&latest)?)?;
    Ok(troubles)
}

/// A listing made during a merge can miss both the old file and the new one. A second listing has the new one.
fn list_twice(folder: &Path) -> io::Result<Vec<SegmentName>> {
    let mut names =
        try_collect(SegmentName::all_in(folder)?.into_iter().chain(SegmentName::all_in(folder)?))?;
    names.sort_unstable();
    names.dedup();
    Ok(names)
}

/// A record that is being appended looks damaged for a moment, so a damaged segment is read once more after a pause.
fn read_with_retry<T>(
    name: SegmentName,
    folder: &Path,
    mut receive: impl FnMut(Segment) -> io::Result<T>,
) -> io::Result<T> {
    let settled = name.read(folder, |segment| {
        (segment.problem != Some(Unusable::Damaged)).then(|| receive(segment)).transpose()
    })?;
    if let Some(received) = settled {
        return Ok(received);
    }
    std::thread::sleep(Duration::from_millis(20));
    name.read(folder, receive)
}
