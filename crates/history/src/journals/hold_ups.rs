//! The records of roots and the harm that they did, in version 1. Once that is released, no type here may change.
//!
//! A wait keeps only its costliest roots, or a queue of a thousand would have half a million. These records count every part.

use std::cmp::Reverse;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::events::Event;
use super::in_progress::Lasting;
use super::lock_waits::{Lock, Root};
use super::reader::Kind;
use crate::format::envelope::Format;
use crate::format::v2::{Name, TAG_BYTES};
use crate::model::object::ObjectId;
use crate::model::text_key::TextKey;

/// A stretch of time in which one root held others up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HoldUp {
    /// The same in all records of this stretch, and in none of this root's others.
    pub serial: i64,
    pub started_at: i64,
    pub ended_at: i64,
    pub is_over: bool,
    pub root: Root,
    /// 0 if it has no database.
    pub dbid: u32,
    /// With the role that had set it. Only those who may see that role may see the tag.
    pub tag: Option<(Name<TAG_BYTES>, u32)>,
    pub client_address: Option<IpAddr>,
    pub waits: u64,
    pub peak_sessions: u32,
    pub micros: u64,
}

impl Format for HoldUp {
    const KIND: &[u8; 8] = b"WAITROOT";
    const VERSION: u32 = 1;
}

impl Kind for HoldUp {
    const FILE_PREFIX: &str = "roots";
    const SHARE_DIVISOR: u64 = 32;
}

impl Event for HoldUp {
    const PLURAL: &str = "roots";

    fn times(&self) -> (i64, i64) {
        (self.started_at, self.ended_at)
    }

    fn weight(&self) -> u64 {
        self.micros
    }

    fn text_keys(&self) -> impl Iterator<Item = TextKey> {
        self.root.text_keys(self.dbid).chain(self.root.lock_text_key(self.dbid))
    }

    fn objects(&self) -> impl Iterator<Item = ObjectId> {
        let owners = [ObjectId::role(self.root.userid), ObjectId::database(self.dbid)];
        self.root.lock.iter().flat_map(Lock::objects).chain(owners)
    }
}

impl Lasting for HoldUp {
    const FILE: &str = "blocking";

    fn interrupted(self) -> Self {
        Self { is_over: true, ..self }
    }
}

/// Adds up the stretches of each transaction or session-level lock, and sorts the costliest first. Of several records of
/// one stretch, only the latest counts.
pub fn by_root(all: &mut Vec<HoldUp>) {
    all.sort_unstable_by_key(|one| (one.root.id(), one.serial, Reverse((one.is_over, one.ended_at))));
    all.dedup_by_key(|one| (one.root.id(), one.serial));
    // The costliest stretch describes the root.
    all.sort_unstable_by_key(|one| (one.root.id(), Reverse(one.micros)));
    all.dedup_by(|other, sum| {
        let is_same = sum.root.id().is_unique() && sum.root.id() == other.root.id();
        if is_same {
            (sum.started_at, sum.ended_at) =
                (sum.started_at.min(other.started_at), sum.ended_at.max(other.ended_at));
            (sum.waits, sum.micros) = (sum.waits + other.waits, sum.micros + other.micros);
            sum.peak_sessions = sum.peak_sessions.max(other.peak_sessions);
            sum.is_over &= other.is_over;
        }
        is_same
    });
    all.sort_unstable_by_key(|one| (Reverse(one.micros), one.started_at, one.root.pid));
}
