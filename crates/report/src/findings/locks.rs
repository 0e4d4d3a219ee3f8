//! Who blocked whom.

use std::io;

use foldhash::HashMap;
use waitaccum_history::{Event, LockWait, Root, Value, Window, try_add};
use waitaccum_ledger::Phase;

use super::comparison::{Comparison, Pool, is_for_commit, mean_wait};
use super::verdict::Verdict;
use crate::digest::keys::Facet;
use crate::digest::pile_ups::PileUp;
use crate::digest::profile::Part;
use crate::document::Kind;
use crate::objects::{NOTIFY_QUEUE, right_to_extend};
use crate::units::{average, counted, duration, event_label};
use crate::words::{Words, needs_seconds};

/// The one transaction that caused much of the incident's lock time.
pub fn main_pile_up<'a>(incident: &Comparison<'a>) -> Option<&'a PileUp<'a>> {
    let lost = incident.growth(|part| Pool::Locks.holds(part)) * incident.during.covered as f64
        - incident.words.digest.deadlocks.micros_within(&incident.time) as f64;
    let overlap = |pile_up: &PileUp| {
        pile_up.time.end.min(incident.time.end) - pile_up.time.start.max(incident.time.start)
    };
    let part_within =
        |pile_up: &PileUp| overlap(pile_up) as f64 / (pile_up.time.end - pile_up.time.start).max(1) as f64;
    incident
        .words
        .digest
        .pile_ups
        .iter()
        .find(|pile_up| pile_up.micros as f64 * part_within(pile_up) >= 0.4 * lost.max(0.0))
}

/// Whether the root held its locks because its own commit was slow.
pub fn is_stuck_in_commit(words: &Words, pile_up: &PileUp) -> bool {
    let is_during = |(start, end)| start < pile_up.time.end && end > pile_up.time.start;
    let executions = words
        .digest
        .request
        .slow
        .iter()
        .filter(|slow| slow.pid == pile_up.root.pid && is_during(slow.times()));
    let waits = executions.flat_map(|slow| &slow.waits).filter(|wait| is_for_commit(&wait.name));
    waits.map(|wait| wait.micros).sum::<u64>() * 2 >= pile_up.typical.part.micros
}

pub fn is_idle(root: &Root) -> bool {
    root.state.as_deref().is_some_and(|state| state.starts_with("idle"))
}

pub fn pile_up(words: &Words, pile_up: &PileUp) -> io::Result<Verdict> {
    let (root, wait) = (pile_up.root, pile_up.typical.wait);
    let waiter = words.process(Some(&wait.application), is_replay(wait).then_some("startup"), wait.pid);
    let victims = match (pile_up.peak, pile_up.is_over) {
        (1, true) => format!("{waiter} was"),
        (1, false) => format!("{waiter} is still"),
        (peak, true) => format!("up to {peak} sessions were"),
        (peak, false) => format!("up to {peak} sessions were, and some still are,"),
    };
    let place = match pile_up.bottleneck() {
        Some(ahead) if is_replay(ahead) => ", behind replay".into(),
        Some(ahead) => {
            let who = words.process(Some(&ahead.application), None, ahead.pid);
            format!(", behind {} from {who}", words.excerpt(ahead.text_key())?)
        }
        None if is_replay(wait) => String::new(),
        None => format!(", in {}", waiting_statement(words, wait)?),
    };
    Ok(Verdict {
        kind: Kind::Blocking,
        text: format!(
            "{victims} blocked on {}{place}. The root was {}{}",
            words.awaited(wait),
            words.root(root),
            of_root(words, pile_up)?
        ),
        culprit: format!(
            "{:?} {:?}",
            root.application,
            root.lock_statement.or(root.statements.last().copied())
        ),
        function: ("pg_waitaccum_blocking", String::new()),
        condition: None,
        time: Some(pile_up.time.clone()),
    })
}

/// Only the startup process waits with neither a database nor a role.
fn is_replay(wait: &LockWait) -> bool {
    (wait.dbid, wait.login_userid) == (0, 0)
}

fn waiting_statement(words: &Words, wait: &LockWait) -> io::Result<String> {
    let statement = words.excerpt(wait.text_key())?;
    let ends_transaction = ["COMMIT", "END", "PREPARE TRANSACTION"]
        .iter()
        .any(|word| statement.to_ascii_uppercase().starts_with(word));
    Ok(match wait.is_in_commit {
        true if ends_transaction => "the commit".into(),
        true => format!("the commit after {statement}"),
        false => statement,
    })
}

