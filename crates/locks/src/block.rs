//! The shared memory for locks is a pool of fixed size, which is divided evenly among the processes. The more there can
//! be, the fewer notes each has room for.
//!
//! A process writes its own block, except for the confirmation and the question about a pin, which the history worker
//! writes. The extension decides what the words of each record mean.

use std::ops::Range;
use std::sync::atomic::AtomicU64;

use crate::notes::{NOTE_WORDS, Notes};
use crate::published::Published;

pub const WAIT_WORDS: usize = 72;
pub const SESSION_LOCK_WORDS: usize = 15;

// The fixed part of a block.
const NOTES_HEAD: usize = 0;
const GRANTED_AT: usize = 3;
const PIN: usize = 4;
const CONFIRMATION: Range<usize> = 6..11;
const WAIT: Range<usize> = 11..12 + WAIT_WORDS;

const POOL_WORDS: usize = 1 << 20;
/// The least and the greatest size of a block. Its size is a multiple of the step.
const BLOCK_WORDS: [usize; 2] = [192, 2560];
const STEP_WORDS: usize = 64;
/// Session-level locks take this fraction of a block, at its end.
const SESSION_LOCK_DIVISOR: usize = 5;

#[derive(Clone, Copy)]
pub struct Pool<'a> {
    words: &'a [AtomicU64],
    block_words: usize,
}

impl<'a> Pool<'a> {
    /// How many words the pool needs. That is a constant up to about 5,400 processes.
    pub fn words_for(processes: usize) -> usize {
        POOL_WORDS.max(processes * BLOCK_WORDS[0])
    }

    /// `words` must be zero at first.
    pub fn new(words: &'a [AtomicU64], processes: usize) -> Self {
        Self { words, block_words: (words.len() / processes / STEP_WORDS * STEP_WORDS).min(BLOCK_WORDS[1]) }
    }

    #[inline(always)]
    pub fn block(self, index: usize) -> Option<Block<'a>> {
        let (fixed, rest) =
            self.words.get(index * self.block_words..)?.get(..self.block_words)?.split_first_chunk()?;
        let (notes, session_locks) =
            rest.split_at_checked(rest.len().wrapping_sub(self.block_words / SESSION_LOCK_DIVISOR))?;
        Some(Block { fixed, notes: notes.as_chunks().0, session_locks: session_locks.as_chunks().0 })
    }
}

#[derive(Clone, Copy)]
pub struct Block<'a> {
    fixed: &'a [AtomicU64; WAIT.end],
    notes: &'a [[AtomicU64; NOTE_WORDS]],
    session_locks: &'a [[AtomicU64; 1 + SESSION_LOCK_WORDS]],
}

impl<'a> Block<'a> {
    /// Describes the process's lock wait, while it has one.
    #[inline(always)]
    pub fn wait(self) -> Published<'a> {
        published(&self.fixed[WAIT])
    }

    /// What the history worker found at its last look at that wait.
    #[inline(always)]
    pub fn confirmation(self) -> Published<'a> {
        published(&self.fixed[CONFIRMATION])
    }

    /// When the process's last lock wait ended, in ticks. It was nobody's root while it waited.
    #[inline(always)]
    pub fn granted_at(self) -> &'a AtomicU64 {
        &self.fixed[GRANTED_AT]
    }

    /// On a standby, the history worker's question whether the process has the pin that replay waits for, and the answer.
    #[inline(always)]
    pub fn pin(self) -> [&'a AtomicU64; 2] {
        [&self.fixed[PIN], &self.fixed[PIN + 1]]
    }

    #[inline(always)]
    pub fn notes(self) -> Notes<'a> {
        let [transaction, state, truncations] = [0, 1, 2].map(|word| &self.fixed[NOTES_HEAD + word]);
        Notes { transaction, state, truncations, entries: self.notes }
    }

    /// Who took each of the process's session-level locks. There is room for at least two.
    pub fn session_locks(self) -> impl ExactSizeIterator<Item = Published<'a>> + Clone {
        self.session_locks.iter().map(|words| published(words))
    }
}

#[inline(always)]
fn published(words: &[AtomicU64]) -> Published<'_> {
    Published { version: &words[0], words: &words[1..] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_process_has_the_room_that_the_manual_states() {
        for (processes, notes, session_locks) in [(140, 491, 32), (1040, 171, 12), (20_000, 17, 2)] {
            let words: Vec<_> = (0..Pool::words_for(processes)).map(|_| AtomicU64::new(0)).collect();
            let last = Pool::new(&words, processes).block(processes - 1).unwrap();
            assert_eq!((last.notes.len(), last.session_locks().len()), (notes, session_locks));
        }
    }
}
