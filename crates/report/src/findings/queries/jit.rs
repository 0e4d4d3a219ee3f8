//! A query spent its time on JIT compilation.
//!
//! The query is at least twice as slow as in the calm, and its time for compiling has doubled even after allowing for a
//! lack of CPU. Its share is that time's part of the growth.

use std::io;

use super::change::QueryChange;
use super::explanation::{Depth, Explanation};
use crate::findings::evidence::Topic;
use crate::findings::pairs::ratio;

pub const ADVICE: &str = "Raise jit_above_cost, or turn jit off for that application.";

pub fn explain(change: &QueryChange) -> io::Result<Option<Explanation>> {
    let compiling = change.each(|figures| figures.work.jit_micros);
    if !change.is_slower_itself() || ratio(compiling) < 2.0 * change.stretch() {
        return Ok(None);
    }
    let explanation = change.slowdown(Topic::Preparation, Depth::Factor, change.loss_of(compiling));
    Ok(Some(Explanation {
        predicate: "spent longer in JIT compilation".into(),
        figures: format!("{} Of that, compiling took {}.", explanation.figures, change.durations(compiling)),
        advice: ADVICE.into(),
        settings: &["jit"],
        more: ("queries", ""),
        ..explanation
    }))
}
