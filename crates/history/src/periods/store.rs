//! Writes periods, and keeps their files within the size limit at every moment.
//!
//! There are four levels. Level 0 has the periods as they were recorded, and the others have periods of a minute, ten
//! minutes and an hour. Each level has a share of the space. A level that has outgrown its share merges its
//! oldest segment into the next level. The last level may use what the others leave, and then deletes its oldest segment.
//!
//! Levels 1 to 3 have a budget of bytes for each hour that they cover, and summarise periods to fit it. So each of
//! them covers about its `retention`, however many statements there are.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::encoder::Encoder;
use super::file_names::{INDEX, SegmentName, UNFINISHED};
use super::index::Index;
use super::segment::{Period, Segment};
use super::unfinished::{self, Unfinished};
use crate::format::envelope::HEADER_BYTES;
use crate::summaries::merging::merge;
use crate::summaries::sums::Sums;
use crate::support::files::{length, remove, replace, temporary};
use crate::support::memory::{is_shortage, try_collect};
use crate::support::time::Span;

const MINUTE: i64 = 60_000_000;
const HOUR: i64 = 60 * MINUTE;

struct Level {
    period: i64,
    share_in_percent: u64,
    /// How much time the level should cover. Level 0 has no such target, and keeps as much detail as it can.
    retention: Option<i64>,
}

const LEVELS: [Level; 4] = [
    Level { period: 1, share_in_percent: 20, retention: None },
    Level { period: MINUTE, share_in_percent: 25, retention: Some(2 * HOUR) },
    Level { period: 10 * MINUTE, share_in_percent: 30, retention: Some(24 * HOUR) },
    Level { period: HOUR, share_in_percent: 25, retention: Some(7 * 24 * HOUR) },
];

#[derive(Default)]
struct OpenSegment {
    /// `None` until the first record is written.
    files: Option<(SegmentName, [File; 2])>,
    encoder: Encoder,
    bytes: u64,
    /// The time that its periods cover.
    micros: u64,
}

impl OpenSegment {
    fn name(&self) -> Option<SegmentName> {
        self.files.as_ref().map(|&(name, _)| name)
    }
}

pub struct Store {
    folder: PathBuf,
    /// The size limit in bytes. If the files are larger, the next [`Self::tidy`] shrinks them.
    pub limit: u64,
    /// An upper bound on the size of the files.
    used: u64,
    open: [OpenSegment; LEVELS.len()],
    /// For each level, the number of the last period written to it or to a coarser level.
    last_period: [u64; LEVELS.len()],
    index: Index,
    /// `Some` while the unfinished period's file can be appended to.
    unfinished: Option<Unfinished>,
    recovered_end: Option<i64>,
    has_been_short_of_memory: bool,
}

