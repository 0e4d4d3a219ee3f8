//! A query got a slower plan.
//!
//! The query is at least twice as slow as in the calm. One plan has most of its time, and had less than a fifth of its
//! executions in the calm. An execution with that plan touches twice as many blocks as one with the calm's commonest
//! plan, or takes twice as long even after allowing for a lack of CPU.
//! If its blocks have doubled, it must also differ in a scan or a join. Executing must have grown by more than planning.

use std::io;

use super::change::{QueryChange, is_executing, is_planning};
use super::explanation::{Depth, Explanation};
use super::planning;
use crate::digest::figures::{PlanFigures, main_key};
use crate::document::Kind;
use crate::findings::evidence::Topic;
use crate::findings::onset::Trigger;
use crate::findings::pairs::{beside, ratio};
use crate::findings::sql_words::words_of;

const SETTINGS: [&str; 11] = [
    "enable_",
    "_cost",
    "work_mem",
    "hash_mem",
    "effective_cache_size",
    "plan_cache_mode",
    "collapse_limit",
    "parallel",
    "geqo",
    "constraint_exclusion",
    "cursor_tuple_fraction",
];
const MOST_NODES: usize = 3;

/// The plan that has most of the episode's time, and the calm's commonest, if they differ.
pub struct Flip {
    ids: [u64; 2],
    figures: [PlanFigures; 2],
}

pub fn explain(change: &QueryChange) -> io::Result<Option<Explanation>> {
    let loss = change.loss(is_executing);
    let is_slower = change.is_slower_itself() && loss >= change.loss(is_planning);
    let Some(flip) = Flip::of(change)?.filter(|_| is_slower) else { return Ok(None) };
    let (differences, relation) = flip.differences(change)?;
    let is_generic = flip.figures.map(|plan| 2 * plan.generic_starts > plan.starts);

    let planned = planning::in_words(change);
    let (adjective, advice) = match (is_generic, change.just_before(&SETTINGS, true)?.trigger()) {
        ([true, false], _) => (
            "slower generic",
            "Set plan_cache_mode to force_custom_plan for that application, or stop preparing this query.",
        ),
        (_, Some(Trigger::DroppedIndex)) => ("slower", "Create that index again, with CONCURRENTLY."),
        (_, Some(Trigger::Reload)) => ("slower", "Change that setting back, at least for this application."),
        (_, Some(Trigger::Analyze)) => (
            "slower",
            "Compare the estimates in EXPLAIN ANALYZE with the real \
             rows, and raise those columns' statistics target.",
        ),
        _ if !planned.is_empty() => ("slower", planning::ADVICE),
        _ => (
            "slower",
            "Run EXPLAIN on the query, and restore what its faster \
             plan needs: an index, good statistics or a setting.",
        ),
    };
    let (planning, executing) = (change.time_of_each(is_planning), flip.each(|plan| plan.micros));
    let mut figures =
        format!("One execution took {}", change.durations([0, 1].map(|at| planning[at] + executing[at])));
    if flip.figures[0].blocks > 0 {
        figures += &format!(", and touched {}", change.sizes(flip.each(|plan| plan.blocks), "of buffers"));
    }
    Ok(Some(Explanation {
        kind: Kind::Plan,
        predicate: format!("ran with a {adjective} plan{differences}"),
        figures: format!("{figures}.{planned}"),
        advice: advice.into(),
        settings: &SETTINGS,
        relation,
        more: ("plans", ""),
        ..change.slowdown(Topic::Plan, Depth::Plan, loss)
    }))
}

impl Flip {
    pub fn of(change: &QueryChange) -> io::Result<Option<Self>> {
        let Some(flip) = Self::by_figures(change) else { return Ok(None) };
        let (Some(slow), Some(usual)) = (change.words.plan(flip.ids[0])?, change.words.plan(flip.ids[1])?)
        else {
            return Ok(Some(flip));
        };
        // A table that has grown gets parallel workers, and those are not why it takes longer.
        let [slow_core, usual_core] = [&slow, &usual].map(|plan| {
            Vec::from_iter(nodes(plan).filter(|it| is_core(it)).map(|it| it.replace("Parallel ", "")))
        });
        Ok((slow_core != usual_core || ratio(flip.each(|plan| plan.blocks)) < 2.0).then_some(flip))
    }

