//! The storage was slow.
//!
//! Waits for files grew, and one wait of the kind that grew the most took three times as long as in the calm. If the
//! calm had too few to say, it took 2 ms. More waits that are as quick as ever are the doing of a query.

use std::io;

use super::comparison::Comparison;
use crate::findings::evidence::Evidence;
use crate::units::event_label;

/// In microseconds.
const SLOW_WAIT: u64 = 2000;

pub fn evidence(incident: &Comparison) -> io::Result<Option<Evidence>> {
    // One that waits for another's read says nothing of the storage.
    let main = incident.main_event(|part| part.is_in(incident.pool) && part.is_of_type("IO"))?;
    let Some(event) = main.map(|leader| leader.key) else { return Ok(None) };
    let (mean, usual) = incident.means(|part| part.is_in(incident.pool) && part.event() == event);
    if mean < usual.map_or(SLOW_WAIT, |usual| 3 * usual.max(1)) {
        return Ok(None);
    }
    let advice = "Check the storage's latency and limits, and what else was using it.".into();
    let evidence =
        incident.evidence_of_event(event, &format!("the storage in {}", event_label(event)), advice)?;
    Ok(Some(Evidence { text: format!("the storage was slow. {}", evidence.text), ..evidence }))
}
