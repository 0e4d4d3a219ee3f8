//! Rules for the server's state, its processors and its crashes.
//!
//! A filter leaves out those that are not about a query, except for the processors and for crashes.

mod churn;
mod crash;
mod exhaustion;
mod holds;
mod horizon;
mod lag;
mod processors;
mod shortage;
mod subtransactions;
mod victims;
mod wal;
mod withheld;

use std::io;

use super::evidence::Evidence;
use crate::words::Words;

type Rule = fn(&Words) -> io::Result<Vec<Evidence>>;
const ALWAYS: [Rule; 5] =
    [crash::evidence, shortage::evidence, withheld::evidence, of_old_transactions, lag::evidence];
const UNFILTERED: [Rule; 3] = [wal::evidence, churn::evidence, exhaustion::evidence];

pub fn evidence(words: &Words) -> io::Result<Vec<Evidence>> {
    let rules = ALWAYS.iter().chain(UNFILTERED.iter().filter(|_| words.digest.request.filter.0.is_empty()));
    Ok(rules.map(|rule| rule(words)).collect::<io::Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn of_old_transactions(words: &Words) -> io::Result<Vec<Evidence>> {
    let (holds, slowed) = (holds::holds(words), victims::slowed(words)?);
    let mut all = horizon::evidence(words, &holds, &slowed)?;
    all.extend(subtransactions::evidence(words, &holds, slowed)?);
    Ok(all)
}
