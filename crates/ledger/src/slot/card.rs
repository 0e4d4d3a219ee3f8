//! What a process tells those that it blocks, and what it tells of its own lock wait.
//!
//! Only the owner writes. The statements are single words, and a reader checks their count before and after.
//! The lock wait is under a sequence lock of its own.

use arrayvec::ArrayVec;

use crate::sync::{Acquire, Array, AtomicU32, AtomicU64, Own, Relaxed, Release, cold_path, fence, sized};

/// Of a transaction's statements, the first so many are kept, and the last.
const ENDS: usize = sized(8, 1);
pub const LISTED: usize = 2 * ENDS;
pub const NOTE_WORDS: usize = sized(48, 1);

/// The part that every statement touches.
#[derive(Default)]
pub(crate) struct Latest {
    statement: AtomicU64,
    count: AtomicU32,
}

#[derive(Default)]
pub(crate) struct Rest {
    earlier: Array<AtomicU64, LISTED>,
    text: AtomicU64,
    status: AtomicU64,
    /// One more than the number, or 0.
    text_encoding: AtomicU32,
    /// Odd while `note` holds one.
    noted: AtomicU64,
    note: Array<AtomicU64, NOTE_WORDS>,
}

#[derive(Clone, Copy)]
pub struct Card<'a> {
    pub(crate) latest: &'a Latest,
    pub(crate) rest: &'a Rest,
}

impl Card<'_> {
    /// The client's next statement, which has so many before it in its transaction.
    #[inline(always)]
    pub(crate) fn add(self, id: u64, before: u32) {
        if before != 0 {
            cold_path();
            self.rest.earlier[place(before - 1)].store(self.latest.statement.own(), Release);
        }
        self.rename(id);
        self.latest.count.store(before.wrapping_add(1), Release);
    }

    #[inline(always)]
    pub(crate) fn rename(self, id: u64) {
        self.latest.statement.store(id, Release);
    }

    pub(crate) fn clear(self) {
        self.latest.count.store(0, Relaxed);
        self.rename(0);
        self.set_text(0);
        self.set_status(0);
        self.set_text_encoding(None);
        self.take_note_down();
    }

    /// The hash of the latest statement's text, for as long as that has no id.
    pub fn set_text(self, text: u64) {
        self.rest.text.store(text, Relaxed);
    }

    /// The id of the client's present or last statement, and if that is 0 perhaps the hash of its text.
    #[inline(always)]
    pub fn statement(self) -> (u64, u64) {
        (self.latest.statement.load(Acquire), self.rest.text.load(Relaxed))
    }

    /// Those of the present or last transaction, in order. Empty if they keep changing.
    pub fn statements(self) -> ArrayVec<u64, LISTED> {
        let read = |_| {
            let count = self.latest.count.load(Acquire);
            let numbers =
                (0..count.min(ENDS as u32)).chain(count.saturating_sub(ENDS as u32).max(ENDS as u32)..count);
            let id = |number| match (number + 1 == count, self.statement()) {
                (true, (0, text)) => text,
                (true, (id, _)) => id,
                (false, _) => self.rest.earlier[place(number)].load(Acquire),
            };
            Some(numbers.map(id).collect()).filter(|_| self.latest.count.load(Acquire) == count)
        };
        (0..3).find_map(read).unwrap_or_default()
    }

    /// Where the server reports on this process.
    pub fn set_status(self, address: usize) {
        self.rest.status.store(address as u64, Release);
    }

    pub fn status(self) -> usize {
        self.rest.status.load(Acquire) as usize
    }

    /// That of the query string which the server reports. `None` if the string must not be kept after a crash.
    pub fn set_text_encoding(self, encoding: Option<u8>) {
        self.rest.text_encoding.store(encoding.map_or(0, |number| u32::from(number) + 1), Relaxed);
    }

    pub fn text_encoding(self) -> Option<u8> {
        self.rest.text_encoding.load(Relaxed).checked_sub(1)?.try_into().ok()
    }

    pub fn put_note_up(self, words: &[u64]) {
        self.take_note_down();
        fence(Release);
        self.rest.note.iter().zip(words).for_each(|(place, &word)| place.store(word, Relaxed));
        self.rest.noted.store(self.rest.noted.load(Relaxed) + 1, Release);
    }

    pub fn take_note_down(self) {
        self.rest.noted.store(self.rest.noted.load(Relaxed).next_multiple_of(2), Release);
    }

    pub fn note(self) -> Option<[u64; NOTE_WORDS]> {
        let noted = Some(self.rest.noted.load(Acquire)).filter(|noted| noted & 1 == 1)?;
        let words = self.rest.note.each_ref().map(|word| word.load(Relaxed));
        fence(Acquire);
        (self.rest.noted.load(Relaxed) == noted).then_some(words)
    }
}

#[inline(always)]
fn place(number: u32) -> usize {
    number as usize % ENDS + if (number as usize) < ENDS { 0 } else { ENDS }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_transaction_lists_its_first_eight_statements_and_its_last_eight() {
        let (latest, rest) = Default::default();
        let card = Card { latest: &latest, rest: &rest };
        for length in [40, 0, 1, 8, 9, 16, 17, 3] {
            let all: Vec<u64> = (100..100 + length).collect();
            card.clear();
            (0..).zip(&all).for_each(|(before, &id)| card.add(id, before));
            let is_kept = |&id: &u64| id < 108 || id + 8 >= 100 + length;
            assert!(card.statements().into_iter().eq(all.into_iter().filter(is_kept)), "{length}");
        }
    }
}
