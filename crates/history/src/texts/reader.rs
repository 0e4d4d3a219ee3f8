//! Reads the journal of texts for one reader.

use std::cmp::Reverse;
use std::io;
use std::ops::Range;
use std::path::Path;

use foldhash::HashMap;

use super::records::{Digest, Fact, Fact1, Record, Run};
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
    /// There is one, but not for this reader.
    Withheld,
}

struct Stored {
    encoding: u8,
    range: Range<usize>,
    /// For version 1: when it was written, and whether the reader may not see one of those who may have run it.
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
    /// Places in `stored`. Version 1 has no digest.
    places: HashMap<(u64, Option<Digest>), usize>,
    candidates: HashMap<u64, Vec<Candidate>>,
}

impl Texts {
    pub fn read(
        folder: &Path,
        is_wanted: impl Fn(u64) -> bool,
        mut may_see: impl FnMut(Author) -> bool,
    ) -> io::Result<(Self, Vec<Trouble>)> {
        let mut texts = Self::default();
        let troubles = journals::reader::read::<Fact>(folder, |entry| {
            let (id, at) = (entry.heading.number, entry.heading.at);
            match is_wanted(id).then(|| Record::of(entry)).flatten() {
                Some(Record::Current(Fact::Text { digest, encoding, bytes })) => {
                    texts.add_text((id, Some(digest)), at, encoding, bytes)
                }
                Some(Record::Version1(Fact1::Text { encoding, bytes })) => {
                    texts.add_text((id, None), at, encoding, bytes)
                }
                Some(Record::Current(Fact::Run(Run { author, is_borrowed, digest }))) => {
                    let Some(&text) = texts.places.get(&(id, Some(digest))) else { return Ok(()) };
                    texts.add_candidate(
                        id,
                        Candidate { author, is_borrowed, is_visible: may_see(author), text },
                    )
                }
                Some(Record::Version1(Fact1::Owner { userid, login_userid })) => {
                    let Some(&text) = texts.places.get(&(id, None)) else { return Ok(()) };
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

    /// A role can run what another has prepared or opened, and then sends no text. It gets the others', if they agree.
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
        self.places.try_reserve(1)?;
        let range = self.bytes.len()..self.bytes.len() + bytes.len();
        try_push(&mut self.stored, Stored { encoding, range, written_at: at, is_withheld: false })?;
        self.places.insert(name, self.stored.len() - 1);
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn add_candidate(&mut self, id: u64, candidate: Candidate) -> io::Result<()> {
        self.candidates.try_reserve(1)?;
        try_push(self.candidates.entry(id).or_default(), candidate)
    }
}

/// The query id that each execution got which had none yet when a period ended.
pub fn later_ids(folder: &Path) -> io::Result<HashMap<u64, u64>> {
    let mut ids = HashMap::default();
    journals::reader::read::<Fact>(folder, |entry| {
        if let Some(Record::Current(Fact::Named { queryid }) | Record::Version1(Fact1::Named { queryid })) =
            Record::of(entry)
        {
            ids.try_reserve(1)?;
            ids.insert(entry.heading.number, queryid);
        }
        Ok(())
    })?;
    Ok(ids)
}
