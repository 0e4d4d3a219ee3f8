//! The records of the journal of texts. Each describes the statement id or the query key in its heading.
//!
//! A released version's types may not change. Variants are stored by position, so their order is part of the format.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::format::envelope::Format;
use crate::journals::reader::{Entry, Kind};
use crate::model::text_key::Author;

/// The key of a query: the first eight bytes of its text's SHA-256. The hash is cryptographic so that nobody can forge
/// a text that passes for another.
pub fn query_key(encoding: u8, text: &[u8]) -> u64 {
    // The server's number for UTF-8. In any other encoding, the same bytes are another text.
    const UTF8: u8 = 6;
    let prefix: &[u8] = if encoding == UTF8 || text.is_ascii() { &[] } else { &[0, encoding] };
    let hash = Sha256::new().chain_update(prefix).chain_update(text).finalize();
    u64::from_be_bytes(std::array::from_fn(|index| hash[index])).max(1)
}

/// Version 2 of statements' texts, and version 1 of plans'.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum TextRecord<'a> {
    /// The heading has the text's query key.
    Text { encoding: u8, bytes: &'a [u8] },
    /// Says that an author ran a text under the id in the heading. There is also one under the query key itself, so that
    /// a query keeps its text when history has none of its statements.
    Usage(Usage),
    /// The heading has the temporary id of an execution that had no query id yet, and this is the query id that it got.
    LaterId { queryid: u64 },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Usage {
    pub author: Author,
    pub standing: Standing,
    pub query: u64,
}

/// How well a text stands for an id. One author has at most one text of each standing for an id.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Standing {
    Own,
    /// The id is also that of a statement on other tables, and this is that one's text. So the id alone does not tell
    /// the query. A session sends this whenever it may be so, and the worker compares the texts.
    Rival,
    /// The text is not the query itself, but the command or the PL/pgSQL expression from which the server made the
    /// query.
    Borrowed,
}

/// Version 1 stores one text for each id, and does not say which of the id's owners ran that text.
#[derive(Deserialize)]
pub enum TextRecordV1<'a> {
    Text {
        encoding: u8,
        bytes: &'a [u8],
    },
    /// A role that ran the id. It follows the text's record, and has the same time if the role was known by then.
    Owner {
        userid: u32,
        login_userid: u32,
    },
    LaterId {
        queryid: u64,
    },
}

pub enum AnyVersion<'a> {
    Current(TextRecord<'a>),
    Version1(TextRecordV1<'a>),
}

impl<'a> AnyVersion<'a> {
    pub fn of<K: Kind>(entry: Entry<'a>) -> Option<Self> {
        match entry.version < K::VERSION {
            true => postcard::from_bytes(entry.body).map(Self::Version1).ok(),
            false => postcard::from_bytes(entry.body).map(Self::Current).ok(),
        }
    }
}

/// The journal of statements' texts.
pub struct OfStatements;

impl Format for OfStatements {
    const KIND: &'static [u8; 8] = b"WAITTEXT";
    const VERSION: u32 = 2;
}

impl Kind for OfStatements {
    const FILE_PREFIX: &'static str = "texts";
    const SHARE_DIVISOR: u64 = 8;
}

/// The journal of plans' texts. Its records are [`TextRecord`]s, in which a plan's id stands in place of a query key.
pub struct OfPlans;

impl Format for OfPlans {
    const KIND: &'static [u8; 8] = b"WAITPLAN";
    const VERSION: u32 = 1;
}

impl Kind for OfPlans {
    const FILE_PREFIX: &'static str = "plans";
    const SHARE_DIVISOR: u64 = 32;
}
