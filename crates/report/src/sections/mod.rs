//! What a report says below its findings.

mod overview;
mod singles;
mod totals;

use std::io;

pub use overview::facts;

use crate::digest::keys::Facet;
use crate::document::Section;
use crate::source::Format;
use crate::words::Words;

pub fn all(words: &Words, format: Format) -> io::Result<Vec<Section>> {
    let has_spares = format == Format::Html;
    let mut sections = vec![
        singles::pile_ups(words, has_spares)?,
        totals::blockers(words)?,
        totals::named(words, Facet::Relation, "relations", "Tables waited for")?,
        totals::active_events(words)?,
        totals::statements(words)?,
        totals::named(words, Facet::Application, "applications", "Applications")?,
        totals::named(words, Facet::Tag, "tags", "Tags")?,
        overview::cpu(words),
        singles::slow(words, has_spares)?,
        singles::marks(words, has_spares),
        totals::idle_in_transaction(words)?,
        totals::background(words)?,
    ];
    if words.digest.request.include_idle {
        sections.push(totals::idle_events(words)?);
    }
    if format == Format::Text {
        sections.insert(0, overview::timeline(words));
    }
    // JSON has the same members whatever happened.
    sections.retain(|section| format == Format::Json || section.shown > 0);
    Ok(sections)
}
