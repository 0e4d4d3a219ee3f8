//! Decides which texts are kept.
//!
//! A text waits in memory until history refers to it, so a flood of light statements does not crowd out a heavy
//! one. When the journal is full, it keeps the texts of the heaviest statements that history still refers to.

use std::cmp::Reverse;
use std::io;
use std::ops::Range;
use std::path::Path;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::reader::later_ids;
use super::records::{Digest, Fact, Record, Run};
use crate::format::encoding::{encoded, put};
use crate::format::envelope;
use crate::journals::reader::{Entry, Heading};
use crate::journals::writer::Journal;
use crate::model::text_key::{Author, TextKey};
use crate::support::memory::{try_collect, try_push};

/// For the texts of one period, and about what each takes beside its bytes.
const WAITING_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 100;
const MOST_ASKED_FOR: usize = 20_000;

/// As a session sends it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SentText<'a> {
    pub id: u64,
    pub author: Author,
    /// As in [`Run`].
    pub is_borrowed: bool,
    pub encoding: u8,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, Default)]
pub struct Shortfall {
    /// Some that were asked for are not kept. Sessions should send them again.
    pub has_missing: bool,
    /// Texts that history refers to, and for which there is no room.
    pub dropped: u64,
}

#[derive(Default)]
struct Waiting {
    bytes: Vec<u8>,
    texts: HashMap<Digest, (u8, Range<usize>)>,
    /// By id.
    runs: HashMap<u64, Vec<Run>>,
    run_count: usize,
}

#[derive(Default)]
struct Stored {
    /// The bytes of each id's records.
    sizes: HashMap<u64, u64>,
    texts: HashSet<(u64, Digest)>,
    /// An author keeps its first text for an id, so that varying an alias fills nothing.
    runs: HashSet<(u64, Author, bool)>,
    /// The same by database and role.
    roles: HashSet<(u64, (u32, u32))>,
}

impl Stored {
    fn note_entry(&mut self, entry: Entry) -> io::Result<()> {
        let fact = if let Some(Record::Current(fact)) = Record::of(entry) { Some(fact) } else { None };
        self.note(entry.heading.number, fact, entry.whole.len())
    }

