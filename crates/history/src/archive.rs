//! Writes everything in history's folder, and keeps the folder within one size limit.
//!
//! Each journal is guaranteed a fixed share of the limit. Periods may use all the space that the journals are not
//! using, and give it back when a journal grows.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::format::encoding::{encoded, put};
use crate::format::envelope;
use crate::journals::death::Death;
use crate::journals::events::{Event, Mark, Slow, events};
use crate::journals::hold_ups::HoldUp;
use crate::journals::in_progress::{Lasting, in_progress};
use crate::journals::lock_waits::LockWait;
use crate::journals::names::ObjectName;
use crate::journals::reader::{Heading, Kind};
use crate::journals::writer::Journal;
use crate::model::items::Items;
use crate::model::key::{Column, Columns, Key};
use crate::model::row::{Subject, WITH_TEXTS, text_keys};
use crate::model::text_key::TextKey;
use crate::periods::reader::segments;
use crate::periods::segment::Segment;
use crate::periods::store::Store;
use crate::summaries::sums::Sums;
use crate::summaries::table::Table;
use crate::support::files::{remove, replace, temporary};
use crate::support::memory::try_collect;
use crate::support::time::Window;
use crate::texts::buffer::SentText;
use crate::texts::missing::MissingTexts;
use crate::texts::reader::later_ids;
use crate::texts::records::{OfPlans, OfStatements};
use crate::texts::writer::{Shortfall, TextWriter};

/// Buffered texts expire at the end of each period, and this often during a long one.
const BUFFER_MICROS: u64 = 60_000_000;

pub struct Archive {
    folder: PathBuf,
    /// A lock on the folder, in case another server is configured to write to it too.
    _lock: File,
    limit: u64,
    periods: Store,
    texts: TextWriter<OfStatements>,
    plans: TextWriter<OfPlans>,
    slow: Journal<Slow>,
    marks: Journal<Mark>,
    locks: Journal<LockWait>,
    hold_ups: Journal<HoldUp>,
    names: Journal<ObjectName>,
    /// The size of each file that lists events in progress.
    in_progress_bytes: BTreeMap<&'static str, u64>,
    /// Since buffered texts last expired: when texts were first asked for, and the bytes of those that were written.
    recent_since: Option<i64>,
    recent_text_bytes: u64,
}

/// Selects the journal for events of type `E`.
pub trait Keeps<E> {
    fn journal(&mut self) -> &mut Journal<E>;
}

macro_rules! keeps {
    ($($journal:ident: $event:ty),*) => {$(
        impl Keeps<$event> for Archive {
            fn journal(&mut self) -> &mut Journal<$event> {
                &mut self.$journal
            }
        }
    )*};
}

keeps!(slow: Slow, marks: Mark, locks: LockWait, hold_ups: HoldUp, names: ObjectName);

