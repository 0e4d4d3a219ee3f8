//! Eight hours of history, minute by minute.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use serde_json::Value;
use tempfile::TempDir;
use waitaccum_history::cpu::{self, ON_CORE, ON_RUN_QUEUE, POSTMASTER, cores_key};
use waitaccum_history::{
    Blocker, Filter, Metric, Name, NamedCause, NamedOrigin, ObjectId, Reader, Relation, Row, StatementId,
    Store, Sums, TextKey, Window, measured_key, segments,
};
use waitaccum_ledger::{Amount, EventName, NamedKey, Phase, Statement};
use waitaccum_report::{Format, Named, QueryText, Request, Source, Visit, report};

pub const MINUTE: i64 = 60_000_000;
pub const ORDERS: Relation = Relation { database: 5, id: 7 };
pub const ORDERS_2024: Relation = Relation { database: 5, id: 8 };
const STOLEN: &str = "stolen";
const BLOCKS: &str = "Hit";
const CONNECTS: &str = "connects";

/// What one statement spends on one event.
#[derive(Clone)]
pub struct Load {
    pub statement: u64,
    pub query: u64,
    pub application: &'static str,
    pub tag: String,
    pub event: &'static str,
    pub sessions: f64,
    /// Waits, or executions.
    pub each_second: f64,
    /// The table, and the root's application.
    pub cause: Option<(Relation, &'static str)>,
}

pub fn load(statement: u64, event: &'static str, sessions: f64, each_second: f64) -> Load {
    Load {
        statement,
        query: statement,
        application: "shop",
        tag: String::new(),
        event,
        sessions,
        each_second,
        cause: None,
    }
}

pub fn running(statement: u64, sessions: f64, each_second: f64) -> Load {
    load(statement, "None:NotWaiting", sessions, each_second)
}

pub fn queued(processes: f64) -> Load {
    load(0, ON_RUN_QUEUE, processes, 0.0)
}

pub fn stolen(cores: f64) -> Load {
    Load { application: "", ..load(0, STOLEN, cores, 0.0) }
}

/// Those that a statement finds in shared buffers.
pub fn blocks(statement: u64, each_second: f64) -> Load {
    load(statement, BLOCKS, each_second / 1e6, 0.0)
}

/// With the postmaster's time for them.
pub fn connects(application: &'static str, each_second: f64) -> [Load; 2] {
    [
        Load { application, ..load(0, CONNECTS, each_second / 1e6, 0.0) },
        load(0, POSTMASTER, each_second / 1e3, 0.0),
    ]
}

/// About two sessions, which vary by a fifth.
pub fn ordinary(minute: i64) -> Vec<Load> {
    let all = [
        running(1, 0.8, 4000.0),
        running(2, 0.5, 500.0),
        load(1, "IO:DataFileRead", 0.2, 2000.0),
        load(2, "IO:WALSync", 0.5, 500.0),
    ];
    scaled(all.into(), 1.0 + (minute * 37 % 41 - 20) as f64 / 100.0)
}

pub fn scaled(loads: Vec<Load>, factor: f64) -> Vec<Load> {
    loads
        .into_iter()
        .map(|load| Load { sessions: load.sessions * factor, each_second: load.each_second * factor, ..load })
        .collect()
}

pub fn name<const N: usize>(text: &str) -> Name<N> {
    Name { encoding: 0, bytes: text.bytes().collect() }
}

pub struct Night {
    folder: TempDir,
    pub request: Request,
    /// Statements that it lacks are `SELECT n`.
    pub texts: Vec<(u64, String)>,
}

impl Night {
    /// The ordinary, and from 03:02 to 03:07 also this.
    pub fn with(more: &[Load]) -> Self {
        Self::during(182..187, more)
    }

    pub fn during(minutes: Range<i64>, more: &[Load]) -> Self {
        Self::new(|minute| {
            [&ordinary(minute)[..], if minutes.contains(&minute) { more } else { &[] }].concat()
        })
    }

    /// On eight cores.
    pub fn new(loads: impl Fn(i64) -> Vec<Load>) -> Self {
        Self::on_kernel(true, loads)
    }