    fn note(&mut self, id: u64, fact: Option<Fact>, bytes: usize) -> io::Result<()> {
        self.sizes.try_reserve(1)?;
        self.texts.try_reserve(1)?;
        self.runs.try_reserve(1)?;
        self.roles.try_reserve(1)?;
        *self.sizes.entry(id).or_default() += bytes as u64;
        match fact {
            Some(Fact::Text { digest, .. }) => _ = self.texts.insert((id, digest)),
            Some(Fact::Run(Run { author, is_borrowed, .. })) => {
                self.runs.insert((id, author, is_borrowed));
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
    pub journal: Journal<Fact<'static>>,
    stored: Stored,
    /// Those of this period, and of the one before.
    waiting: [Waiting; 2],
    /// Texts that were missing for a role, though another has one. They are asked for once, since they may never come.
    asked_for: HashSet<TextKey>,
}

impl TextWriter {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let mut stored = Stored::default();
        Ok(Self {
            journal: Journal::open(folder, |entry| stored.note_entry(entry))?,
            stored,
            waiting: Default::default(),
            asked_for: HashSet::default(),
        })
    }

    /// False if there is no room for it.
    pub fn offer(&mut self, SentText { id, author, is_borrowed, encoding, bytes }: SentText) -> bool {
        let Waiting { bytes: all, texts, runs, run_count } = &mut self.waiting[0];
        let is_same = |run: &Run| (run.author, run.is_borrowed) == (author, is_borrowed);
        if self.stored.runs.contains(&(id, author, is_borrowed))
            || runs.get(&id).is_some_and(|runs| runs.iter().any(is_same))
        {
            return true;
        }
        let hash = Sha256::new().chain_update([encoding]).chain_update(bytes).finalize();
        let digest: Digest = std::array::from_fn(|index| hash[index]);
        let has_room = all.len() + bytes.len() + *run_count * ENTRY_BYTES <= WAITING_BYTES
            && all.try_reserve(bytes.len()).is_ok()
            && texts.try_reserve(1).is_ok()
            && runs.try_reserve(1).is_ok()
            && try_push(runs.entry(id).or_default(), Run { author, is_borrowed, digest }).is_ok();
        if has_room {
            *run_count += 1;
            texts.entry(digest).or_insert_with(|| {
                all.extend_from_slice(bytes);
                (encoding, all.len() - bytes.len()..all.len())
            });
        }
        has_room
    }

    /// Forgets those that have waited for a whole period.
    pub fn end_period(&mut self) {
        self.waiting = [Waiting::default(), std::mem::take(&mut self.waiting[0])];
    }

    /// The records that `keys`, heaviest first, and `names` need, as far as there is room.
    pub fn records(
        &mut self,
        at: i64,
        keys: &[TextKey],
        names: &[(u64, u64)],
    ) -> io::Result<(Vec<u8>, Shortfall)> {
        let (capacity, mut shortfall) = (self.journal.capacity(), Shortfall::default());
        let budget = capacity.saturating_sub(self.journal.bytes()).max(capacity / 4) as usize;
        let (mut records, mut body) = (Vec::new(), Vec::new());
        let mut add = |number: u64, fact: Fact, budget: usize| {
            let before = records.len();
            body.clear();
            put(&mut body, &fact)?;
            encoded(&Heading { at, number }, |heading| {
                envelope::append::<Fact>(&mut records, &[heading, &body])
            })?;
            let fits =
                records.len() <= budget && (records.len() - before) as u64 <= self.journal.file_limit();
            records.truncate(if fits { records.len() } else { before });
            io::Result::Ok(fits)
        };
        for &(pending, queryid) in names {
            add(pending, Fact::Named { queryid }, budget / 2)?;
        }
        let (mut taken, mut added) = (HashSet::default(), Stored::default());
        for key @ &TextKey { id, .. } in keys {
            taken.try_reserve(1)?;
            let is_first = taken.insert(id);
            for waiting in self.waiting.iter().rev().filter(|_| is_first) {
                for &run in waiting.runs.get(&id).into_iter().flatten() {
                    let name = (id, run.author, run.is_borrowed);
                    if self.stored.runs.contains(&name) || added.runs.contains(&name) {
                        continue;
                    }
                    let (digest, (encoding, range)) = (run.digest, waiting.texts[&run.digest].clone());
                    let text = Fact::Text { digest, encoding, bytes: &waiting.bytes[range] };
                    let has_text =
                        self.stored.texts.contains(&(id, digest)) || added.texts.contains(&(id, digest));
                    for fact in (!has_text).then_some(text).into_iter().chain([Fact::Run(run)]) {
                        if !add(id, fact, budget)? {
                            shortfall.dropped += 1;
                            shortfall.has_missing = true;
                            break;
                        }
                        added.note(id, Some(fact), 0)?;
                    }
                }
            }
            let has = |key: &TextKey| self.stored.has(key) || added.has(key);
            if !has(key) {
                if self.asked_for.len() >= MOST_ASKED_FOR {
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
        crate::journals::reader::entries::<Fact>(records)
            .flatten()
            .try_for_each(|entry| self.stored.note_entry(entry))
    }

    /// Leaves a third of the journal free. `weigh` must pass each id that history refers to, with its time.
    /// Gives the number of those that had to go.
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
        self.stored.runs.retain(|(id, ..)| weights.contains_key(id));
        self.stored.roles.retain(|(id, _)| weights.contains_key(id));
        self.journal.retain(|entry| weights.contains_key(&entry.heading.number))?;
        Ok((ranked.len() - weights.len()) as u64)
    }
}