impl Archive {
    /// Opens or creates the folder. Events that the previous writer left in progress are logged as over.
    pub fn open(folder: &Path, limit: u64) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let lock = File::open(folder)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(io::Error::other("another server writes there"));
        }
        let mut archive = Self {
            folder: folder.into(),
            _lock: lock,
            limit,
            periods: Store::open(folder, limit)?,
            texts: TextWriter::open(folder)?,
            plans: TextWriter::open(folder)?,
            slow: Journal::open(folder, |_| Ok(()))?,
            marks: Journal::open(folder, |_| Ok(()))?,
            locks: Journal::open(folder, |_| Ok(()))?,
            hold_ups: Journal::open(folder, |_| Ok(()))?,
            names: Journal::open(folder, |_| Ok(()))?,
            in_progress_bytes: BTreeMap::new(),
            recent_since: None,
            recent_text_bytes: 0,
        };
        archive.set_limit(limit);
        archive.log_interrupted::<LockWait>()?;
        archive.log_interrupted::<HoldUp>()?;
        Ok(archive)
    }

    fn log_interrupted<E: Lasting>(&mut self) -> io::Result<()>
    where
        Self: Keeps<E>,
    {
        let (left, path) = (in_progress::<E>(&self.folder)?, self.folder.join(E::FILE));
        [temporary(&path), path].iter().try_for_each(|path| remove(path))?;
        left.into_iter().try_for_each(|event| self.log(&event.interrupted()).map(drop))
    }

    /// Sets the size limit in bytes. If the folder is larger, the next [`Self::tidy`] shrinks it.
    pub fn set_limit(&mut self, limit: u64) {
        self.limit = limit;
        self.texts.journal.set_limit(limit);
        self.plans.journal.set_limit(limit);
        self.slow.set_limit(limit);
        self.marks.set_limit(limit);
        self.locks.set_limit(limit);
        self.hold_ups.set_limit(limit);
        self.names.set_limit(limit);
        self.periods.limit = limit.saturating_sub(self.journals_bytes());
    }

    /// Shrinks the folder to its limit. Returns the number of records that each journal dropped.
    pub fn tidy(&mut self) -> io::Result<[(&'static str, u64); 7]> {
        let dropped = [
            (Slow::PLURAL, self.slow.make_room(0)?),
            (Mark::PLURAL, self.marks.make_room(0)?),
            (LockWait::PLURAL, self.locks.make_room(0)?),
            (HoldUp::PLURAL, self.hold_ups.make_room(0)?),
            (ObjectName::PLURAL, self.names.make_room(0)?),
            ("texts", if self.texts.has_room(0) { 0 } else { self.drop_texts()? }),
            ("plans", if self.plans.has_room(0) { 0 } else { self.drop_plans()? }),
        ];
        self.periods().tidy().map(|()| dropped)
    }

    pub fn periods(&mut self) -> &mut Store {
        self.set_limit(self.limit);
        &mut self.periods
    }

    /// The latest time in the files of the previous writer. After a crash, this is about when it happened.
    pub fn last_sign_of_life(&mut self) -> io::Result<Option<i64>> {
        self.tidy()?;
        Ok([
            self.periods.end_of_earlier(),
            self.slow.last_time(),
            self.marks.last_time(),
            self.locks.last_time(),
        ]
        .into_iter()
        .flatten()
        .max())
    }

    /// Appends an event to its journal. Returns how many events were dropped for lack of space, which may include this
    /// one.
    pub fn log<E: Event>(&mut self, event: &E) -> io::Result<u64>
    where
        Self: Keeps<E>,
    {
        let record = record(event)?;
        if record.len() as u64 > self.journal().file_limit() {
            return Ok(1);
        }
        let space_needed = space_needed(self.journal(), record.len());
        self.reserve_for_journals(space_needed)?;
        let dropped = self.journal().make_room(record.len() as u64)?;
        self.journal().append(&record).map(|()| dropped)
    }

    /// Like [`Self::log`]. If a crash's mark is too large for a very small history, it is logged without its
    /// statement's text.
    pub fn log_mark(&mut self, mark: &Mark) -> io::Result<u64> {
        let mut mark = mark.clone();
        if record(&mark)?.len() as u64 > self.marks.file_limit() {
            mark.death.iter_mut().for_each(Death::forget_text);
        }
        self.log(&mark)
    }

    /// Replaces the list of those events that are in progress. If they do not all fit, the first ones are kept.
    pub fn set_in_progress<E: Lasting>(&mut self, events: &[E]) -> io::Result<()>
    where
        Self: Keeps<E>,
    {
        let (mut records, path) = (Vec::new(), self.folder.join(E::FILE));
        for event in events {
            let record = record(event)?;
            if (records.len() + record.len()) as u64 > self.journal().file_limit() {
                break;
            }
            records.try_reserve(record.len())?;
            records.extend(record);
        }
        self.reserve_for_journals(records.len() as u64)?;
        if records.is_empty() { remove(&path) } else { replace(&path, &records) }?;
        self.in_progress_bytes.insert(E::FILE, records.len() as u64);
        Ok(())
    }

    /// Buffers a text in memory until history refers to it. Returns false if sessions must send their texts again.
    pub fn offer_text(&mut self, text: SentText) -> bool {
        self.texts.offer(text)
    }

    /// The query key of a statement, if its text has been offered.
    pub fn query_of(&self, id: u64, dbid: u32, userid: u32) -> Option<u64> {
        self.texts.query_of(id, dbid, userid)
    }

    /// As [`Self::offer_text`], for the text of a plan under the hash of its shape.
    pub fn offer_plan(&mut self, text: SentText) -> bool {
        self.plans.offer(text)
    }

    /// The id of the plan that has that shape, if its text has been offered.
    pub fn plan_of(&self, shape: u64, dbid: u32, userid: u32) -> Option<u64> {
        self.plans.query_of(shape, dbid, userid)
    }

    /// Writes the texts of plans. Their rows must have been written, because those say which texts to drop if there is no room.
    pub fn keep_plans(&mut self, at: i64, keys: &[TextKey]) -> io::Result<Shortfall> {
        self.write_texts(|it| &mut it.plans, Self::drop_plans, at, keys, &[]).map(|(shortfall, _)| shortfall)
    }

    /// Drops the buffered texts that arrived before the previous call. Call it when a period ends.
    pub fn expire_texts(&mut self) {
        self.texts.expire_buffer();
        self.plans.expire_buffer();
        (self.recent_since, self.recent_text_bytes) = (None, 0);
    }

    /// Whether an eighth of the journal of texts has been written lately. The caller should then put off less
    /// important texts until the period ends, because making room for texts reads all of history.
    pub fn has_flood_of_texts(&self) -> bool {
        self.recent_text_bytes > self.texts.journal.capacity() / 8
    }

    pub fn missing_texts(&self, all: &[&Sums]) -> io::Result<MissingTexts> {
        MissingTexts::find(all, &self.texts, &self.plans)
    }

    /// Writes the texts of `keys`, which are in order of falling importance. Each of `later_ids` is the temporary id of an
    /// execution and the query id that it later got, and is written too.
    pub fn keep_texts(
        &mut self,
        at: i64,
        keys: &[TextKey],
        later_ids: &[(u64, u64)],
    ) -> io::Result<Shortfall> {
        if at.abs_diff(*self.recent_since.get_or_insert(at)) >= BUFFER_MICROS {
            self.expire_texts();
        }
        let named = later_ids.iter().map(|&(_, queryid)| TextKey::of_anyone(queryid, 0, 0));
        let keys = &try_collect(named.chain(keys.iter().copied()))?;
        let (shortfall, bytes) =
            self.write_texts(|it| &mut it.texts, Self::drop_texts, at, keys, later_ids)?;
        self.recent_text_bytes += bytes;
        Ok(shortfall)
    }

    /// Also returns how many bytes it has written.
    fn write_texts<K: Kind>(
        &mut self,
        writer: fn(&mut Self) -> &mut TextWriter<K>,
        make_room: fn(&mut Self) -> io::Result<u64>,
        at: i64,
        keys: &[TextKey],
        later_ids: &[(u64, u64)],
    ) -> io::Result<(Shortfall, u64)> {
        let reserve = |archive: &mut Self, bytes| {
            let bytes = space_needed(&writer(archive).journal, bytes);
            archive.reserve_for_journals(bytes)
        };
        let (mut records, mut shortfall) = writer(self).records(at, keys, later_ids)?;
        if records.is_empty() {
            return Ok((shortfall, 0));
        }
        reserve(self, records.len())?;
        if !writer(self).has_room(records.len() as u64) {
            let dropped = make_room(self)?;
            (records, shortfall) = writer(self).records(at, keys, later_ids)?;
            shortfall.dropped += dropped;
            reserve(self, records.len())?;
        }
        writer(self).append(&records).map(|()| (shortfall, records.len() as u64))
    }

    /// Writes the other ids that sessions have sent for stored texts. Returns how many texts were dropped for them.
    pub fn keep_further_ids(&mut self, at: i64) -> io::Result<u64> {
        self.keep_texts(at, &self.texts.further_ids()?, &[]).map(|shortfall| shortfall.dropped)
    }

    /// Frees space in the journal of texts. A text's weight is the time of all rows and events that refer to it.
    fn drop_texts(&mut self) -> io::Result<u64> {
        let folder = &self.folder;
        self.texts.make_room(folder, later_ids(folder)?, |weigh| {
            weigh_rows(folder, WITH_TEXTS, |items, key, micros| {
                let ids = text_keys(items, key).map(|key| key.id);
                ids.chain([Subject::of(items, key).pending]).for_each(|id| weigh(id, micros));
            })?;
            weigh_lasting::<LockWait>(folder, weigh)?;
            weigh_lasting::<HoldUp>(folder, weigh)?;
            weigh_events::<Slow>(folder, weigh)
        })
    }

    fn drop_plans(&mut self) -> io::Result<u64> {
        self.plans.make_room(&self.folder, Default::default(), |weigh| {
            weigh_rows(&self.folder, Columns::of(&[Column::Plan]), |items, key, micros| {
                items.get(Column::Plan, key).into_iter().for_each(|id| weigh(id, micros))
            })
        })
    }

    /// Lowers the periods' limit so that the journals can grow by `bytes`, and shrinks the periods if necessary.
    fn reserve_for_journals(&mut self, bytes: u64) -> io::Result<()> {
        self.periods.limit = self.limit.saturating_sub(self.journals_bytes() + bytes);
        if self.periods.has_headroom() { Ok(()) } else { self.periods.tidy() }
    }

    fn journals_bytes(&self) -> u64 {
        self.texts.journal.bytes()
            + self.plans.journal.bytes()
            + self.slow.bytes()
            + self.marks.bytes()
            + self.locks.bytes()
            + self.hold_ups.bytes()
            + self.names.bytes()
            + self.in_progress_bytes.values().sum::<u64>()
    }
}

