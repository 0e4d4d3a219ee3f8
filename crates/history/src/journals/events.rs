//! What all single events have in common, and the records of slow executions and marks.
//!
//! These types are file formats. One that has been released may change only together with its `VERSION`.

use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use waitaccum_ledger::Identity;

use super::death::Death;
use super::reader::{self, Kind};
use crate::format::envelope::Format;
use crate::format::trouble::Trouble;
use crate::format::v2::{Name, StatementId, TAG_BYTES};
use crate::model::object::ObjectId;
use crate::model::text_key::{Author, TextKey};
use crate::support::time::Window;

pub trait Event: Kind + Serialize + DeserializeOwned {
    /// The name of these events in a mark that says how many were dropped.
    const PLURAL: &str;

    /// When it began and when it ended.
    fn times(&self) -> (i64, i64);
    /// When the journal is full, the events with the lowest weight are dropped first.
    fn weight(&self) -> u64;

    fn text_keys(&self) -> impl Iterator<Item = TextKey> {
        std::iter::empty()
    }

    /// The tables, roles and other objects whose names a reader of it needs.
    fn objects(&self) -> impl Iterator<Item = ObjectId> {
        std::iter::empty()
    }

    /// Decodes a record of the current version or an earlier one.
    fn decode(_version: u32, bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

pub(super) fn text_id(statement: StatementId, variant: u32) -> u64 {
    Identity { queryid: statement.number(), variant }.text_id()
}

/// Visits the events that overlap `window` in the order of writing, and returns the files that could not be read. The
/// only error of its own is a lack of memory.
pub fn events<E: Event>(
    folder: &Path,
    window: Window,
    mut visit: impl FnMut(E) -> io::Result<()>,
) -> io::Result<Vec<Trouble>> {
    reader::read::<E>(folder, |entry| {
        let event =
            (entry.heading.at >= window.since).then(|| E::decode(entry.version, entry.body)).flatten();
        event.filter(|event| window.holds(event.times())).map_or(Ok(()), &mut visit)
    })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub kind: String,
    pub name: String,
    pub calls: u64,
    pub micros: u64,
}

/// One execution that ran or waited for a long time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slow {
    pub ended_at: i64,
    pub pid: u32,
    pub userid: u32,
    /// The role that logged in, who may see its text.
    pub login_userid: u32,
    pub dbid: u32,
    pub statement: StatementId,
    pub application: Name,
    /// `None` if the tag's name was lost because there were too many tags.
    pub tag: Option<Name<TAG_BYTES>>,
    pub sqlstate: Option<[u8; 5]>,
    pub elapsed_micros: u64,
    pub not_waiting_micros: u64,
    pub waits: Vec<Wait>,
    pub worker_waits: Vec<Wait>,
    /// Chooses among the texts of its query id. Version 1 does not have it.
    pub variant: u32,
}

impl Format for Slow {
    const KIND: &[u8; 8] = b"WAITSLOW";
    const VERSION: u32 = 2;
}

impl Kind for Slow {
    const FILE_PREFIX: &str = "slow";
    const SHARE_DIVISOR: u64 = 16;
}

impl Event for Slow {
    const PLURAL: &str = "slow executions";

    fn times(&self) -> (i64, i64) {
        (self.ended_at.saturating_sub_unsigned(self.elapsed_micros), self.ended_at)
    }

    fn weight(&self) -> u64 {
        self.elapsed_micros
    }

    fn text_keys(&self) -> impl Iterator<Item = TextKey> {
        [self.text_key()].into_iter()
    }

    fn decode(version: u32, bytes: &[u8]) -> Option<Self> {
        // Version 1 lacks the last field, which becomes 0.
        if version > 1 {
            postcard::from_bytes(bytes).ok()
        } else {
            postcard::from_bytes(&[bytes, &[0]].concat()).ok()
        }
    }
}

impl Slow {
    pub fn text_key(&self) -> TextKey {
        let Self { dbid, userid, login_userid, .. } = *self;
        TextKey::of_session(text_id(self.statement, self.variant), Author { dbid, userid, login_userid })
    }
}

/// They are stored by position, so a new kind goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MarkKind {
    Checkpoint,
    Dropped,
    Reset,
    Reload,
    Note,
    Start,
    Shutdown,
    Promotion,
    Crash,
    Analyze,
    Ddl,
}

impl MarkKind {
    pub fn name(self) -> &'static str {
        [
            "checkpoint",
            "dropped",
            "reset",
            "reload",
            "note",
            "start",
            "shutdown",
            "promotion",
            "crash",
            "analyze",
            "ddl",
        ][self as usize]
    }

    /// When the journal is full, the least important kinds are dropped first.
    pub fn importance(self) -> u8 {
        match self {
            Self::Checkpoint => 0,
            Self::Analyze => 1,
            Self::Ddl => 2,
            other => 2 + other as u8,
        }
    }

    /// Whether a healthy server has many of these.
    pub fn is_routine(self) -> bool {
        matches!(self, Self::Checkpoint | Self::Analyze)
    }
}

/// What a mark of the kind `ddl` or `analyze` is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alteration<Bytes = Vec<u8>> {
    pub dbid: u32,
    pub login_userid: u32,
    /// Of the two texts.
    pub encoding: u8,
    /// The normalised command, or the table's name.
    pub subject: Bytes,
    /// `None` for autovacuum.
    pub application: Option<Bytes>,
}

/// Ends the detail of a checkpoint that began because `max_wal_size` was reached.
pub const FORCED_BY_WAL: &str = ", forced by WAL volume";

/// Something that happened to the server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub at: i64,
    pub ended_at: Option<i64>,
    pub kind: MarkKind,
    pub detail: Option<String>,
    /// The role that wrote the note, or made the alteration.
    pub userid: Option<u32>,
    /// What caused a crash, if that is known. Version 1 does not have it.
    pub death: Option<Death>,
    /// Version 1 does not have it either.
    pub alteration: Option<Alteration>,
}

impl Mark {
    pub fn new(kind: MarkKind, at: i64) -> Self {
        Self { at, ended_at: None, kind, detail: None, userid: None, death: None, alteration: None }
    }
}

impl Format for Mark {
    const KIND: &[u8; 8] = b"WAITMARK";
    const VERSION: u32 = 2;
}

impl Kind for Mark {
    const FILE_PREFIX: &str = "marks";
    const SHARE_DIVISOR: u64 = 32;
}

impl Event for Mark {
    const PLURAL: &str = "marks";

    fn times(&self) -> (i64, i64) {
        (self.at, self.ended_at.unwrap_or(self.at))
    }

    fn weight(&self) -> u64 {
        u64::from(self.kind.importance()) << 48 | self.times().1.abs_diff(self.at).min((1 << 48) - 1)
    }

    fn decode(version: u32, bytes: &[u8]) -> Option<Self> {
        if version > 1 {
            return postcard::from_bytes(bytes).ok();
        }
        let (at, ended_at, kind, detail, userid) = postcard::from_bytes(bytes).ok()?;
        Some(Self { at, ended_at, kind, detail, userid, death: None, alteration: None })
    }
}
