//! Writes the history of [`Application`] with the worker's own code and a simulated clock, and counts what it gave it.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use fastrand::Rng;
use waitaccum_history::{
    Archive, Author, Name, NamedOrigin, Row, SentText, Standing, Sums, TextKey, measure_name, measured_key,
    query_key,
};
use waitaccum_ledger::{Amount, Counters, DurationRange, EventName, Measure, NamedKey, Phase, Statement};

use crate::application::{Application, TRANSACTIONS_PER_SECOND, is_write, text};

pub const SECOND: i64 = 1_000_000;
pub const HOUR: i64 = 3600 * SECOND;
const DEFAULT_SIZE: u64 = 256 << 20;
const AUTHOR: Author = Author { dbid: 5, userid: 10, login_userid: 10 };

/// Executions and their active microseconds, by application, tenant and statement.
pub type Witness = HashMap<[usize; 3], Amount>;
/// Each execution of one of the application's own statements has one row, and this many blocks.
pub const BLOCKS: u64 = 4;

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
            let measured = Amount { calls: 0, time: length as u64 };
            let mut sums = Sums::of([Row::plain(Statement::NONE, &measured_key(), measured)]);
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
            let mut usual = |micros: u64| self.random.u64(micros / 2..=micros * 3 / 2);
            let commit = [
                (&commit, usual(20)),
                (&flush, if is_write(first) || is_write(last) { usual(1000) } else { 0 }),
            ];
            let commands = [own, own + 1, own + 2].map(|index| (index, [usual(10), usual(10), 0, 0]));
            let statements = transaction.statements.map(|index| {
                let is_slowed = index == SLOWED && self.incident.contains(&start);
                let running = usual(if is_slowed { 500_000 } else { 100 + index as u64 * 37 % 400 });
                let reading = if (index + transaction.tenant).is_multiple_of(10) { usual(200) } else { 0 };
                (index, [usual(150), running, reading, usual(200)])
            });
            let idle_time = Amount { calls: times, time: times * usual(20_000) };
            let no_statement = Statement { queryid: 0, top_queryid: 0, ..statement(0) };
            sums.add(&Row { origin: Some(&untagged), ..Row::plain(no_statement, &idle, idle_time) });

            for (position, (index, micros)) in commands.into_iter().chain(statements).enumerate() {
                let (has_tag, mut active) = (index != own && index != own + 1, 0);
                let row = Row {
                    origin: Some(if has_tag { &origin } else { &untagged }),
                    query: Some(self.queries[index]),
                    plan: (index < own).then(|| self.queries[index].rotate_left(7)),
                    ..Row::plain(statement(index), &plan, Amount::default())
                };
                let committing = commit.into_iter().filter(|_| position == 4);
                for (key, micros) in [&plan, &run, &read, &wait].into_iter().zip(micros).chain(committing) {
                    let has_calls = key.event.kind != "None" || key.phase == Phase::Execute;
                    let amount = Amount { calls: times * u64::from(has_calls), time: times * micros };
                    if micros != 0 {
                        sums.add(&Row {
                            key,
                            amount,
                            plan: row.plan.filter(|_| key.phase == Phase::Execute),
                            ..row
                        });
                    }
                    active += if key.phase.is_active() { amount.time } else { 0 };
                }
                let [planning, running, reading, _] = micros;
                let [rest, waited] =
                    if index == own + 2 { commit.map(|(_, micros)| micros) } else { [0, reading] };
                let execution =
                    Execution { index, micros: planning + running + rest + waited, waited, start };
                execution.add_measures(&mut sums, row, times);
                if let Some(witness) = &mut witness {
                    let tenant = if has_tag { transaction.tenant } else { usize::MAX };
                    *witness.entry([transaction.application, tenant, index]).or_default() +=
                        Amount { calls: times, time: active };
                }
            }
        }
        sums
    }
}

struct Execution {
    index: usize,
    micros: u64,
    /// For the disk.
    waited: u64,
    start: i64,
}

impl Execution {
    /// As the worker does in a crowded period. `row` is one of its rows, and it counts that many `times`.
    fn add_measures(&self, sums: &mut Sums, row: Row, times: u64) {
        let (range, start) =
            (DurationRange::of(self.micros), (Measure::LATEST / 2).saturating_add_signed(self.start));
        let sum = |calls: u64, time: u64| Amount { calls: calls * times, time: time * times };
        let is_read = u64::from(self.waited != 0);
        let measures = [
            (Measure::Durations(range), sum(1, self.micros)),
            (Measure::Waited(range, 0), sum(0, self.waited)),
            (Measure::Longest, Amount::greatest(self.micros)),
            (Measure::PlanStarts, sum(1, 0)),
            (Measure::FirstStart, Amount::greatest(Measure::LATEST - start)),
            (Measure::LastStart, Amount::greatest(start)),
            (Measure::Work(Counters::RowsAndHitBlocks), sum(1, BLOCKS - is_read)),
            (Measure::Work(Counters::DirtiedAndReadBlocks), sum(0, is_read)),
            (Measure::Work(Counters::WalImagesAndBytes), sum(0, 300 * u64::from(is_write(self.index)))),
        ];
        for (measure, amount) in measures {
            if !amount.is_zero() && (row.plan.is_some() || !measure.is_by_plan()) {
                let event = measure_name(measure, |_| "IO".into());
                let key = &NamedKey { process_type: "client backend".into(), phase: Phase::Untracked, event };
                let (plan, origin) = (
                    row.plan.filter(|_| measure.is_by_plan()),
                    row.origin.filter(|_| measure.is_by_origin()),
                );
                sums.add(&Row { key, amount, plan, origin, ..row });
            }
        }
    }
}

fn statement(index: usize) -> Statement {
    let queryid = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Statement { queryid, top_queryid: queryid, userid: AUTHOR.userid, dbid: AUTHOR.dbid, ..Statement::NONE }
}

fn name<const N: usize>(text: &str) -> Name<N> {
    Name { encoding: 0, bytes: text.bytes().collect() }
}