    pub fn on_kernel(has_run_queue: bool, loads: impl Fn(i64) -> Vec<Load>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::open(folder.path(), 1 << 30).unwrap();
        for minute in 0..480 {
            let mut loads = loads(minute);
            let on_core: f64 =
                loads.iter().filter(|load| load.event.starts_with("None")).map(|load| load.sessions).sum();
            loads.push(load(0, ON_CORE, on_core.min(8.0), 0.0));
            loads.extend(has_run_queue.then(|| queued(0.0)));
            let named: Vec<_> = (loads.iter())
                .map(|load| {
                    (
                        key(load.event),
                        NamedOrigin { application: name(load.application), tag: name(&load.tag) },
                        load.cause.map(|(relation, root)| NamedCause {
                            blocker: Some(Blocker {
                                statement: StatementId::Query(99),
                                userid: 10,
                                application: name(root),
                            }),
                            relation: Some(relation),
                        }),
                    )
                })
                .collect();
            let (cores, mut rows) = (cores_key(), Vec::new());
            rows.push(Row::plain(Statement::NONE, &cores, Amount { calls: 0, time: 8 * MINUTE as u64 }));
            let whole = [measured_key(), Metric::Observed.key()];
            rows.extend(
                whole
                    .iter()
                    .map(|key| Row::plain(Statement::NONE, key, Amount { calls: 0, time: MINUTE as u64 })),
            );
            for (load, (key, origin, cause)) in loads.iter().zip(&named) {
                let statement = Statement {
                    queryid: load.statement,
                    top_queryid: load.statement,
                    userid: 10,
                    dbid: if load.event == CONNECTS { 0 } else { 5 },
                    ..Statement::NONE
                };
                let amount = Amount {
                    calls: (load.each_second * 60.0).round() as u64,
                    time: (load.sessions * MINUTE as f64).round() as u64,
                };
                let query = Some(load.query).filter(|&query| query != 0);
                rows.push(Row {
                    origin: Some(origin),
                    query,
                    cause: cause.as_ref(),
                    ..Row::plain(statement, key, amount)
                });
            }
            store.append(minute * MINUTE, (minute + 1) * MINUTE, Sums::of(rows)).unwrap();
        }
        let request = Request {
            window: Window { since: 0, until: 480 * MINUTE },
            filter: Filter::default(),
            include_idle: false,
            outage: None,
            now: 480 * MINUTE,
            lock_wait_threshold: Some(100_000),
            schema: "public".into(),
            lock_waits: Vec::new(),
            slow: Vec::new(),
            marks: Vec::new(),
            earlier_marks: Vec::new(),
            sessions: Vec::new(),
            block_bytes: 8192,
        };
        Self { folder, request, texts: Vec::new() }
    }

    pub fn report(&self, format: Format) -> String {
        String::from_utf8(report(&self.request, self, format).unwrap()).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.report(Format::Json)).unwrap()
    }

    /// Each one's kind, and its text after the date.
    pub fn findings(&self) -> Vec<String> {
        let line = |finding: &Value| {
            format!(
                "{} {}",
                finding["kind"].as_str().unwrap(),
                finding["text"].as_str().unwrap().strip_prefix("2000-01-01 ").unwrap()
            )
        };
        self.json()["findings"].as_array().unwrap().iter().map(line).collect()
    }
}

fn key(event: &str) -> NamedKey {
    let (phase, (kind, name)) = match event.split_once(':') {
        None if event == STOLEN => return Metric::Stolen.key(),
        None if event == CONNECTS => return Metric::Connects.key(),
        None if event == POSTMASTER => return cpu::key(POSTMASTER, ON_CORE),
        None if event == BLOCKS => (Phase::Untracked, ("Work", event)),
        None => (Phase::Untracked, ("None", event)),
        Some(parts @ (_, "WALSync" | "WALWrite" | "SyncRep")) => (Phase::Commit, parts),
        Some(parts @ ("Activity", _)) => (Phase::Idle, parts),
        Some(parts) => (Phase::Execute, parts),
    };
    NamedKey {
        process_type: "client backend".into(),
        phase,
        event: EventName { kind: kind.into(), name: name.into() },
    }
}

impl Source for Night {
    fn scan(&self, window: Window, visit: Visit) -> io::Result<()> {
        segments(self.folder.path(), window, visit).map(|troubles| assert!(troubles.is_empty()))
    }

    fn texts(&self, keys: &[TextKey]) -> io::Result<Vec<Option<QueryText>>> {
        let text = |id: &u64| {
            self.texts
                .iter()
                .find(|(known, _)| known == id)
                .map_or(format!("SELECT {id}"), |(_, text)| text.clone())
        };
        Ok(keys.iter().map(|key| Some((key.id, text(&key.id).into()))).collect())
    }

    fn plans(&self, ids: &[u64]) -> io::Result<Vec<Option<Rc<str>>>> {
        Ok(vec![None; ids.len()])
    }

    fn name(&self, object: ObjectId, _: i64) -> Option<Named> {
        let names = [(ORDERS, "public.orders"), (ORDERS_2024, "public.orders_2024")];
        names
            .into_iter()
            .find(|&(known, _)| object == known.into())
            .map(|(_, name)| Named { name: name.into(), relkind: b'r' })
    }

    fn database(&self) -> u32 {
        ORDERS.database
    }

    fn reader(&self) -> &dyn Reader {
        self
    }

    fn format_time(&self, time: i64) -> String {
        let seconds = time / 1_000_000;
        format!("2000-01-01 {:02}:{:02}:{:02}+00", seconds / 3600, seconds / 60 % 60, seconds % 60)
    }
}

impl Reader for Night {
    fn sees(&self, _: u32) -> bool {
        true
    }

    fn decode(&self, _: u8, bytes: &[u8]) -> Rc<str> {
        str::from_utf8(bytes).unwrap().into()
    }

    fn later_id(&self, _: u64) -> Option<u64> {
        None
    }

    fn query_of(&self, text: TextKey) -> Option<u64> {
        Some(text.id)
    }
}
