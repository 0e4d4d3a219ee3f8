//! Chooses between the texts of one query id.
//!
//! One id can have several texts, because it ignores aliases and, from PostgreSQL 18 on, the schemas of tables. So each
//! text is stored with its *author*: the database and the roles of the session that ran it.

use std::io;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// Who ran a statement, and where. All are 0 for what stands in for a statement, such as `(replay)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Author {
    pub dbid: u32,
    /// The role whose rights were in force.
    pub userid: u32,
    pub login_userid: u32,
}

/// Stands for a database or a role that an older file format does not record. No real OID is this large.
pub const NOT_RECORDED: u32 = u32::MAX;

// Bits for the fields of an author. A match in a higher bit counts for more.
const USER: u8 = 1;
const LOGIN: u8 = 2;
const DATABASE: u8 = 4;

/// A statement's id or a query's key, and the author whose text of it is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TextKey {
    pub id: u64,
    author: Author,
    /// The fields in which a text's author must match `author`. A match in the others is preferred, but not required.
    required: u8,
}

impl TextKey {
    pub const NONE: Self = Self::of_anyone(0, 0, 0);

    pub fn of_role(id: u64, dbid: u32, userid: u32) -> Self {
        Self { required: DATABASE | USER, ..Self::of_anyone(id, dbid, userid) }
    }

    /// For the top-level statement of a nested one that ran as `userid`. The roles can differ, as in a `SECURITY
    /// DEFINER` function.
    pub fn of_caller(id: u64, dbid: u32, userid: u32) -> Self {
        Self { required: DATABASE, ..Self::of_anyone(id, dbid, userid) }
    }

    pub fn of_session(id: u64, author: Author) -> Self {
        Self { id, author, required: DATABASE | LOGIN }
    }

    /// For the root blocker of a lock wait in `dbid`. The blocker can be in another database, if the lock is on a
    /// shared catalog.
    pub fn of_root(id: u64, dbid: u32, login_userid: u32) -> Self {
        Self { id, author: Author { dbid, userid: login_userid, login_userid }, required: LOGIN }
    }

    /// Accepts any author, and prefers this database and role.
    pub const fn of_anyone(id: u64, dbid: u32, userid: u32) -> Self {
        Self { id, author: Author { dbid, userid, login_userid: userid }, required: 0 }
    }

    /// All authors of a query have the same text, so any of them will do.
    pub const fn of_query(key: u64) -> Self {
        Self::of_anyone(key, 0, 0)
    }

    /// The same key, but accepting any current role.
    pub(crate) fn without_role(self) -> Self {
        Self { required: self.required & !USER, ..self }
    }

    /// The database and the role, if both are required.
    pub(crate) fn role(&self) -> Option<(u32, u32)> {
        (self.required == DATABASE | USER).then_some((self.author.dbid, self.author.userid))
    }

    /// How well `other` matches; higher is better. `None` if a required field differs.
    pub(crate) fn fit(&self, other: Author) -> Option<u8> {
        let Author { dbid, userid, login_userid } = self.author;
        let if_so = |is_so: bool, part: u8| if is_so { part } else { 0 };
        let same = if_so(other.dbid == dbid, DATABASE)
            | if_so(other.login_userid == login_userid, LOGIN)
            | if_so(other.userid == userid, USER);
        let unknown = if_so(other.dbid == NOT_RECORDED, DATABASE) | if_so(other.userid == 0, u8::MAX);
        (self.required & !(same | unknown) == 0).then_some(same)
    }
}

/// Chooses a text for each query id in a result that adds up several roles and databases: that of the author with the
/// most time.
#[derive(Default)]
pub struct HeaviestTexts {
    micros: HashMap<TextKey, u64>,
    by_id: HashMap<u64, (u64, TextKey)>,
}

impl HeaviestTexts {
    pub fn add(&mut self, id: u64, key: TextKey, micros: u64) -> io::Result<()> {
        self.micros.try_reserve(1)?;
        self.by_id.try_reserve(1)?;
        let sum = self.micros.entry(key).or_default();
        *sum += micros;
        let heaviest = self.by_id.entry(id).or_insert((*sum, key));
        *heaviest = (*sum, key).max(*heaviest);
        Ok(())
    }

    pub fn get(&self, id: u64) -> Option<TextKey> {
        self.by_id.get(&id).map(|&(_, key)| key)
    }
}