fn record<E: Event>(event: &E) -> io::Result<Vec<u8>> {
    let (mut body, heading) = (Vec::new(), Heading { at: event.times().1, number: event.weight() });
    put(&mut body, event)?;
    encoded(&heading, |heading| envelope::around::<E>(&[heading, &body]))
}

/// The free space that appending `bytes` takes. A full journal must first merge two files into a temporary one.
fn space_needed<K: Kind>(journal: &Journal<K>, bytes: usize) -> u64 {
    let is_full = journal.bytes() + bytes as u64 > journal.capacity();
    if is_full { journal.file_limit() } else { bytes as u64 }
}

/// Passes on the time of all of history by `columns`.
fn weigh_rows(folder: &Path, columns: Columns, mut weigh: impl FnMut(&Items, Key, u64)) -> io::Result<()> {
    let visit = |segment: &Segment| {
        let summaries = segment.periods.iter().flat_map(|period| &period.parts).flat_map(|part| {
            part.0.iter().filter(|one| part.detail().is_none_or(|detail| detail.kind == one.kind))
        });
        let times =
            Table::of_times(summaries.flat_map(|summary| summary.amounts()), columns, &segment.items)?;
        times.iter().for_each(|(key, amount)| weigh(&segment.items, key, amount.time));
        Ok(())
    };
    segments(folder, Window::ALL, visit).map(drop)
}

fn weigh_events<E: Event>(folder: &Path, weigh: &mut dyn FnMut(u64, u64)) -> io::Result<()> {
    let visit = |event: E| {
        event.text_keys().for_each(|key| weigh(key.id, event.weight()));
        Ok(())
    };
    events(folder, Window::ALL, visit).map(drop)
}

fn weigh_lasting<E: Lasting>(folder: &Path, weigh: &mut dyn FnMut(u64, u64)) -> io::Result<()> {
    for event in in_progress::<E>(folder)? {
        event.text_keys().for_each(|key| weigh(key.id, event.weight()));
    }
    weigh_events::<E>(folder, weigh)
}
