//! A query took longer to plan.
//!
//! The query is at least twice as slow as in the calm. Its time for parsing and planning, without waits for locks, has
//! doubled even after allowing for a lack of CPU. Its share is that time's part of the growth.

use std::io;

use super::change::{QueryChange, is_planning};
use super::explanation::{Depth, Explanation, LEAST_SHARE};
use crate::findings::evidence::Topic;
use crate::findings::pairs::ratio;

pub const ADVICE: &str =
    "Prepare the query, or give the planner fewer partitions, indexes or joins to consider.";
const SETTINGS: [&str; 5] =
    ["plan_cache_mode", "collapse_limit", "geqo", "enable_partition", "constraint_exclusion"];

pub fn explain(change: &QueryChange) -> io::Result<Option<Explanation>> {
    let planning = change.time_of_each(is_planning);
    if !change.is_slower_itself() || ratio(planning) < 2.0 * change.stretch() {
        return Ok(None);
    }
    let explanation = change.slowdown(Topic::Preparation, Depth::Factor, change.loss_of(planning));
    Ok(Some(Explanation {
        predicate: "spent longer in planning".into(),
        figures: format!("{}{}", explanation.figures, in_words(change)),
        advice: ADVICE.into(),
        settings: &SETTINGS,
        more: ("top", "by => 'phase', "),
        ..explanation
    }))
}

/// A sentence after a space, if planning has a fifth of the growth.
pub fn in_words(change: &QueryChange) -> String {
    match change.share(change.loss(is_planning)) >= LEAST_SHARE {
        true => format!(
            " In each execution, planning took {}.",
            change.durations(change.time_of_each(is_planning))
        ),
        false => String::new(),
    }
}
