//! The records of the journal of texts. Each is about the id in its heading. A released version's types never change.

use serde::{Deserialize, Serialize};

use crate::format::envelope::Format;
use crate::journals::reader::{Entry, Kind};
use crate::model::text_key::Author;

/// Part of a text's SHA-256, so that nobody can make up a text that passes for another.
pub type Digest = [u8; 8];

/// Version 2.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Fact<'a> {
    Text {
        digest: Digest,
        encoding: u8,
        bytes: &'a [u8],
    },
    /// It comes after its text, which many may share.
    Run(Run),
    /// The id is an execution's that had none yet, and this is what it got.
    Named {
        queryid: u64,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Run {
    pub author: Author,
    /// The text is no query by itself, but the command or the PL/pgSQL expression from which the server made one.
    pub is_borrowed: bool,
    pub digest: Digest,
}

/// Version 1 has one text for an id, and does not say which of its owners ran that one.
#[derive(Deserialize)]
pub enum Fact1<'a> {
    Text {
        encoding: u8,
        bytes: &'a [u8],
    },
    /// It comes after the text. Those that were known by then have the same time as that.
    Owner {
        userid: u32,
        login_userid: u32,
    },
    Named {
        queryid: u64,
    },
}

pub enum Record<'a> {
    Current(Fact<'a>),
    Version1(Fact1<'a>),
}

impl<'a> Record<'a> {
    pub fn of(entry: Entry<'a>) -> Option<Self> {
        match entry.version {
            1 => postcard::from_bytes(entry.body).map(Self::Version1).ok(),
            _ => postcard::from_bytes(entry.body).map(Self::Current).ok(),
        }
    }
}

impl Format for Fact<'_> {
    const KIND: &'static [u8; 8] = b"WAITTEXT";
    const VERSION: u32 = 2;
}

impl Kind for Fact<'_> {
    const STEM: &'static str = "texts";
    const PARTS: u64 = 8;
}
