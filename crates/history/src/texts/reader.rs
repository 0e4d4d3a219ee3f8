//! Loads texts from their journal, and finds the best one for an id among those that the reading role may see.

use std::cmp::Reverse;
use std::io;
use std::ops::Range;
use std::path::Path;

use foldhash::HashMap;

use super::records::{AnyVersion, Digest, TextRecord, TextRecordV1, Usage};
use crate::format::trouble::Trouble;
use crate::journals;
use crate::model::text_key::{Author, NOT_RECORDED, TextKey};
use crate::support::memory::try_push;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Text<'a> {
    Shown {
        encoding: u8,
        bytes: &'a [u8],
    },
    /// A text exists, but the reading role may not see it.
    Withheld,
}

struct Stored {
    encoding: u8,
    range: Range<usize>,
    /// These two are only for version 1, which does not say who ran a text. It is withheld unless the reader may see
    /// every owner that was known when it was written.
    written_at: i64,
    is_withheld: bool,
}

struct Candidate {
    author: Author,
    is_borrowed: bool,
    is_visible: bool,
    text: usize,
}

#[derive(Default)]
pub struct Texts {
    bytes: Vec<u8>,
    stored: Vec<Stored>,
    /// Indexes into `stored`, by id and digest. Version 1 has no digest.
    indexes: HashMap<(u64, Option<Digest>), usize>,
    candidates: HashMap<u64, Vec<Candidate>>,
}

impl Texts {
    pub fn read(
        folder: &Path,
        is_wanted: impl Fn(u64) -> bool,
        mut may_see: impl FnMut(Author) -> bool,
    ) -> io::Result<(Self, Vec<Trouble>)> {
        let mut texts = Self::default();
        let troubles = journals::reader::read::<TextRecord>(folder, |entry| {
            let (id, at) = (entry.heading.number, entry.heading.at);
            match is_wanted(id).then(|| AnyVersion::of(entry)).flatten() {
                Some(AnyVersion::Current(TextRecord::Text { digest, encoding, bytes })) => {
                    texts.add_text((id, Some(digest)), at, encoding, bytes)
                }
                Some(AnyVersion::Version1(TextRecordV1::Text { encoding, bytes })) => {
                    texts.add_text((id, None), at, encoding, bytes)
                }
                Some(AnyVersion::Current(TextRecord::Usage(Usage { author, is_borrowed, digest }))) => {
                    let Some(&text) = texts.indexes.get(&(id, Some(digest))) else { return Ok(()) };
                    texts.add_candidate(
                        id,
                        Candidate { author, is_borrowed, is_visible: may_see(author), text },
                    )
                }
                Some(AnyVersion::Version1(TextRecordV1::Owner { userid, login_userid })) => {
                    let Some(&text) = texts.indexes.get(&(id, None)) else { return Ok(()) };
                    let author = Author { dbid: NOT_RECORDED, userid, login_userid };
                    let (is_visible, stored) = (may_see(author), &mut texts.stored[text]);
                    stored.is_withheld |= at == stored.written_at && !is_visible;
                    texts.add_candidate(id, Candidate { author, is_borrowed: false, is_visible, text })
                }
                _ => Ok(()),
            }
        })?;
        Ok((texts, troubles))
    }

    /// The best text for `key`. A role that runs a statement or a cursor that another role prepared sends no text of
    /// its own. It then gets the other roles' text, provided that they all have the same one.
    pub fn get(&self, key: TextKey) -> Option<Text<'_>> {
        self.best(key).or_else(|| {
            let (key, candidates) = (key.without_role(), self.candidates.get(&key.id)?);
            let mut texts = candidates.iter().filter(|one| key.fit(one.author).is_some()).map(|one| one.text);
            let first = texts.next()?;
            texts.all(|text| text == first).then(|| self.best(key))?
        })
    }

    fn best(&self, key: TextKey) -> Option<Text<'_>> {
        let ranked = self.candidates.get(&key.id)?.iter().filter_map(|candidate| {
            let stored = &self.stored[candidate.text];
            let is_shown = candidate.is_visible && !stored.is_withheld;
            Some((Reverse((is_shown, key.fit(candidate.author)?, !candidate.is_borrowed)), stored))
        });
        Some(match ranked.min_by_key(|&(rank, _)| rank)? {
            (Reverse((true, ..)), stored) => {
                Text::Shown { encoding: stored.encoding, bytes: &self.bytes[stored.range.clone()] }
            }
            _ => Text::Withheld,
        })
    }

    fn add_text(
        &mut self,
        name: (u64, Option<Digest>),
        at: i64,
        encoding: u8,
        bytes: &[u8],
    ) -> io::Result<()> {
        self.bytes.try_reserve(bytes.len())?;
        self.indexes.try_reserve(1)?;
        let range = self.bytes.len()..self.bytes.len() + bytes.len();
        try_push(&mut self.stored, Stored { encoding, range, written_at: at, is_withheld: false })?;
        self.indexes.insert(name, self.stored.len() - 1);
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn add_candidate(&mut self, id: u64, candidate: Candidate) -> io::Result<()> {
        self.candidates.try_reserve(1)?;
        try_push(self.candidates.entry(id).or_default(), candidate)
    }
}

/// Maps the temporary id of each execution that had no query id when a period ended to the query id that it got later.
pub fn later_ids(folder: &Path) -> io::Result<HashMap<u64, u64>> {
    let mut ids = HashMap::default();
    journals::reader::read::<TextRecord>(folder, |entry| {
        if let Some(
            AnyVersion::Current(TextRecord::LaterId { queryid })
            | AnyVersion::Version1(TextRecordV1::LaterId { queryid }),
        ) = AnyVersion::of(entry)
        {
            ids.try_reserve(1)?;
            ids.insert(entry.heading.number, queryid);
        }
        Ok(())
    })?;
    Ok(ids)
}
