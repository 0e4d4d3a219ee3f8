//! Rewrites a history as if the same had happened for longer, on a larger or a smaller server, or among other queries.
//!
//! Each execution and each wait stays as it was, and there are more or fewer of them. Only single events last longer.

use waitaccum_history::cpu::{self, Cpu, ON_CORE, ON_RUN_QUEUE};
use waitaccum_history::{
    Blocker, Column, Columns, Dimension, Filter, Found, LockWait, Metric, Name, NamedCause, NamedOrigin,
    Period, Row, Segment, Selection, ServerState, Store, Subject, Sums, Value, Window, measured_key,
};
use waitaccum_ledger::{Amount, EventName, NamedKey, Phase, Statement};
use waitaccum_report::Source;

use crate::recording::Recording;

#[derive(Clone, Copy)]
pub struct Scale {
    pub duration: i64,
    /// Of the sessions, the rates, the connections and the cores.
    pub load: f64,
    /// To merge the periods into.
    pub period_seconds: Option<i64>,
    /// Together they keep a tenth of a session busy, with 500 executions a second.
    pub other_queries: u64,
}

pub fn scaled(mut recording: Recording, scale: Scale) -> Recording {
    let (origin, folder) = (recording.request.window.since, tempfile::tempdir().unwrap());
    let mut writer = Writer { scale, origin, random: fastrand::Rng::with_seed(1), sums: Sums::default() };
    let (mut store, mut open) = (Store::open(folder.path(), 1 << 30).unwrap(), None);
    let window = Window { since: i64::MIN, ..recording.request.window };
    let mut visit = |segment: &Segment| {
        for period in &segment.periods {
            let [start, end] = [period.span.start, period.span.end].map(|time| writer.time(time));
            let (since, _) = *open.insert((open.map_or(start, |(since, _)| since), end));
            writer.add(&recording, segment, period);
            if scale.period_seconds.is_none_or(|seconds| end - since >= seconds * 950_000) {
                store.append(since, end, std::mem::take(&mut writer.sums))?;
                open = None;
            }
        }
        Ok(())
    };
    recording.scan(window, &mut visit).unwrap();
    open.into_iter()
        .for_each(|(since, end)| store.append(since, end, std::mem::take(&mut writer.sums)).unwrap());
    let (request, stretch) = (&mut recording.request, |micros: &mut u64| *micros *= scale.duration as u64);
    let shift = |time: &mut i64| *time = writer.time(*time);
    shift(&mut request.window.until);
    request.marks.iter_mut().flat_map(|mark| mark.ended_at.iter_mut().chain([&mut mark.at])).for_each(shift);
    request.slow.iter_mut().map(|slow| &mut slow.ended_at).for_each(shift);
    for wait in &mut request.lock_waits {
        shift(&mut wait.started_at);
        stretch(&mut wait.micros);
        for part in &mut wait.parts {
            [&mut part.during.0, &mut part.during.1, &mut part.micros].into_iter().for_each(stretch);
            part.root.iter_mut().flat_map(|root| &mut root.xact_start).for_each(shift);
        }
    }
    let copies = request.lock_waits.iter().flat_map(|wait| {
        let count = if wait.dbid == 0 { 1 } else { scale.load.ceil() as u32 };
        (0..count).map(|copy| LockWait { pid: wait.pid + (copy << 22), ..wait.clone() })
    });
    request.lock_waits = copies.collect();
    for slow in &mut request.slow {
        slow.waits
            .iter_mut()
            .map(|wait| &mut wait.micros)
            .chain([&mut slow.elapsed_micros])
            .for_each(stretch);
    }
    recording.folder = folder;
    recording
}

struct Writer {
    scale: Scale,
    origin: i64,
    random: fastrand::Rng,
    sums: Sums,
}

fn name<const N: usize>(value: Option<Value>) -> Name<N> {
    Name { encoding: 0, bytes: value.map(|it| it.to_string()).unwrap_or_default().bytes().collect() }
}

impl Writer {
    fn time(&self, time: i64) -> i64 {
        self.origin + (time - self.origin) * self.scale.duration
    }

    /// Fractions are rounded at random, so that small counts keep their sum.
    fn amount(&mut self, Amount { calls, time }: Amount) -> Amount {
        let factor = self.scale.duration as f64 * self.scale.load;
        let [calls, time] = [calls, time].map(|it| (it as f64 * factor + self.random.f64()) as u64);
        Amount { calls, time }
    }

    fn add_plain(&mut self, key: &NamedKey, amount: Amount) {
        self.sums.add(&Row::plain(Statement::NONE, key, amount));
    }

