//! PostgreSQL does not record which statement took a lock. So a transaction notes what each of its statements locks, and
//! whoever finds it at the root of a wait looks the lock up.
//!
//! Only the owner writes. It appends a note and then raises the count. Before it drops any, it raises `truncations`, which a
//! reader checks before and after. Notes that are marked with another transaction count as none.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

/// What is locked and how; the statement; the ids of the first and the last command that did so; the subtransaction.
pub(crate) const NOTE_WORDS: usize = 4;

// The parts of `state`.
const COUNT: u64 = 0xffff;
/// One bit for each of the first eight statements, set if it can lock nothing.
const HARMLESS_SHIFT: u32 = 16;
const HARMLESS_BITS: usize = 8;
/// Something was locked that has no note.
const IS_INCOMPLETE: u64 = 1 << 24;
/// The first statement has notes, or needs none. Outside a transaction block it makes none, since it is likely to be the only one.
const COVERS_FIRST: u64 = 1 << 25;
/// A utility command is running, whose locks are noted only when it ends.
const IS_IN_COMMAND: u64 = 1 << 26;
const HAS_HAD_COMMAND: u64 = 1 << 27;
/// Rows go to partitions that have no notes: until the running statement ends, or for good.
const IS_ROUTING: u64 = 1 << 28;
const HAS_ROUTED_UNNOTED: u64 = 1 << 29;

/// Tells a transaction from all others that have used the block. Never 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Transaction(pub u64);

/// What a statement has locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Anything but a table, by the hash of its lock's tag.
    Object,
    /// A table, and none of its rows.
    Table,
    InsertedRows,
    /// As by `UPDATE`, `DELETE` or `ON CONFLICT DO UPDATE`.
    ChangedRows,
    /// As by `SELECT FOR UPDATE`, or by a change that locks a row and then may leave it as it is.
    LockedRows,
    /// As by a foreign key's check.
    SharedKeys,
}

#[derive(Clone, Copy)]
pub struct Note {
    pub target: Target,
    /// A table's OID, or a hash.
    pub id: u32,
    /// The mode of the lock on the table or the object.
    pub mode: u8,
    /// The id of the text of the client's statement, or 0 if that is not known.
    pub statement: u64,
    pub command: u32,
    pub subtransaction: u32,
}

/// What a row says of the way in which it is locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowLock {
    Unknown,
    /// The waiter has the same key for a unique index.
    DuplicateKey,
    /// By the command with this id.
    Changed(u32),
    Locked,
    KeyShared,
}

#[derive(Clone, Copy)]
pub struct Notes<'a> {
    pub(crate) transaction: &'a AtomicU64,
    pub(crate) state: &'a AtomicU64,
    pub(crate) truncations: &'a AtomicU64,
    pub(crate) entries: &'a [[AtomicU64; NOTE_WORDS]],
}

