//! Who ran a query, inside which statement, and what happened to its tables just before it changed.

use std::cmp::Reverse;
use std::io;

use foldhash::HashMap;
use waitaccum_history::Event;

use crate::digest::episodes::Episode;
use crate::digest::figures::{Figures, main_key};
use crate::digest::keys::{Facet, Id, Tally};
use crate::digest::series::Track;
use crate::document::Culprit;
use crate::findings::evidence::overlap;
use crate::findings::onset::{Bearing, Onset, just_before};
use crate::findings::pairs::{difference, ratio};
use crate::findings::sql_words::{relations_of_plan, tables_of_statement, tables_written};

use super::change::{QueryChange, is_own};

const ONSET_BUCKETS: usize = 5;
/// A statement that takes less writes few rows.
const BULK_MICROS: u64 = 20_000;

impl QueryChange<'_> {
    /// The application and the tag that have most of its growth, or else most of its time.
    pub fn culprit(&self) -> io::Result<Culprit> {
        let has_more = ratio(self.sessions(is_own)) >= 1.5;
        let main = |of: fn(&Figures) -> &HashMap<Id, Tally>| {
            let sessions = |id: &Id| self.rates(|figures| of(figures).get(id).map_or(0, |sum| sum.micros));
            let weight = |id: &Id| if has_more { difference(sessions(id)) } else { sessions(id)[0] };
            main_key(of(self.figures[0]).keys().map(|id| (*id, (1e9 * weight(id)) as u64)))
        };
        let origin = [Some(self.id), main(|figures| &figures.applications), main(|figures| &figures.tags)];
        let slow = self.words.digest.slow.iter().filter(|slow| {
            let (start, end) = slow.times();
            overlap(&(start..end), &self.episode.time) > 0
                && self.words.id_of(slow.text_key()) == Some(self.id)
        });

        let total = self.figures[0].elapsed_micros(&self.words.digest.names);
        let pid = slow.clone().next().map(|it| it.pid).filter(|&pid| {
            slow.clone().all(|it| it.pid == pid) && 2 * slow.map(|it| it.elapsed_micros).sum::<u64>() >= total
        });
        Ok(Culprit { pid, ..Culprit::of(self.words, origin)? })
    }

    /// Its text, and that of the client's statement if it mostly ran nested.
    pub fn statement(&self) -> io::Result<String> {
        let all = self.figures[0].micros(&self.words.digest.names, |_| true);
        self.words.with_caller(self.id, &self.figures[0].callers, all)
    }

    /// Whether it is the server's own search for the rows that refer to a key, and reads too much to be using an index.
    pub fn scans_for_foreign_key(&self) -> io::Result<bool> {
        let is_search =
            |text: &str| text.contains(" WHERE $1") && text.contains(r#" OPERATOR(pg_catalog.=) ""#);
        let [blocks, rows] = [self.each(|it| it.work.blocks())[0], self.each(|it| it.work.rows)[0]];
        Ok(blocks >= 100.0 * rows.max(1.0)
            && self.words.query_of(Some(self.id))?.is_some_and(|it| is_search(&it.text)))
    }

    pub fn database(&self) -> Option<u32> {
        main_key(self.figures[0].databases.iter().map(|(&database, &micros)| (database, micros)))
    }

    /// Those of its text and of its plans.
    pub fn relations(&self) -> io::Result<Vec<String>> {
        let text = self.words.query_of(Some(self.id))?;
        let mut relations = text.map(|query| tables_of_statement(&query.text)).unwrap_or_default();
        for &plan in self.figures.iter().flat_map(|figures| figures.plans.keys()) {
            relations.extend(self.words.plan(plan)?.iter().flat_map(|text| relations_of_plan(text)));
        }
        Ok(relations)
    }

    /// A sentence after a space, if a query that had not been running wrote to one of its tables at the onset.
    pub fn bulk_write(&self) -> io::Result<String> {
        let (series, Episode { buckets, calm, .. }) = (&self.words.digest.series, self.episode);
        let (tables, middle) = (self.relations()?, calm.start.midpoint(calm.end));
        let near = middle.max(buckets.start.saturating_sub(ONSET_BUCKETS))..buckets.start + 1;
        let is_new = |track: &&Track| {
            track.sum(&(calm.start..middle)).executions == 0 && track.sum(&near).micros >= BULK_MICROS
        };
        let tracks = series
            .tracks_of(Facet::Query)
            .filter(|track| self.episode.is_after_calm() && track.id != self.id);
        let mut writers = Vec::from_iter(tracks.filter(is_new));
        writers.sort_by_key(|track| Reverse(track.sum(&near).micros));
        for track in writers {
            let text = self.words.query_of(Some(track.id))?;
            if text
                .is_some_and(|query| tables_written(&query.text).iter().any(|table| tables.contains(table)))
            {
                return Ok(format!(
                    " Just before, one of its tables was changed by {}.",
                    self.words.excerpt_of(track.id)?
                ));
            }
        }
        Ok(String::new())
    }

    pub fn just_before(&self, settings: &[&str], has_statistics: bool) -> io::Result<Onset> {
        let mut statements =
            Vec::from_iter(self.words.query_of(Some(self.id))?.map(|query| query.text.to_string()));
        if let Some(caller) = main_key(self.figures[0].callers.iter().map(|(&key, &micros)| (key, micros))) {
            statements.extend(self.words.text(caller)?.map(|text| text.to_string()));
        }
        let mut relations = self.relations()?;
        relations.extend(statements.iter().flat_map(|text| tables_of_statement(text)));
        let interval = self.server[1].covered.checked_div(self.figures[1].executions).unwrap_or(0) as i64;
        let bearing =
            Bearing { relations, has_statistics, statements, settings, database: self.database(), interval };
        Ok(just_before(self.words, self.episode, &bearing))
    }
}
