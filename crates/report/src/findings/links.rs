//! Gives each symptom to its cause.
//!
//! Evidence is the symptom of other evidence if [`effect`] allows it, if it did not begin before that, and if at least
//! half of its time lies within the cause's. So trouble that was there first stays a finding of its own. Two accounts
//! of one query only have to overlap.

use super::evidence::Topic::*;
use super::evidence::{Evidence, length, overlap};
use super::queries::LEAST_SHARE;
use crate::digest::keys::Facet;
use crate::digest::pools::{Pool, is_for_commit};
use crate::digest::series::Series;
use crate::document::Kind;

/// Of the growth in running time, a cause must have this much to be why the cores ran short.
const OF_SHORTAGE: f64 = 0.4;
const OF_QUEUE: f64 = 0.4;
const MOST_HARMS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// It is further harm, which the finding tells and counts.
    Harm,
    /// It is the same lost time, seen by another rule.
    Same,
}

fn effect(cause: &Evidence, symptom: &Evidence) -> Option<Effect> {
    let is_its_query = shares_query(cause, symptom);
    let is_its_root = symptom.root_query.is_some_and(|root| cause.queries.contains(&root));
    let is_its_application = is_same(&cause.culprit.application, &symptom.culprit.application);
    let is_its = is_its_query || is_its_application;
    let is_smaller = symptom.lost <= cause.lost;
    let is_not_much_larger = symptom.lost <= 1.5 * cause.lost;
    let is_minor = symptom.lost <= LEAST_SHARE * cause.weight();
    let has_demand = cause.running > 0.0 && cause.running >= OF_SHORTAGE * symptom.running;
    let explains_cause = symptom.running > 0.0 && symptom.running >= OF_SHORTAGE * cause.running;
    let (same, harm) = (|is: bool| is.then_some(Effect::Same), |is: bool| is.then_some(Effect::Harm));
    match (cause.topic, symptom.topic) {
        // What an old transaction does to others.
        (Horizon, Work | Preparation | Slower(_) | Tail(_)) => same(is_its_query),
        (Subtransactions, Work | Preparation | Slower(_) | Tail(_) | Waits(_) | Horizon) => {
            same(is_its_query)
        }
        (Subtransactions | Churn, Newcomer | Rate | Flood(_) | Wal) => same(is_its_application),
        (Churn, Preparation | Slower(_) | Tail(_)) => same(is_its_application),

        // The WAL's disk, and locks that are held until a commit is over.
        (Wal, Slower(pool) | Tail(pool)) => {
            let is_behind_wal = matches!(pool, Pool::Commits | Pool::Storage | Pool::InternalLocks);
            same(is_its_query || is_behind_wal && is_minor)
        }
        (Wal, Newcomer | Rate | Work) => same(is_its_query),
        (CommitRate, Newcomer | Rate | Flood(Facet::Application) | Queue | Waits(Pool::InternalLocks)) => {
            same(is_its)
        }
        (Flood(Facet::Tag), CommitRate) => harm(is_same(&cause.culprit.tag, &symptom.culprit.tag)),
        (Wal, CommitRate) => same(is_its_query),
        (Wal, Flood(_)) => same(is_its_application),
        (Wal, Waits(Pool::Commits | Pool::Storage) | Lag) => harm(true),
        (Wal, Waits(Pool::InternalLocks)) => {
            harm(symptom.event.as_ref().is_some_and(|it| is_for_commit(&it.name)))
        }
        (Waits(Pool::Commits), Queue | PileUp { is_stuck_in_commit: true, .. } | Lag) => harm(true),

        // Locks, and the errors that come of them.
        (Conflicts, Queue | Slower(_) | Tail(_) | Work | Rate | Newcomer | Flood(_)) => same(is_its),
        (Conflicts, PileUp { .. }) => same(is_its_query),
        (PileUp { .. }, Horizon) => harm(symptom.culprit.pid.is_some_and(|pid| cause.waiters.contains(&pid))),
        (PileUp { .. } | Queue | Waits(Pool::Commits), Timeouts) => harm(true),
        (Tail(Pool::Locks), Queue) => same(symptom.sessions() < 1.0 && 2.0 * cause.lost >= symptom.lost),
        (Queue, Tail(Pool::Locks)) => same(cause.sessions() >= 1.0 || cause.lost > 2.0 * symptom.lost),
        (PileUp { .. } | Deadlocks, Slower(Pool::Locks) | Tail(Pool::Locks)) => {
            same(3.0 * cause.lost >= symptom.lost)
        }
        (Queue, Slower(Pool::Locks)) => same(true),
        (Queue, Waits(Pool::InternalLocks)) => same(is_its_query && is_minor),
        (Queue, PileUp { .. }) => same(is_smaller && cause.culprit.relation == symptom.culprit.relation),
        (Plan | Work | Preparation, Queue | PileUp { is_root_idle: false, .. }) => harm(is_its_root),
        // Those who wait in a queue have not made it, unless they are much of it and hold its locks too.
        (Rate | Flood(Facet::Tag), Queue | Waits(Pool::InternalLocks)) => {
            let is_behind_itself = is_its_root || is_its_application || symptom.culprit.application.is_none();
            harm(is_its_query && is_behind_itself && cause.lost >= OF_QUEUE * symptom.lost)
        }
        (PileUp { .. } | Lag, Newcomer) => {
            same(cause.root_query.is_some_and(|it| symptom.queries.contains(&it)))
        }

        // The cores. A process that wakes with no core free seems to wait on.
        (Withheld { .. }, Shortage) => same(true),
        (Withheld { is_external: false }, Newcomer | Flood(Facet::Application)) => same(true),
        (Newcomer | Flood(Facet::Application), Withheld { .. }) => None,
        (_, Shortage | Withheld { is_external: false }) => harm(has_demand && cause.topic != symptom.topic),
        (Shortage | Withheld { is_external: false }, Slower(Pool::Running)) if explains_cause => None,
        (Shortage | Withheld { .. }, Queue | Waits(_) | Slower(_) | Tail(_)) => same(is_not_much_larger),
        (Withheld { is_external: true }, Preparation) => same(is_minor),
        (Shortage | Withheld { .. }, Preparation) => same(is_minor && !explains_cause),
        (_, Waits(Pool::Running)) => same(has_demand),

        // One query's waits, and the same waits of the whole server.
        (Plan | Work | Rate | Newcomer, Waits(Pool::Storage | Pool::OtherWaits) | Timeouts) => {
            harm(is_its_query)
        }
        (Plan | Work | Preparation, Slower(_) | Tail(_)) => same(is_its_query && is_not_much_larger),
        (Tail(_), Slower(_)) => same(is_its_query && is_smaller),
        (Plan | Work | Preparation, Flood(_)) => {
            same(is_its_query && cause.lost >= LEAST_SHARE * symptom.lost)
        }
        (Plan | Work | Newcomer, Waits(Pool::Clients)) => same(is_its_query && is_smaller),
        (Slower(_) | Tail(_), Timeouts) => harm(is_its_query),
        (Slower(pool) | Tail(pool), Waits(Pool::OtherWaits)) => {
            same(is_its_query && pool == Pool::OtherWaits)
        }
        (Waits(Pool::Storage), Newcomer) => same(!is_its_query && is_smaller && symptom.kind == Kind::Io),
        (Waits(Pool::Running), _) if explains_cause => None,
        (Waits(pool), Slower(its) | Tail(its)) => same(pool == its),
        (Queue | Waits(Pool::InternalLocks | Pool::Clients), Newcomer | Flood(Facet::Application)) => {
            same(is_its && is_smaller)
        }

        // One flood, seen by query, by application and by tag.
        (Flood(Facet::Tag), Rate) => same(is_same(&cause.culprit.tag, &symptom.culprit.tag)),
        (Flood(Facet::Tag), Flood(Facet::Application)) => same(is_its_application),
        (Rate | Newcomer, Flood(facet)) => {
            let is_other_tag = facet == Facet::Tag && cause.topic == Rate;
            same(is_its_query && !is_other_tag)
        }
        (Flood(_), Rate | Newcomer) => same(is_its_application && !is_its_query),
        (Rate | Newcomer, Rate | Newcomer) => same(is_its_application && is_smaller),

        // Sessions that are stuck use up the connections.
        (Crash | Exhaustion { .. } | Lag, _) => None,
        (_, Exhaustion { is_leak: false }) => harm(cause.sessions() >= 1.0),
        _ => None,
    }
}

