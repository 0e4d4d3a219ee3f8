//! Stores a period as several *summaries*, each of which adds up all of the period's rows by a few columns.
//!
//! With thousands of statements and hundreds of tags, nearly every combination of the two is light, and there are too
//! many to keep. But there are few enough statements, and few enough tags. So when the full *detail* does not fit, a
//! period keeps its totals by query, by application and by tag, and the heaviest pairs of those. What a summary leaves
//! out is its *remainder*: the difference between its rows and the period's totals.
//!
//! `kind.rs` lists the summaries. `sums.rs` adds up a period in memory, with one `table.rs` for each kind, which
//! `projection.rs` fills. `merging.rs` does the same for stored periods.
//! `grouping.rs` says which rows are kept together, `ranking.rs` orders those groups, and `fitting.rs` keeps as much as a budget of bytes allows.
//! `plans.rs` bounds each query's plans before that. `packing.rs`
//! encodes rows, and `stored.rs` is a period's summaries as a reader finds them.

pub mod fitting;
mod grouping;
pub mod kind;
pub mod merging;
pub mod packing;
pub mod plans;
mod projection;
mod ranking;
pub mod stored;
pub mod sums;
pub mod table;
