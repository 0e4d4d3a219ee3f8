//! Finds who holds back the xmin horizon.
//!
//! A transaction's id, a physical slot and a standby hold back all databases. A session's snapshot holds back only its own, and
//! a logical slot only the catalogs. So that a stale logical slot does not hide a session, each of those scopes has its own oldest holder.

use std::cmp::Reverse;

use foldhash::HashMap;
use pgrx::pg_sys::{BackendType, TimestampTz};
use waitaccum_history::{HolderKind, Metric};
use waitaccum_ledger::Ledger;

use super::positions::Positions;
use super::readings::Readings;
use super::sessions::Session;
use crate::pg::compat::next_xid;
use crate::pg::horizon::{age, replication_slots};
use crate::pg::proc::Proc;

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
    /// Every later snapshot has a running transaction's id for its xmin. So of all with one age, the owner of that id is the cause.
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
}

impl Horizon {
    pub fn observe(&mut self, ledger: &Ledger, now: TimestampTz, readings: &mut Readings) {
        let next = next_xid();
        let (holders, xmin) =
            (oldest(ledger, next), |holder: &Holder| next.saturating_sub(holder.age.into()));
        self.next_xids.add(next, now);
        for (rank, (scope, holder)) in holders.iter().enumerate().take(MOST_HOLDERS) {
            let passed = self.next_xids.passed(xmin(holder));
            let known = passed.filter(|&(_, is_known)| is_known);
            let [since, at_latest] = [known, passed].map(|it| holder.xact_start.or(it.map(|(time, _)| time)));
            if rank == 0 || at_latest.is_some_and(|since| now - since >= LASTING_MICROS) {
                let Holder { age, kind, pid, ref name, .. } = *holder;
                let dbid = if let &Scope::Database(dbid) = scope { dbid } else { 0 };
                readings.raise_in(dbid, Metric::XminAge(kind), name, Metric::xmin_age(age, pid));
                if let Some(since) = since {
                    readings.raise_in(dbid, Metric::XminSince(kind), name, Metric::xmin_since(since, pid));
                }
            }
        }
        // A standby's feedback comes late, and so can be older than all that is held now.
        if let Some((_, holder)) = holders.first() {
            self.next_xids.forget_before(xmin(holder).saturating_sub(1 << 20));
        }
    }
}

/// The oldest first. Without those that are no older than the one that holds back all databases.
fn oldest(ledger: &Ledger, next: u64) -> Vec<(Scope, Holder)> {
    let mut by_scope = HashMap::<Scope, Holder>::default();
    let mut offer = |scope, holder: Holder| {
        if by_scope.get(&scope).is_none_or(|known| holder.rank() > known.rank()) {
            by_scope.insert(scope, holder);
        }
    };
    for proc in Proc::all().filter(|proc| proc.pid() != 0 && !proc.is_beside_horizon()) {
        for (xid, is_owner) in [(proc.xid(), true), (proc.xmin(), false)] {
            let (Some(age), leader) = (age(xid, next), proc.leader()) else { continue };
            let Some(session) = Session::of(ledger, leader) else { continue };
            let holder = Holder::new(HolderKind::Standby, age, session.application());
            if session.kind == BackendType::B_WAL_SENDER && proc.database() == 0 {
                offer(Scope::All, holder);
            } else {
                let xact_start = Some(session.xact_start).filter(|&start| start != 0);
                let scope = if is_owner { Scope::All } else { Scope::Database(proc.database()) };
                offer(
                    scope,
                    Holder { kind: HolderKind::Session, is_owner, pid: leader.pid(), xact_start, ..holder },
                );
            }
        }
    }
    for age in Proc::prepared().filter_map(|proc| age(proc.xid(), next)) {
        offer(Scope::All, Holder::new(HolderKind::Prepared, age, b""));
    }
    for slot in replication_slots() {
        let held = [
            (Scope::All, HolderKind::Slot, slot.xmin),
            (Scope::Catalogs, HolderKind::CatalogSlot, slot.catalog_xmin),
        ];
        for (scope, kind, xid) in held {
            age(xid, next).into_iter().for_each(|age| offer(scope, Holder::new(kind, age, &slot.name)));
        }
    }
    let of_all = by_scope.get(&Scope::All).map(|holder| holder.age);
    let mut holders = Vec::from_iter(by_scope);
    holders.retain(|(scope, holder)| *scope == Scope::All || Some(holder.age) > of_all);
    holders.sort_unstable_by_key(|(_, holder)| Reverse(holder.rank()));
    holders
}