fn shares_query(one: &Evidence, other: &Evidence) -> bool {
    one.queries.iter().any(|query| other.queries.contains(query))
}

fn is_same<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
    one.is_some() && one == other
}

/// By how much two rules may differ about one moment, in microseconds.
pub fn slack(series: &Series) -> i64 {
    2 * series.usual(|bucket| bucket.covered as f64) as i64
}

fn is_timely(cause: &Evidence, symptom: &Evidence, slack: i64) -> bool {
    let (shared, length) =
        (overlap(&cause.time, &symptom.time).saturating_add(slack) as f64, length(&symptom.time));
    let is_of_query = |it: &Evidence| {
        matches!(it.topic, Work | Preparation | Slower(_) | Tail(_) | Rate | Newcomer | Flood(_))
    };
    let is_earlier =
        (cause.time.start.saturating_sub(symptom.time.start).saturating_sub(slack)) as f64 > length / 5.0;
    // One root can hold its locks in several transactions, each of which is a pile-up.
    let is_behind_root = matches!((cause.topic, symptom.topic), (PileUp { .. }, Slower(_) | Tail(_)))
        && is_same(&cause.root_query, &symptom.root_query);
    shared > slack as f64 / 2.0
        && (is_of_query(symptom) && shares_query(cause, symptom) && !matches!(cause.topic, PileUp { .. })
            || is_behind_root
            || matches!((cause.topic, symptom.topic), (Shortage | Withheld { .. }, Tail(Pool::Running)))
            || !is_earlier && 2.0 * shared >= length)
}

