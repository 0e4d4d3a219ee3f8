//! Statements were slower, for a reason that no other rule knows.
//!
//! Either waits of another kind grew, and one of them took three times as long as in the calm. Or running time grew by
//! as much as a new query's must, and the average statement ran twice as long even after allowing for a lack of CPU.

use std::io;

use super::comparison::Comparison;
use crate::advice::remedy;
use crate::document::Kind;
use crate::findings::evidence::Evidence;
use crate::findings::pairs::beside;
use crate::units::{average, duration, event_label};

pub fn of_waits(incident: &Comparison) -> io::Result<Option<Evidence>> {
    let Some(event) = incident.main_event(incident.is_in_pool())?.map(|leader| leader.key) else {
        return Ok(None);
    };
    let (mean, usual) = incident.means(|part| part.is_in(incident.pool) && part.event() == event);
    // Waits that the calm did not have count if they are no one query's.
    let is_slower =
        usual.map_or(incident.calm.is_some() && incident.waiter()?.0.is_none(), |usual| mean >= 3 * usual);
    is_slower.then(|| incident.evidence_of_event(event, &event_label(event), remedy(event))).transpose()
}

pub fn of_running(incident: &Comparison) -> Option<Evidence> {
    let (calm, is_running) = (incident.calm?, incident.is_in_pool());
    let sums = incident.sums(is_running);
    let means = sums.map(|sum| sum.micros / sum.executions.max(1));
    let stretch = (incident.during.load.stretch() / calm.load.stretch()).max(1.0);
    let (factor, sessions) = (means[0] as f64 / means[1].max(1) as f64, incident.growth(is_running));
    let cores = incident.during.sessions(incident.during.load.capacity);
    let is_slower = sums[1].executions >= 3 && factor >= 2.0 * stretch;
    (is_slower && sessions >= (cores / 4.0).max(1.5)).then(|| Evidence {
        kind: Kind::Other,
        running: sessions,
        text: format!(
            "statements ran {} times as long, and no single one \
             explains it. The average took {}, and they kept {} busy.",
            average(factor),
            beside(incident.episode, means.map(duration)),
            incident.size(is_running)
        ),
        advice: "Compare the queries with an earlier time in pg_waitaccum_diff, \
            and check the machine's memory and processors."
            .into(),
        ..incident.evidence("all")
    })
}
