//! Decides which texts are written, and which are dropped.
//!
//! A text is buffered in memory until history refers to it, so that a flood of light statements does not displace the
//! text of a heavy one. When the journal is full, it keeps the texts of the heaviest statements that history still
//! refers to. Each distinct text is stored once, however many ids and authors it has.
//!
//! A stored text gets all its ids, even those that history does not refer to yet. Periods do not keep the variant of a
//! statement whose query is known, but a lock wait or a slow execution may name it hours after its text was sent.

use std::cmp::Reverse;
use std::io;
use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::buffer::{Buffer, SentText};
use super::queries::Queries;
use super::records::{AnyVersion, Standing, TextRecord, TextRecordV1, Usage, query_key};
use crate::format::encoding::{encoded, put};
use crate::format::envelope;
use crate::journals::reader::{Entry, Heading, Kind};
use crate::journals::writer::Journal;
use crate::model::text_key::{Author, TextKey};
use crate::support::memory::{try_collect, try_push};

const MOST_ASKED_FOR: usize = 20_000;
/// A missing text is asked for once in this time. It may never come, and asking makes all sessions send all their texts.
const ASK_AGAIN_MICROS: u64 = 600_000_000;

#[derive(Clone, Copy, Default)]
pub struct Shortfall {
    /// Some texts that history refers to are not stored. Sessions should send their texts again.
    pub has_missing: bool,
    /// The number of texts that history refers to, but that did not fit.
    pub dropped: u64,
}

/// What the journal already holds.
#[derive(Default)]
struct Stored {
    /// The bytes of the records of each id and query key.
    sizes: HashMap<u64, u64>,
    /// The query keys that have their text.
    texts: HashSet<u64>,
    /// The query of an id and author. Only the first is stored, so that varying an alias cannot fill the journal.
    usages: HashMap<(u64, Author, Standing), u64>,
    /// The ids that have a text, by database and role.
    roles: HashSet<(u64, (u32, u32))>,
    /// By query key, an id under which version 1 has that text.
    version_1_ids: HashMap<u64, u64>,
}

impl Stored {
    fn add_entry<K: Kind>(&mut self, entry: Entry) -> io::Result<()> {
        let (id, mut record) = (entry.heading.number, None);
        match AnyVersion::of::<K>(entry) {
            Some(AnyVersion::Current(current)) => record = Some(current),
            Some(AnyVersion::Version1(TextRecordV1::Text { encoding, bytes })) => {
                self.version_1_ids.try_reserve(1)?;
                self.version_1_ids.insert(query_key(encoding, bytes), id);
            }
            _ => {}
        }
        self.add(id, record, entry.whole.len())
    }

    fn add(&mut self, id: u64, record: Option<TextRecord>, bytes: usize) -> io::Result<()> {
        self.sizes.try_reserve(1)?;
        self.texts.try_reserve(1)?;
        self.usages.try_reserve(1)?;
        self.roles.try_reserve(1)?;
        *self.sizes.entry(id).or_default() += bytes as u64;
        match record {
            Some(TextRecord::Text { .. }) => _ = self.texts.insert(id),
            Some(TextRecord::Usage(Usage { author, standing, query })) => {
                self.usages.insert((id, author, standing), query);
                self.roles.insert((id, (author.dbid, author.userid)));
            }
            _ => {}
        }
        Ok(())
    }

    fn has(&self, key: &TextKey) -> bool {
        key.role()
            .map_or_else(|| self.sizes.contains_key(&key.id), |role| self.roles.contains(&(key.id, role)))
    }

    fn has_record(&self, id: u64, record: &TextRecord) -> bool {
        match *record {
            TextRecord::Usage(Usage { author, standing, .. }) => {
                self.usages.contains_key(&(id, author, standing))
            }
            _ => self.texts.contains(&id),
        }
    }
}

pub struct TextWriter<K> {
    pub journal: Journal<K>,
    stored: Stored,
    /// The texts that arrived since the last [`Self::expire_buffer`], and between that and the one before.
    buffers: [Buffer; 2],
    queries: Queries,
    /// When each missing text was last asked for.
    asked_for: HashMap<TextKey, i64>,
}

