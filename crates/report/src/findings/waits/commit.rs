//! Commits were slow.
//!
//! The waits of commits grew, and one flush of the WAL, or one confirmation by a synchronous standby, took 2 ms and
//! three times as long as in the calm. With no calm to compare it took 10 ms. A short stall counts too: the waits
//! doubled and grew by half a session, a quarter of a session of that in flushes or confirmations, with no more commits
//! than before.

use std::io;

use serde_json::json;
use waitaccum_ledger::EventName;

use super::comparison::Comparison;
use crate::digest::profile::Part;
use crate::findings::evidence::{Evidence, More, filter};
use crate::findings::onset::{Bearing, just_before};

/// In microseconds.
const QUICK_COMMIT: u64 = 2000;
const SLOW_COMMIT: u64 = 10_000;
const SETTINGS: [&str; 4] = ["synchronous_", "commit_delay", "fsync", "wal_sync_method"];

fn is_standbys(event: &EventName) -> bool {
    event.name == "SyncRep"
}

pub fn evidence(incident: &Comparison) -> io::Result<Option<Evidence>> {
    let is_commit = incident.is_in_pool();
    let Some(main) = incident.main_event(is_commit)? else { return Ok(None) };
    // Those that queue for the WAL's lock only wait for another's flush.
    let cause = incident.main_event(|part| {
        is_commit(part)
            && if is_standbys(main.key) { is_standbys(part.event()) } else { part.is_of_type("IO") }
    })?;
    let Some(cause) = cause.map(|leader| leader.key) else { return Ok(None) };
    let is_cause = |part: Part| is_commit(part) && part.event() == cause;
    let sums = incident.sums(is_cause);
    let [mean, usual] = sums.map(|sum| sum.micros / sum.waits.max(1));
    let (usual, [rate, usual_rate]) =
        (Some(usual).filter(|&it| it > 0), incident.rates(sums.map(|sum| sum.waits)));
    // The quick commits around a short stall hide it in their mean.
    let has_stalled = rate <= 1.5 * usual_rate
        && incident.growth(is_cause) >= 0.25
        && incident.growth(is_commit) >= incident.sessions(is_commit)[1].max(0.5);
    if !has_stalled && mean < usual.map_or(SLOW_COMMIT, |usual| QUICK_COMMIT.max(3 * usual)) {
        return Ok(None);
    }
    let (culprit, step, advice) = match is_standbys(cause) {
        true => (
            "a synchronous standby",
            "one confirmation".into(),
            "Check the network and the WAL's disk of the standbys in synchronous_standby_names.",
        ),
        false => (
            "the WAL's disk",
            format!("one IO:{}", cause.name),
            "Check that disk's latency and limits, and what else was writing to it.",
        ),
    };
    let (took, size) = (incident.means_in_words((mean, usual)), incident.size(is_commit));
    let before =
        just_before(incident.words, incident.episode, &Bearing { settings: &SETTINGS, ..Bearing::default() });
    Ok(Some(Evidence {
        text: format!(
            "{culprit} was slow, and {step} took {took}.{before} \
             So commits were slow, and {size} waited for them."
        ),
        as_harm: format!("Meanwhile commits were slow: {step} took {took}, and {size} waited for {culprit}."),
        advice: advice.into(),
        more: More::of("top", format!("by => 'event', {}", filter("phase", json!("commit")))),
        ..incident.evidence(culprit)
    }))
}
