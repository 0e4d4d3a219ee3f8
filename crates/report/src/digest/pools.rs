//! Divides active time by what would cure it.

use waitaccum_ledger::{EventName, NamedKey, Phase};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    /// On a core, or on the run queue.
    Running,
    Storage,
    InternalLocks,
    OtherWaits,
    Locks,
    Commits,
    Clients,
}

pub type ByPool = [u64; Pool::ALL.len()];

impl Pool {
    pub const ALL: [Self; 7] = [
        Self::Running,
        Self::Storage,
        Self::InternalLocks,
        Self::OtherWaits,
        Self::Locks,
        Self::Commits,
        Self::Clients,
    ];

    /// `None` if it is not active.
    pub fn of(NamedKey { phase, event, .. }: &NamedKey) -> Option<Self> {
        let name = event.name.as_str();
        phase.is_active().then(|| match event.kind.as_str() {
            "None" => Self::Running,
            "Lock" => Self::Locks,
            "Client" => Self::Clients,
            _ if is_for_commit(name) && (name == "SyncRep" || *phase == Phase::Commit) => Self::Commits,
            _ if ["BufferCleanup", "CopyFromRead", "CopyToWrite"].contains(&name) => Self::OtherWaits,
            "IO" => Self::Storage,
            _ if is_read(event) => Self::Storage,
            "LWLock" | "Buffer" => Self::InternalLocks,
            _ => Self::OtherWaits,
        })
    }

    /// Whether the time says something about the statement. All commits share one disk, and a slow client is slow for
    /// any statement.
    pub fn is_statements_own(self) -> bool {
        !matches!(self, Self::Commits | Self::Clients)
    }

    /// Whether the statement is getting on, and is not queued behind others.
    pub fn is_work(self) -> bool {
        matches!(self, Self::Running | Self::Storage | Self::OtherWaits)
    }
}

pub fn is_for_commit(event: &str) -> bool {
    event == "SyncRep" || begins_with(event, "WAL")
}

/// Of a table's or an index's block. From PostgreSQL 18 on, the name depends on `io_method`.
pub fn is_read(event: &EventName) -> bool {
    ["DataFileRead", "AioIo", "BufferIO"].iter().any(|start| begins_with(&event.name, start))
}

pub fn is_spill(event: &EventName) -> bool {
    begins_with(&event.name, "BufFile")
}

/// The letter case of many names changed in PostgreSQL 17.
pub fn begins_with(event: &str, start: &str) -> bool {
    event.get(..start.len()).is_some_and(|its| its.eq_ignore_ascii_case(start))
}
