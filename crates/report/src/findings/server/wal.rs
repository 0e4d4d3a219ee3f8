//! One query flooded the WAL.
//!
//! The server wrote WAL at three times its usual rate, and one query that is new or wrote three times as much as before
//! has half of the growth. An execution's bytes are known only at its end, so failing that, it is an unfinished query
//! that has most of the statements' waits for writing WAL. This is a finding if the volume forced two checkpoints, and
//! otherwise, from 2 MB a second, only the cause of a symptom, such as slow commits.

use std::io;

use waitaccum_history::{FORCED_BY_WAL, MarkKind, Metric};

use crate::digest::Change;
use crate::digest::figures::{Figures, main_key};
use crate::digest::keys::Facet;
use crate::digest::pools::{Pool, is_for_commit};
use crate::digest::series::Bucket;
use crate::digest::signals::Subject;
use crate::document::Kind;
use crate::findings::evidence::{Evidence, More, Topic, filter_by, length};
use crate::findings::pairs::{difference, ratio, with_unit};
use crate::findings::queries::change::{QueryChange, is_in, is_own};
use crate::units::{bytes, counted, duration};
use crate::words::Words;

/// In bytes a second. No disk is slowed by less.
const LEAST_RATE: f64 = 2e6;
/// With less in each execution, it is the number of commits that matters.
const SMALL_BYTES: f64 = 4096.0;
const SETTINGS: [&str; 4] = ["wal_size", "checkpoint_", "full_page_writes", "wal_level"];

pub fn evidence(words: &Words) -> io::Result<Vec<Evidence>> {
    let changes = words.digest.changes.iter().filter(|change| change.subject == Subject::Wal);
    changes.filter_map(|change| of(words, change).transpose()).collect()
}

fn written(server: &Bucket) -> u64 {
    server.total(Metric::WalBytes)
}

fn of(words: &Words, change: &Change) -> io::Result<Option<Evidence>> {
    let queries = change
        .during
        .keys()
        .map(|&id| QueryChange::new(words, change, id))
        .collect::<io::Result<Vec<_>>>()?;
    let Some(query) = writer(&queries).filter(|_| change.episode.has_long_calm(&words.digest.series)) else {
        return Ok(None);
    };
    let (episode, culprit, own) = (&change.episode, query.culprit()?, query.figures[0].work.wal_bytes);
    let is_forced = |mark: &&waitaccum_history::Mark| {
        mark.kind == MarkKind::Checkpoint
            && query.server[0].time.contains(&mark.at)
            && mark.detail.as_ref().is_some_and(|detail| detail.ends_with(FORCED_BY_WAL))
    };
    let forced = words.digest.request.marks.iter().filter(is_forced).count() as u64;
    let rates = [
        1e6 * written(&query.server[0]) as f64 / length(&episode.time),
        query.server[1].per_second(written(&query.server[1])),
    ];
    let is_in_small_pieces = own > 0 && query.each(|figures| figures.work.wal_bytes)[0] < SMALL_BYTES;
    if forced == 0 && rates[0] < LEAST_RATE || forced < 2 && is_in_small_pieces {
        return Ok(None);
    }
    let volume = match own {
        0 => format!(
            "had not finished, and was writing most of the server's {} of WAL",
            bytes(written(&query.server[0]) as f64)
        ),
        _ => format!("wrote {} of WAL", bytes(own as f64)),
    };
    let checkpoints =
        if forced > 0 { format!(", which forced {}", counted(forced, "checkpoint")) } else { String::new() };
    let sessions = difference(query.sessions(is_own)).max(0.0);
    Ok(Some(Evidence {
        running: if forced < 2 { 0.0 } else { difference(query.sessions(is_in(Pool::Running))) },
        needs_symptom: forced < 2,
        least_weight: length(&episode.time) / 2.0,
        identity: format!("query {}", query.id),
        text: format!(
            "a query{} {volume}: {}.{} The server wrote {}{checkpoints}.{}",
            culprit.origin(),
            query.statement()?,
            query.just_before(&SETTINGS, false)?,
            with_unit(episode, rates.map(bytes), "a second"),
            others_commits(&queries, query)
        ),
        advice: "Spread such writing over more time, or raise max_wal_size.".into(),
        culprit,
        queries: vec![query.id],
        pids: words.running(query.id),
        more: More::of("queries", filter_by(words, Facet::Query, query.id)),
        ..Evidence::of(Topic::Wal, Kind::Wal, words, episode, sessions)
    }))
}

fn writer<'a>(queries: &'a [QueryChange<'a>]) -> Option<&'a QueryChange<'a>> {
    let growth = difference(queries.first()?.server.each_ref().map(|server| server.rate(written(server))));
    let is_writer = |query: &&QueryChange| {
        let (wal, [all, usual]) =
            (query.rates(|it| it.work.wal_bytes), query.server.each_ref().map(|it| it.rate(it.executions)));
        // With more load of every kind, the query that always wrote the most is no culprit.
        let others =
            (all - query.rates(|it| it.executions)[0]) / (usual - query.rates(|it| it.executions)[1]);
        difference(wal) >= growth / 2.0
            && ratio(wal) >= 3.0 * if others.is_finite() { others.max(1.0) } else { 1.0 }
    };
    let is_writing = QueryChange::is_event(|event| is_for_commit(&event.name));
    let waits = queries
        .iter()
        .enumerate()
        .map(|(at, it)| (at, it.figures[0].sum(&it.words.digest.names, is_writing).waits));
    let is_unfinished =
        |query: &&QueryChange| query.figures[0].work == Default::default() && !query.has_baseline();
    queries.iter().find(is_writer).or_else(|| main_key(waits).map(|at| &queries[at]).filter(is_unfinished))
}

/// A sentence after a space, if the other queries' commits got slower.
fn others_commits(queries: &[QueryChange], writer: &QueryChange) -> String {
    let commits = |figures: &Figures| figures.micros(&writer.words.digest.names, is_in(Pool::Commits));
    let others = || queries.iter().filter(|query| query.id != writer.id && commits(query.figures[1]) > 0);
    let mean = |at: usize| {
        others().map(|it| commits(it.figures[at])).sum::<u64>()
            / others().map(|it| it.figures[at].executions).sum::<u64>().max(1)
    };
    match [0, 1].map(mean) {
        means @ [during, calm] if calm > 0 && 2 * during >= 3 * calm => {
            format!(
                " The commits of other queries waited {}.",
                with_unit(writer.episode, means.map(duration), "each")
            )
        }
        _ => String::new(),
    }
}
