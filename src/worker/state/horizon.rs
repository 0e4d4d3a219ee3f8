//! Finds who holds back the xmin horizon.
//!
//! A transaction's id, a physical slot and a standby hold back all databases. A session's snapshot holds back only its
//! own, and a logical slot only the catalogs. So that a stale logical slot does not hide a session, each of those
//! scopes has its own oldest holder.
//!
//! Every snapshot that is taken while a transaction runs has that transaction's id for its xmin, or an older one. So of
//! all that have one xmin, the *owner* of that id is the cause. The others have only inherited it, and [`Owners`] keeps
//! them from being named.

use std::cmp::Reverse;

use foldhash::HashMap;
use pgrx::pg_sys::{BackendType, RecoveryState, TimestampTz};
use waitaccum_history::{HolderKind, Metric};
use waitaccum_ledger::Ledger;

use super::owners::Owners;
use super::positions::Positions;
use super::readings::Readings;
use super::sessions::Session;
use crate::pg::compat::next_xid;
use crate::pg::horizon::{age, replication_slots};
use crate::pg::proc::Proc;
use crate::pg::replication::recovery_state;

const MOST_HOLDERS: usize = 4;
/// Beside the oldest of all, only one that has lasted this long is recorded.
const LASTING_MICROS: i64 = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scope {
    All,
    Database(u32),
    Catalogs,
}

struct Holder {
    age: u32,
    is_owner: bool,
    kind: HolderKind,
    name: Vec<u8>,
    pid: u32,
    xact_start: Option<TimestampTz>,
}

impl Holder {
    fn new(kind: HolderKind, age: u32, name: &[u8]) -> Self {
        Self {
            age,
            is_owner: kind == HolderKind::Prepared,
            kind,
            name: name.into(),
            pid: 0,
            xact_start: None,
        }
    }

    fn rank(&self) -> (u32, bool, Reverse<Option<TimestampTz>>) {
        (self.age, self.is_owner, Reverse(self.xact_start))
    }
}

#[derive(Default)]
pub struct Horizon {
    next_xids: Positions<TimestampTz>,
    owners: Owners,
    /// The newest xmin that a session has been seen with. All transactions before it are over.
    newest_xmin: u64,
}

impl Horizon {
    pub fn observe(&mut self, ledger: &Ledger, now: TimestampTz, readings: &mut Readings) {
        let is_standby = match recovery_state() {
            // This is also the state while the server starts, when the next id is not known yet.
            RecoveryState::RECOVERY_STATE_CRASH => return,
            state => state == RecoveryState::RECOVERY_STATE_ARCHIVE,
        };
        let next = next_xid();
        let (found, xid_of) =
            (Found::search(ledger, next, is_standby), |age: u32| next.saturating_sub(age.into()));
        self.next_xids.add(next, now);
        self.owners.observe(found.oldest_id.map(xid_of), now);
        self.newest_xmin = self.newest_xmin.max(found.newest_snapshot.map_or(0, xid_of));
        let holders = found.oldest();
        for (rank, (scope, holder)) in holders.iter().enumerate().take(MOST_HOLDERS) {
            let Holder { age, kind, pid, ref name, xact_start, .. } = *holder;
            let passed = self.next_xids.passed(xid_of(age));
            let known = passed.filter(|&(_, is_known)| is_known).map(|(time, _)| time);
            let is_inherited = match kind {
                // The owner would be on the primary. There is none if that id is known to be over, and it is not the
                // cause if the id was new when the session's transaction began.
                HolderKind::Session if is_standby => {
                    xid_of(age) >= self.newest_xmin
                        && xact_start.zip(known).is_none_or(|(start, passed)| start - passed > LASTING_MICROS)
                }
                _ => !holder.is_owner && self.owners.has(xid_of(age)),
            };
            let at_latest = xact_start.or(passed.map(|(time, _)| time));
            let has_lasted = at_latest.is_some_and(|since| now - since >= LASTING_MICROS);
            if age != 0 && !is_inherited && (rank == 0 || has_lasted) {
                let dbid = if let &Scope::Database(dbid) = scope { dbid } else { 0 };
                readings.raise_in(dbid, Metric::XminAge(kind), name, Metric::xmin_age(age, pid));
                if let Some(since) = xact_start.or(known) {
                    readings.raise_in(dbid, Metric::XminSince(kind), name, Metric::xmin_since(since, pid));
                }
            }
        }
        // A standby's feedback comes late, and so can be older than all that is held now.
        if let Some((_, holder)) = holders.first() {
            self.next_xids.forget_before(xid_of(holder.age).saturating_sub(1 << 20));
        }
    }
}

