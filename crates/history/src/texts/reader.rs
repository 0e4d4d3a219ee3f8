//! Loads texts from their journal, and finds the best one for an id among those that the reading role may see.

use std::cmp::Reverse;
use std::io;
use std::ops::Range;
use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::records::{
    AnyVersion, OfPlans, OfStatements, Standing, TextRecord, TextRecordV1, Usage, query_key,
};
use crate::format::trouble::Trouble;
use crate::journals;
use crate::journals::reader::{Heading, Kind};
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

#[derive(Clone, Copy)]
struct Candidate {
    author: Author,
    standing: Standing,
    is_visible: bool,
    query: u64,
}

/// Version 1 has one text for each id, and does not say who ran it. It is withheld unless the reader may see every
/// owner that was known when it was written.
struct Version1Text {
    query: u64,
    written_at: i64,
    is_withheld: bool,
    owners: Vec<Candidate>,
}

#[derive(Default)]
pub struct Texts {
    bytes: Vec<u8>,
    /// By query key, the encoding and the place in `bytes`.
    texts: HashMap<u64, (u8, Range<usize>)>,
    /// By id, and by query key.
    candidates: HashMap<u64, Vec<Candidate>>,
}

impl Texts {
    /// `is_wanted` is asked about ids and about query keys.
    pub fn read(
        folder: &Path,
        is_wanted: impl Fn(u64) -> bool,
        may_see: impl FnMut(Author) -> bool,
    ) -> io::Result<(Self, Vec<Trouble>)> {
        Self::read_from::<OfStatements>(folder, is_wanted, may_see)
    }

    /// The same for plans, whose ids stand in place of query keys.
    pub fn read_plans(
        folder: &Path,
        is_wanted: impl Fn(u64) -> bool,
        may_see: impl FnMut(Author) -> bool,
    ) -> io::Result<(Self, Vec<Trouble>)> {
        Self::read_from::<OfPlans>(folder, is_wanted, may_see)
    }

    fn read_from<K: Kind>(
        folder: &Path,
        is_wanted: impl Fn(u64) -> bool,
        may_see: impl FnMut(Author) -> bool,
    ) -> io::Result<(Self, Vec<Trouble>)> {
        let (mut texts, mut queries) =
            (Self::read_keys_from::<K>(folder, is_wanted, may_see)?, HashSet::default());
        for candidate in texts.candidates.values().flatten().filter(|candidate| candidate.is_visible) {
            queries.try_reserve(1)?;
            queries.insert(candidate.query);
        }
        let troubles = journals::reader::read::<K>(folder, |entry| {
            let (query, encoding, bytes) = match AnyVersion::of::<K>(entry) {
                Some(AnyVersion::Current(TextRecord::Text { encoding, bytes })) => {
                    (entry.heading.number, encoding, bytes)
                }
                Some(AnyVersion::Version1(TextRecordV1::Text { encoding, bytes })) => {
                    (query_key(encoding, bytes), encoding, bytes)
                }
                _ => return Ok(()),
            };
            if queries.remove(&query) {
                texts.bytes.try_reserve(bytes.len())?;
                texts.texts.try_reserve(1)?;
                texts.texts.insert(query, (encoding, texts.bytes.len()..texts.bytes.len() + bytes.len()));
                texts.bytes.extend_from_slice(bytes);
            }
            Ok(())
        })?;
        Ok((texts, troubles))
    }

    /// Reads only what [`Self::query_of`] needs.
    pub fn read_keys(folder: &Path, may_see: impl FnMut(Author) -> bool) -> io::Result<Self> {
        Self::read_keys_from::<OfStatements>(folder, |_| true, may_see)
    }

