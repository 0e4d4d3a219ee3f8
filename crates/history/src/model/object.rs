//! Identifies a table, a role or any other object of a server. It is part of file formats, and so never changes.

use serde::{Deserialize, Serialize};

use crate::format::v2::Relation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId {
    /// 0 for what all databases share.
    pub database: u32,
    /// The OID of its catalog.
    pub class: u32,
    pub id: u32,
}

impl ObjectId {
    pub const RELATION: u32 = 1259;
    pub const ROLE: u32 = 1260;
    pub const DATABASE: u32 = 1262;
    pub const SCHEMA: u32 = 2615;

    pub fn role(id: u32) -> Self {
        Self { database: 0, class: Self::ROLE, id }
    }

    pub fn database(id: u32) -> Self {
        Self { database: 0, class: Self::DATABASE, id }
    }

    pub fn schema(database: u32, id: u32) -> Self {
        Self { database, class: Self::SCHEMA, id }
    }
}

impl From<Relation> for ObjectId {
    fn from(Relation { database, id }: Relation) -> Self {
        Self { database, class: Self::RELATION, id }
    }
}