/// What one search of shared memory has found.
#[derive(Default)]
struct Found {
    by_scope: HashMap<Scope, Holder>,
    /// The age of the oldest running transaction, even if its session could not be read.
    oldest_id: Option<u32>,
    /// The least age of a session's xmin.
    newest_snapshot: Option<u32>,
}

impl Found {
    fn search(ledger: &Ledger, next: u64, is_standby: bool) -> Self {
        let mut found = Self::default();
        for proc in Proc::all().filter(|proc| proc.pid() != 0 && !proc.is_beside_horizon()) {
            found.add_process(ledger, proc, next, is_standby);
        }
        // After the sessions, since a transaction that is being prepared moves from there to here.
        for age in Proc::prepared().filter_map(|proc| age(proc.xid(), next)) {
            found.oldest_id = found.oldest_id.max(Some(age));
            found.offer(Scope::All, Holder::new(HolderKind::Prepared, age, b""));
        }
        for slot in replication_slots() {
            let held = [
                (Scope::All, HolderKind::Slot, slot.xmin),
                (Scope::Catalogs, HolderKind::CatalogSlot, slot.catalog_xmin),
            ];
            for (scope, kind, xid) in held {
                age(xid, next)
                    .into_iter()
                    .for_each(|age| found.offer(scope, Holder::new(kind, age, &slot.name)));
            }
        }
        found
    }

    fn add_process(&mut self, ledger: &Ledger, proc: Proc, next: u64, is_standby: bool) {
        for (read, is_owner) in [(Proc::xid as fn(Proc) -> u32, true), (Proc::xmin, false)] {
            let (xid, leader, database) = (read(proc), proc.leader(), proc.database());
            let Some(age) = age(xid, next) else { continue };
            self.oldest_id = self.oldest_id.max(is_owner.then_some(age));
            // The session may have gone on to another transaction while it was read.
            let (pid, session) = (leader.pid(), Session::of(ledger, leader));
            let Some(session) = session.filter(|_| read(proc) == xid) else { continue };
            let holder = Holder::new(HolderKind::Standby, age, session.application());
            let scope = match database {
                0 if session.kind == BackendType::B_WAL_SENDER => return self.offer(Scope::All, holder),
                // A standby's feedback does not tell databases apart.
                _ if is_owner || is_standby => Scope::All,
                // Such as the autovacuum launcher, which holds back no database.
                0 => continue,
                _ => Scope::Database(database),
            };
            if !is_owner {
                self.newest_snapshot = Some(self.newest_snapshot.map_or(age, |least| least.min(age)));
            }
            let xact_start = Some(session.xact_start).filter(|&start| start != 0);
            self.offer(scope, Holder { kind: HolderKind::Session, is_owner, pid, xact_start, ..holder });
        }
    }

    fn offer(&mut self, scope: Scope, holder: Holder) {
        if self.by_scope.get(&scope).is_none_or(|known| holder.rank() > known.rank()) {
            self.by_scope.insert(scope, holder);
        }
    }

    /// The oldest first. Without those that are no older than the one that holds back all databases.
    fn oldest(self) -> Vec<(Scope, Holder)> {
        let of_all = self.by_scope.get(&Scope::All).map(|holder| holder.age);
        let mut holders = Vec::from_iter(self.by_scope);
        holders.retain(|(scope, holder)| *scope == Scope::All || Some(holder.age) > of_all);
        holders.sort_unstable_by_key(|(_, holder)| Reverse(holder.rank()));
        holders
    }
}
