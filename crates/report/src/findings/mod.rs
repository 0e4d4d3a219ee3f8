//! Says what happened. The growth of each incident over its calm is split among four pools of time,
//! symptoms are moved to their cause, and a rule for each pool names the culprit.

mod comparison;
mod contention;
mod crashes;
mod deadlocks;
mod locks;
mod rules;
mod verdict;
mod waits;
mod work;

pub use rules::findings;