/// The owner's side. All but [`Self::enter`] are for the transaction that was entered last.
impl Notes<'_> {
    /// Drops the notes of any other transaction.
    #[inline(always)]
    pub fn enter(self, transaction: Transaction) -> Self {
        if self.transaction.load(Relaxed) != transaction.0 {
            self.truncate(0);
            self.transaction.store(transaction.0, Release);
        }
        self
    }

    #[inline(always)]
    pub fn add(self, Note { target, id, mode, statement, command, subtransaction }: Note) {
        let (state, key) =
            (self.state.load(Relaxed), u64::from(id) << 32 | u64::from(mode) << 8 | target as u64);
        // A later range of commands could hide one that has no note.
        if state & IS_INCOMPLETE != 0 {
            return;
        }
        let (used, free) = self.entries.split_at(((state & COUNT) as usize).min(self.entries.len()));
        // A table's lock is taken once, but each statement locks other rows.
        let is_same = |[known, taker, ..]: &&[AtomicU64; NOTE_WORDS]| {
            known.load(Relaxed) == key
                && (matches!(target, Target::Object | Target::Table) || taker.load(Relaxed) == statement)
        };
        let command = u64::from(command);
        match (used.iter().rev().find(is_same), free.first()) {
            (Some([_, _, commands, _]), _) => {
                commands.store(commands.load(Relaxed) >> 32 << 32 | command, Relaxed)
            }
            (None, Some(entry)) => {
                let words = [key, statement, command << 32 | command, subtransaction.into()];
                entry.iter().zip(words).for_each(|(stored, word)| stored.store(word, Relaxed));
                self.state.store(state + 1, Release);
            }
            (None, None) => self.give_up(),
        }
    }

    /// For locks that cannot be noted. No further note is taken.
    pub fn give_up(self) {
        self.set(IS_INCOMPLETE);
    }

    pub fn has_given_up(self) -> bool {
        self.state.load(Relaxed) & IS_INCOMPLETE != 0
    }

    /// Says that the transaction's first statement makes notes.
    #[inline(always)]
    pub fn cover_first(self) {
        self.set(COVERS_FIRST);
    }

    /// Says that the statement at that position can lock nothing, as `BEGIN` and `SET` cannot.
    #[inline(always)]
    pub fn add_harmless(self, position: usize) {
        if position < HARMLESS_BITS {
            self.set(1 << HARMLESS_SHIFT << position | if position == 0 { COVERS_FIRST } else { 0 });
        }
    }

    /// Returns whether it was in a command before.
    pub fn set_in_command(self, is_in_command: bool) -> bool {
        let state = self.state.load(Relaxed);
        self.state.store(
            state & !IS_IN_COMMAND | HAS_HAD_COMMAND | if is_in_command { IS_IN_COMMAND } else { 0 },
            Release,
        );
        state & IS_IN_COMMAND != 0
    }

    /// For a statement that inserts into a partitioned table, and notes the partitions when it ends.
    pub fn set_routing(self, is_routing: bool) {
        self.state
            .store(self.state.load(Relaxed) & !IS_ROUTING | if is_routing { IS_ROUTING } else { 0 }, Release);
    }

    /// For one that never notes them.
    pub fn route_unnoted(self) {
        self.set(HAS_ROUTED_UNNOTED);
    }

    /// Drops the notes of a subtransaction that has been rolled back, and of those that it began.
    pub fn roll_back(self, subtransaction: u32) {
        let state = self.state.load(Relaxed);
        let used = self.entries.iter().take((state & COUNT) as usize);
        let kept = used.take_while(|[.., owner]| owner.load(Relaxed) < subtransaction.into()).count();
        self.truncate(state & !(COUNT | IS_IN_COMMAND) | kept as u64);
    }

    #[inline(always)]
    fn truncate(self, state: u64) {
        self.state.store(state, Relaxed);
        self.truncations.store(self.truncations.load(Relaxed) + 1, Release);
        fence(Release);
    }

    #[inline(always)]
    fn set(self, bits: u64) {
        self.state.store(self.state.load(Relaxed) | bits, Release);
    }
}

/// A note as a reader has it.
struct Entry {
    key: u64,
    statement: u64,
    commands: u64,
}

impl Entry {
    fn is_for(&self, id: u32, targets: &[Target]) -> bool {
        (self.key >> 32) as u32 == id && targets.iter().any(|&target| self.key as u8 == target as u8)
    }

    fn has_mode_in(&self, modes: u32) -> bool {
        modes.checked_shr((self.key >> 8 & 0xff) as u32).is_some_and(|bits| bits & 1 != 0)
    }

    fn has_command(&self, command: u32) -> bool {
        ((self.commands >> 32) as u32..=self.commands as u32).contains(&command)
    }
}

