//! A query did more work in each execution.
//!
//! The query is at least twice as slow as in the calm, and it touched twice as many blocks, handled twice as many rows,
//! or wrote twice as much WAL. If its time after planning were in proportion to that figure, its growth would explain
//! some part of the added time, and that is its share. Spilling to temporary files counts by the time of its waits, or by the time that
//! sorting so many bytes takes, whichever is more.

use std::io;

use super::change::{QueryChange, is_executing, is_own};
use super::explanation::{Depth, Explanation, LEAST_SHARE};
use super::planning;
use crate::digest::pools::{is_read, is_spill};
use crate::document::Kind;
use crate::findings::evidence::Topic;
use crate::findings::pairs::{difference, ratio, with_unit};
use crate::units::{amount, bytes};

pub const SPILL_ADVICE: &str = "Raise work_mem for that application, or make the query sort or hash less.";
/// No server sorts or hashes more bytes through temporary files in a microsecond.
const FASTEST_SPILL: f64 = 200.0;

/// One figure that has grown.
struct Growth {
    sessions: f64,
    /// Follows "it".
    figure: String,
    predicate: &'static str,
    advice: &'static str,
    settings: &'static [&'static str],
}

pub fn explain(change: &QueryChange) -> io::Result<Option<Explanation>> {
    if !change.is_slower_itself() {
        return Ok(None);
    }
    let blocks = change.each(|figures| figures.work.blocks());
    let [rows, wal] =
        [change.each(|figures| figures.work.rows), change.each(|figures| figures.work.wal_bytes)];
    let spilled = change.each(|figures| figures.work.temporary_blocks);
    let spilling = if ratio(spilled) >= 2.0 {
        spilling(change, change.loss_of(spilled), change.loss(QueryChange::is_event(is_spill)))
    } else {
        0.0
    };
    let mut growths = vec![
        Growth {
            sessions: spilling,
            figure: format!("wrote {}", change.sizes(spilled, "to temporary files")),
            predicate: "spilled to temporary files",
            advice: SPILL_ADVICE,
            settings: &["work_mem", "hash_mem"],
        },
        Growth {
            sessions: explained_by(change, rows, 4.0),
            figure: format!("returned or changed {}", with_unit(change.episode, rows.map(amount), "rows")),
            predicate: "handled more rows in each execution",
            advice: "Find out why the application now asks for so many rows, and limit them.",
            settings: &[],
        },
        Growth {
            sessions: explained_by(change, wal, 256.0),
            figure: format!("wrote {}", with_unit(change.episode, wal.map(bytes), "of WAL")),
            predicate: "wrote more in each execution",
            advice: "Check the table for new indexes and triggers, and the rows for larger values.",
            settings: &["wal_", "full_page_writes"],
        },
        Growth {
            sessions: explained_by(change, blocks, 4.0),
            figure: format!("touched {}", change.sizes(blocks, "of buffers")),
            predicate: "touched more data in each execution",
            advice: "Run EXPLAIN (ANALYZE, BUFFERS) on the query, and check \
                its tables for growth, bloat and a missing index.",
            settings: &[],
        },
    ];
    growths.retain(|growth| growth.sessions > 0.0);
    // More rows, or more writing, bring more blocks with them, and say more.
    let Some(main) = growths.iter().find(|growth| change.share(growth.sessions) >= LEAST_SHARE) else {
        return Ok(None);
    };
    let most = growths.iter().map(|growth| growth.sessions).fold(0.0, f64::max);
    let explanation = change.slowdown(Topic::Work, Depth::Factor, most);
    let is_io = change.share(spilling.max(change.loss(QueryChange::is_event(is_read)))) >= LEAST_SHARE;
    let written = change.bulk_write()?;
    let told = growths.iter().filter(|growth| change.share(growth.sessions) >= LEAST_SHARE);
    Ok(Some(Explanation {
        kind: if is_io { Kind::Io } else { Kind::Load },
        predicate: main.predicate.into(),
        figures: format!(
            "{} It {}.{}{written}",
            explanation.figures,
            Vec::from_iter(told.map(|it| it.figure.as_str())).join(", and "),
            planning::in_words(change)
        ),
        advice: if written.is_empty() {
            main.advice
        } else {
            "Run VACUUM ANALYZE on that table, and make it a step of such jobs."
        }
        .into(),
        settings: main.settings,
        more: ("queries", ""),
        ..explanation
    }))
}

/// The sessions that went into spilling so many blocks a microsecond, of which `waiting` are known to have.
pub fn spilling(change: &QueryChange, blocks: f64, waiting: f64) -> f64 {
    let written = blocks * change.words.digest.request.block_bytes as f64;
    waiting.max(written / FASTEST_SPILL).min(change.sessions(is_own)[0])
}

/// The sessions that a figure's growth explains, if it has grown by `least`.
fn explained_by(change: &QueryChange, each: [f64; 2], least: f64) -> f64 {
    let [during, calm] = change.time_of_each(is_executing);
    // A figure that was about 0 has no proportion.
    let growth = each[0] / each[1].max(1.0);
    let expected = (calm * change.stretch() * growth).min(during);
    if growth >= 2.0 && difference(each) >= least { change.loss_of([expected, calm]) } else { 0.0 }
}
