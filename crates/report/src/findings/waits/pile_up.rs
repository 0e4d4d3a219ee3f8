//! Sessions piled up behind one transaction.
//!
//! The lock waits that had one root are a pile-up, and a finding if together they lost enough time. It names the root
//! and the statement that took its lock, what most of the time was waited for, and the waiter that all queued behind,
//! or else the statement that waited the most. If most of the time was replay's, `server/lag.rs` tells of it instead.

use std::collections::BTreeMap;
use std::io;

use waitaccum_history::{Event, Lock, LockWait, Root};

use crate::advice::FOR_PREPARED_TRANSACTION;
use crate::digest::pile_ups::{PileUp, is_replay};
use crate::digest::pools::is_for_commit;
use crate::document::{Culprit, Kind};
use crate::findings::evidence::{Evidence, More, Topic};
use crate::findings::ranking::MOST_FINDINGS;
use crate::findings::sql_words::words_of;
use crate::prose::without_marks;
use crate::units::duration;
use crate::words::{Words, needs_seconds};

pub fn evidence(words: &Words) -> io::Result<Vec<Evidence>> {
    notable(words).filter(|pile_up| !pile_up.is_mostly_replay()).map(|pile_up| of(words, pile_up)).collect()
}

/// The heaviest first. Some of them may be one trouble that came back.
pub fn notable<'a>(words: &Words<'a>) -> impl Iterator<Item = &'a PileUp<'a>> + use<'a> {
    let least = words.digest.series.least_loss();
    words.digest.pile_ups.iter().filter(move |pile_up| pile_up.micros as f64 >= least).take(4 * MOST_FINDINGS)
}

/// Whether the root held its locks because its own commit was slow.
fn is_stuck_in_commit(words: &Words, pile_up: &PileUp) -> bool {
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

fn is_idle(root: &Root) -> bool {
    root.state.as_deref().is_some_and(|state| state.starts_with("idle"))
}

pub fn of(words: &Words, pile_up: &PileUp) -> io::Result<Evidence> {
    let (root, wait) = (pile_up.root, pile_up.typical.wait);
    let waiter = words.process(Some(&wait.application), is_replay(wait).then_some("startup"), wait.pid);
    let replay = if pile_up.has_replay { ", replay among them," } else { "" };
    let victims = match pile_up.peak {
        1 => format!("{waiter} was"),
        peak => format!("up to {peak} sessions{replay} were"),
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
    let harm = format!("{victims} {blocked} on {awaited} for {} in all{place}.", duration(pile_up.micros));
    let taker = root.lock_text_key(wait.dbid).map(|key| words.query(key)).transpose()?.flatten();
    let last = root.text_keys(wait.dbid).last().map(|key| words.query(key)).transpose()?.flatten();
    let waiters = pile_up.branches.iter().filter(|branch| 4 * branch.micros >= pile_up.micros);
    let culprit = Culprit {
        application: root
            .application
            .as_ref()
            .map(|name| words.name(name).to_string())
            .filter(|it| !it.is_empty()),
        pid: Some(root.pid).filter(|&pid| pid != 0),
        relation: wait.lock.relation.map(|relation| words.relation(relation)),
        ..Culprit::default()
    };
    let topic =
        Topic::PileUp { is_stuck_in_commit: is_stuck_in_commit(words, pile_up), is_root_idle: is_idle(root) };
    Ok(Evidence {
        is_going_on: !pile_up.is_over,
        identity: format!(
            "{:?} {:?}",
            root.application,
            root.lock_statement.or(root.statements.last().copied())
        ),
        text: format!(
            "the root of a pile-up was {}{} As a result, {harm}",
            words.root(root),
            of_root(words, pile_up)?
        ),
        as_harm: format!("Behind its locks, {harm}"),
        advice: advice_for_command(taker.as_ref().map(|it| &*it.text)).unwrap_or(advice(pile_up)).into(),
        queries: waiters.filter_map(|branch| words.id_of(branch.first.text_key())).collect(),
        root_query: last.map(|query| words.digest.names.id(&waitaccum_history::Value::Query(query.key))),
        waiters: pile_up.branches.iter().map(|branch| branch.first.pid).collect(),
        pids: Vec::from_iter(culprit.pid),
        culprit: culprit.with_query(taker),
        more: More::of("blocking", ""),
        ..Evidence::new(topic, Kind::Blocking, pile_up.time.clone(), pile_up.micros as f64)
    })
}

/// For a root's statement that has a gentler alternative.
pub fn advice_for_command(text: Option<&str>) -> Option<&'static str> {
    let words = Vec::from_iter(words_of(text?).take(4));
    match Vec::from_iter(words.iter().map(String::as_str))[..] {
        ref all if all.contains(&"concurrently") => None,
        ["create", "index", ..] | ["create", "unique", "index", ..] | ["reindex" | "refresh", ..] => {
            Some("Run that command with CONCURRENTLY, or when nobody needs the table.")
        }
        ["vacuum", "full", ..] | ["cluster", ..] => {
            Some("Rewrite tables when nobody needs them, or with a tool such as pg_repack.")
        }
        _ => None,
    }
}

fn advice(pile_up: &PileUp) -> &'static str {
    match (pile_up.root, pile_up.bottleneck()) {
        (Root { pid: 0, .. }, _) => FOR_PREPARED_TRANSACTION,
        (Root { held_since: Some(_), .. }, _) => {
            "Make the application release that lock, or take one that ends with the transaction."
        }
        (root, Some(_)) if is_idle(root) => {
            "Set idle_in_transaction_session_timeout for the root's application, and give DDL a lock_timeout."
        }
        (root, None) if is_idle(root) => {
            "Make the root's application end its transactions, \
             and set idle_in_transaction_session_timeout for it."
        }
        (_, Some(_)) => "Give DDL a lock_timeout, so that it gives up before others queue behind it.",
        (_, None) => "Shorten the root's transaction, or run it when nobody else needs those locks.",
    }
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
        .any(|word| without_marks(&statement).to_ascii_uppercase().starts_with(word));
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
