//! The queries that an old transaction may have slowed, for the two rules about one.

use std::io;
use std::ops::Range;

use crate::digest::episodes::Episode;
use crate::digest::keys::Facet;
use crate::digest::pools::Pool;
use crate::digest::signals::Subject;
use crate::findings::evidence::{Evidence, Topic, cost, length};
use crate::findings::pairs::ratio;
use crate::findings::queries::change::{QueryChange, is_in, is_own};
use crate::findings::queries::has_flipped;
use crate::units::amount;
use crate::words::Words;

use super::holds::Hold;

/// The queries that got slower with the same plan and no more rows, the one that lost the most first.
pub fn slowed<'a>(words: &'a Words<'a>) -> io::Result<Vec<QueryChange<'a>>> {
    let mut all = Vec::new();
    for change in &words.digest.changes {
        let Subject::Value(Facet::Query, id) = change.subject else { continue };
        let query = QueryChange::new(words, change, id)?;
        let [rows, usual] = query.each(|figures| figures.work.rows);
        if query.has_baseline()
            && (query.is_slower() && query.matters_on_free_cores() || query.is_slower_itself())
            && rows <= 2.0 * usual.max(1.0)
            && !has_flipped(&query)?
        {
            all.push(query);
        }
    }
    all.sort_by(|one, other| lost(other).total_cmp(&lost(one)));
    Ok(all)
}

fn lost(victim: &QueryChange) -> f64 {
    victim.loss(is_own) * length(&victim.episode.time)
}

fn time_of(victims: &[&QueryChange]) -> Range<i64> {
    let times = victims.iter().map(|victim| victim.episode.time.clone());
    times.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end)).unwrap_or_default()
}

/// The evidence of a hold, for the time of its victims.
pub fn with_victims(hold: &Hold, topic: Topic, victims: &[&QueryChange]) -> Evidence {
    let mut queries = Vec::from_iter(victims.iter().map(|victim| victim.id));
    queries.dedup();
    let distinct = || queries.iter().filter_map(|&id| victims.iter().find(|victim| victim.id == id));
    Evidence {
        running: distinct().map(|victim| victim.loss(is_in(Pool::Running))).sum(),
        queries: queries.clone(),
        ..hold.evidence(topic, time_of(victims), distinct().map(|victim| lost(victim)).sum())
    }
}

/// A sentence.
pub fn slowdown(victim: &QueryChange) -> io::Result<String> {
    let (origin, factor) = (victim.culprit()?.origin(), amount(ratio(victim.means())));
    Ok(format!("A query{origin} got {factor} times slower: {}.", victim.statement()?))
}

/// Sentences on the first of them.
pub fn harm(victims: &[&QueryChange]) -> io::Result<String> {
    let first = victims[0];
    let mut others = Vec::from_iter(victims.iter().map(|victim| victim.id).filter(|&id| id != first.id));
    others.dedup();
    let whole = Episode { time: time_of(victims), ..first.episode.clone() };
    let blocks = first.each(|figures| figures.work.blocks());
    Ok(format!(
        "{} One execution took {}{}. {}{}",
        slowdown(first)?,
        first.durations(first.means()),
        if ratio(blocks) >= 1.5 {
            format!(", and touched {}", first.sizes(blocks, "of buffers"))
        } else {
            String::new()
        },
        cost(&whole, lost(first) / length(&whole.time)),
        match others.len() {
            0 => String::new(),
            1 => " One other query got slower too.".into(),
            count => format!(" {count} other queries got slower too."),
        }
    ))
}
