//! Says what happened.
//!
//! Each kind of finding has one file, which begins with its rule. A rule knows nothing of the others, and yields
//! `evidence.rs`. `links.rs` then gives each symptom to its cause, and `ranking.rs` turns the causes that lost the most
//! time into findings.
//!
//! | Folder | Its rules begin from |
//! | --- | --- |
//! | `queries` | A query, an application or a tag whose time, rate or errors grew |
//! | `waits` | A kind of wait that grew, or single lock waits |
//! | `server` | The server's state, its processors and its crashes |
//!
//! `onset.rs` finds what happened just before, `sql_words.rs` the tables that a text names, and `pairs.rs` sets a figure beside
//! that of the calm.

mod evidence;
mod links;
mod onset;
mod pairs;
mod queries;
mod ranking;
mod server;
mod sql_words;
mod waits;

use std::io;

use crate::document::Finding;
use crate::words::Words;

pub fn findings(words: &Words) -> io::Result<Vec<Finding>> {
    let evidence = [queries::evidence(words)?, waits::evidence(words)?, server::evidence(words)?];
    let slack = links::slack(&words.digest.series);
    Ok(ranking::findings(words, links::causes(evidence.into_iter().flatten().collect(), slack), slack))
}
