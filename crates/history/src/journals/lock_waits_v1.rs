//! The records of lock waits, in version 1. It is released, so no type here ever changes.

use serde::Deserialize;

use crate::format::v2::{Name, Relation, StatementId};

#[derive(Deserialize)]
pub struct Root {
    pub pid: u32,
    pub userid: u32,
    pub backend_type: Option<String>,
    pub application: Option<Name>,
    pub state: Option<String>,
    pub xact_start: Option<i64>,
    pub statements: Vec<u64>,
}

/// Its outcomes are the first six of version 2.
#[derive(Deserialize)]
pub struct LockWait<Outcome> {
    pub started_at: i64,
    pub micros: u64,
    pub outcome: Outcome,
    pub pid: u32,
    pub userid: u32,
    pub login_userid: u32,
    pub dbid: u32,
    pub application: Name,
    pub statement: StatementId,
    pub locktype: String,
    pub mode: String,
    pub relation: Option<Relation>,
    pub row: Option<(u32, u16)>,
    pub blocker_pid: Option<u32>,
    pub root: Option<Root>,
}