/// When a stall is over, its clients catch up. That is no flood of theirs.
fn is_backlog(cause: &Evidence, symptom: &Evidence, slack: i64) -> bool {
    matches!(
        cause.topic,
        PileUp { .. } | Queue | Waits(Pool::Commits | Pool::Storage) | Withheld { .. } | Crash
    ) && matches!(symptom.topic, Rate | Flood(_) | Shortage | Churn | Queue | Waits(Pool::InternalLocks))
        && symptom.time.start.abs_diff(cause.time.end) <= slack as u64
        && length(&symptom.time) <= length(&cause.time).max(2.0 * slack as f64)
        && symptom.lost < cause.weight() / 2.0
}

/// For each evidence, the index of its cause and the effect.
type Parents = Vec<Option<(usize, Effect)>>;

/// Itself, its cause, the cause of that, and so on.
fn ancestors(parents: &Parents, index: usize) -> Vec<usize> {
    Vec::from_iter(std::iter::successors(Some(index), |&at| parents[at].map(|(parent, _)| parent)))
}

/// `all` has the heaviest first, and a symptom goes to the first that can explain it.
fn parents(all: &[Evidence], slack: i64) -> Parents {
    let mut parents = vec![None; all.len()];
    // The lightest first, so that of two that explain each other the heavier is the cause.
    for symptom in (0..all.len()).rev() {
        let link = |cause: usize| {
            let is_possible = is_timely(&all[cause], &all[symptom], slack);
            let effect = is_possible.then(|| effect(&all[cause], &all[symptom])).flatten();
            let effect = effect.or(is_backlog(&all[cause], &all[symptom], slack).then_some(Effect::Same))?;
            (!ancestors(&parents, cause).contains(&symptom)).then_some((cause, effect))
        };
        parents[symptom] = (0..all.len()).find_map(link);
    }
    parents
}

/// Removes the evidence that needs a symptom and gets none, and links the rest.
fn link(all: &mut Vec<Evidence>, slack: i64) -> Parents {
    let may_harm = |cause: &Evidence| {
        let mut symptoms = all.iter().filter(|it| !it.needs_symptom && is_timely(cause, it, slack));
        symptoms.any(|symptom| effect(cause, symptom) == Some(Effect::Harm))
    };
    let mut is_kept = Vec::from_iter(all.iter().map(|it| !it.needs_symptom || may_harm(it)));
    loop {
        let mut flags = is_kept.iter();
        all.retain(|_| flags.next() == Some(&true));
        let parents = parents(all, slack);
        // A heavier cause may have taken the symptom.
        is_kept =
            all.iter().zip(&parents).map(|(it, parent)| !it.needs_symptom || parent.is_some()).collect();
        for harm in (0..all.len()).filter(|&at| matches!(parents[at], Some((_, Effect::Harm)))) {
            ancestors(&parents, harm).into_iter().for_each(|at| is_kept[at] = true);
        }
        if !is_kept.contains(&false) {
            return parents;
        }
    }
}

/// The evidence that is nobody's symptom, with the harm of its own symptoms.
pub fn causes(mut all: Vec<Evidence>, slack: i64) -> Vec<Evidence> {
    all.sort_by(|one, other| other.weight().total_cmp(&one.weight()));
    let parents = link(&mut all, slack);
    // Each comes before its cause.
    let mut order = Vec::from_iter(0..all.len());
    order.sort_by_key(|&index| std::cmp::Reverse(ancestors(&parents, index).len()));
    let mut harms: Vec<Vec<String>> = vec![Vec::new(); all.len()];
    for symptom in order {
        let Some((cause, effect)) = parents[symptom] else { continue };
        let Evidence { lost, least_weight, topic, .. } = all[symptom];
        let told = (effect == Effect::Harm).then(|| all[symptom].as_harm.clone());
        let more = Vec::from_iter(told.into_iter().chain(std::mem::take(&mut harms[symptom])));
        harms[cause].extend(more);
        let is_apart = effect == Effect::Harm
            && !matches!(topic, Shortage | Withheld { .. } | Waits(Pool::Storage) | Timeouts);
        let cause = &mut all[cause];
        cause.lost = if is_apart { cause.lost + lost } else { cause.lost.max(lost) };
        cause.least_weight = cause.least_weight.max(least_weight);
    }
    let roots = all.into_iter().zip(harms).zip(parents).filter(|(_, parent)| parent.is_none());
    let tell = |((mut cause, mut harms), _): ((Evidence, Vec<String>), _)| {
        harms.dedup();
        harms.iter().take(MOST_HARMS).for_each(|harm| cause.text += &format!(" {harm}"));
        cause
    };
    roots.map(tell).collect()
}
