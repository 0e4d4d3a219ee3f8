//! From a request to a report's bytes.

use std::io;

use waitaccum_history::{Event, TextKey};

use crate::digest::Digest;
use crate::digest::keys::Facet;
use crate::document::Document;
use crate::findings::findings;
use crate::notice::notice;
use crate::source::{Format, Request, Source};
use crate::words::Words;
use crate::{json, page, sections, text};

/// In UTF-8, and in ASCII unless it is text. Fails only for want of memory.
pub fn report(request: &Request, source: &dyn Source, format: Format) -> io::Result<Vec<u8>> {
    let digest = Digest::new(request, source)?;
    let words = Words::new(&digest, source);
    words.fetch(likely_texts(&words)?.into_iter())?;
    let findings = findings(&words)?;
    let notice = notice(&words, !findings.is_empty());
    let document = Document {
        findings,
        notice,
        facts: sections::facts(&words),
        sections: sections::all(&words, format)?,
    };
    match format {
        Format::Text => Ok(text::text(&document).into_bytes()),
        Format::Json => json::json(&document, &words),
        Format::Html => page::page(&document, &words),
    }
}

fn likely_texts(words: &Words) -> io::Result<Vec<TextKey>> {
    let (digest, mut keys) = (words.digest, Vec::new());
    let incidents = digest.largest_incidents().map(|view| (view, 4));
    for (view, count) in [(digest.whole(), 10)].into_iter().chain(incidents) {
        for facet in [Facet::Query, Facet::Blocker] {
            keys.extend(view.by(facet)?.into_iter().take(count).filter_map(|(id, _)| words.text_key(id)));
        }
    }
    keys.extend(digest.series.tracks_of(Facet::Query).filter_map(|track| words.text_key(track.id)));
    for pile_up in digest.pile_ups.iter().take(3) {
        keys.extend(pile_up.typical.wait.text_keys().chain(pile_up.text_keys()));
    }
    keys.extend(digest.slow.iter().take(10).flat_map(|slow| slow.text_keys()));
    Ok(keys)
}
