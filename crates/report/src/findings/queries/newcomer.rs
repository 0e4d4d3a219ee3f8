//! A query that the calm did not have took much of the server.
//!
//! It ran fewer than three times in the calm, or only at its end, and its time grew tenfold. A lone batch is no trouble, so
//! one of these must hold too, or else it is only the cause of a symptom:
//!
//! - It kept three quarters of the cores busy, or a quarter of them and 1.5 sessions. On a server that nobody else uses,
//!   that takes more sessions than cores.
//! - It ran five times a second, for an application that was running before, and doubled the server's load or added
//!   half a session.
//! - It kept half a session busy, and in each execution read or spilled 1,000 blocks, or touched 500 five times a second.
//! - It kept 40% of the cores busy, and has not finished, was canceled, or made the others twice as slow.
//!
//! Reading, spilling, planning or JIT is named if it has a fifth of its time.

use std::io;

use super::change::{QueryChange, is_own, is_planning, is_work};
use super::explanation::{Depth, Explanation, LEAST_SHARE};
use super::slower::{advice_for, kind_of};
use super::{jit, planning, work};
use crate::digest::figures::main_key;
use crate::digest::keys::Facet;
use crate::digest::pools::{Pool, is_read, is_spill};
use crate::digest::series::Bucket;
use crate::document::Kind;
use crate::findings::evidence::{Topic, is_notable};
use crate::findings::pairs::{difference, ratio};
use crate::units::{amount, average, bytes, counted, duration, event_label, percent};

/// So many executions a second show that the server has others to serve.
const IN_USE: f64 = 5.0;
const MANY_ROWS: f64 = 1000.0;
const CANCELED: [u8; 5] = *b"57014";

pub fn explain(change: &QueryChange) -> io::Result<Option<Explanation>> {
    let (figures, both) = (change.figures[0], change.sessions(is_work));
    let sessions = difference(both);
    if ratio(both) < 10.0 || !is_notable(change.words, change.episode, sessions) {
        return Ok(None);
    }
    let is_unfinished = figures.executions <= both[0].ceil() as u64 && figures.durations.total().calls == 0;
    let is_runaway = is_unfinished && change.episode.reaches_end
        || 2 * figures.errors_of(CANCELED) >= figures.executions.max(1);
    let has_calm = change.episode.has_long_calm(&change.words.digest.series);
    let is_frequent = has_calm && change.server[0].per_second(figures.executions) >= IN_USE;
    let is_trouble = has_calm && is_felt(&change.server, sessions)
        || is_frequent
            && is_of_running_application(change)
            && sessions >= change.server[1].sessions().min(0.5)
        || (has_heavy_io(change) || is_frequent && change.each(|it| it.work.blocks())[0] >= 500.0)
            && sessions >= (cores(&change.server) / 4.0).min(0.5)
        || has_calm
            && is_in_use(&change.server)
            && sessions >= 0.4 * cores(&change.server)
            && (is_runaway || slows_others(change));
    let Some(activity) = Activity::of(change, both[0]).filter(|_| has_calm || is_trouble) else {
        return Ok(None);
    };
    // History may have left out a query that was light.
    let is_new = has_calm
        && change.episode.is_after_calm()
        && change.figures[1].time.is_empty()
        && change.server[1].remainder == 0;
    let novelty = if is_new {
        format!("History has no run of it in the {} before. ", duration(change.server[1].covered))
    } else {
        String::new()
    };
    let executions = match figures.durations.mean() {
        Some(mean) if change.server[0].per_second(figures.executions) >= 1.0 => {
            format!(
                "It ran {} times a second, for {} each.",
                amount(change.server[0].per_second(figures.executions)),
                duration(mean)
            )
        }
        Some(mean) => format!(
            "It had {} of {} on average.",
            counted(figures.durations.total().calls, "execution"),
            duration(mean)
        ),
        None if figures.executions > 0 => format!("It started {}.", counted(figures.executions, "time")),
        None => String::new(),
    };
    Ok(Some(Explanation {
        kind: activity.kind,
        share: 1.0,
        sessions,
        needs_symptom: !is_trouble,
        noun: if is_new { "a new query" } else { "a query" },
        predicate: format!("kept {} sessions busy, {}", average(both[0]), activity.predicate),
        figures: format!("{novelty}{executions}{}", activity.figures).trim_start().into(),
        advice: activity.advice,
        more: ("top", "by => 'event', "),
        ..change.slowdown(Topic::Newcomer, Depth::Factor, sessions)
    }))
}

fn cores(server: &[Bucket; 2]) -> f64 {
    server.iter().map(|it| it.rate(it.load.capacity)).fold(0.0, f64::max)
}

fn is_in_use(server: &[Bucket; 2]) -> bool {
    server[1].per_second(server[1].executions) >= IN_USE
}