    fn add(&mut self, recording: &Recording, segment: &Segment, period: &Period) {
        let filter = Filter::default();
        let mut selection = Selection::new(segment, &filter, true, recording).unwrap();
        let (values, periods) = (selection.values, std::slice::from_ref(period));
        assert!(period.has_detail());
        let time = selection.sums(periods, Columns::ALL).unwrap();
        let measures = selection.measures(periods, Columns::ALL.without(Column::Cause), |_| true).unwrap();
        let mut rows = Vec::from_iter(time.into_iter().chain(measures));
        rows.sort_by_key(|(found, _)| Column::ALL.map(|column| found.key[column]));
        for (Found { key, .. }, amount) in rows {
            let (activity, of) = (segment.activity(key), |dimension| values.of(dimension, key));
            let number = |value| if let Some(Value::Query(key)) = value { Some(key) } else { None };
            let origin =
                NamedOrigin { application: name(of(Dimension::Application)), tag: name(of(Dimension::Tag)) };
            let blocker = match of(Dimension::Blocker) {
                Some(Value::Statement(statement)) => Some(Blocker {
                    statement,
                    userid: 10,
                    application: name(of(Dimension::BlockerApplication)),
                }),
                _ => None,
            };
            let relation = if let Some(Value::Relation(relation)) = of(Dimension::Relation) {
                Some(relation)
            } else {
                None
            };
            let cause = NamedCause { blocker, relation };
            let row = Row {
                subject: Subject { is_resumed: activity.is_resumed, ..segment.subject(key) },
                query: number(of(Dimension::Query)),
                plan: values.plan_id(key),
                key: &activity.key,
                origin: Some(&origin),
                cause: activity.is_lock().then_some(&cause),
                root_query: number(values.query_of_blocker(key)),
                amount: if amount.is_greatest() { amount } else { self.amount(amount) },
            };
            self.sums.add(&row);
        }
        let micros = period.micros() * self.scale.duration as u64;
        self.add_plain(&measured_key(), Amount { calls: 0, time: micros });
        self.add_cpu(Cpu::of(segment, period));
        self.add_others(micros);
        let mut state = ServerState::default();
        state.add(values, period).unwrap();
        self.add_state(&state);
    }

    fn add_cpu(&mut self, Cpu { by_kind, core_micros }: Cpu) {
        let times = by_kind.into_iter().flat_map(|(kind, times)| {
            [
                (cpu::key(kind, ON_CORE), times.on_core),
                (cpu::key(kind, ON_RUN_QUEUE), times.on_run_queue.unwrap_or(0)),
            ]
        });
        for (key, time) in times.chain([(cpu::cores_key(), core_micros)]) {
            let amount = self.amount(Amount { calls: 1, time });
            self.add_plain(&key, amount);
        }
    }

    /// The n-th has an n-th of the first's share, and each varies by a half from period to period.
    fn add_others(&mut self, micros: u64) {
        let event = EventName { kind: "None".into(), name: "NotWaiting".into() };
        let key = NamedKey { process_type: "client backend".into(), phase: Phase::Execute, event };
        let origin =
            NamedOrigin { application: name(Some(Value::Name("backoffice".into()))), tag: Name::EMPTY };
        let all: f64 = (1..=self.scale.other_queries).map(|rank| 1.0 / rank as f64).sum();
        for rank in 1..=self.scale.other_queries {
            let calls = (micros as f64 / 2000.0 / all / rank as f64 * (0.5 + self.random.f64())) as u64;
            let amount = Amount { calls, time: calls * self.random.u64(150..250) };
            let statement =
                Statement { queryid: rank, top_queryid: rank, userid: 10, dbid: 5, ..Statement::NONE };
            self.sums.add(&Row {
                query: Some(rank),
                origin: Some(&origin),
                ..Row::plain(statement, &key, amount)
            });
            self.add_plain(&cpu::key("client backend", ON_CORE), amount);
        }
    }

    fn add_state(&mut self, state: &ServerState) {
        use Metric::*;
        let (Scale { duration, load, .. }, mut rows) = (self.scale, Vec::new());
        let sums = [
            Connections,
            Idle,
            IdleInTransaction,
            Connects,
            Refused,
            SubxactOverflows,
            Throttled,
            Stolen,
            IdleCores,
            WalBytes,
        ];
        for metric in sums.into_iter().chain([Observed, MaxConnections, ReplicationLag]) {
            let mut subjects = Vec::from_iter(state.by_subject(metric));
            subjects.sort();
            for (subject, time) in subjects {
                let amount = match metric {
                    Observed => Amount { calls: 1, time: time * duration as u64 },
                    MaxConnections => Amount::greatest((time as f64 * load) as u64),
                    // A short lag is the network's, however long the incident is.
                    ReplicationLag => {
                        Amount::greatest(if time < 200_000 { time } else { time * duration as u64 })
                    }
                    // A pool opens its connections only once.
                    Connects if time < 30 => Amount { calls: 1, time: (time as f64 * load) as u64 },
                    _ => self.amount(Amount { calls: 1, time }),
                };
                rows.push((metric, subject.clone().unwrap(), 0, amount));
            }
        }
        for holder in state.holders() {
            let age = self.amount(Amount { calls: 0, time: holder.age }).time as u32;
            let since = holder
                .since
                .map(|since| (XminSince(holder.kind), Metric::xmin_since(self.time(since), holder.pid)));
            let both = [(XminAge(holder.kind), Metric::xmin_age(age, holder.pid))].into_iter().chain(since);
            rows.extend(both.map(|(metric, amount)| (metric, holder.name.clone(), holder.dbid, amount)));
        }
        for (metric, subject, dbid, amount) in rows {
            let origin = NamedOrigin { application: name(Some(Value::Name(subject))), tag: Name::EMPTY };
            let statement = Statement { dbid, ..Statement::NONE };
            self.sums.add(&Row { origin: Some(&origin), ..Row::plain(statement, &metric.key(), amount) });
        }
    }
}
