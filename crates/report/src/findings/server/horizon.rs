//! Something held back the xmin horizon, so that dead rows piled up.
//!
//! A *victim* is a query that got twice as slow with the same plan and no more rows, and by running or reading. The
//! holder was there, for the victim's database, from before that began and for most of it. And either another query was
//! updating or deleting in one of the victim's tables, or the victim recovered when the holder went. Without a victim,
//! a holder is a finding once it is a million transactions and an hour old.

use std::io;

use crate::digest::keys::Facet;
use crate::digest::pools::Pool;
use crate::findings::evidence::{Evidence, Topic, length};
use crate::findings::links::slack;
use crate::findings::pairs::{difference, ratio};
use crate::findings::queries::change::{QueryChange, is_in, is_work};
use crate::findings::sql_words::tables_changed;
use crate::words::Words;

use super::holds::Hold;
use super::victims::{harm, slowdown, with_victims};

const OLD_TRANSACTIONS: u64 = 1_000_000;
const OLD_MICROS: f64 = 3600e6;

pub fn evidence(words: &Words, holds: &[Hold], slowed: &[QueryChange]) -> io::Result<Vec<Evidence>> {
    let mut all = Vec::new();
    for hold in holds {
        let (mut victims, mut table) = (Vec::new(), None);
        for query in slowed.iter().filter(|query| could_be_victim(words, hold, query)) {
            let has_recovered = !query.episode.reaches_end
                && hold.buckets.end < words.digest.series.buckets.len()
                && hold.time.end.abs_diff(query.episode.time.end) <= slack(&words.digest.series) as u64;
            let churned = churned_table(words, hold, query)?;
            victims.extend((churned.is_some() || has_recovered).then_some(query));
            table = table.or(churned);
        }
        let cause = hold.in_words(words);
        if !victims.is_empty() {
            let mut evidence = with_victims(hold, Topic::Horizon, &victims);
            let place = table.as_ref().map(|table| format!(" in {table}")).unwrap_or_default();
            evidence.text =
                format!("{cause}, so that dead rows{place} could not be removed. {}", harm(&victims)?);
            evidence.as_harm = format!("While it waited, {cause}. {}", slowdown(victims[0])?);
            evidence.culprit.relation = table;
            all.push(evidence);
        } else if hold.holder.age >= OLD_TRANSACTIONS && length(&hold.time) >= OLD_MICROS {
            let series = &words.digest.series;
            let time = series.time(&series.in_window(&hold.buckets));
            let text = format!(
                "{cause}, so that vacuum could not remove dead rows. No query is known to have got slower."
            );
            let as_harm = format!("While it waited, {cause}.");
            all.push(Evidence { text, as_harm, ..hold.evidence(Topic::Horizon, time, 0.0) });
        }
    }
    Ok(all)
}

fn could_be_victim(words: &Words, hold: &Hold, query: &QueryChange) -> bool {
    let blocks = query.each(|figures| figures.work.blocks());
    // Versions of a row in one block take time and no more blocks. So does waiting for a core.
    let has_more_work = ratio(blocks) >= 1.5 && difference(blocks) >= 1.0
        || ratio(query.time_of_each(is_in(Pool::Running))) >= 2.0 * query.stretch() && query.is_gradual();
    hold.spans(words, &query.episode.time)
        && hold.time.start < query.episode.time.end - 4 * query.means()[0] as i64
        && (hold.holder.dbid == 0 || Some(hold.holder.dbid) == query.database())
        && query.share(query.loss(is_work)) >= 0.5
        && has_more_work
}

/// One of the query's tables in which some query was updating or deleting during the hold.
fn churned_table(words: &Words, hold: &Hold, query: &QueryChange) -> io::Result<Option<String>> {
    let (tables, series) = (query.relations()?, &words.digest.series);
    for track in series.tracks_of(Facet::Query).filter(|track| track.sum(&hold.buckets).executions > 0) {
        let Some(writer) = words.query_of(Some(track.id))? else { continue };
        if let Some(table) = tables_changed(&writer.text).into_iter().find(|table| tables.contains(table)) {
            return Ok(Some(table));
        }
    }
    Ok(None)
}
