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

use crate::encoder::{encoded, put};
use crate::envelope;
use crate::journal::Journal;
use crate::journal_files::{Entry, Heading};
use crate::memory::{try_collect, try_push};
use crate::text_reader::{Fact, later_ids};

/// For the texts of one period, and about what each takes beside its bytes.
const WAITING_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 100;

/// As a session sends it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SentText<'a> {
    pub id: u64,
    pub userid: u32,
    pub login_userid: u32,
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

/// An id, the current role, and the one that logged in.
type Ownership = (u64, u32, u32);

#[derive(Default)]
struct Waiting {
    bytes: Vec<u8>,
    texts: HashMap<u64, (u8, Range<usize>)>,
    owners: Vec<Ownership>,
}

#[derive(Default)]
struct Stored {
    /// The bytes of each id's records.
    sizes: HashMap<u64, u64>,
    owners: HashSet<Ownership>,
}

impl Stored {
    fn note(&mut self, entry: Entry) -> io::Result<()> {
        self.sizes.try_reserve(1)?;
        self.owners.try_reserve(1)?;
        *self.sizes.entry(entry.heading.number).or_default() += entry.whole.len() as u64;
        if let Some(Fact::Owner { userid, login_userid }) = Fact::of(entry) {
            self.owners.insert((entry.heading.number, userid, login_userid));
        }
        Ok(())
    }
}

pub struct TextWriter {
    pub journal: Journal<Fact<'static>>,
    stored: Stored,
    /// Those of this period, and of the one before.
    waiting: [Waiting; 2],
}

impl TextWriter {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let mut stored = Stored::default();
        Ok(Self {
            journal: Journal::open(folder, |entry| stored.note(entry))?,
            stored,
            waiting: Default::default(),
        })
    }

    /// False if there is no room for it.
    pub fn offer(&mut self, SentText { id, userid, login_userid, encoding, bytes }: SentText) -> bool {
        let Waiting { bytes: all, texts, owners } = &mut self.waiting[0];
        if self.stored.owners.contains(&(id, userid, login_userid)) {
            return true;
        }
        let has_room = all.len() + bytes.len() + owners.len() * ENTRY_BYTES <= WAITING_BYTES
            && all.try_reserve(bytes.len()).is_ok()
            && texts.try_reserve(1).is_ok()
            && try_push(owners, (id, userid, login_userid)).is_ok();
        if has_room && !self.stored.sizes.contains_key(&id) {
            texts.entry(id).or_insert_with(|| {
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

    /// The records that `ids`, heaviest first, and `names` need, as far as there is room.
    pub fn records(&self, at: i64, ids: &[u64], names: &[(u64, u64)]) -> io::Result<(Vec<u8>, Shortfall)> {
        let (capacity, mut shortfall) = (self.journal.capacity(), Shortfall::default());
        let budget = capacity.saturating_sub(self.journal.bytes()).max(capacity / 4) as usize;
        let (mut records, mut body, mut taken) = (Vec::new(), Vec::new(), HashSet::default());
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
        let mut owners = try_collect(self.waiting.iter().flat_map(|waiting| waiting.owners.iter().copied()))?;
        owners.retain(|owner| !self.stored.owners.contains(owner));
        owners.sort_unstable();
        owners.dedup();
        let with_new_owners =
            owners.iter().map(|&(id, ..)| id).filter(|id| self.stored.sizes.contains_key(id));
        for id in ids.iter().copied().chain(with_new_owners) {
            taken.try_reserve(1)?;
            if !taken.insert(id) {
                continue;
            }
            let waiting =
                self.waiting.iter().find_map(|waiting| Some((waiting.texts.get(&id)?, &waiting.bytes)));
            let is_kept = match waiting {
                _ if self.stored.sizes.contains_key(&id) => true,
                Some(((encoding, range), all)) => {
                    let fits =
                        add(id, Fact::Text { encoding: *encoding, bytes: &all[range.clone()] }, budget)?;
                    shortfall.dropped += u64::from(!fits);
                    fits
                }
                None => false,
            };
            shortfall.has_missing |= !is_kept;
            let own = owners[owners.partition_point(|owner| owner.0 < id)..]
                .iter()
                .take_while(|owner| owner.0 == id);
            for &(_, userid, login_userid) in own.filter(|_| is_kept) {
                shortfall.has_missing |= !add(id, Fact::Owner { userid, login_userid }, budget)?;
            }
        }
        Ok((records, shortfall))
    }

    pub fn has_room(&self, bytes: u64) -> bool {
        self.journal.bytes() + bytes <= self.journal.capacity()
    }

    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        self.journal.append(records)?;
        crate::journal_files::entries::<Fact>(records).flatten().try_for_each(|entry| self.stored.note(entry))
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
        self.stored.owners.retain(|(id, ..)| weights.contains_key(id));
        self.journal.retain(|entry| weights.contains_key(&entry.heading.number))?;
        Ok((ranked.len() - weights.len()) as u64)
    }
}