/// Whether so many more sessions take much of the server, whatever they do.
pub fn is_felt(server: &[Bucket; 2], sessions: f64) -> bool {
    let cores = Some(cores(server)).filter(|&cores| cores > 0.0).unwrap_or(2.0);
    sessions >= if is_in_use(server) { (0.75 * cores).min((cores / 4.0).max(1.5)) } else { 1.25 * cores }
}

/// Reading from the kernel's cache, and spilling, take little time in waits. An execution's blocks are known only at
/// its end.
fn has_heavy_io(change: &QueryChange) -> bool {
    let is_io = QueryChange::is_event(|event| is_read(event) || is_spill(event));
    let waits = change.each(|figures| figures.sum(&change.words.digest.names, is_io).waits)[0];
    let blocks =
        waits.max(change.each(|figures| figures.work.read_blocks + figures.work.temporary_blocks)[0]);
    blocks >= 1000.0 || blocks >= 100.0 && 10.0 * change.sessions(is_io)[0] >= change.sessions(is_own)[0]
}

/// Whether its application was serving requests in the calm, and so has got slower.
fn is_of_running_application(change: &QueryChange) -> bool {
    let applications = change.figures[0].applications.iter().map(|(&id, sum)| (id, sum.micros));
    let named = main_key(applications).filter(|&id| change.words.named(id).is_some());
    let track = named.and_then(|id| change.words.digest.series.track(Facet::Application, id));
    let calm = &change.episode.calm;
    track.is_some_and(|it| {
        !it.starts_at_end_of(calm) && change.server[1].per_second(it.sum(calm).executions) >= 1.0
    })
}

fn slows_others(change: &QueryChange) -> bool {
    let mean = |at: usize| {
        let (server, figures) = (&change.server[at], change.figures[at]);
        let micros = server
            .pools
            .iter()
            .sum::<u64>()
            .saturating_sub(figures.micros(&change.words.digest.names, |_| true));
        micros as f64 / server.executions.saturating_sub(figures.executions).max(1) as f64
    };
    ratio([0, 1].map(mean)) >= 2.0
}

/// What it spent its time on.
struct Activity {
    kind: Kind,
    predicate: String,
    /// Sentences, each after a space.
    figures: String,
    advice: String,
}

impl Activity {
    fn of(change: &QueryChange, sessions: f64) -> Option<Self> {
        let (waiting, block) =
            (|is| change.sessions(QueryChange::is_event(is))[0], change.words.digest.request.block_bytes);
        let size = |blocks: [f64; 2], verb: &str, place: &str| match blocks[0] * block as f64 {
            0.0 => String::new(),
            size => format!(" One execution {verb} {} {place}.", bytes(size)),
        };
        let read =
            size(change.each(|figures| figures.work.read_blocks), "read", "from outside shared_buffers");
        let spilled =
            size(change.each(|figures| figures.work.temporary_blocks), "wrote", "to temporary files");
        let reading_advice = "Give the query an index or a narrower range, or run it on a standby.";
        let parts = [
            (
                work::spilling(change, change.rates(|it| it.work.temporary_blocks)[0], waiting(is_spill)),
                Kind::Io,
                "spilled to temporary files",
                spilled,
                work::SPILL_ADVICE,
            ),
            (waiting(is_read), Kind::Io, "read from outside shared_buffers", read, reading_advice),
            (
                change.rates(|it| it.work.jit_micros)[0],
                Kind::Load,
                "spent much of that in JIT compilation",
                String::new(),
                jit::ADVICE,
            ),
            (
                change.sessions(is_planning)[0] / 2.0,
                Kind::Load,
                "spent much of that in planning",
                String::new(),
                planning::ADVICE,
            ),
        ];
        let (part, kind, verb, figures, advice) =
            parts.into_iter().max_by(|one, other| one.0.total_cmp(&other.0))?;
        if part >= LEAST_SHARE * sessions {
            return Some(Self { kind, predicate: format!("and {verb}"), figures, advice: advice.into() });
        }
        let (main, part) =
            change.main_event(|is_wanted| change.sessions(|it| is_work(it) && is_wanted(it))[0])?;
        let (pool, share) = (Pool::of(main)?, percent(part / sessions));
        let mut figures = size(change.each(|figures| figures.work.blocks()), "touched", "of buffers");
        let [rows, _] = change.each(|figures| figures.work.rows);
        let advice = match rows >= MANY_ROWS {
            true => {
                "Find out why the application needs so many rows, and limit them or run it at a quiet time."
            }
            false => "Run EXPLAIN on the query, and check it for a missing index or join condition.",
        };
        if rows >= MANY_ROWS {
            figures += &format!(" It returned or changed {} rows each time.", amount(rows));
        }
        Some(match pool {
            Pool::Running => Self {
                kind: Kind::Load,
                predicate: format!("{share} of that in CPU time"),
                figures,
                advice: advice.into(),
            },
            _ => Self {
                kind: if pool == Pool::Storage { kind_of(pool) } else { Kind::Load },
                predicate: format!("{share} of that waiting for {}", event_label(&main.event)),
                figures,
                advice: advice_for(&main.event),
            },
        })
    }
}
