//! The statements that a slot's handles stand for. They pass from one owner of the slot to the next.
//!
//! A cell knows its statement only by its handle. So the recorder must deal with a handle's cells and measures before it changes what the
//! handle stands for.

use super::hash_index::HashIndex;
use crate::model::{HANDLES, Handle, Origin, Plan, Statement};
use crate::sync::{Array, AtomicU32, AtomicU64, Own, Relaxed};

/// The handles below this index are [`Handle::NONE`] and [`Handle::UNNAMED`].
const FIRST_ORDINARY: usize = 2;
/// How many handles one statement may have for different origins. More would leave too few handles and cells for other statements.
const MOST_ORIGINS: usize = 2;

#[derive(Default)]
struct StoredStatement {
    words: Array<AtomicU64, 5>,
    /// The one that it runs, or ran last. It is no part of what the handle is found by.
    plan: AtomicU64,
}

impl StoredStatement {
    #[inline]
    fn get(&self) -> Statement {
        Statement::from_words(self.words.each_ref().map(|word| word.load(Relaxed)))
    }

    fn set(&self, statement: &Statement) {
        self.words.iter().zip(statement.words()).for_each(|(stored, word)| stored.store(word, Relaxed));
        self.plan.store(Plan::NONE.0, Relaxed);
    }
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Handles {
    index: HashIndex<HANDLES>,
    statements: Array<StoredStatement, HANDLES>,
    /// The next to be considered for a new statement. They are taken in turn, so the oldest goes first.
    turn: AtomicU32,
    /// While [`Handle::UNNAMED`] stands for a statement, the number by which history knows that execution. Otherwise 0.
    pending: AtomicU64,
    /// The last such number under which the collector has taken a delta.
    collected_pending: AtomicU64,
}

impl Handles {
    #[inline(always)]
    pub fn find(&self, statement: &Statement) -> Option<Handle> {
        let [id, top, owner, origin, kind] = statement.words();
        let index = self.index.find(
            hash(statement),
            #[inline(always)]
            |index| {
                let stored = &self.statements[index];
                stored.words[0].own() == id
                    && stored.words[1].own() == top
                    && stored.words[2].own() == owner
                    && stored.words[3].own() == origin
                    && stored.words[4].own() == kind
            },
        );
        index.map(|index| Handle::nth(index as u32))
    }

    #[inline]
    pub fn statement(&self, handle: Handle) -> Statement {
        self.statements[handle.index()].get()
    }

    /// For the recorder.
    #[inline(always)]
    pub fn queryid(&self, handle: Handle) -> u64 {
        self.statements[handle.index()].words[0].own()
    }

    #[inline(always)]
    pub fn plan(&self, handle: Handle) -> Plan {
        Plan(self.statements[handle.index()].plan.load(Relaxed))
    }

    pub fn set_plan(&self, handle: Handle, plan: Plan) {
        self.statements[handle.index()].plan.store(plan.0, Relaxed);
    }

    /// If the statement already has [`MOST_ORIGINS`] handles with other origins, the oldest of them that may be given
    /// this origin. `in_use` has a bit for each handle that must not change.
    pub fn reusable_for(&self, statement: &Statement, in_use: u64) -> Option<Handle> {
        let is_same = |&index: &usize| {
            Statement { origin: statement.origin, ..self.statements[index].get() } == *statement
        };
        let (mut count, mut oldest) = (0, None);
        for index in self.index.all(hash(statement)).filter(is_same) {
            count += 1;
            oldest = Some(index).filter(|index| in_use >> index & 1 == 0).or(oldest);
        }
        oldest.filter(|_| count >= MOST_ORIGINS).map(|index| Handle::nth(index as u32))
    }

    pub fn set_origin(&self, handle: Handle, origin: Origin) {
        self.statements[handle.index()].words[3].store(origin.0, Relaxed);
    }

    /// The oldest handle that is not `in_use`, for a new statement.
    pub fn choose(&self, in_use: u64) -> Option<Handle> {
        let first = self.turn.own() as usize;
        let mut indexes = (first..first + HANDLES).map(|turn| turn % HANDLES);
        let index = indexes.find(|&index| index >= FIRST_ORDINARY && in_use >> index & 1 == 0)?;
        self.turn.store(index as u32 + 1, Relaxed);
        Some(Handle::nth(index as u32))
    }

    pub fn assign(&self, handle: Handle, statement: &Statement) {
        self.index.unlink(hash(&self.statement(handle)), handle.index());
        self.statements[handle.index()].set(statement);
        self.index.link(hash(statement), handle.index());
    }

    /// Empties the index, so that every statement gets a new handle. Handles that are in use stay valid.
    pub fn forget_all(&self) {
        self.index.clear();
    }

    pub fn begin_unnamed(&self, statement: &Statement, pending: u64) {
        self.statements[Handle::UNNAMED.index()].set(statement);
        self.pending.store(pending, Relaxed);
    }

    pub fn pending(&self) -> u64 {
        self.pending.load(Relaxed)
    }

    /// The collector calls this before it takes a delta under that number.
    pub fn note_collected(&self, pending: u64) {
        self.collected_pending.store(pending, Relaxed);
    }

    /// The recorder calls this after it has taken the last deltas of the unnamed statement's cells. It returns the
    /// statement's number if the collector may have taken an earlier one, and so must be told the id.
    pub fn end_unnamed(&self) -> Option<u64> {
        let pending = self.pending();
        self.pending.store(0, Relaxed);
        (pending != 0 && self.collected_pending.load(Relaxed) == pending).then_some(pending)
    }
}

/// Query ids and variants are hashes already, so their low bits will do.
#[inline(always)]
fn hash(statement: &Statement) -> u8 {
    (statement.queryid as u8)
        .wrapping_add((statement.top_queryid as u8) << 1)
        .wrapping_add(statement.userid as u8)
        .wrapping_add(statement.variant as u8)
}
