//! Pile-ups: who blocked whom.

use std::collections::BTreeMap;
use std::io;

use waitaccum_history::{Event, Lock, LockWait, Root};

use super::comparison::{Comparison, Pool, is_for_commit};
use super::verdict::Verdict;
use crate::digest::pile_ups::{PileUp, is_replay};
use crate::document::Kind;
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
    let replay = if pile_up.has_replay { ", replay among them," } else { "" };
    let victims = match (pile_up.peak, pile_up.is_over) {
        (1, true) => format!("{waiter} was"),
        (1, false) => format!("{waiter} is still"),
        (peak, true) => format!("up to {peak} sessions{replay} were"),
        (peak, false) => format!("up to {peak} sessions{replay} were, and some still are,"),
    };
    let awaited = match (pile_up.has_other_rows, &wait.lock) {
        (true, lock) => format!(
            "rows of {}",
            words.lock(&Lock { relation: lock.relation, ..Lock::default() }, wait.started_at)
        ),
        (false, _) => words.awaited(wait),
    };
    let blocked = if pile_up.has_other_objects { "blocked, mostly" } else { "blocked" };
    let place = match pile_up.bottleneck() {
        Some(ahead) if is_replay(ahead) => ", behind replay".into(),
        Some(ahead) => {
            let who = words.process(Some(&ahead.application), None, ahead.pid);
            format!(", behind {} from {who}", words.excerpt(ahead.text_key())?)
        }
        None => main_statement(words, pile_up)?.map(|it| format!(", in {it}")).unwrap_or_default(),
    };
    Ok(Verdict {
        kind: Kind::Blocking,
        text: format!(
            "{victims} {blocked} on {awaited}{place}. The root was {}{}",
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

/// The statement that waited the most for the main table, and whether there were others.
/// They are compared by text, because one statement of an application can have many ids.
fn main_statement(words: &Words, pile_up: &PileUp) -> io::Result<Option<String>> {
    words.fetch(pile_up.text_keys())?;
    let mut by_text = BTreeMap::<String, u64>::new();
    for branch in pile_up.branches.iter().filter(|branch| !is_replay(branch.first)) {
        let is_main = branch.first.lock.relation == pile_up.typical.wait.lock.relation;
        *by_text.entry(waiting_statement(words, branch.first)?).or_default() +=
            if is_main { branch.micros } else { 0 };
    }
    let has_all = pile_up.branches.iter().map(|branch| branch.waits).sum::<u64>() == pile_up.waits;
    let others = if by_text.len() == 1 && has_all { "" } else { " and other statements" };
    Ok(by_text.into_iter().max_by_key(|&(_, micros)| micros).map(|(text, _)| text + others))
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
        // That is how `pg_prepared_xacts` knows it.
        _ if root.pid == 0 && root.transaction != 0 => format!(" (transaction {})", root.transaction),
        Some(state) if root.pid != 0 => format!(", {state}{since}"),
        _ => String::new(),
    };
    // For these it matters only that its transaction is open.
    let kind = root.lock.as_ref().map_or(&wait.lock.kind, |lock| &lock.kind);
    let is_lock = !["virtualxid", "snapshot", "bufferpin", "tablespace"].contains(&kind.as_str());
    let last = root.text_keys(wait.dbid).last().map(|key| words.excerpt(key)).transpose()?;
    let statement = match (taker, lock.filter(|lock| *lock != words.awaited(wait)), last) {
        (_, _, None) => String::new(),
        (Some(taker), ..) if !is_lock => format!(" It was in the way because of {taker}."),
        (None, _, Some(last)) if !is_lock => format!(" Its last statement was {last}."),
        (Some(taker), Some(lock), _) => format!(" It took its lock on {lock} in {taker}."),
        (Some(taker), None, _) => format!(" It took the lock in {taker}."),
        (None, Some(lock), _) => format!(" Which of its statements locked {lock} is not known."),
        (None, None, _) => " Which of its statements took the lock is not known.".into(),
    };
    Ok(format!("{doing}.{statement}"))
}
