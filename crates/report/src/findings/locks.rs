//! Who blocked whom.

use std::io;

use waitaccum_history::{Event, LockWait, Root, TextKey, Value};

use super::comparison::{Comparison, Pool, is_for_commit, mean_wait};
use super::verdict::Verdict;
use crate::digest::keys::Facet;
use crate::digest::pile_ups::PileUp;
use crate::digest::profile::Part;
use crate::document::Kind;
use crate::units::{average, counted, duration, event_label};
use crate::words::{Words, needs_seconds};

/// The one transaction that caused much of the incident's lock time.
pub fn main_pile_up<'a>(incident: &Comparison<'a>) -> Option<&'a PileUp<'a>> {
    let lost = incident.growth(|part| Pool::Locks.holds(part)) * incident.during.covered as f64;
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
        .find(|pile_up| pile_up.micros as f64 * part_within(pile_up) >= 0.4 * lost)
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
    waits.map(|wait| wait.micros).sum::<u64>() * 2 >= pile_up.longest.micros
}

pub fn is_idle(root: &Root) -> bool {
    root.state.as_deref().is_some_and(|state| state.starts_with("idle"))
}

pub fn pile_up(words: &Words, pile_up: &PileUp) -> io::Result<Verdict> {
    let (root, wait) = (pile_up.root, pile_up.longest);
    let victims = match (pile_up.peak, pile_up.is_over) {
        (1, true) => format!("{} was", words.process(Some(&wait.application), None, wait.pid)),
        (1, false) => format!("{} is still", words.process(Some(&wait.application), None, wait.pid)),
        (peak, true) => format!("up to {peak} sessions were"),
        (peak, false) => format!("up to {peak} sessions were, and some still are,"),
    };
    let place = match pile_up.bottleneck() {
        Some(ahead) => {
            let who = words.process(Some(&ahead.application), None, ahead.pid);
            format!(", behind {} from {who}", words.excerpt(ahead.text_key())?)
        }
        None => format!(", in {}", words.excerpt(wait.text_key())?),
    };
    let since =
        root.xact_start.map(|start| format!(" since {}", words.clock(start, needs_seconds(&pile_up.time))));
    let (since, suspect) = (since.unwrap_or_default(), suspect(words, root, wait)?);
    let doing = match (root.state.as_deref(), suspect) {
        (Some("idle"), Some(key)) => format!(", idle after {}", words.excerpt(key)?),
        (_, Some(key)) if is_idle(root) => {
            format!(", idle in a transaction{since} after {}", words.excerpt(key)?)
        }
        (_, Some(key)) if root.statements.last() == Some(&key.id) => {
            format!(", in a transaction{since} and running {}", words.excerpt(key)?)
        }
        (_, Some(key)) => format!(", busy in a transaction{since} that had run {}", words.excerpt(key)?),
        (Some(state), None) if root.pid != 0 => format!(", {state}{since}"),
        (_, None) => String::new(),
    };
    // Those behind it go on waiting when it has got its lock.
    let holder =
        pile_up.bottleneck().filter(|ahead| ahead.times().1 < pile_up.time.start.midpoint(pile_up.time.end));
    let cause = match holder.map(|ahead| words.clock(ahead.times().1, needs_seconds(&pile_up.time))) {
        Some(granted) => format!("That held the lock itself from {granted}, having waited for"),
        None => "The root was".into(),
    };
    Ok(Verdict {
        kind: Kind::Blocking,
        text: format!(
            "{victims} blocked on {}{place}. {cause} {}{doing}.",
            words.awaited(wait),
            words.root(root)
        ),
        culprit: format!("{:?} {:?}", root.application, suspect.map(|key| key.id)),
        function: ("pg_waitaccum_blocking", String::new()),
        time: Some(pile_up.time.clone()),
    })
}

/// The server does not record which statement took a lock. This is the first that names the table, or else the last.
fn suspect(words: &Words, root: &Root, wait: &LockWait) -> io::Result<Option<TextKey>> {
    let name = wait.relation.and_then(|relation| words.source.relation_name(relation)).unwrap_or_default();
    let table = name.rsplit('.').next().unwrap_or_default().trim_matches('"');
    let mut naming = Vec::new();
    for key in root.text_keys(wait.dbid) {
        let text = words.text(key)?.unwrap_or_default();
        let has = |wanted: &str| {
            let mut identifiers =
                text.split(|character: char| !character.is_alphanumeric() && character != '_');
            !wanted.is_empty() && identifiers.any(|word| word.eq_ignore_ascii_case(wanted))
        };
        if has(table) {
            naming.push((
                !["UPDATE", "DELETE", "SHARE", "LOCK", "ALTER", "INSERT", "MERGE"].into_iter().any(has),
                key,
            ));
        }
    }
    // One that only reads locks no row, and blocks less.
    let first = naming.into_iter().min_by_key(|&(only_reads, _)| only_reads);
    Ok(first.map(|(_, key)| key).or(root.text_keys(wait.dbid).last()))
}

/// Many transactions that take turns.
pub fn contention(incident: &Comparison) -> io::Result<Verdict> {
    let (words, is_lock) = (incident.words, |part: Part| Pool::Locks.holds(part));
    let event = incident.main_event(is_lock)?.map(|leader| leader.key);
    let table = incident.culprit(Pool::Locks, Facet::Relation)?.map(|leader| leader.key);
    let object = match (event, table.map(|id| words.label(Facet::Relation, id)).transpose()?) {
        (Some(event), Some(table)) if ["transactionid", "tuple"].contains(&event.name.as_str()) => {
            format!("hot rows of {table}")
        }
        (Some(event), Some(table)) => format!("{table} ({})", event_label(event)),
        (event, _) => event.map_or("locks".into(), event_label),
    };
    let [during, _] = incident.sums(is_lock);
    let mut text = format!(
        "{} queued for {object}, in {} of {} on average",
        incident.size(is_lock),
        counted(during.waits.max(1), "wait"),
        duration(mean_wait(during).unwrap_or(0))
    );
    if let Some(statement) = incident.culprit(Pool::Locks, Facet::Query)? {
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
