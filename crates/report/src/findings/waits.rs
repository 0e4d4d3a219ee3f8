//! Slow commits, and slow clients.

use std::io;

use serde_json::json;
use waitaccum_ledger::EventName;

use super::comparison::{Comparison, Pool, filter, mean_wait};
use super::verdict::Verdict;
use crate::digest::keys::Facet;
use crate::digest::profile::Part;
use crate::document::Kind;
use crate::units::duration;

/// A flush or a confirmation that takes less, in microseconds, is no fault of the disk or the standby.
const QUICK_COMMIT: u64 = 2000;
/// One that takes this long is, whatever is usual.
const SLOW_COMMIT: u64 = 10_000;

fn is_standbys(event: &EventName) -> bool {
    event.name == "SyncRep"
}

/// `None` if there are only more of them.
pub fn commits(incident: &Comparison) -> io::Result<Option<Verdict>> {
    let is_commit = |part: Part| Pool::Commits.holds(part);
    let Some(main) = incident.main_event(is_commit)? else { return Ok(None) };
    // Those that queue for the WAL's lock only wait for another's flush.
    let cause = incident.main_event(|part| {
        is_commit(part)
            && if is_standbys(main.key) { is_standbys(part.event()) } else { part.is_of_type("IO") }
    })?;
    let Some(cause) = cause.map(|leader| leader.key) else { return Ok(None) };
    let sums = incident.sums(|part| is_commit(part) && part.event() == cause);
    let ([mean, usual], [rate, usual_rate]) =
        (sums.map(mean_wait), incident.rates(sums.map(|sum| sum.waits)));
    let mean = mean.unwrap_or(0);
    // The quick commits around a short stall hide it in their mean.
    let has_stalled =
        rate <= 1.5 * usual_rate && incident.growth(is_commit) >= incident.sessions(is_commit)[1];
    if !has_stalled && mean < usual.map_or(SLOW_COMMIT, |usual| QUICK_COMMIT.max(3 * usual)) {
        return Ok(None);
    }
    let (culprit, step) = match is_standbys(cause) {
        true => ("a synchronous standby", "Its confirmation".into()),
        false => ("the WAL's disk", format!("One IO:{}", cause.name)),
    };
    let text = format!(
        "commits were slow, and {} waited for {culprit}. {step} took {} on average{}.",
        incident.size(is_commit),
        duration(mean),
        incident.usually(usual.map(duration))
    );
    Ok(Some(Verdict::new(
        Kind::Commit,
        text,
        culprit,
        format!("by => 'event', {}", filter("phase", json!("commit"))),
    )))
}

pub fn clients(incident: &Comparison) -> io::Result<Verdict> {
    let is_clients = |part: Part| Pool::Clients.holds(part);
    let is_reading = incident.main_event(is_clients)?.is_none_or(|leader| leader.key.name != "ClientRead");
    let origin = incident.origin(Pool::Clients)?;
    let mut text = format!(
        "{} waited for a client{origin} that was slow to {}",
        incident.size(is_clients),
        if is_reading { "read its results" } else { "send its data" }
    );
    if let Some(statement) = incident.culprit(Pool::Clients, Facet::Query)? {
        text += &format!(". The statement was {}", incident.words.excerpt_of(statement.key)?);
    }
    Ok(Verdict::new(Kind::Client, text + ".", origin, filter("event_type", json!("Client"))))
}
