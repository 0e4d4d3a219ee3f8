//! The names of the tables, schemas, databases and roles that history refers to, in version 1. Once that is released, no
//! record type here may change. An object has a record for each name that it has had.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::events::{Event, events};
use super::reader::Kind;
use crate::format::envelope::Format;
use crate::format::trouble::Trouble;
use crate::format::v2::Name;
use crate::model::object::ObjectId;
use crate::support::memory::try_push;
use crate::support::time::Window;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObjectName {
    pub object: ObjectId,
    pub name: Name,
    /// For a relation, the OID of its schema, and its `relkind`. Otherwise 0.
    pub schema: u32,
    pub relkind: u8,
    /// When a session first saw that name.
    pub since: i64,
    /// A name that is still needed is written again now and then, because a full journal drops the oldest.
    pub written_at: i64,
}

impl Format for ObjectName {
    const KIND: &[u8; 8] = b"WAITNAME";
    const VERSION: u32 = 1;
}

impl Kind for ObjectName {
    const FILE_PREFIX: &str = "names";
    const SHARE_DIVISOR: u64 = 64;
}

impl Event for ObjectName {
    const PLURAL: &str = "names";

    fn times(&self) -> (i64, i64) {
        (self.written_at, self.written_at)
    }

    fn weight(&self) -> u64 {
        self.written_at.max(0) as u64
    }
}

/// All names that are stored, by object and time.
#[derive(Default)]
pub struct ObjectNames(Vec<ObjectName>);

impl ObjectNames {
    pub fn read(folder: &Path) -> io::Result<(Self, Vec<Trouble>)> {
        let mut names: Vec<ObjectName> = Vec::new();
        let troubles = events(folder, Window::ALL, |name| try_push(&mut names, name))?;
        names.sort_unstable_by_key(|name| (name.object, name.since));
        Ok((Self(names), troubles))
    }

    /// The name that it had at that time, or else the first that is known.
    pub fn at(&self, object: ObjectId, time: i64) -> Option<&ObjectName> {
        let after = self.0.partition_point(|name| (name.object, name.since) <= (object, time));
        [after.wrapping_sub(1), after]
            .into_iter()
            .filter_map(|index| self.0.get(index))
            .find(|name| name.object == object)
    }
}