    fn by_figures(change: &QueryChange) -> Option<Self> {
        let [during, calm] = change.figures.map(|figures| &figures.plans);
        let slow = main_key(during.iter().map(|(&id, plan)| (id, plan.micros)))?;
        let (&usual, _) = calm.iter().max_by_key(|&(id, plan)| (plan.starts, id))?;
        let mut flip = Self { ids: [slow, usual], figures: [during[&slow], calm[&usual]] };
        // Long executions may have begun earlier.
        let busy = change.server[0]
            .rate(change.figures[0].elapsed_micros(&change.words.digest.names).min(during[&slow].micros));
        flip.figures[0].starts = flip.figures[0].starts.max(busy.round() as u64);
        let was_rare =
            5 * calm.get(&slow).map_or(0, |plan| plan.starts) < calm.values().map(|plan| plan.starts).sum();
        let is_worse = ratio(flip.each(|plan| plan.blocks)) >= 2.0
            || ratio(flip.each(|plan| plan.micros)) >= 2.0 * change.stretch();
        (slow != usual && was_rare && is_worse).then_some(flip)
    }

    fn each(&self, amount: impl Fn(&PlanFigures) -> u64) -> [f64; 2] {
        self.figures.map(|plan| amount(&plan) as f64 / plan.starts.max(1) as f64)
    }

    /// Such as `, which has Seq Scan on a in place of Index Scan using i on a`, and the table of the first new node
    /// that has one.
    pub fn differences(&self, change: &QueryChange) -> io::Result<(String, Option<String>)> {
        let (Some(slow), Some(usual)) = (change.words.plan(self.ids[0])?, change.words.plan(self.ids[1])?)
        else {
            let ids = beside(change.episode, self.ids.map(|id| (id as i64).to_string()));
            return Ok((format!(", whose id is {ids}"), None));
        };
        let [added, removed] = [[&slow, &usual], [&usual, &slow]].map(|[plan, other]| only_in(plan, other));
        let listed = |nodes: &[&str]| match nodes.split_at(nodes.len().min(MOST_NODES)) {
            (shown, []) => shown.join(" and "),
            (shown, rest) => format!("{} and {} more", shown.join(", "), rest.len()),
        };
        let differences = match (added.is_empty(), removed.is_empty()) {
            (true, true) => ", which has the same nodes in another order".into(),
            (true, false) => format!(", which lacks {}", listed(&removed)),
            (false, true) => format!(", which adds {}", listed(&added)),
            (false, false) => format!(", which has {} in place of {}", listed(&added), listed(&removed)),
        };
        let mut scans = added.iter().filter(|node| !node.starts_with("Bitmap Index"));
        Ok((differences, scans.find_map(|node| words_of(node.split_once(" on ")?.1).next())))
    }
}

/// A plan's text has an Append only if its partitions are read in different ways, so that node says nothing.
fn nodes(plan: &str) -> impl Iterator<Item = &str> {
    plan.lines().map(|line| line.trim_start_matches([' ', '-', '>'])).filter(|node| !node.ends_with("Append"))
}

fn is_core(node: &str) -> bool {
    ["Scan", "Join", "Loop"].iter().any(|word| node.contains(word))
}

/// The nodes of `plan` that `other` lacks. Scans and joins come first.
fn only_in<'a>(plan: &'a str, other: &'a str) -> Vec<&'a str> {
    let mut rest = Vec::from_iter(nodes(other));
    let is_new =
        |node: &&str| rest.iter().position(|its| its == node).map(|at| rest.swap_remove(at)).is_none();
    let mut found = Vec::from_iter(nodes(plan).filter(is_new));
    found.sort_by_key(|node| !is_core(node));
    found
}