impl<K: Kind> TextWriter<K> {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let mut stored = Stored::default();
        let journal = Journal::open(folder, |entry| stored.add_entry::<K>(entry))?;
        let (buffers, queries, asked_for) = Default::default();
        Ok(Self { journal, stored, buffers, queries, asked_for })
    }

    /// Buffers a text, unless it is known already. Returns false if sessions must send their texts again.
    pub fn offer(&mut self, sent: SentText) -> bool {
        let SentText { id, author, mut standing, encoding, bytes } = sent;
        let known = |standing| {
            let buffered =
                || self.buffers.iter().rev().find_map(|buffer| buffer.query_of(id, author, standing));
            self.stored.usages.get(&(id, author, standing)).copied().or_else(buffered)
        };
        let query = query_key(encoding, bytes);
        if standing == Standing::Rival && known(Standing::Own).is_none_or(|own| own == query) {
            standing = Standing::Own;
        }
        let is_stored = self.stored.usages.contains_key(&(id, author, standing));
        let first = known(standing);
        // A query whose text is gone would never get it back, since sessions now send this one.
        let has_text = |query| {
            self.stored.texts.contains(&query)
                || self.buffers.iter().any(|buffer| !buffer.usages(query).is_empty())
        };
        if self
            .queries
            .get(id, author.dbid, author.userid)
            .is_some_and(|known| known != query && !has_text(known))
        {
            self.queries.forget(id, author);
        }
        // The same text is buffered again, so that it stays for as long as it keeps coming.
        let is_kept = is_stored
            || first.is_some_and(|first| first != query)
            || self.buffers[0].add(SentText { standing, ..sent }, query);
        self.queries.add(id, author, standing, first.unwrap_or(query)) && is_kept
    }

    pub fn query_of(&self, id: u64, dbid: u32, userid: u32) -> Option<u64> {
        self.queries.get(id, dbid, userid)
    }

    /// Drops the older of the two buffers.
    pub fn expire_buffer(&mut self) {
        self.buffers = [Buffer::default(), std::mem::take(&mut self.buffers[0])];
    }

    /// False only if [`Self::records`] would have nothing to do for `key`.
    pub fn may_lack(&self, key: &TextKey) -> bool {
        let mut buffered = self.buffers.iter().flat_map(|buffer| buffer.usages(key.id));
        !self.stored.has(key)
            || buffered.any(|&usage| !self.stored.has_record(key.id, &TextRecord::Usage(usage)))
    }

    /// The buffered ids of texts that are stored only under other ids.
    pub fn further_ids(&self) -> io::Result<Vec<TextKey>> {
        let is_further = |&(id, usage): &(u64, Usage)| {
            self.stored.texts.contains(&usage.query) && !self.stored.has_record(id, &TextRecord::Usage(usage))
        };
        let further = self.buffers.iter().flat_map(Buffer::all_usages).filter(is_further);
        try_collect(further.map(|(id, _)| TextKey::of_anyone(id, 0, 0)))
    }

    /// Encodes the records that are missing for `later_ids` and for `keys`, as far as they fit. `keys` must be heaviest
    /// first.
    pub fn records(
        &mut self,
        at: i64,
        keys: &[TextKey],
        later_ids: &[(u64, u64)],
    ) -> io::Result<(Vec<u8>, Shortfall)> {
        let (capacity, mut shortfall) = (self.journal.capacity(), Shortfall::default());
        let budget = capacity.saturating_sub(self.journal.bytes()).max(capacity / 4) as usize;
        let (mut records, mut body) = (Vec::new(), Vec::new());
        let mut add = |number: u64, record: TextRecord, budget: usize| {
            let before = records.len();
            body.clear();
            put(&mut body, &record)?;
            encoded(&Heading { at, number }, |heading| {
                envelope::append::<K>(&mut records, &[heading, &body])
            })?;
            let fits =
                records.len() <= budget && (records.len() - before) as u64 <= self.journal.file_limit();
            records.truncate(if fits { records.len() } else { before });
            io::Result::Ok(fits)
        };
        for &(pending, queryid) in later_ids {
            add(pending, TextRecord::LaterId { queryid }, budget / 2)?;
        }
        let (mut added, mut dropped) = (Stored::default(), HashSet::default());
        for key @ &TextKey { id, .. } in keys {
            for buffer in self.buffers.iter().rev() {
                for usage @ &Usage { query, .. } in buffer.usages(id) {
                    let is_known =
                        |id, record: &_| self.stored.has_record(id, record) || added.has_record(id, record);
                    if is_known(id, &TextRecord::Usage(*usage)) || dropped.contains(&query) {
                        continue;
                    }
                    for (id, record) in [
                        (query, buffer.text(usage)),
                        (query, TextRecord::Usage(*usage)),
                        (id, TextRecord::Usage(*usage)),
                    ] {
                        if self.stored.has_record(id, &record) || added.has_record(id, &record) {
                            continue;
                        }
                        if !add(id, record, budget)? {
                            dropped.try_reserve(1)?;
                            dropped.insert(query);
                            break;
                        }
                        added.add(id, Some(record), 0)?;
                    }
                }
            }
            if !self.stored.has(key) && !added.has(key) {
                if self.asked_for.len() >= MOST_ASKED_FOR {
                    self.asked_for.clear();
                }
                self.asked_for.try_reserve(1)?;
                if self.asked_for.get(key).is_none_or(|asked| asked.abs_diff(at) >= ASK_AGAIN_MICROS) {
                    self.asked_for.insert(*key, at);
                    shortfall.has_missing = true;
                }
            }
        }
        shortfall.dropped = dropped.len() as u64;
        Ok((records, shortfall))
    }

    pub fn has_room(&self, bytes: u64) -> bool {
        self.journal.bytes() + bytes <= self.journal.capacity()
    }

    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        self.journal.append(records)?;
        crate::journals::reader::entries::<K>(records)
            .flatten()
            .try_for_each(|entry| self.stored.add_entry::<K>(entry))
    }

    /// Drops the lightest texts until a third of the journal is free. `weigh` must report each id and query key that
    /// history refers to, with its time. Returns how many of those texts were dropped.
    pub fn make_room(
        &mut self,
        folder: &Path,
        later_ids: HashMap<u64, u64>,
        weigh: impl FnOnce(&mut dyn FnMut(u64, u64)) -> io::Result<()>,
    ) -> io::Result<u64> {
        let (mut weights, stored) = (HashMap::<u64, u64>::default(), &mut self.stored);
        weights.try_reserve(stored.sizes.len())?;
        weigh(&mut |id, micros| {
            let others = [&later_ids, &stored.version_1_ids].map(|ids| ids.get(&id).copied());
            for id in others.into_iter().flatten().chain([id]).filter(|id| stored.sizes.contains_key(id)) {
                let weight = weights.entry(id).or_default();
                *weight = weight.saturating_add(micros);
            }
        })?;
        // An id is of no use without its text, so that comes first.
        for (&(id, ..), &query) in &stored.usages {
            if let (Some(&weight), true) = (weights.get(&id), stored.sizes.contains_key(&query)) {
                weights.entry(query).and_modify(|known| *known = weight.max(*known)).or_insert(weight);
            }
        }
        let is_text = |id: &u64| stored.texts.contains(id);
        let mut ranked =
            try_collect(weights.iter().map(|(&id, &weight)| (Reverse((weight, is_text(&id))), id)))?;
        ranked.sort_unstable();
        let (mut room, mut dropped) = (self.journal.capacity() / 3 * 2, 0);
        for (_, id) in &ranked {
            match room.checked_sub(stored.sizes[id]) {
                Some(left) => room = left,
                None => dropped += u64::from(weights.remove(id).is_some() && is_text(id)),
            }
        }
        for id in unused_ids::<K>(folder, &weights)? {
            let (Some(size), false) = (stored.sizes.get(&id), weights.contains_key(&id)) else { continue };
            let Some(left) = room.checked_sub(*size) else { break };
            room = left;
            weights.insert(id, 0);
        }
        let is_kept = |entry: Entry| {
            let query = match AnyVersion::of::<K>(entry) {
                Some(AnyVersion::Current(TextRecord::Usage(usage))) => Some(usage.query),
                _ => None,
            };
            query.into_iter().chain([entry.heading.number]).all(|id| weights.contains_key(&id))
        };
        // If this fails halfway, texts are at worst stored twice.
        (*stored, self.asked_for) = Default::default();
        self.journal.retain(is_kept)?;
        crate::journals::reader::read::<K>(folder, |entry| stored.add_entry::<K>(entry))?;
        Ok(dropped)
    }
}

/// The ids that are not in `kept` although their text is, the newest first. An event may still come that needs one.
fn unused_ids<K: Kind>(folder: &Path, kept: &HashMap<u64, u64>) -> io::Result<Vec<u64>> {
    let mut ids = Vec::new();
    crate::journals::reader::read::<K>(folder, |entry| match AnyVersion::of::<K>(entry) {
        Some(AnyVersion::Current(TextRecord::Usage(Usage { query, .. })))
            if kept.contains_key(&query) && !kept.contains_key(&entry.heading.number) =>
        {
            try_push(&mut ids, entry.heading.number)
        }
        _ => Ok(()),
    })?;
    ids.reverse();
    Ok(ids)
}
