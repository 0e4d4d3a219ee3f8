//! The server waited for a client in the middle of a statement.
//!
//! Those waits grew. The application, the tag and the statement are named that have half of the growth. A dump
//! or a restore is no finding, since it compresses or unpacks its data as it goes and so always makes the server wait.

use std::io;

use serde_json::json;

use super::comparison::Comparison;
use crate::findings::evidence::{Evidence, More, filter};

pub fn evidence(incident: &Comparison) -> io::Result<Option<Evidence>> {
    let (words, (query, culprit)) = (incident.words, incident.waiter()?);
    if matches!(culprit.application.as_deref(), Some("pg_dump" | "pg_restore")) {
        return Ok(None);
    }
    let (what, advice) = match incident.main_event(incident.is_in_pool())? {
        Some(main) if main.key.name == "ClientRead" => {
            ("send its data", "Check the network, and have the client prepare its data before it begins.")
        }
        _ => (
            "read its results",
            "Check the network, and have the client fetch fewer rows or read them before it works on them.",
        ),
    };
    let statement = query.map(|query| incident.statement(query)).transpose()?;
    Ok(Some(Evidence {
        text: format!(
            "a client{} was slow to {what}{}. It kept {} waiting.",
            culprit.origin(),
            statement.map(|statement| format!(", in {statement}")).unwrap_or_default(),
            incident.size(incident.is_in_pool())
        ),
        advice: advice.into(),
        queries: Vec::from_iter(query),
        pids: query.map(|query| words.running(query)).unwrap_or_default(),
        more: More::of("top", filter("event_type", json!("Client"))),
        ..Evidence { identity: culprit.origin(), culprit, ..incident.evidence("") }
    }))
}