impl Store {
    /// Continues after the periods that the folder already holds. New periods go to new segments.
    pub fn open(folder: &Path, limit: u64) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        [UNFINISHED, INDEX].iter().try_for_each(|name| remove(&temporary(&folder.join(name))))?;
        let names = SegmentName::all_in(folder)?;
        let (mut last_period, mut so_far) = ([0; LEVELS.len()], 0);
        for level in (0..LEVELS.len()).rev() {
            if let Some(&newest) = names.iter().rfind(|name| name.level.0 == level) {
                so_far = last_number(folder, newest)?.max(so_far);
            }
            last_period[level] = so_far;
        }
        let (index, open) = (Index::read(folder), Default::default());
        let mut store = Self {
            folder: folder.into(),
            limit,
            used: 0,
            open,
            last_period,
            index,
            unfinished: None,
            recovered_end: None,
            has_been_short_of_memory: false,
        };
        store.measure()?;
        Ok(store)
    }

    /// Ends the period that the previous writer left unfinished. Call it before writing any other period.
    pub fn recover(&mut self) -> io::Result<()> {
        let bytes = unfinished::read(&self.folder)?;
        let segment = unfinished::decode(&bytes)?;
        // A crash can come between writing a period and removing this file.
        if let Some(period) = segment.periods.first().filter(|period| period.span.first > self.last_period[0])
        {
            self.recovered_end = Some(period.span.end);
            self.write(0, period.span, sum(&segment, &segment.periods, self.segment_limit())?)?;
        }
        remove(&self.folder.join(UNFINISHED))
    }

    /// Writes a finished period. After an error the period may be lost, but the store can still be used.
    pub fn append(&mut self, start: i64, end: i64, sums: Sums) -> io::Result<()> {
        self.unfinished = None;
        // If the open segment is gone, someone has emptied the folder. Fail, because the rest of this state is stale
        // too.
        if let Some(name) = self.open[0].name() {
            name.paths(&self.folder)[0].metadata()?;
        }
        let written = self.write(0, self.next_span(start, end), sums);
        written.and(remove(&self.folder.join(UNFINISHED)))?;
        let is_tidy = self.open[0].files.is_some() && self.has_headroom();
        if is_tidy { Ok(()) } else { self.tidy() }
    }

    /// Whether a period that was written or merged since the last call lost statements for want of memory.
    pub fn take_memory_shortage(&mut self) -> bool {
        std::mem::take(&mut self.has_been_short_of_memory)
    }

    /// Replaces the unfinished period's file. `sums` and `rest` together must be everything since the period began.
    pub fn publish_unfinished(
        &mut self,
        start: i64,
        end: i64,
        sums: &mut Sums,
        rest: &mut Sums,
    ) -> io::Result<()> {
        self.unfinished = None;
        let encode = |sums: &mut Sums, rest: &mut Sums| {
            let (mut file, mut record) =
                Unfinished::begin(self.next_span(start, end), sums, self.segment_limit())?;
            let second = file.extend_within(self.next_span(end, end), rest, self.segment_limit() / 2)?;
            record.try_reserve(second.len())?;
            record.extend(second);
            io::Result::Ok((file, record))
        };
        let (file, record) = encode(sums, rest).or_else(|_| {
            sums.keep_only_totals();
            rest.keep_only_totals();
            encode(sums, rest)
        })?;
        self.replace(UNFINISHED, &record)?;
        self.unfinished = Some(file);
        Ok(())
    }

    /// Whether [`Self::publish_unfinished`] had to leave out rows, which later parts do not make up for.
    pub fn has_summarised_unfinished(&self) -> bool {
        self.unfinished.as_ref().is_some_and(Unfinished::has_summarised)
    }

    /// Adds a part to that period. False if it has not, for whatever reason: [`Self::publish_unfinished`] must then come next.
    pub fn extend_unfinished(&mut self, start: i64, end: i64, part: &Sums) -> bool {
        self.unfinished =
            self.unfinished.take().filter(|file| file.can_go_on_from(start)).and_then(|mut file| {
                let record = file.extend(self.next_span(start, end), part).ok()?;
                (file.bytes() <= 2 * self.segment_limit()).then_some(())?;
                self.reserve(record.len() as u64, None).ok()?;
                unfinished::append(&self.folder, &record).ok().map(|()| file)
            });
        self.unfinished.is_some()
    }

    /// Merges or drops old periods until there is room for the next ones, and brings the index up to date.
    pub fn tidy(&mut self) -> io::Result<()> {
        let names = loop {
            let (names, by_level) = self.measure()?;
            let is_due = |&name: &SegmentName| {
                let level = level_of(name);
                !self.has_headroom() || level + 1 < LEVELS.len() && by_level[level] > self.share(level)
            };
            match most_in_excess(names.iter().copied().filter(is_due), by_level) {
                Some(oldest) => self.merge_or_drop(oldest)?,
                None => break names,
            }
        };
        let growing = self.open[0].name();
        let index =
            self.index.updated(&self.folder, names.into_iter().filter(|&name| Some(name) != growing))?;
        if index != self.index {
            self.replace(INDEX, &index.encode()?)?;
            self.index = index;
        }
        Ok(())
    }

    /// When the previous writer's last period ended, as of the last [`Self::tidy`].
    pub(crate) fn end_of_earlier(&self) -> Option<i64> {
        self.recovered_end.or_else(|| self.index.end())
    }

    /// Whether there is free space for the unfinished period and its replacement, or for a merged segment.
    pub(crate) fn has_headroom(&self) -> bool {
        self.used + self.headroom() <= self.limit
    }

    fn headroom(&self) -> u64 {
        (4 * self.segment_limit()).max(16 << 10)
    }

    fn share(&self, level: usize) -> u64 {
        self.limit.saturating_sub(self.headroom()) / 100 * LEVELS[level].share_in_percent
    }

    /// Updates `used` from the files' sizes. Returns the segments, and the bytes of each level.
    fn measure(&mut self) -> io::Result<(Vec<SegmentName>, [u64; LEVELS.len()])> {
        let (names, mut by_level) = (SegmentName::all_in(&self.folder)?, [0; LEVELS.len()]);
        for &name in &names {
            by_level[level_of(name)] += name.paths(&self.folder).iter().map(|path| length(path)).sum::<u64>();
        }
        let others = [UNFINISHED, INDEX].map(|name| length(&self.folder.join(name)));
        self.used = by_level.iter().chain(&others).sum();
        Ok((names, by_level))
    }

    /// Makes room for `bytes` before a write. If `tidy` left too little, old segments other than `spared` are deleted
    /// without merging.
    fn reserve(&mut self, bytes: u64, spared: Option<SegmentName>) -> io::Result<()> {
        let too_large = || io::Error::other("a period is larger than its limit on size");
        if bytes > self.limit {
            return Err(too_large());
        }
        while self.used + bytes > self.limit {
            let (names, by_level) = self.measure()?;
            // If the limit was lowered below the current size, leave it to `tidy`, which merges and so loses nothing.
            if self.used + bytes <= self.limit || self.used > self.limit {
                break;
            }
            let oldest = most_in_excess(names.into_iter().filter(|&name| Some(name) != spared), by_level);
            self.drop_segment(oldest.ok_or_else(too_large)?)?;
        }
        self.used += bytes;
        Ok(())
    }

    fn drop_segment(&mut self, name: SegmentName) -> io::Result<()> {
        self.open
            .iter_mut()
            .filter(|open| open.name() == Some(name))
            .for_each(|open| *open = Default::default());
        name.remove(&self.folder)
    }

    fn replace(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.reserve(bytes.len() as u64, None)?;
        replace(&self.folder.join(name), bytes)
    }

    fn merge_or_drop(&mut self, name: SegmentName) -> io::Result<()> {
        let (level, folder) = (level_of(name) + 1, self.folder.clone());
        let merged = match level < LEVELS.len() {
            true => name.read(&folder, |segment| self.merge(&segment, level)),
            false => Ok(()),
        };
        // After a lack of memory, keep the segment and try again later. After any other error, such as a full disk,
        // delete it.
        if !merged.as_ref().is_err_and(is_shortage) {
            self.drop_segment(name)?;
        }
        merged
    }

    fn merge(&mut self, segment: &Segment, level: usize) -> io::Result<()> {
        // A crash can come between merging a segment and deleting it.
        let done = segment.periods.partition_point(|period| period.span.first <= self.last_period[level]);
        let window = |span: Span| span.start.midpoint(span.end).div_euclid(LEVELS[level].period);
        // Only adjacent periods are merged, so that a gap in history stays visible.
        for group in segment.periods[done..]
            .chunk_by(|one, next| one.span.end == next.span.start && window(one.span) == window(next.span))
        {
            let (first, last) = (group[0].span, group[group.len() - 1].span);
            let budget = self.budget(level, &self.open[level], last.end.abs_diff(first.start));
            self.write(
                level,
                Span { last: last.last, end: last.end, ..first },
                sum(segment, group, budget)?,
            )?;
        }
        self.open[level].files.iter().flat_map(|(_, files)| files).try_for_each(File::sync_data)
    }

    fn write(&mut self, level: usize, span: Span, mut sums: Sums) -> io::Result<()> {
        let mut open = std::mem::take(&mut self.open[level]);
        let budget = self.budget(level, &open, span.end.abs_diff(span.start));
        open.micros = open.micros.saturating_add(span.end.abs_diff(span.start));
        // If there is no memory to encode the statements, write only the totals by wait event.
        let records = open.encoder.encode(span, &mut sums, budget).or_else(|_| {
            open = OpenSegment::default();
            sums.keep_only_totals();
            open.encoder.encode(span, &mut sums, budget)
        })?;
        self.has_been_short_of_memory |= sums.has_been_short_of_memory;
        let bytes = records.iter().map(|record| record.len() as u64).sum();
        self.reserve(bytes, open.name())?;
        self.last_period[level] = span.last;
        let name = SegmentName { level: Reverse(level), first: span.first };
        let (name, mut files) = open.files.take().map_or_else(|| self.create(name), Ok)?;
        for (file, record) in files.iter_mut().zip(records) {
            let length = file.metadata()?.len();
            file.write_all(&record).inspect_err(|_| _ = file.set_len(length))?;
        }
        open.bytes += bytes;
        // Only periods of one segment are merged, so it should end where a period of the next level does.
        let is_at_boundary = LEVELS.get(level + 1).is_none_or(|next| span.end.rem_euclid(next.period) == 0);
        if open.bytes >= self.segment_limit() * if is_at_boundary { 1 } else { 3 } / 2 {
            return files.iter().try_for_each(File::sync_data);
        }
        self.open[level] = OpenSegment { files: Some((name, files)), ..open };
        Ok(())
    }

    /// The byte budget of the next record of `open`, which is for a period of `micros`.
    fn budget(&self, level: usize, open: &OpenSegment, micros: u64) -> u64 {
        let Some(retention) = LEVELS[level].retention else { return self.segment_limit() };
        // A segment starts with an eighth of its limit, for its first definitions, and gains budget with the time that
        // it covers. Only 75% of the share is given out by time. The rest pays for what segments start with.
        let earned =
            |micros: u64| (0.75 * self.share(level) as f64 * micros as f64 / retention as f64) as u64;
        let allowed = (self.segment_limit() / 8).saturating_add(earned(open.micros.saturating_add(micros)));
        // Sizes are only estimated. What earlier records took too much is made up for gradually.
        allowed.saturating_sub(open.bytes).max(earned(micros) / 3 * 2).min(self.segment_limit())
    }

    fn create(&self, name: SegmentName) -> io::Result<(SegmentName, [File; 2])> {
        // Remove the empty segments that failed writes to a full disk left behind.
        for empty in SegmentName::all_in(&self.folder)? {
            if empty.paths(&self.folder)[0].metadata().is_ok_and(|file| file.len() == 0) {
                empty.remove(&self.folder)?;
            }
        }
        let [periods, keys] =
            name.paths(&self.folder).map(|path| File::options().append(true).create_new(true).open(path));
        Ok((name, [periods?, keys?]))
    }

    fn next_span(&self, start: i64, end: i64) -> Span {
        Span { first: self.last_period[0] + 1, last: self.last_period[0] + 1, start, end }
    }

    /// About the size at which a segment is closed. It bounds a reader's memory, because a reader holds one segment
    /// at a time.
    fn segment_limit(&self) -> u64 {
        (self.limit / 32).min(4 << 20)
    }
}

fn sum(segment: &Segment, periods: &[Period], budget: u64) -> io::Result<Sums> {
    merge(&try_collect(periods.iter().flat_map(|period| &period.parts))?, &segment.items, budget)
}

/// The oldest segment of the level that is furthest over its share.
fn most_in_excess(
    names: impl Iterator<Item = SegmentName>,
    by_level: [u64; LEVELS.len()],
) -> Option<SegmentName> {
    names
        .min_by_key(|&name| Reverse(by_level[level_of(name)] * 100 / LEVELS[level_of(name)].share_in_percent))
}

fn level_of(name: SegmentName) -> usize {
    name.level.0.min(LEVELS.len() - 1)
}

fn last_number(folder: &Path, name: SegmentName) -> io::Result<u64> {
    match name.read(folder, |segment| Ok(segment.periods.last().map(|period| period.span.last))) {
        Ok(last) => Ok(last.unwrap_or(name.first)),
        // The segment may become readable again, so skip every period number that a file of its size could hold.
        Err(_) if name.level.0 == 0 => Ok(name.first + length(&name.paths(folder)[0]) / HEADER_BYTES as u64),
        Err(error) if is_shortage(&error) => Err(error),
        Err(_) => Ok(name.first),
    }
}
