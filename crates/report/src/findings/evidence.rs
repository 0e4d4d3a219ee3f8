//! What a rule has found.

use std::io;
use std::ops::Range;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use waitaccum_history::Value;
use waitaccum_ledger::EventName;

use crate::digest::episodes::Episode;
use crate::digest::keys::{Facet, Id};
use crate::digest::pools::Pool;
use crate::document::{Culprit, Kind, Query};
use crate::output::ascii_json;
use crate::units::{average, duration};
use crate::words::Words;

/// The rule, and what the links need to know of its case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic {
    Plan,
    Work,
    /// Planning, or JIT compilation.
    Preparation,
    /// A query's time in that pool grew, for no reason that its own figures show.
    Slower(Pool),
    /// The same for only its slowest executions.
    Tail(Pool),
    Rate,
    Newcomer,
    Flood(Facet),
    /// Of executions that gave way to others, and that had most of the lock waits if they waited.
    Conflicts,
    /// Of executions that were canceled, or that gave up on a lock that many waited for.
    Timeouts,
    OtherErrors,
    PileUp {
        is_stuck_in_commit: bool,
        is_root_idle: bool,
    },
    Queue,
    Deadlocks,
    CommitRate,
    /// The waits of that pool grew. For [`Pool::Running`], all statements were slower.
    Waits(Pool),
    Shortage,
    /// Without `is_external`, the server's own load may have run into an unchanged quota.
    Withheld {
        is_external: bool,
    },
    Wal,
    Horizon,
    Subtransactions,
    Churn,
    Exhaustion {
        is_leak: bool,
    },
    Lag,
    Crash,
}

pub struct Evidence {
    pub topic: Topic,
    pub kind: Kind,
    pub time: Range<i64>,
    pub is_going_on: bool,
    /// In microseconds.
    pub lost: f64,
    /// What it is ranked by, if the time lost says less of it. A refused client loses no time on the server.
    pub least_weight: f64,
    /// By how many sessions it has raised the time on a core or on the run queue.
    pub running: f64,
    /// It is no trouble by itself.
    pub needs_symptom: bool,
    /// The same in evidence of the same trouble at another time.
    pub identity: String,
    /// The cause and its own harm. It follows the time and a colon.
    pub text: String,
    /// A sentence for when it is the consequence of something else.
    pub as_harm: String,
    pub advice: String,
    pub culprit: Culprit,
    /// The queries whose time it is about, and the one that those waited for.
    pub queries: Vec<Id>,
    pub root_query: Option<Id>,
    /// The first process of each branch of a pile-up.
    pub waiters: Vec<u32>,
    /// The wait that it is about, if that is one.
    pub event: Option<EventName>,
    /// The processes that are at it now.
    pub pids: Vec<u32>,
    pub more: More,
}

/// The function that shows more.
#[derive(Default)]
pub struct More {
    /// After `pg_waitaccum_`.
    pub function: &'static str,
    /// Those after the window.
    pub arguments: String,
    /// For a `WHERE` clause.
    pub condition: Option<&'static str>,
    /// Where its window begins, if it needs the calm too.
    pub since: Option<i64>,
}

impl More {
    pub fn of(function: &'static str, arguments: impl ToString) -> Self {
        Self { function, arguments: arguments.to_string(), ..Self::default() }
    }

    pub fn rows_of(function: &'static str, condition: &'static str) -> Self {
        Self { function, condition: Some(condition), ..Self::default() }
    }
}

impl Evidence {
    pub fn new(topic: Topic, kind: Kind, time: Range<i64>, lost: f64) -> Self {
        let (identity, text, as_harm, advice) = Default::default();
        Self {
            topic,
            kind,
            time,
            is_going_on: false,
            lost,
            least_weight: 0.0,
            running: 0.0,
            needs_symptom: false,
            identity,
            text,
            as_harm,
            advice,
            culprit: Culprit::default(),
            queries: Vec::new(),
            root_query: None,
            waiters: Vec::new(),
            event: None,
            pids: Vec::new(),
            more: More::of("top", ""),
        }
    }

    /// For an episode in which so many more sessions were busy than usual.
    pub fn of(topic: Topic, kind: Kind, words: &Words, episode: &Episode, sessions: f64) -> Self {
        let lost = sessions.max(0.0) * length(&episode.time);
        Self {
            is_going_on: episode.reaches_end && words.reaches_now(),
            ..Self::new(topic, kind, episode.time.clone(), lost)
        }
    }

    pub fn sessions(&self) -> f64 {
        self.lost / length(&self.time)
    }

    pub fn weight(&self) -> f64 {
        self.lost.max(self.least_weight)
    }
}

/// In microseconds, and never 0.
pub fn length(time: &Range<i64>) -> f64 {
    time.end.abs_diff(time.start).max(1) as f64
}

/// The microseconds that two times have in common, or less than 0 by their distance.
pub fn overlap(one: &Range<i64>, other: &Range<i64>) -> i64 {
    one.end.min(other.end).saturating_sub(one.start.max(other.start))
}

/// Whether so many more sessions than usual, for the length of an episode, are worth a finding.
pub fn is_notable(words: &Words, episode: &Episode, sessions: f64) -> bool {
    let series = &words.digest.series;
    sessions >= series.least_growth() && sessions * length(&episode.time) >= series.least_loss()
}

/// A sentence on the time lost.
pub fn cost(episode: &Episode, sessions: f64) -> String {
    let lost = duration((sessions * length(&episode.time)) as u64);
    let more = if episode.calm.is_empty() { "" } else { " more than usual" };
    format!("In all that took {lost}{more}, which is {} sessions on average.", average(sessions))
}

impl Culprit {
    pub fn with_query(self, query: Option<Query>) -> Self {
        let query_key = query.as_ref().map(|query| Value::Query(query.key).to_string());
        Self { query_key, query: query.map(|query| query.text.to_string()), ..self }
    }

    /// Such as ` from application billing with tag acme`, or nothing.
    pub fn origin(&self) -> String {
        let words = [("from application", &self.application), ("with tag", &self.tag)];
        words.into_iter().filter_map(|(word, name)| Some(format!(" {word} {}", name.as_ref()?))).collect()
    }

    pub fn of(words: &Words, [query, application, tag]: [Option<Id>; 3]) -> io::Result<Self> {
        let [application, tag] = [application, tag].map(|id| words.named(id?));
        let found = Self { application, tag, ..Self::default() }.with_query(words.query_of(query)?);
        Ok(Self { query_key: query.and_then(|id| words.value(id)).map(Value::to_string), ..found })
    }
}

/// The argument of SQL that selects this value.
pub fn filter_by(words: &Words, facet: Facet, id: Id) -> String {
    filter(facet.dimension().name(), json!(words.value(id).map(Value::to_string)))
}

/// The SQL means the same in any encoding, and whatever `standard_conforming_strings` is.
pub fn filter(dimension: &str, wanted: serde_json::Value) -> String {
    let wanted = match wanted.as_str().filter(|name| !is_plain(name)) {
        Some(name) => json!({"url_encoded": utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()}),
        None => wanted,
    };
    format!("filter => '{}'", ascii_json(&json!({ dimension: wanted })))
}

/// Whether it needs no escape, in SQL or in our JSON. A page would show a run of spaces as one.
fn is_plain(name: &str) -> bool {
    name.bytes().all(|byte| matches!(byte, b' '..=b'~') && !br#"'"\<"#.contains(&byte))
        && !name.contains("  ")
}
