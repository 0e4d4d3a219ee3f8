//! Many transactions took turns for a lock.
//!
//! The lock waits that grew are divided into up to three queues, by kind of lock and by table. Each that grew notably
//! is a finding, unless deadlocks or one pile-up explain 40% of it. It names the table or the lock, the waiting
//! statement or the commit, and the heaviest root. Rows are *hot* unless they were waited for long, behind another
//! application.

use std::io;

use foldhash::HashMap;
use waitaccum_history::{Event, Value, Window, try_add};
use waitaccum_ledger::Phase;

use super::comparison::{Comparison, Leader};
use super::pile_up;
use crate::digest::keys::{Facet, Id};
use crate::digest::pile_ups::PileUp;
use crate::digest::pools::Pool;
use crate::digest::profile::Part;
use crate::document::{Culprit, Kind};
use crate::findings::evidence::{Evidence, More, Topic, filter_by, is_notable, length, overlap};
use crate::findings::onset::{Bearing, just_before};
use crate::findings::sql_words::{tables_of_statement, unqualified};
use crate::objects::{NOTIFY_QUEUE, right_to_extend};
use crate::units::{average, duration};

const MOST_QUEUES: usize = 3;
/// Stands for both kinds of lock in which one waits for a row.
const ROWS: &str = "transactionid";
const ROWS_ADVICE: &str =
    "Spread those updates over more rows, or make them the last step before the commit.";
const HELD_ROWS_ADVICE: &str = "Shorten the transactions that hold those rows, or have them lock fewer.";
const LONG_WAIT_MICROS: u64 = 100_000;
const LOCK_ADVICE: &str = "Take that lock less often, or hold it for less time.";

/// The waits for one kind of lock, on one table if that has most of them. All that a finding says is of these alone.
#[derive(Clone, Copy)]
struct Queue<'a> {
    kind: &'a str,
    table: Option<Id>,
}

impl Queue<'_> {
    fn has_kind(self, part: Part) -> bool {
        kind_of(part) == Some(self.kind)
    }

    /// For the breakdown by cause.
    fn has(self, part: Part) -> bool {
        self.has_kind(part) && self.table.is_none_or(|table| part.id(Facet::Relation) == table)
    }
}

fn kind_of(part: Part<'_>) -> Option<&str> {
    part.is_in(Pool::Locks).then(|| common_kind(&part.event().name))
}

fn common_kind(kind: &str) -> &str {
    if kind == "tuple" { ROWS } else { kind }
}

pub fn evidence(incident: &Comparison) -> io::Result<Vec<Evidence>> {
    let (causes, mut queues) = (incident.of(Facet::Relation), Vec::<Queue>::new());
    while queues.len() < MOST_QUEUES {
        let untold = |part| kind_of(part).filter(|_| !queues.iter().any(|queue| queue.has(part)));
        let Some(kind) = causes.leader(untold)?.map(|leader| leader.key) else { break };
        let table = causes.leader(|part| (untold(part) == Some(kind)).then(|| part.id(Facet::Relation)))?;
        let table = table.filter(|table| table.share >= 0.5 && incident.words.value(table.key).is_some());
        let queue = Queue { kind, table: table.map(|table| table.key) };
        if queue.table.is_none() && queues.iter().any(|other| other.kind == kind) {
            break;
        }
        queues.push(queue);
    }
    let growth = |queue: Queue| causes.growth(|part| queue.has(part));
    queues.retain(|&queue| {
        is_notable(incident.words, incident.episode, growth(queue))
            && told_elsewhere(incident, queue) < 0.4 * growth(queue) * length(&incident.episode.time)
    });
    queues.into_iter().map(|queue| of(incident, queue, growth(queue))).collect()
}

/// The microseconds of deadlocks, or of the pile-up that has the most of this queue.
fn told_elsewhere(incident: &Comparison, queue: Queue) -> f64 {
    let (words, time) = (incident.words, &incident.episode.time);
    let table = queue.table.and_then(|id| words.value(id));
    let within = |pile_up: &PileUp| {
        let is_its = |&(&(kind, relation), _): &(&(&str, _), &u64)| {
            common_kind(kind) == queue.kind
                && table.is_none_or(|it| Some(it) == Option::map(relation, Value::Relation).as_ref())
        };
        let micros: u64 = pile_up.micros_by_lock.iter().filter(is_its).map(|(_, micros)| micros).sum();
        micros as f64 * overlap(&pile_up.time, time) as f64 / length(&pile_up.time)
    };
    pile_up::notable(words).map(within).fold(words.digest.deadlocks.micros_within(time) as f64, f64::max)
}

