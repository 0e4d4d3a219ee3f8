//! Writes the history of [`Application`] with the worker's own code and a simulated clock, and counts what it gave it.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use fastrand::Rng;
use waitaccum_history::{
    Archive, Author, Name, NamedOrigin, Row, SentText, Standing, Sums, TextKey, query_key,
};
use waitaccum_ledger::{Amount, EventName, NamedKey, Phase, Statement};

use crate::application::{Application, TRANSACTIONS_PER_SECOND, is_write, text};

pub const SECOND: i64 = 1_000_000;
pub const HOUR: i64 = 3600 * SECOND;
const DEFAULT_SIZE: u64 = 256 << 20;
const AUTHOR: Author = Author { dbid: 5, userid: 10, login_userid: 10 };

/// Active microseconds by application, tenant and statement.
pub type Witness = HashMap<[usize; 3], u64>;

pub struct Simulation<'a> {
    application: &'a Application,
    archive: Archive,
    random: Rng,
    /// By statement, its query's key. The three after the application's are `BEGIN`, `SET LOCAL` and `COMMIT`.
    pub queries: Vec<u64>,
    /// The hours that are to be checked.
    pub witnesses: Vec<(Range<i64>, Witness)>,
    /// A time in which one statement, [`SLOWED`], takes far longer.
    pub incident: Range<i64>,
}

pub const SLOWED: usize = 40;

impl<'a> Simulation<'a> {
    pub fn new(application: &'a Application, folder: &Path) -> Self {
        let (mut archive, mut queries) = (Archive::open(folder, DEFAULT_SIZE).unwrap(), Vec::new());
        let commands = ["BEGIN", "SET LOCAL pg_waitaccum.tag = $1", "COMMIT"].map(String::from);
        for (index, text) in
            (0..application.statements).map(|index| text(index, "$1")).chain(commands).enumerate()
        {
            let (id, bytes) = (statement(index).queryid, text.as_bytes());
            assert!(archive.offer_text(SentText {
                id,
                author: AUTHOR,
                standing: Standing::Own,
                encoding: 0,
                bytes
            }));
            archive.keep_texts(0, &[TextKey::of_role(id, AUTHOR.dbid, AUTHOR.userid)], &[]).unwrap();
            archive.expire_texts();
            queries.push(query_key(0, bytes));
        }
        let (witnesses, incident) = Default::default();
        Self { application, archive, random: Rng::with_seed(1), queries, witnesses, incident }
    }

    /// Writes `time` as periods of `length`. A period that is longer than a minute gets a minute's transactions, each
    /// counted several times.
    pub fn run(&mut self, time: Range<i64>, length: i64) {
        let sampled = length.min(60 * SECOND);
        for start in time.step_by(length as usize) {
            let mut sums = Sums::default();
            for _ in 0..sampled / SECOND {
                sums.absorb(&self.second(start, (length / sampled) as u64));
            }
            self.archive.periods().append(start, start + length, sums).unwrap();
        }
    }

    /// What the worker would collect in one second of the period that begins at `start`.
    fn second(&mut self, start: i64, times: u64) -> Sums {
        let [plan, run, read, wait, commit, flush, idle] = [
            (Phase::Plan, "None", "NotWaiting"),
            (Phase::Execute, "None", "NotWaiting"),
            (Phase::Execute, "IO", "DataFileRead"),
            (Phase::IdleInTransaction, "Client", "ClientRead"),
            (Phase::Commit, "None", "NotWaiting"),
            (Phase::Commit, "IO", "WALSync"),
            (Phase::Idle, "Client", "ClientRead"),
        ]
        .map(|(phase, kind, name)| NamedKey {
            process_type: "client backend".into(),
            phase,
            event: EventName { kind: kind.into(), name: name.into() },
        });
        let (mut sums, own) = (Sums::default(), self.application.statements);
        let mut witness =
            self.witnesses.iter_mut().find(|(time, _)| time.contains(&start)).map(|(_, witness)| witness);
        for _ in 0..TRANSACTIONS_PER_SECOND {
            let transaction = self.application.transaction(&mut self.random);
            let origin = NamedOrigin {
                application: name(&format!("application {}", transaction.application)),
                tag: name(&format!("tenant {}", transaction.tenant)),
            };
            let untagged = NamedOrigin { tag: Name::EMPTY, ..origin.clone() };
            let [first, last] = transaction.statements;
            let mut add = |index: Option<usize>, key: &NamedKey, usual_micros: u64, has_tag: bool| {
                let has_calls = key.event.kind != "None" || key.phase == Phase::Execute;
                let time = times * self.random.u64(usual_micros / 2..=usual_micros * 3 / 2);
                let idle = Statement { queryid: 0, top_queryid: 0, ..statement(0) };
                let row = Row::plain(
                    index.map_or(idle, statement),
                    key,
                    Amount { calls: times * u64::from(has_calls), time },
                );
                let query = index.map(|index| self.queries[index]);
                sums.add(&Row { origin: Some(if has_tag { &origin } else { &untagged }), query, ..row });
                if let (Some(witness), Some(index), true) = (&mut witness, index, key.phase.is_active()) {
                    let tenant = if has_tag { transaction.tenant } else { usize::MAX };
                    *witness.entry([transaction.application, tenant, index]).or_default() += time;
                }
            };
            for index in [own, own + 1, own + 2] {
                [(&plan, 10), (&run, 10)]
                    .into_iter()
                    .for_each(|(key, micros)| add(Some(index), key, micros, index == own + 2));
            }
            for index in transaction.statements {
                let is_slowed = index == SLOWED && self.incident.contains(&start);
                let micros = if is_slowed { 500_000 } else { 100 + index as u64 * 37 % 400 };
                for (key, micros) in [(&plan, 150), (&run, micros), (&wait, 200)] {
                    add(Some(index), key, micros, true);
                }
                if (index + transaction.tenant).is_multiple_of(10) {
                    add(Some(index), &read, 200, true);
                }
            }
            add(Some(last), &commit, 20, true);
            if is_write(first) || is_write(last) {
                add(Some(last), &flush, 1000, true);
            }
            add(None, &idle, 20_000, false);
        }
        sums
    }
}

fn statement(index: usize) -> Statement {
    let queryid = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Statement { queryid, top_queryid: queryid, userid: AUTHOR.userid, dbid: AUTHOR.dbid, ..Statement::NONE }
}

fn name<const N: usize>(text: &str) -> Name<N> {
    Name { encoding: 0, bytes: text.bytes().collect() }
}
