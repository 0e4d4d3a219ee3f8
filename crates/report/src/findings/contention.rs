//! Many transactions that take turns for a lock.

use std::io;

use foldhash::HashMap;
use waitaccum_history::{Event, Value, Window, try_add};
use waitaccum_ledger::Phase;

use super::comparison::{Comparison, Pool, mean_wait};
use super::verdict::Verdict;
use crate::digest::keys::{Facet, Id};
use crate::digest::profile::Part;
use crate::document::Kind;
use crate::objects::{NOTIFY_QUEUE, right_to_extend};
use crate::units::{average, counted, duration};

const MOST_QUEUES: usize = 3;
/// Stands for both kinds of lock in which one waits for a row.
const ROWS: &str = "transactionid";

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
    let name = part.event().name.as_str();
    Pool::Locks.holds(part).then_some(if name == "tuple" { ROWS } else { name })
}

/// The main queue, and others that grew by `least` sessions, each with its growth. An only one stands for `blocked`, that of all.
pub fn contention(incident: &Comparison, blocked: f64, least: f64) -> io::Result<Vec<(f64, Verdict)>> {
    let (causes, mut queues) = (incident.of(Facet::Relation), Vec::<Queue>::new());
    while queues.len() < MOST_QUEUES {
        let untold = |part| kind_of(part).filter(|_| !queues.iter().any(|queue| queue.has(part)));
        let Some(kind) = causes.leader(untold)?.map(|leader| leader.key) else { break };
        let table = causes.leader(|part| (untold(part) == Some(kind)).then(|| part.id(Facet::Relation)))?;
        let table = table.filter(|table| table.share >= 0.5 && incident.words.value(table.key).is_some());
        let queue = Queue { kind, table: table.map(|table| table.key) };
        let is_apart = queue.table.is_some() || queues.iter().all(|other| other.kind != kind);
        if !queues.is_empty() && (!is_apart || causes.growth(|part| queue.has(part)) < least) {
            break;
        }
        queues.push(queue);
    }
    let sessions =
        |queue: Queue| if queues.len() == 1 { blocked } else { causes.growth(|part| queue.has(part)) };
    queues.iter().map(|&queue| Ok((sessions(queue), verdict(incident, queue)?))).collect()
}

fn verdict(incident: &Comparison, queue: Queue) -> io::Result<Verdict> {
    let (words, causes, is_in_queue) =
        (incident.words, incident.of(Facet::Relation), |part: Part| queue.has(part));
    let growth = causes.growth(is_in_queue);
    let is_in_commit =
        causes.growth(|part| queue.has(part) && part.activity.phase == Phase::Commit) * 2.0 > growth;
    let object = match (queue.kind, queue.table.map(|id| words.label(Facet::Relation, id)).transpose()?) {
        (ROWS, Some(table)) => format!("hot rows of {table}"),
        (ROWS, None) => "rows".into(),
        ("extend", Some(table)) => right_to_extend(&table),
        (kind, Some(table)) => format!("{table} (Lock:{kind})"),
        // A commit waits for no other object.
        ("object", None) if is_in_commit => NOTIFY_QUEUE.into(),
        (kind, None) => main_lock(incident, queue)?.unwrap_or_else(|| format!("Lock:{kind}")),
    };
    let [during, _] = causes.sums(is_in_queue);
    let (waits, mean) = (counted(during.waits.max(1), "wait"), duration(mean_wait(during).unwrap_or(0)));
    let mut text =
        format!("{} queued for {object}, in {waits} of {mean} on average", causes.size(is_in_queue));
    // History does not keep the waiting statement by table. It must have so much that it cannot be another table's.
    let elsewhere = 1.0 - growth / causes.growth(|part| queue.has_kind(part));
    let statement =
        incident.of(Facet::Query).leader(|part| queue.has_kind(part).then(|| part.id(Facet::Query)))?;
    match statement
        .filter(|it| it.share - elsewhere >= 0.5 * (1.0 - elsewhere) && words.value(it.key).is_some())
    {
        _ if is_in_commit => text += ", mostly in the commit",
        Some(statement) => text += &format!(", mostly in {}", words.excerpt_of(statement.key)?),
        None => {}
    }
    let root = causes.leader(|part| {
        (queue.has(part) && words.value(part.id(Facet::Blocker)).is_some())
            .then(|| (part.id(Facet::BlockerApplication), part.id(Facet::Blocker)))
    })?;
    if let Some(root) = &root {
        let (application, statement) = root.key;
        let who = match words.value(application) {
            Some(Value::Name(name)) if !name.is_empty() => name.to_string(),
            _ => "a session".into(),
        };
        let sessions = average(incident.during.sessions(root.during.micros));
        text += &format!(
            ". The root for {sessions} of them was {who}, in or after {}",
            words.excerpt_of(statement)?
        );
    }
    let arguments =
        queue.table.map_or(String::new(), |table| format!(", {}", incident.filter(Facet::Relation, table)));
    Ok(Verdict::new(Kind::Blocking, text + ".", object, format!("by => 'blocker'{arguments}")))
}

/// Totals do not keep an advisory lock's key, or an object. Single waits do, and tell if one of them had most of the time.
fn main_lock(incident: &Comparison, queue: Queue) -> io::Result<Option<String>> {
    let (words, mut by_lock) = (incident.words, HashMap::default());
    let window = Window { since: incident.time.start, until: incident.time.end };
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
    Ok(main.map(|(lock, _)| words.lock(lock, incident.time.start)))
}