fn of(incident: &Comparison, queue: Queue, sessions: f64) -> io::Result<Evidence> {
    let (words, causes, is_in_queue) =
        (incident.words, incident.of(Facet::Relation), |part: Part| queue.has(part));
    let is_in_commit =
        causes.growth(|part| queue.has(part) && part.activity.phase == Phase::Commit) * 2.0 > sessions;
    let table = queue.table.map(|id| words.label(Facet::Relation, id)).transpose()?;
    let root = causes.leader(|part| {
        (queue.has(part) && words.value(part.id(Facet::Blocker)).is_some())
            .then(|| (part.id(Facet::BlockerApplication), part.id(Facet::Blocker)))
    })?;
    let root = root.filter(|root| incident.during.sessions(root.during.micros) >= sessions / 5.0);
    let (mean, application) = (causes.means(is_in_queue).0, incident.main_value(Facet::Application)?);
    let is_held = mean >= LONG_WAIT_MICROS
        && root
            .as_ref()
            .zip(application)
            .is_some_and(|(root, waiting)| words.named(root.key.0) != words.named(waiting));
    // A commit waits for no other object.
    let is_notify = queue.kind == "object" && is_in_commit;
    let (object, advice) = match (queue.kind, &table) {
        _ if is_notify => (
            NOTIFY_QUEUE.into(),
            "Send fewer notifications, or send them from one session outside the writing transactions.",
        ),
        (ROWS, Some(table)) if is_held => (format!("rows of {table}"), HELD_ROWS_ADVICE),
        (ROWS, Some(table)) => (format!("hot rows of {table}"), ROWS_ADVICE),
        (ROWS, None) => ("rows".into(), ROWS_ADVICE),
        ("extend", Some(table)) => {
            (right_to_extend(table), "Load that table from fewer sessions, and check the storage's latency.")
        }
        (kind, Some(table)) => (format!("{table} (Lock:{kind})"), LOCK_ADVICE),
        (kind, None) => (main_lock(incident, queue)?.unwrap_or_else(|| format!("Lock:{kind}")), LOCK_ADVICE),
    };
    // History does not keep the waiting statement by table. It must have so much that it cannot be another table's.
    let elsewhere = 1.0 - sessions / causes.growth(|part| queue.has_kind(part));
    let waiter =
        incident.of(Facet::Query).leader(|part| queue.has_kind(part).then(|| part.id(Facet::Query)))?;
    let waiter =
        waiter.filter(|it| it.share - elsewhere >= 0.5 * (1.0 - elsewhere) && words.value(it.key).is_some());
    let place = match waiter.as_ref().map(|waiter| incident.statement(waiter.key)).transpose()? {
        Some(statement) if is_in_commit => format!(", mostly in the commit after {statement}"),
        Some(statement) => format!(", mostly in {statement}"),
        None if is_in_commit => ", mostly in the commit".into(),
        None => String::new(),
    };
    // One execution waits for a row again behind each transaction that gets it first.
    let each =
        match waiter.as_ref().and_then(|it| wait_of_execution(incident, it)).filter(|&it| it > 2 * mean) {
            Some(micros) => format!("{} in each execution", duration(micros)),
            None => format!("{} each time", duration(mean)),
        };
    let harm = format!("{} queued for {object}, for {each}{place}.", causes.size(is_in_queue));

    let mut culprit =
        Culprit::of(words, [root.as_ref().map(|it| it.key.1), root.as_ref().map(|it| it.key.0), None])?;
    culprit.relation = table.map(|table| table.to_string());
    let of_root = match &root {
        Some(root) => format!(
            " Of those, {} waited for {}, in or after {}.",
            average(incident.during.sessions(root.during.micros)),
            culprit.application.as_deref().unwrap_or("a session"),
            words.excerpt_of(root.key.1)?
        ),
        None => String::new(),
    };
    let statements = [
        words.query_of(waiter.as_ref().map(|it| it.key))?.map(|it| it.text.to_string()),
        culprit.query.clone(),
    ];
    let mut relations =
        Vec::from_iter(statements.iter().flatten().flat_map(|text| tables_of_statement(text)));
    relations.extend(culprit.relation.iter().map(|name| unqualified(name).to_lowercase()));
    let before = just_before(words, incident.episode, &Bearing { relations, ..Bearing::default() });
    let cause =
        if is_notify { "transactions that had run NOTIFY committed one at a time, so that " } else { "" };
    let arguments =
        queue.table.map_or(String::new(), |table| format!(", {}", filter_by(words, Facet::Relation, table)));
    Ok(Evidence {
        text: format!("{cause}{harm}{of_root}{before}"),
        as_harm: format!("As a result, {harm}"),
        identity: object,
        advice: pile_up::advice_for_command(culprit.query.as_deref()).unwrap_or(advice).into(),
        culprit,
        queries: waiter.iter().map(|waiter| waiter.key).collect(),
        root_query: root.map(|root| root.key.1),
        more: More::of("top", format!("by => 'blocker'{arguments}")),
        ..Evidence::of(Topic::Queue, Kind::Blocking, words, incident.episode, sessions)
    })
}

/// In microseconds, on average.
fn wait_of_execution(incident: &Comparison, waiter: &Leader<Id>) -> Option<u64> {
    let all = incident.during.of(Facet::Query).sum(|part| part.id(Facet::Query) == waiter.key);
    waiter.during.micros.checked_div(all.executions)
}

/// Totals do not keep an advisory lock's key, or an object. Single waits do, and tell if one of them had most of the
/// time.
fn main_lock(incident: &Comparison, queue: Queue) -> io::Result<Option<String>> {
    let (words, mut by_lock) = (incident.words, HashMap::default());
    let window = Window { since: incident.episode.time.start, until: incident.episode.time.end };
    for wait in words
        .digest
        .request
        .lock_waits
        .iter()
        .filter(|wait| wait.lock.kind == queue.kind && window.holds(wait.times()))
    {
        try_add(&mut by_lock, &wait.lock, wait.micros)?;
    }
    let total = incident.during.sum(|part| queue.has_kind(part)).micros;
    let main =
        by_lock.into_iter().max_by_key(|&(_, micros)| micros).filter(|&(_, micros)| micros * 2 > total);
    Ok(main.map(|(lock, _)| words.lock(lock, incident.episode.time.start)))
}
