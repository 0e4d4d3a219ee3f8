//! The history's folder, read oldest first while its writer appends, merges and deletes.
//!
//! Periods only ever move to a coarser level, in order, and arrive there before they are
//! deleted. So a reader that goes from coarse to fine, and skips numbers that it has had,
//! gets each once. When a file has gone, it lists the folder again.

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

/// Calls `visit` with each segment that has periods in `window`, cut down to those that it alone is to show.
/// It fails only for want of memory, as `visit` may.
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
            match read_settled(name, folder, &mut deliver) {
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

/// A listing can miss both a file that goes and one that comes. The second has the latter.
fn list_twice(folder: &Path) -> io::Result<Vec<SegmentName>> {
    let mut names =
        try_collect(SegmentName::all_in(folder)?.into_iter().chain(SegmentName::all_in(folder)?))?;
    names.sort_unstable();
    names.dedup();
    Ok(names)
}

/// A record that is being appended looks like a torn one, for a moment.
fn read_settled<T>(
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