    fn read_keys_from<K: Kind>(
        folder: &Path,
        is_wanted: impl Fn(u64) -> bool,
        mut may_see: impl FnMut(Author) -> bool,
    ) -> io::Result<Self> {
        let (mut texts, mut earlier) = (Self::default(), HashMap::<u64, Version1Text>::default());
        journals::reader::read::<K>(folder, |entry| {
            let Heading { at, number: id } = entry.heading;
            match AnyVersion::of::<K>(entry) {
                Some(AnyVersion::Current(TextRecord::Usage(Usage { author, standing, query })))
                    if is_wanted(id) =>
                {
                    texts.add(id, Candidate { author, standing, is_visible: may_see(author), query })?;
                }
                Some(AnyVersion::Version1(TextRecordV1::Text { encoding, bytes })) => {
                    let query = query_key(encoding, bytes);
                    if is_wanted(id) || is_wanted(query) {
                        earlier.try_reserve(1)?;
                        let text =
                            Version1Text { query, written_at: at, is_withheld: false, owners: Vec::new() };
                        earlier
                            .insert(id, text)
                            .map_or(Ok(()), |replaced| texts.add_version_1(id, replaced))?;
                    }
                }
                Some(AnyVersion::Version1(TextRecordV1::Owner { userid, login_userid })) => {
                    let Some(text) = earlier.get_mut(&id) else { return Ok(()) };
                    let author = Author { dbid: NOT_RECORDED, userid, login_userid };
                    let is_visible = may_see(author);
                    text.is_withheld |= at == text.written_at && !is_visible;
                    try_push(
                        &mut text.owners,
                        Candidate { author, standing: Standing::Own, is_visible, query: text.query },
                    )?;
                }
                _ => {}
            }
            Ok(())
        })?;
        earlier.into_iter().try_for_each(|(id, text)| texts.add_version_1(id, text))?;
        Ok(texts)
    }

    pub fn get(&self, key: TextKey) -> Option<Text<'_>> {
        let Candidate { is_visible: true, query, .. } = self.choose(key)? else {
            return Some(Text::Withheld);
        };
        let (encoding, range) = self.texts.get(&query)?.clone();
        Some(Text::Shown { encoding, bytes: &self.bytes[range] })
    }

    /// The query key of the text that [`Self::get`] would show, unless the id is known to have another too.
    pub fn query_of(&self, key: TextKey) -> Option<u64> {
        let chosen = self.choose(key).filter(|chosen| chosen.is_visible)?;
        let is_rival = |other: &Candidate| {
            other.standing == Standing::Rival && other.author == chosen.author && other.query != chosen.query
        };
        (!self.candidates[&key.id].iter().any(is_rival)).then_some(chosen.query)
    }

    /// A role that runs a statement or a cursor that another role prepared sends no text of its own. It then gets the
    /// other roles' text, provided that they all have the same one.
    fn choose(&self, key: TextKey) -> Option<Candidate> {
        let candidates = self.candidates.get(&key.id)?;
        let best = |key: TextKey| {
            let ranked = (candidates.iter()).filter_map(|&one| {
                Some((Reverse((one.is_visible, key.fit(one.author)?, Reverse(one.standing))), one))
            });
            ranked.min_by_key(|&(rank, _)| rank).map(|(_, one)| one)
        };
        best(key).or_else(|| {
            let key = key.without_role();
            let mut queries =
                candidates.iter().filter(|one| key.fit(one.author).is_some()).map(|one| one.query);
            let first = queries.next()?;
            queries.all(|query| query == first).then(|| best(key))?
        })
    }

    fn add_version_1(&mut self, id: u64, text: Version1Text) -> io::Result<()> {
        text.owners.into_iter().try_for_each(|owner| {
            let owner = Candidate { is_visible: owner.is_visible && !text.is_withheld, ..owner };
            self.add(id, owner).and_then(|()| self.add(text.query, owner))
        })
    }

    fn add(&mut self, id: u64, candidate: Candidate) -> io::Result<()> {
        self.candidates.try_reserve(1)?;
        let candidates = self.candidates.entry(id).or_default();
        // Most ids have one.
        candidates.try_reserve_exact(usize::from(candidates.is_empty()))?;
        try_push(candidates, candidate)
    }
}

/// Maps the temporary id of each execution that had no query id when a period ended to the query id that it got later.
pub fn later_ids(folder: &Path) -> io::Result<HashMap<u64, u64>> {
    let mut ids = HashMap::default();
    journals::reader::read::<OfStatements>(folder, |entry| {
        if let Some(
            AnyVersion::Current(TextRecord::LaterId { queryid })
            | AnyVersion::Version1(TextRecordV1::LaterId { queryid }),
        ) = AnyVersion::of::<OfStatements>(entry)
        {
            ids.try_reserve(1)?;
            ids.insert(entry.heading.number, queryid);
        }
        Ok(())
    })?;
    Ok(ids)
}
