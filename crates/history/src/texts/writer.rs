//! Decides which texts are written, and which are dropped.
//!
//! A text is buffered in memory until history refers to it, so that a flood of light statements does not displace the
//! text of a heavy one. When the journal is full, it keeps the texts of the heaviest statements that history still
//! refers to.

use std::cmp::Reverse;
use std::io;
use std::ops::Range;
use std::path::Path;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::reader::later_ids;
use super::records::{AnyVersion, Digest, TextRecord, Usage};
use crate::format::encoding::{encoded, put};
use crate::format::envelope;
use crate::journals::reader::{Entry, Heading};
use crate::journals::writer::Journal;
use crate::model::text_key::{Author, TextKey};
use crate::support::memory::{try_collect, try_push};

/// The size limit of one period's buffer, and the approximate overhead of each entry in it.
const BUFFER_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 100;
const MAX_ASKED_FOR: usize = 20_000;

/// A text as a session sends it to the worker.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SentText<'a> {
    pub id: u64,
    pub author: Author,
    /// As in [`Usage`].
    pub is_borrowed: bool,
    pub encoding: u8,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, Default)]
pub struct Shortfall {
    /// Some texts that history refers to are not stored. Sessions should send their texts again.
    pub has_missing: bool,
    /// The number of texts that history refers to, but that did not fit.
    pub dropped: u64,
}

#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    texts: HashMap<Digest, (u8, Range<usize>)>,
    /// By id.
    usages: HashMap<u64, Vec<Usage>>,
    usage_count: usize,
}

/// What the journal already holds.
#[derive(Default)]
struct Stored {
    /// The bytes of each id's records.
    sizes: HashMap<u64, u64>,
    texts: HashSet<(u64, Digest)>,
    /// Only an author's first text of an id is stored, so that varying an alias cannot fill the journal.
    usages: HashSet<(u64, Author, bool)>,
    /// The ids that have a text, by database and role.
    roles: HashSet<(u64, (u32, u32))>,
}

impl Stored {
    fn add_entry(&mut self, entry: Entry) -> io::Result<()> {
        let record =
            if let Some(AnyVersion::Current(record)) = AnyVersion::of(entry) { Some(record) } else { None };
        self.add(entry.heading.number, record, entry.whole.len())
    }

    fn add(&mut self, id: u64, record: Option<TextRecord>, bytes: usize) -> io::Result<()> {
        self.sizes.try_reserve(1)?;
        self.texts.try_reserve(1)?;
        self.usages.try_reserve(1)?;
        self.roles.try_reserve(1)?;
        *self.sizes.entry(id).or_default() += bytes as u64;
        match record {
            Some(TextRecord::Text { digest, .. }) => _ = self.texts.insert((id, digest)),
            Some(TextRecord::Usage(Usage { author, is_borrowed, .. })) => {
                self.usages.insert((id, author, is_borrowed));
                self.roles.insert((id, (author.dbid, author.userid)));
            }
            _ => {}
        }
        Ok(())
    }

    fn has(&self, key: &TextKey) -> bool {
        key.role().map_or(self.sizes.contains_key(&key.id), |role| self.roles.contains(&(key.id, role)))
    }
}

pub struct TextWriter {
    pub journal: Journal<TextRecord<'static>>,
    stored: Stored,
    /// The texts that arrived in this period, and in the one before.
    buffers: [Buffer; 2],
    /// Keys whose role has no text, although another role has one. Each is asked for only once, because it may never
    /// come.
    asked_for: HashSet<TextKey>,
}