/// What the root was doing, and which statement took its lock. It follows the root's name.
fn of_root(words: &Words, pile_up: &PileUp) -> io::Result<String> {
    let (root, wait) = (pile_up.root, pile_up.typical.wait);
    let clock = |time| words.clock(time, needs_seconds(&pile_up.time));
    let taker = root.lock_text_key(wait.dbid).map(|key| words.excerpt(key)).transpose()?;
    let lock = root.lock.as_ref().map(|lock| words.lock(lock, wait.started_at));
    if let (Some(since), Some(lock)) = (root.held_since, &lock) {
        let application =
            root.application.as_ref().map(|name| words.name(name)).filter(|name| !name.is_empty());
        let (has, who) = (if pile_up.is_over { "had" } else { "has" }, application.unwrap_or("it".into()));
        let taker = taker.map(|statement| format!(", in {statement}")).unwrap_or_default();
        return Ok(format!(
            ". Its session {has} held {lock} since {who} took it at {}{taker}.",
            clock(since)
        ));
    }
    let since = root.xact_start.map(|start| format!(" since {}", clock(start))).unwrap_or_default();
    let doing = match root.state.as_deref() {
        Some("active") if root.xact_start.is_some() => format!(", busy in a transaction{since}"),
        Some("idle in transaction") => format!(", idle in a transaction{since}"),
        Some(state) if root.pid != 0 => format!(", {state}{since}"),
        _ => String::new(),
    };
    // For these it matters only that its transaction is open.
    let kind = root.lock.as_ref().map_or(&wait.lock.kind, |lock| &lock.kind);
    let is_lock = !["virtualxid", "snapshot", "bufferpin", "tablespace"].contains(&kind.as_str());
    let last = root.text_keys(wait.dbid).last().map(|key| words.excerpt(key)).transpose()?;
    let statement = match (taker, lock.filter(|lock| *lock != words.awaited(wait)), last) {
        (_, _, None) => String::new(),
        (Some(taker), ..) if !is_lock => format!(" Its statement was {taker}."),
        (None, _, Some(last)) if !is_lock => format!(" Its last statement was {last}."),
        (Some(taker), Some(lock), _) => format!(" It took its lock on {lock} in {taker}."),
        (Some(taker), None, _) => format!(" It took the lock in {taker}."),
        (None, Some(lock), _) => format!(" Which of its statements locked {lock} is not known."),
        (None, None, _) => " Which of its statements took the lock is not known.".into(),
    };
    Ok(format!("{doing}.{statement}"))
}

/// Many transactions that take turns.
pub fn contention(incident: &Comparison) -> io::Result<Verdict> {
    let (words, is_lock) = (incident.words, |part: Part| Pool::Locks.holds(part));
    let event = incident.main_event(is_lock)?.map(|leader| leader.key);
    let table = incident.culprit(Pool::Locks, Facet::Relation)?.map(|leader| leader.key);
    let [in_commit, all] = [
        incident.growth(|part| is_lock(part) && part.activity.phase == Phase::Commit),
        incident.growth(is_lock),
    ];
    let is_in_commit = in_commit * 2.0 > all;
    let table_name = table.map(|id| words.label(Facet::Relation, id)).transpose()?;
    let object = match (event.map(|event| (event, event.name.as_str())), table_name) {
        (Some((_, "transactionid" | "tuple")), Some(table)) => format!("hot rows of {table}"),
        (Some((_, "extend")), Some(table)) => right_to_extend(&table),
        (Some((event, _)), Some(table)) => format!("{table} ({})", event_label(event)),
        // A commit waits for no other object.
        (Some((_, "object")), None) if is_in_commit => NOTIFY_QUEUE.into(),
        (Some((event, kind)), None) => main_lock(incident, kind)?.unwrap_or_else(|| event_label(event)),
        (None, _) => "locks".into(),
    };
    let [during, _] = incident.sums(is_lock);
    let mut text = format!(
        "{} queued for {object}, in {} of {} on average",
        incident.size(is_lock),
        counted(during.waits.max(1), "wait"),
        duration(mean_wait(during).unwrap_or(0))
    );
    if is_in_commit {
        text += ", mostly in the commit";
    } else if let Some(statement) = incident.culprit(Pool::Locks, Facet::Query)? {
        text += &format!(", mostly in {}", incident.words.excerpt_of(statement.key)?);
    }
    let root = incident.of(Facet::Blocker).leader(|part| {
        (is_lock(part) && words.value(part.id(Facet::Blocker)).is_some())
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
            incident.words.excerpt_of(statement)?
        );
    }
    let arguments =
        table.map_or(String::new(), |table| format!(", {}", incident.filter(Facet::Relation, table)));
    Ok(Verdict::new(Kind::Blocking, text + ".", object, format!("by => 'blocker'{arguments}")))
}

/// Totals do not keep an advisory lock's key, or an object. Single waits do, and tell if one of them had most of the time.
fn main_lock(incident: &Comparison, kind: &str) -> io::Result<Option<String>> {
    let (words, mut by_lock) = (incident.words, HashMap::default());
    let window = Window { since: incident.time.start, until: incident.time.end };
    for wait in words
        .digest
        .request
        .lock_waits
        .iter()
        .filter(|wait| wait.lock.kind == kind && window.holds(wait.times()))
    {
        try_add(&mut by_lock, &wait.lock, wait.micros)?;
    }
    let total = incident.during.sum(|part| Pool::Locks.holds(part) && part.event().name == kind).micros;
    let main =
        by_lock.into_iter().max_by_key(|&(_, micros)| micros).filter(|&(_, micros)| micros * 2 > total);
    Ok(main.map(|(lock, _)| words.lock(lock, incident.time.start)))
}
