//! The statements that a slot's handles stand for. They pass from one owner of the slot to the next.

use super::chains::Chains;
use crate::account::{HANDLES, Handle};
use crate::key::{Origin, Statement};
use crate::sync::{Acquire, Array, AtomicU8, AtomicU32, AtomicU64, Own, Relaxed, Release, SeqCst, fence};

/// The first that is not fixed.
const FIRST: usize = 2;
/// More would leave too few handles and cells for other statements.
const MOST_ORIGINS: usize = 2;

#[derive(Default)]
struct Entry {
    words: Array<AtomicU64, 4>,
    handle: AtomicU32,
    nested: AtomicU8,
}

impl Entry {
    fn get(&self) -> Statement {
        let words = self.words.each_ref().map(|word| word.load(Relaxed));
        Statement::from_words(words, self.nested.load(Relaxed) != 0)
    }

    fn set(&self, statement: &Statement) {
        self.words.iter().zip(statement.words()).for_each(|(place, word)| place.store(word, Relaxed));
        self.nested.store(statement.nested.into(), Relaxed);
    }
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Handles {
    chains: Chains<HANDLES>,
    entries: Array<Entry, HANDLES>,
    /// How many places have been tried for a new statement. They are tried in turn.
    turns: AtomicU32,
    /// Odd while [`Handle::UNNAMED`] stands for a statement.
    unnamed: AtomicU64,
    /// History reports an unnamed statement's waits at once, and must then learn its name. So its
    /// reader puts the serial number here, and a writer that names that one leaves it in `name`. Each stores
    /// its word, fences and loads the other's: the writer sees `watched`, or the reader sees the update.
    watched: AtomicU64,
    named: AtomicU64,
    name: Entry,
}

impl Handles {
    #[inline(always)]
    pub fn find(&self, statement: &Statement) -> Option<Handle> {
        let [id, top, owner, origin] = statement.words();
        let entry = self.chains.find(
            hash(statement),
            &self.entries,
            #[inline(always)]
            |entry| {
                entry.words[0].own() == id
                    && entry.words[1].own() == top
                    && entry.words[2].own() == owner
                    && entry.words[3].own() == origin
                    && entry.nested.own() == u8::from(statement.nested)
            },
        );
        Some(Handle(entry?.handle.own()))
    }

    /// One for the same statement with another origin, if there are enough of those. `taken` has a bit for each that is in use.
    pub fn spare_for(&self, statement: &Statement, taken: u64) -> Option<Handle> {
        let is_sibling = |&index: &usize| {
            Statement { origin: statement.origin, ..self.entries[index].get() } == *statement
        };
        let (mut count, mut oldest) = (0, None);
        for index in self.chains.all(hash(statement)).filter(is_sibling) {
            count += 1;
            oldest = Some(index).filter(|index| taken >> index & 1 == 0).or(oldest);
        }
        oldest.filter(|_| count >= MOST_ORIGINS).map(|index| Handle(self.entries[index].handle.own()))
    }

    pub fn set_origin(&self, handle: Handle, origin: Origin) {
        self.entries[handle.index()].words[3].store(origin.0, Relaxed);
    }

    /// Takes the place of the oldest handle that is not `taken`.
    pub fn add(&self, statement: &Statement, taken: u64) -> Option<Handle> {
        let first_turn = self.turns.load(Relaxed);
        let handle = |turn: u32| Handle::nth(turn);
        let turn = (0..HANDLES as u32)
            .map(|step| first_turn.wrapping_add(step))
            .find(|&turn| handle(turn).index() >= FIRST && taken >> handle(turn).index() & 1 == 0)?;
        self.turns.store(turn.wrapping_add(1), Relaxed);
        let (index, entry) = (handle(turn).index(), &self.entries[handle(turn).index()]);
        self.chains.unlink(hash(&entry.get()), index);
        entry.set(statement);
        entry.handle.store(handle(turn).0, Relaxed);
        self.chains.link(hash(statement), index);
        Some(handle(turn))
    }

    pub fn statement(&self, handle: Handle) -> Statement {
        self.entries[handle.index()].get()
    }

    /// None will be found again. Those that are in use stay good.
    pub fn forget_all(&self) {
        self.chains.clear();
    }

    pub fn begin_unnamed(&self, statement: &Statement) {
        self.entries[Handle::UNNAMED.index()].set(statement);
        self.unnamed.store((self.unnamed.load(Relaxed) + 1) | 1, Relaxed);
    }

    /// The serial number of the statement that has no id yet.
    pub fn unnamed(&self) -> Option<u64> {
        Some(self.unnamed.load(Relaxed)).filter(|serial| serial & 1 == 1)
    }

    /// For the writer, in mid-update and before any of its waits reaches a row.
    pub fn name(&self, statement: &Statement) {
        let Some(serial) = self.unnamed() else { return };
        self.unnamed.store(serial + 1, Relaxed);
        fence(SeqCst);
        if self.watched.load(Relaxed) == serial {
            self.name.set(statement);
            self.named.store(serial, Release);
        }
    }

    pub fn watch(&self, serial: u64) {
        self.watched.store(serial, Relaxed);
        fence(SeqCst);
    }

    /// What became of the last statement that was watched and then named.
    pub fn last_named(&self) -> Option<(u64, Statement)> {
        Some(self.named.load(Acquire)).filter(|&serial| serial != 0).map(|serial| (serial, self.name.get()))
    }
}

/// Ids are hashes already.
#[inline(always)]
fn hash(statement: &Statement) -> u8 {
    (statement.queryid as u8)
        .wrapping_add((statement.top_queryid as u8) << 1)
        .wrapping_add(statement.userid as u8)
}
