//! Sessions competed for one of the server's internal locks.
//!
//! Waits for lightweight locks and for buffers grew. The lock that grew the most is named, and whose waits those mostly
//! were.

use std::io;

use super::comparison::Comparison;
use crate::advice::remedy;
use crate::findings::evidence::Evidence;
use crate::units::event_label;

pub fn evidence(incident: &Comparison) -> io::Result<Option<Evidence>> {
    let main = incident.main_event(incident.is_in_pool())?.map(|leader| leader.key);
    main.map(|event| incident.evidence_of_event(event, &event_label(event), remedy(event))).transpose()
}
