//! The journal of texts, and reading it.

use std::io;
use std::ops::Range;
use std::path::Path;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::envelope::Format;
use crate::journal_files::{self, Entry, Kind};
use crate::reader::Trouble;

/// What is known of the id in a record's heading, in version 1. Once that is released, it never changes.
#[derive(Serialize, Deserialize)]
pub enum Fact<'a> {
    Text {
        encoding: u8,
        bytes: &'a [u8],
    },
    /// The current role and the one that logged in, of a session that ran it. It comes after the text.
    Owner {
        userid: u32,
        login_userid: u32,
    },
    /// The id is an execution's that had none yet, and this is what it got.
    Named {
        queryid: u64,
    },
}

impl<'a> Fact<'a> {
    pub fn of(entry: Entry<'a>) -> Option<Self> {
        postcard::from_bytes(entry.body).ok()
    }
}

impl Format for Fact<'_> {
    const KIND: &'static [u8; 8] = b"WAITTEXT";
    const VERSION: u32 = 1;
}

impl Kind for Fact<'_> {
    const STEM: &'static str = "texts";
    const PARTS: u64 = 8;
}

#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub encoding: u8,
    pub bytes: &'a [u8],
    /// Whether one of its owners is the reader.
    pub is_own: bool,
}

#[derive(Default)]
pub struct Texts {
    bytes: Vec<u8>,
    places: HashMap<u64, (u8, Range<usize>, bool)>,
}

impl Texts {
    /// `is_reader` is asked about an owner's current role and the one that it logged in as.
    pub fn read(
        folder: &Path,
        is_wanted: impl Fn(u64) -> bool,
        mut is_reader: impl FnMut(u32, u32) -> bool,
    ) -> io::Result<(Self, Vec<Trouble>)> {
        let mut texts = Self::default();
        let troubles = journal_files::read::<Fact>(folder, |entry| {
            let id = entry.heading.number;
            match is_wanted(id).then(|| Fact::of(entry)).flatten() {
                Some(Fact::Text { encoding, bytes }) => {
                    texts.bytes.try_reserve(bytes.len())?;
                    texts.places.try_reserve(1)?;
                    texts
                        .places
                        .insert(id, (encoding, texts.bytes.len()..texts.bytes.len() + bytes.len(), false));
                    texts.bytes.extend_from_slice(bytes);
                }
                Some(Fact::Owner { userid, login_userid }) => {
                    texts
                        .places
                        .entry(id)
                        .and_modify(|(.., is_own)| *is_own = *is_own || is_reader(userid, login_userid));
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok((texts, troubles))
    }

    pub fn get(&self, id: u64) -> Option<Text<'_>> {
        let (encoding, range, is_own) = self.places.get(&id)?.clone();
        Some(Text { encoding, bytes: &self.bytes[range], is_own })
    }
}

/// The query id that each execution got which had none yet when a period ended.
pub fn later_ids(folder: &Path) -> io::Result<HashMap<u64, u64>> {
    let mut ids = HashMap::default();
    journal_files::read::<Fact>(folder, |entry| {
        if let Some(Fact::Named { queryid }) = Fact::of(entry) {
            ids.try_reserve(1)?;
            ids.insert(entry.heading.number, queryid);
        }
        Ok(())
    })?;
    Ok(ids)
}
