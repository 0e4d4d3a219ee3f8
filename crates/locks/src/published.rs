//! A record in shared memory, with one writer and any number of readers. Nobody waits.
//!
//! The first word is a version, which is odd while the other words hold a record. The writer makes it even, writes the record,
//! and makes it odd again. A reader accepts what it has copied if the version was odd and has not changed.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use bytemuck::Pod;

#[derive(Clone, Copy)]
pub struct Published<'a> {
    pub(crate) version: &'a AtomicU64,
    pub(crate) words: &'a [AtomicU64],
}

impl Published<'_> {
    /// Returns the record's version. Words after the given ones stay as they are.
    #[inline(always)]
    pub fn set(self, words: &[u64]) -> u64 {
        self.clear();
        fence(Release);
        self.words.iter().zip(words).for_each(|(stored, &word)| stored.store(word, Relaxed));
        let version = self.version.load(Relaxed) + 1;
        self.version.store(version, Release);
        version
    }

    #[inline(always)]
    pub fn clear(self) {
        self.version.store(self.version.load(Relaxed).next_multiple_of(2), Release);
    }

    /// A number that no other record in this place has had. `None` if there is no record.
    #[inline(always)]
    pub fn version(self) -> Option<u64> {
        Some(self.version.load(Acquire)).filter(|version| version & 1 == 1)
    }

    /// The record, or as much of its start as `T` has room for, and its version. `T` must consist of whole words.
    #[inline(always)]
    pub fn get<T: Pod>(self) -> Option<(T, u64)> {
        let (version, mut record) = (self.version()?, T::zeroed());
        let copy = bytemuck::bytes_of_mut(&mut record).as_chunks_mut::<8>().0;
        copy.iter_mut().zip(self.words).for_each(|(copy, word)| *copy = word.load(Relaxed).to_ne_bytes());
        fence(Acquire);
        (self.version.load(Relaxed) == version).then_some((record, version))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_never_gets_parts_of_two_records() {
        let [version, words @ ..] = &[const { AtomicU64::new(0) }; 9];
        let published = Published { version, words };
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| (1..=200_000).for_each(|number| _ = published.set(&[number; 8])));
            while !writer.is_finished() {
                if let Some((record, version)) = published.get::<[u64; 8]>() {
                    assert_eq!(record, [version.div_ceil(2); 8]);
                }
            }
        });
        assert_eq!(published.get(), Some(([200_000_u64; 2], 399_999)));
        published.clear();
        assert_eq!(published.get::<u64>(), None);
    }
}
