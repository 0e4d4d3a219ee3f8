//! A [`Metric`] is a figure of the server's state. It is stored in ordinary rows, as a pseudo-event in the phase `Untracked`,
//! with its subject in the application's column. These names and encodings are part of format version 3.

use waitaccum_ledger::{Amount, EventName, NamedKey, Phase};

const KIND: &str = "Metric";
/// Linux has no larger pid.
const PID_BITS: u32 = 22;
/// In milliseconds. It is over a century after the server's time 0.
const LATEST_MILLIS: i64 = (1 << (64 - PID_BITS)) - 1;

/// What keeps vacuum from removing old versions of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum HolderKind {
    Session,
    Prepared,
    Slot,
    /// A logical slot, which keeps only the catalogs' rows.
    CatalogSlot,
    Standby,
}

/// Unless it says otherwise, the amount's time has the value, and amounts are added up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Metric {
    /// The microseconds over which the next three were counted.
    Observed,
    /// Connections times microseconds.
    Connections,
    Idle,
    IdleInTransaction,
    Connects,
    /// Connections that were refused because the server had no room.
    Refused,
    /// The same, because of the limit of a role or a database.
    RefusedByOwnLimit,
    SubxactOverflows,
    /// The greatest.
    MaxConnections,
    /// The greatest, in microseconds.
    ReplicationLag,
    Throttled,
    Stolen,
    /// Of the cores that the server may use.
    IdleCores,
    /// All that the server has flushed, whoever wrote it.
    WalBytes,
    /// The greatest, as [`Metric::xmin_age`] encodes it.
    XminAge(HolderKind),
    /// The earliest, as [`Metric::xmin_since`] encodes it.
    XminSince(HolderKind),
}

const NAMES: [(Metric, &str); 24] = [
    (Metric::Observed, "Observed"),
    (Metric::Connections, "Connections"),
    (Metric::Idle, "Idle"),
    (Metric::IdleInTransaction, "IdleInXact"),
    (Metric::Connects, "Connects"),
    (Metric::Refused, "Refused"),
    (Metric::RefusedByOwnLimit, "RefusedByOwn"),
    (Metric::SubxactOverflows, "Overflows"),
    (Metric::MaxConnections, "Max"),
    (Metric::ReplicationLag, "Lag"),
    (Metric::Throttled, "Throttled"),
    (Metric::Stolen, "Stolen"),
    (Metric::IdleCores, "IdleCores"),
    (Metric::WalBytes, "WAL"),
    (Metric::XminAge(HolderKind::Session), "Age session"),
    (Metric::XminAge(HolderKind::Prepared), "Age prepared"),
    (Metric::XminAge(HolderKind::Slot), "Age slot"),
    (Metric::XminAge(HolderKind::CatalogSlot), "Age catalog"),
    (Metric::XminAge(HolderKind::Standby), "Age standby"),
    (Metric::XminSince(HolderKind::Session), "Since session"),
    (Metric::XminSince(HolderKind::Prepared), "Since prepared"),
    (Metric::XminSince(HolderKind::Slot), "Since slot"),
    (Metric::XminSince(HolderKind::CatalogSlot), "Since catalog"),
    (Metric::XminSince(HolderKind::Standby), "Since standby"),
];

impl Metric {
    pub fn key(self) -> NamedKey {
        let name = NAMES.iter().find(|&&(metric, _)| metric == self).map_or("", |&(_, name)| name);
        let event = EventName { kind: KIND.into(), name: name.into() };
        NamedKey { process_type: String::new(), phase: Phase::Untracked, event }
    }

    pub(crate) fn of(NamedKey { phase, event, .. }: &NamedKey) -> Option<Self> {
        (*phase == Phase::Untracked && event.kind == KIND).then_some(())?;
        NAMES.iter().find(|(_, name)| *name == event.name).map(|&(metric, _)| metric)
    }

    /// For a metric whose greatest value must keep its subject in a summary, the value from which that matters.
    pub(crate) fn notable_peak(self) -> Option<u64> {
        match self {
            Self::XminAge(_) => Some(Self::xmin_age(10_000, 0).time),
            Self::ReplicationLag => Some(1_000_000),
            _ => None,
        }
    }

    /// The pid is in the low bits and not in the subject, so that an application has one row however many of its sessions are
    /// the oldest in turn. That row has the pid of the session with the greatest age.
    pub fn xmin_age(transactions: u32, pid: u32) -> Amount {
        with_pid(transactions.into(), pid)
    }

    /// The same for the time from which it has held the horizon, to the millisecond.
    pub fn xmin_since(time: i64, pid: u32) -> Amount {
        with_pid((LATEST_MILLIS - (time / 1000).clamp(0, LATEST_MILLIS)) as u64, pid)
    }
}

fn with_pid(value: u64, pid: u32) -> Amount {
    Amount::greatest(value << PID_BITS | (u64::from(pid) % (1 << PID_BITS)))
}

/// Undoes [`Metric::xmin_age`].
pub(crate) fn age_and_pid(Amount { time, .. }: Amount) -> (u64, u32) {
    (time >> PID_BITS, (time % (1 << PID_BITS)) as u32)
}

/// Undoes [`Metric::xmin_since`].
pub(crate) fn time_and_pid(amount: Amount) -> (i64, u32) {
    let (value, pid) = age_and_pid(amount);
    ((LATEST_MILLIS - value as i64) * 1000, pid)
}
