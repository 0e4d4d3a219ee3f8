//! Whose rows the current role may see.

use std::collections::HashMap;

use crate::pg::message::Message;
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, Oid};
use waitaccum_history::Author;

pub const WITHHELD: &str = "<insufficient privilege>";

pub struct Viewer {
    pub sees_all: bool,
    cache: HashMap<u32, bool>,
}

impl Viewer {
    pub fn current() -> Self {
        Self { sees_all: has_privileges_of(pg_sys::ROLE_PG_READ_ALL_STATS), cache: HashMap::new() }
    }

    pub fn sees(&mut self, userid: u32) -> bool {
        self.sees_all || *self.cache.entry(userid).or_insert_with(|| userid != 0 && has_privileges_of(userid))
    }

    /// As in `pg_stat_activity`, the reader must also have the privileges of the role that logged in, not only of one
    /// from SET ROLE.
    pub fn sees_author(&mut self, author: Author) -> bool {
        self.sees(author.userid) && self.sees(author.login_userid)
    }
}

fn has_privileges_of(role: u32) -> bool {
    // SAFETY: any id is accepted, also that of a role that has been dropped.
    unsafe { pg_sys::has_privs_of_role(pg_sys::GetUserId(), Oid::from_u32(role)) }
}

/// Raises an error unless the current role may see all roles' rows.
pub fn require_all_stats(what: &str) {
    if !Viewer::current().sees_all {
        Message::new(
            PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE,
            format!("permission denied to read {what}"),
        )
        .detail("Only roles with privileges of the \"pg_read_all_stats\" role may read it.")
        .raise();
    }
}