/// The readers' side. `statements` are the text ids of the transaction's statements, or its first and its last. Each
/// function gives one of those ids, or `None` if the notes leave any doubt.
impl Notes<'_> {
    /// The transaction's statement, if it has had only one that can lock anything, however often. `statements` must be all.
    pub fn only_statement(self, transaction: Transaction, statements: &[u64]) -> Option<u64> {
        self.read(transaction, |state| {
            let is_harmless =
                |position: usize| position < HARMLESS_BITS && state >> HARMLESS_SHIFT >> position & 1 != 0;
            let mut others = statements.iter().enumerate().filter(|&(position, _)| !is_harmless(position));
            others.next().map(|(_, &first)| first).filter(|first| others.all(|(_, other)| other == first))
        })
    }

    /// The first statement that locked a table, or another object, in one of the `modes`, which has a bit for each.
    /// `needs_command` says that only a utility command takes such a lock.
    pub fn taker_of_lock(
        self,
        transaction: Transaction,
        statements: &[u64],
        (target, id): (Target, u32),
        modes: u32,
        needs_command: bool,
    ) -> Option<u64> {
        use Target::*;
        let targets: &[_] = if target == Object {
            &[Object]
        } else {
            &[Table, InsertedRows, ChangedRows, LockedRows, SharedKeys]
        };
        self.read(transaction, |state| {
            match self.entries(state).find(|entry| entry.is_for(id, targets) && entry.has_mode_in(modes)) {
                Some(entry) => Some(entry.statement),
                None => statements
                    .last()
                    .copied()
                    .filter(|_| needs_command && state & (IS_IN_COMMAND | IS_INCOMPLETE) == IS_IN_COMMAND),
            }
        })
    }

    /// The one statement that can have locked a row of `table` in that way.
    pub fn taker_of_row(
        self,
        transaction: Transaction,
        statements: &[u64],
        table: u32,
        lock: RowLock,
    ) -> Option<u64> {
        use Target::*;
        self.read(transaction, |state| {
            let has_any = |target| self.entries(state).any(|entry| entry.is_for(table, &[target]));
            let targets: &[_] = match lock {
                RowLock::Unknown => &[ChangedRows, LockedRows, SharedKeys],
                RowLock::DuplicateKey if state & (IS_ROUTING | HAS_ROUTED_UNNOTED) != 0 => return None,
                RowLock::DuplicateKey => &[InsertedRows, ChangedRows],
                RowLock::Locked if has_any(LockedRows) => &[LockedRows],
                // An UPDATE that is still running may have locked a row, and not changed it yet.
                RowLock::Changed(_) | RowLock::Locked => &[ChangedRows],
                RowLock::KeyShared => &[SharedKeys],
            };
            let command = if let RowLock::Changed(command) = lock { Some(command) } else { None };
            let mut takers = (self.entries(state))
                .filter(|entry| {
                    entry.is_for(table, targets) && command.is_none_or(|command| entry.has_command(command))
                })
                .map(|entry| entry.statement);
            match takers.next() {
                Some(taker)
                    if command.is_some() || state & (COVERS_FIRST | IS_INCOMPLETE) == COVERS_FIRST =>
                {
                    takers.all(|other| other == taker).then_some(taker)
                }
                None if state & (COVERS_FIRST | IS_INCOMPLETE | HAS_HAD_COMMAND) == 0 => {
                    statements.first().copied()
                }
                _ => None,
            }
        })
    }

    /// Whether the transaction has locked something that has no note.
    pub fn is_incomplete(self, transaction: Transaction) -> bool {
        self.read(transaction, |state| Some(state & IS_INCOMPLETE)).is_some()
    }

    fn read(self, transaction: Transaction, find: impl FnOnce(u64) -> Option<u64>) -> Option<u64> {
        let truncations = self.truncations.load(Acquire);
        let found =
            find(if self.transaction.load(Acquire) == transaction.0 { self.state.load(Acquire) } else { 0 });
        fence(Acquire);
        found.filter(|&statement| statement != 0 && self.truncations.load(Relaxed) == truncations)
    }

    fn entries(self, state: u64) -> impl Iterator<Item = Entry> {
        self.entries.iter().take((state & COUNT) as usize).map(|[key, statement, commands, _]| {
            let [key, statement, commands] = [key, statement, commands].map(|word| word.load(Relaxed));
            Entry { key, statement, commands }
        })
    }
}
