//! One query committed so often that its sessions queued for the WAL.
//!
//! The waits of commits grew by 1.5 sessions, or by three quarters of the cores if that is less, though a flush was no
//! slower than `commit.rs` allows. One query has half of that growth, and its own waits grew tenfold.

use std::io;

use serde_json::json;

use super::comparison::Comparison;
use crate::digest::keys::Facet;
use crate::digest::pools::Pool;
use crate::digest::profile::Part;
use crate::findings::evidence::{Evidence, More, Topic, filter};
use crate::findings::pairs::with_unit;
use crate::units::amount;

const LEAST_SESSIONS: f64 = 1.5;

pub fn evidence(incident: &Comparison) -> io::Result<Option<Evidence>> {
    let (Some(query), culprit) = incident.waiter()? else { return Ok(None) };
    let (by_query, is_its) = (incident.of(Facet::Query), |part: Part| part.id(Facet::Query) == query);
    let cores =
        Some(incident.during.sessions(incident.during.load.capacity)).filter(|&it| it > 0.0).unwrap_or(2.0);
    let waits = by_query.sums(|part| is_its(part) && part.is_in(Pool::Commits)).map(|sum| sum.micros);
    if !incident.episode.is_after_calm()
        || !incident.episode.has_long_calm(&incident.words.digest.series)
        || incident.growth(incident.is_in_pool()) < LEAST_SESSIONS.min(0.75 * cores)
        || !incident.is_new(waits)
    {
        return Ok(None);
    }
    let rates =
        incident.rates(by_query.sums(is_its).map(|sum| sum.executions)).map(|rate| amount(1e6 * rate));
    Ok(Some(Evidence {
        topic: Topic::CommitRate,
        running: by_query.growth(|part| is_its(part) && part.is_in(Pool::Running)),
        text: format!(
            "a query{} ended a transaction {}: {}. As a result, {} waited for their commits.",
            culprit.origin(),
            with_unit(incident.episode, rates, "times a second"),
            incident.statement(query)?,
            incident.size(incident.is_in_pool())
        ),
        as_harm: format!("As a result, {} waited for their commits.", incident.size(incident.is_in_pool())),
        advice: "Commit those rows in batches, or turn synchronous_commit off for that application.".into(),
        culprit,
        queries: vec![query],
        more: More::of("top", format!("by => 'query', {}", filter("phase", json!("commit")))),
        ..incident.evidence(format!("commits of {query}"))
    }))
}
