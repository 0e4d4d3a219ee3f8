//! Reads the segments oldest first, without locks, while the writer appends, merges and deletes.
//!
//! Periods move only from a finer level to a coarser one, oldest first, and are written there before their old segment
//! is deleted. So a reader sees each period exactly once if it goes from coarse to fine, and skips the period numbers
//! that it has already seen. If a file disappears meanwhile, the reader lists the folder again. Only a reader that
//! stalls for two merges can find a period of which it has seen a part. It must skip that one, and says so.

use std::cell::Cell;
use std::io;
use std::path::Path;

use super::file_names::SegmentName;
use super::index::Index;
use super::segment::{Period, Segment};
use super::unfinished;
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
    let (mut troubles, last, mut is_overtaken) = (Vec::new(), Cell::new(0), false);
    let mut deliver = |mut segment: Segment| {
        is_overtaken |= segment.periods.iter().any(|&Period { span, .. }| {
            (span.first..span.last).contains(&last.get()) && window.overlaps(span)
        });
        segment.periods.retain(|period| period.span.first > last.get());
        last.set(segment.periods.last().map_or(last.get(), |period| period.span.last));
        segment.periods.retain(|period| window.overlaps(period.span));
        if !segment.periods.is_empty() {
            visit(&segment)?;
        }
        Ok(segment.problem)
    };
    let latest = unfinished::read(folder)?;
    let mut fruitless_listings = 0;
    'listing: loop {
        let last_before = last.get();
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
            match name.read(folder, &mut deliver) {
                Ok(None) => {}
                Ok(Some(problem)) => try_push(&mut troubles, Trouble::Unusable(path, problem))?,
                Err(error) if is_shortage(&error) => return Err(error),
                Err(error) if error.kind() == io::ErrorKind::NotFound && fruitless_listings < 10 => {
                    fruitless_listings += u32::from(last.get() == last_before);
                    continue 'listing;
                }
                Err(error) => try_push(&mut troubles, Trouble::Unreadable(path, error))?,
            }
        }
        break;
    }
    deliver(unfinished::decode(&latest)?)?;
    if is_overtaken {
        try_push(&mut troubles, Trouble::Overtaken)?;
    }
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
