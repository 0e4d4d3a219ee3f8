//! The texts that sessions have sent lately, until history refers to them.

use std::ops::Range;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::records::{Standing, TextRecord, Usage};
use crate::model::text_key::Author;
use crate::support::memory::try_push;

/// The size limit of a buffer, and the approximate overhead of each usage in it.
const MOST_BYTES: usize = 8 << 20;
const USAGE_BYTES: usize = 100;

/// A text as a session sends it to the worker.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SentText<'a> {
    pub id: u64,
    pub author: Author,
    pub standing: Standing,
    pub encoding: u8,
    pub bytes: &'a [u8],
}

#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    /// By query key.
    texts: HashMap<u64, (u8, Range<usize>)>,
    /// By id, and by query key.
    usages: HashMap<u64, Vec<Usage>>,
    usage_count: usize,
}

impl Buffer {
    /// Returns false if there is no room for it.
    pub fn add(&mut self, SentText { id, author, standing, encoding, bytes }: SentText, query: u64) -> bool {
        let size = self.bytes.len() + self.usage_count * USAGE_BYTES;
        if !self.texts.contains_key(&query) {
            let has_room = size + bytes.len() <= MOST_BYTES
                && self.bytes.try_reserve(bytes.len()).is_ok()
                && self.texts.try_reserve(1).is_ok();
            if !has_room {
                return false;
            }
            self.texts.insert(query, (encoding, self.bytes.len()..self.bytes.len() + bytes.len()));
            self.bytes.extend_from_slice(bytes);
        }
        let usage = Usage { author, standing, query };
        [query, id].into_iter().all(|id| {
            self.query_of(id, author, standing).is_some() || {
                self.usage_count += 1;
                size <= MOST_BYTES
                    && self.usages.try_reserve(1).is_ok()
                    && try_push(self.usages.entry(id).or_default(), usage).is_ok()
            }
        })
    }

    pub fn usages(&self, id: u64) -> &[Usage] {
        self.usages.get(&id).map_or(&[], Vec::as_slice)
    }

    /// Each with its id, and again with its query key.
    pub fn all_usages(&self) -> impl Iterator<Item = (u64, Usage)> {
        self.usages.iter().flat_map(|(&id, usages)| usages.iter().map(move |&usage| (id, usage)))
    }

    pub fn query_of(&self, id: u64, author: Author, standing: Standing) -> Option<u64> {
        let is_same = |usage: &&Usage| (usage.author, usage.standing) == (author, standing);
        self.usages(id).iter().find(is_same).map(|usage| usage.query)
    }

    /// The text of one of its usages.
    pub fn text(&self, usage: &Usage) -> TextRecord<'_> {
        let (encoding, range) = self.texts[&usage.query].clone();
        TextRecord::Text { encoding, bytes: &self.bytes[range] }
    }
}
