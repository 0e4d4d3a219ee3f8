//! The ids of savepoint commands: one for each kind, whatever the savepoint's name.

use std::cell::Cell;

use pgrx::pg_sys::{self, Node, NodeTag, TransactionStmtKind};

use crate::pg::local::Local;
use crate::pg::sys;

/// From 17 on, the server's id ignores the name.
const KEEPS_SERVERS_ID: bool = pg_sys::PG_MAJORVERSION_NUM >= 17;

/// By kind, as of the last analysis. `pg_stat_statements` erases the server's id before a command runs.
static IDS: Local<[Cell<u64>; 3]> = Local([const { Cell::new(0) }; 3]);

#[derive(Clone, Copy)]
pub enum Savepoint {
    Define,
    Release,
    RollBackTo,
}

impl Savepoint {
    /// # Safety
    ///
    /// `command` must be valid.
    #[inline(always)]
    pub unsafe fn of(command: *mut Node) -> Option<Self> {
        // SAFETY: the caller's promise. The cast follows the tag.
        let kind = unsafe {
            ((*command).type_ == NodeTag::T_TransactionStmt).then_some(())?;
            (*command.cast::<pg_sys::TransactionStmt>()).kind
        };
        match kind {
            TransactionStmtKind::TRANS_STMT_SAVEPOINT => Some(Self::Define),
            TransactionStmtKind::TRANS_STMT_RELEASE => Some(Self::Release),
            TransactionStmtKind::TRANS_STMT_ROLLBACK_TO => Some(Self::RollBackTo),
            _ => None,
        }
    }

    /// Call this whenever such a command has been analysed. It returns our id.
    pub fn note_analysed(self, servers_id: u64) -> u64 {
        let text = ["SAVEPOINT $1", "RELEASE SAVEPOINT $1", "ROLLBACK TO SAVEPOINT $1"][self as usize];
        let id = if KEEPS_SERVERS_ID || servers_id == 0 { servers_id } else { sys::hash(text.as_bytes(), 0) };
        IDS[self as usize].set(id);
        id
    }

    pub fn id(self) -> u64 {
        IDS[self as usize].get()
    }
}

pub fn has_id(id: u64) -> bool {
    id != 0 && IDS.iter().any(|known| known.get() == id)
}
