//! Rules for a query, an application or a tag whose time, rate or errors grew.
//!
//! A query's time is its executions times the time of each. Each rule from `plan.rs` to `slower.rs` offers one factor
//! as the explanation of its growth. Of those that explain at least a fifth, the deepest is taken, and among equally
//! deep ones the one that explains the most.

pub mod change;
mod circumstances;
mod errors;
mod explanation;
mod flood;
mod jit;
mod newcomer;
mod plan;
mod planning;
mod rate;
mod roots;
mod slower;
mod tail;
mod work;

use std::io;

use self::change::QueryChange;
use self::explanation::Explanation;
pub use self::explanation::LEAST_SHARE;
pub use self::slower::kind_of;
use super::evidence::Evidence;
use crate::digest::keys::Facet;
use crate::digest::signals::Subject;
use crate::words::Words;

type Rule = fn(&QueryChange) -> io::Result<Option<Explanation>>;
const FACTORS: [Rule; 7] = [
    plan::explain,
    planning::explain,
    jit::explain,
    work::explain,
    rate::explain,
    tail::explain,
    slower::explain,
];

pub fn evidence(words: &Words) -> io::Result<Vec<Evidence>> {
    let mut all = Vec::new();
    for change in &words.digest.changes {
        all.extend(match change.subject {
            Subject::Value(Facet::Query, id) => of_query(&QueryChange::new(words, change, id)?)?,
            Subject::Value(facet, id) => flood::evidence(words, change, facet, id)?,
            Subject::Errors(sqlstate) => errors::evidence(words, change, sqlstate)?,
            Subject::Wal => None,
        });
    }
    Ok(all)
}

pub fn has_flipped(change: &QueryChange) -> io::Result<bool> {
    Ok(plan::Flip::of(change)?.is_some())
}

fn of_query(change: &QueryChange) -> io::Result<Option<Evidence>> {
    let factors = FACTORS.into_iter().filter(|_| change.has_baseline());
    let rules = factors.chain(change.is_new().then_some(newcomer::explain as Rule));
    let mut offered = rules.filter_map(|rule| rule(change).transpose()).collect::<io::Result<Vec<_>>>()?;
    offered.retain(|explanation| explanation.share >= LEAST_SHARE);
    let best = offered
        .into_iter()
        .max_by(|one, other| one.depth.cmp(&other.depth).then(one.share.total_cmp(&other.share)));
    best.map(|explanation| change.evidence(explanation)).transpose()
}
