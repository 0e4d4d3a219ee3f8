//! `pg_stat_waitaccum_backends`: the totals of each live process.

use std::collections::BTreeMap;

use pgrx::pg_sys::{self, FunctionCallInfo};
use pgrx::{IntoDatum, pg_extern};
use waitaccum_ledger::{Amount, ProcessWaits};

use crate::attach::require_ledger;
use crate::sql::support::rows::{Rows, Vocabulary, Word, bigint, oid};
use crate::sql::support::viewer::Viewer;

#[pg_extern(sql = false)]
fn pg_stat_waitaccum_backends(call: FunctionCallInfo) {
    let ledger = require_ledger();
    let (mut words, mut viewer) = (Vocabulary::new(ledger), Viewer::current());
    Rows::build(call, |rows| {
        for process in &ledger.processes() {
            let Some(session) = Session::of(process).filter(|session| viewer.sees(session.userid)) else {
                continue;
            };
            let mut events: BTreeMap<[Word; 2], Amount> = BTreeMap::new();
            for (&event, &amount) in &process.events {
                *events.entry(words.event(event)).or_default() += amount;
            }
            let waiting = process.waiting.map(|(event, age)| (words.event(event), age));
            for ([kind, name], amount) in events {
                rows.push([
                    (process.owner.pid as i32).into_datum(),
                    Some(process.owner.started.into()),
                    words.label(process.owner.process_type).into(),
                    session.leader_pid.into_datum(),
                    oid(session.dbid),
                    oid(session.userid),
                    kind.into(),
                    name.into(),
                    bigint(amount.calls),
                    bigint(amount.time),
                    waiting.filter(|(event, _)| *event == [kind, name]).and_then(|(_, age)| bigint(age)),
                ]);
            }
        }
    })
}

/// The fields of a process's PGPROC that the view shows.
struct Session {
    dbid: u32,
    userid: u32,
    leader_pid: Option<i32>,
}

impl Session {
    /// `None` if the process has gone meanwhile.
    fn of(process: &ProcessWaits) -> Option<Self> {
        // SAFETY: a slot's index is that of its PGPROC, and a leader is null or another of them.
        // Each field is a word that its process stores whole, so it can be read without a lock.
        unsafe {
            let proc = (*pg_sys::ProcGlobal).allProcs.add(process.slot);
            let leader = (&raw const (*proc).lockGroupLeader).read_volatile();
            let session = Self {
                dbid: (&raw const (*proc).databaseId).read_volatile().to_u32(),
                userid: (&raw const (*proc).roleId).read_volatile().to_u32(),
                leader_pid: (!leader.is_null() && leader != proc)
                    .then(|| (&raw const (*leader).pid).read_volatile()),
            };
            ((&raw const (*proc).pid).read_volatile() as u32 == process.owner.pid).then_some(session)
        }
    }
}