impl TextWriter {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let mut stored = Stored::default();
        Ok(Self {
            journal: Journal::open(folder, |entry| stored.add_entry(entry))?,
            stored,
            buffers: Default::default(),
            asked_for: HashSet::default(),
        })
    }

    /// Buffers a text, unless it is known already. Returns false if the buffer is full.
    pub fn offer(&mut self, SentText { id, author, is_borrowed, encoding, bytes }: SentText) -> bool {
        let Buffer { bytes: all, texts, usages, usage_count } = &mut self.buffers[0];
        let is_same = |usage: &Usage| (usage.author, usage.is_borrowed) == (author, is_borrowed);
        if self.stored.usages.contains(&(id, author, is_borrowed))
            || usages.get(&id).is_some_and(|usages| usages.iter().any(is_same))
        {
            return true;
        }
        let hash = Sha256::new().chain_update([encoding]).chain_update(bytes).finalize();
        let digest: Digest = std::array::from_fn(|index| hash[index]);
        let has_room = all.len() + bytes.len() + *usage_count * ENTRY_BYTES <= BUFFER_BYTES
            && all.try_reserve(bytes.len()).is_ok()
            && texts.try_reserve(1).is_ok()
            && usages.try_reserve(1).is_ok()
            && try_push(usages.entry(id).or_default(), Usage { author, is_borrowed, digest }).is_ok();
        if has_room {
            *usage_count += 1;
            texts.entry(digest).or_insert_with(|| {
                all.extend_from_slice(bytes);
                (encoding, all.len() - bytes.len()..all.len())
            });
        }
        has_room
    }

    /// Drops the texts that have been buffered for a whole period.
    pub fn end_period(&mut self) {
        self.buffers = [Buffer::default(), std::mem::take(&mut self.buffers[0])];
    }

    /// Encodes the records that are missing for `names` and for `keys`, as far as they fit. `keys` must be heaviest
    /// first.
    pub fn records(
        &mut self,
        at: i64,
        keys: &[TextKey],
        names: &[(u64, u64)],
    ) -> io::Result<(Vec<u8>, Shortfall)> {
        let (capacity, mut shortfall) = (self.journal.capacity(), Shortfall::default());
        let budget = capacity.saturating_sub(self.journal.bytes()).max(capacity / 4) as usize;
        let (mut records, mut body) = (Vec::new(), Vec::new());
        let mut add = |number: u64, record: TextRecord, budget: usize| {
            let before = records.len();
            body.clear();
            put(&mut body, &record)?;
            encoded(&Heading { at, number }, |heading| {
                envelope::append::<TextRecord>(&mut records, &[heading, &body])
            })?;
            let fits =
                records.len() <= budget && (records.len() - before) as u64 <= self.journal.file_limit();
            records.truncate(if fits { records.len() } else { before });
            io::Result::Ok(fits)
        };
        for &(pending, queryid) in names {
            add(pending, TextRecord::LaterId { queryid }, budget / 2)?;
        }
        let (mut taken, mut added) = (HashSet::default(), Stored::default());
        for key @ &TextKey { id, .. } in keys {
            taken.try_reserve(1)?;
            let is_first = taken.insert(id);
            for buffer in self.buffers.iter().rev().filter(|_| is_first) {
                for &usage in buffer.usages.get(&id).into_iter().flatten() {
                    let name = (id, usage.author, usage.is_borrowed);
                    if self.stored.usages.contains(&name) || added.usages.contains(&name) {
                        continue;
                    }
                    let (digest, (encoding, range)) = (usage.digest, buffer.texts[&usage.digest].clone());
                    let text = TextRecord::Text { digest, encoding, bytes: &buffer.bytes[range] };
                    let has_text =
                        self.stored.texts.contains(&(id, digest)) || added.texts.contains(&(id, digest));
                    for record in (!has_text).then_some(text).into_iter().chain([TextRecord::Usage(usage)]) {
                        if !add(id, record, budget)? {
                            shortfall.dropped += 1;
                            shortfall.has_missing = true;
                            break;
                        }
                        added.add(id, Some(record), 0)?;
                    }
                }
            }
            let has = |key: &TextKey| self.stored.has(key) || added.has(key);
            if !has(key) {
                if self.asked_for.len() >= MAX_ASKED_FOR {
                    self.asked_for.clear();
                }
                self.asked_for.try_reserve(1)?;
                shortfall.has_missing |= !has(&key.without_role()) || self.asked_for.insert(*key);
            }
        }
        Ok((records, shortfall))
    }

    pub fn has_room(&self, bytes: u64) -> bool {
        self.journal.bytes() + bytes <= self.journal.capacity()
    }

    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        self.journal.append(records)?;
        crate::journals::reader::entries::<TextRecord>(records)
            .flatten()
            .try_for_each(|entry| self.stored.add_entry(entry))
    }

    /// Drops the lightest texts until a third of the journal is free. `weigh` must report each id that history refers
    /// to, with its time. Returns how many of those ids were dropped.
    pub fn make_room(
        &mut self,
        folder: &Path,
        weigh: impl FnOnce(&mut dyn FnMut(u64, u64)) -> io::Result<()>,
    ) -> io::Result<u64> {
        let (mut weights, later_ids) = (HashMap::<u64, u64>::default(), later_ids(folder)?);
        weights.try_reserve(self.stored.sizes.len())?;
        weigh(&mut |id, micros| {
            for id in [id]
                .into_iter()
                .chain(later_ids.get(&id).copied())
                .filter(|id| self.stored.sizes.contains_key(id))
            {
                let weight = weights.entry(id).or_default();
                *weight = weight.saturating_add(micros);
            }
        })?;
        let mut ranked = try_collect(weights.iter().map(|(&id, &weight)| (Reverse(weight), id)))?;
        ranked.sort_unstable();
        let mut room = self.journal.capacity() / 3 * 2;
        for (_, id) in &ranked {
            match room.checked_sub(self.stored.sizes[id]) {
                Some(left) => room = left,
                None => _ = weights.remove(id),
            }
        }
        self.stored.sizes.retain(|id, _| weights.contains_key(id));
        self.stored.texts.retain(|(id, _)| weights.contains_key(id));
        self.stored.usages.retain(|(id, ..)| weights.contains_key(id));
        self.stored.roles.retain(|(id, _)| weights.contains_key(id));
        self.journal.retain(|entry| weights.contains_key(&entry.heading.number))?;
        Ok((ranked.len() - weights.len()) as u64)
    }
}
