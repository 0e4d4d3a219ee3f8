//! Which rule explains an incident, and which findings come first.

use std::io;
use std::ops::Range;

use super::comparison::{Comparison, Pool};
use super::contention::contention;
use super::crashes::crashes;
use super::deadlocks::deadlocks;
use super::verdict::Verdict;
use super::work::Cores;
use super::{locks, waits, work};
use crate::digest::Incident;
use crate::digest::pile_ups::PileUp;
use crate::digest::stretches::{LEAST_GROWTH, least_loss};
use crate::document::{Finding, Kind};
use crate::units::{counted, printable};
use crate::words::Words;

const MOST_FINDINGS: usize = 5;
/// So that a line of SQL fits the text report, which never cuts it.
const QUERY_WIDTH: usize = 93;

struct Candidate {
    verdict: Verdict,
    time: Range<i64>,
    sessions: f64,
    /// In microseconds, with that of its repeats.
    lost: f64,
    repeats: u64,
}

/// Crashes first, and then by time lost.
pub fn findings(words: &Words) -> io::Result<Vec<Finding>> {
    let (digest, mut candidates) = (words.digest, Vec::new());
    candidates.extend(crashes(words, MOST_FINDINGS)?.into_iter().map(crash));
    let compare = |incident: &'_ Incident| -> io::Result<Vec<Candidate>> {
        let calm = Some(incident.calm.view(&digest.names)).filter(|calm| calm.covered > 0);
        explain(&Comparison {
            words,
            time: incident.time.clone(),
            during: incident.during.view(&digest.names),
            calm,
        })
    };
    for incident in &digest.incidents {
        candidates.extend(compare(incident)?);
    }
    if let Some(rest) = &digest.rest {
        let mut lasting = compare(rest)?;
        if lasting.is_empty() {
            let during = rest.during.view(&digest.names);
            lasting = explain(&Comparison { words, time: rest.time.clone(), during, calm: None })?;
        }
        // The edges of an incident are not another.
        lasting.retain(|new| candidates.iter().all(|known| !known.is_like(new)));
        candidates.extend(lasting);
    }

    // One that is short beside its periods, or beside a busy day, shows in no stretch.
    for pile_up in digest.pile_ups.iter().take(MOST_FINDINGS) {
        let is_told = |known: &Candidate| {
            let may_be_cause =
                [Kind::Commit, Kind::Cpu].contains(&known.verdict.kind) && !locks::is_idle(pile_up.root);
            known.time == pile_up.time || may_be_cause && overlap(&known.time, &pile_up.time)
        };
        if pile_up.micros as f64 >= least_loss(digest.timeline.covered) && !candidates.iter().any(is_told) {
            candidates.push(blocking(words, pile_up)?);
        }
    }

    if let Some(verdict) = deadlocks(words)? {
        let time = verdict.time.clone().map_or(0..0, |time| time.start..time.end.saturating_add(1));
        let lost = digest.deadlocks.micros_within(&(i64::MIN / 2..i64::MAX / 2)) as f64;
        candidates.push(Candidate {
            verdict,
            sessions: lost / (time.end - time.start) as f64,
            time,
            lost,
            repeats: 0,
        });
    }

    let order = |one: &Candidate, other: &Candidate| other.lost.total_cmp(&one.lost);
    candidates.sort_by(order);
    let mut distinct: Vec<Candidate> = Vec::new();
    for candidate in candidates {
        match distinct.iter_mut().find(|known| known.is_like(&candidate)) {
            Some(known) if overlap(&known.time, &candidate.time) => {}
            Some(known) => (known.lost, known.repeats) = (known.lost + candidate.lost, known.repeats + 1),
            None => distinct.push(candidate),
        }
    }
    distinct.sort_by(order);
    Ok(distinct.into_iter().take(MOST_FINDINGS).map(|candidate| candidate.into_finding(words)).collect())
}

fn explain(incident: &Comparison) -> io::Result<Vec<Candidate>> {
    let [mut blocked, mut committing, served, mut working] =
        [Pool::Locks, Pool::Commits, Pool::Clients, Pool::Work]
            .map(|pool| incident.growth(|part| pool.holds(part)));
    blocked -= incident.during.sessions(incident.words.digest.deadlocks.micros_within(&incident.time));
    let all = incident.growth(|part| part.is_active()).max(0.0);
    let [_, usual] = incident.sessions(|part| part.is_active());
    // With no calm to compare, only what dominates is trouble.
    let least = match incident.calm {
        Some(_) => LEAST_GROWTH.max(all / 5.0).max(usual / 10.0),
        None => (all / 2.0).max(1.0),
    };
    let least =
        least.max(least_loss(incident.words.digest.timeline.covered) / incident.during.covered.max(1) as f64);
    // A process that wakes with no core free seems to wait on.
    let queue = Cores::of(incident).shortage().unwrap_or(0.0);
    let (mut verdicts, mut candidates) = (Vec::new(), Vec::new());

    let pile_up = locks::main_pile_up(incident);
    let commit = if committing >= LEAST_GROWTH.max(queue) { waits::commits(incident)? } else { None };
    if let Some(verdict) = commit {
        // Locks are held until the commit is over.
        if pile_up.is_none_or(|pile_up| locks::is_stuck_in_commit(incident.words, pile_up)) {
            committing += std::mem::take(&mut blocked).max(0.0);
        }
        verdicts.push((committing, verdict));
    } else if incident.calm.is_some() {
        working += committing.max(0.0);
    }
    match pile_up {
        _ if blocked < least => {}
        Some(pile_up) => candidates.push(blocking(incident.words, pile_up)?),
        None if blocked > queue => verdicts.extend(contention(incident, blocked, least)?),
        None => working += blocked,
    }
    if served >= least.max(queue) {
        verdicts.push((served, waits::clients(incident)?));
    }
    if working.max(queue) >= least {
        verdicts.extend(work::work(incident)?.map(|verdict| (working.max(queue), verdict)));
    }

    candidates.extend(verdicts.into_iter().filter(|&(sessions, _)| sessions >= least).map(
        |(sessions, verdict)| {
            let lost = sessions * incident.during.covered as f64;
            Candidate { verdict, time: incident.time.clone(), sessions, lost, repeats: 0 }
        },
    ));
    Ok(candidates)
}

fn overlap(one: &Range<i64>, other: &Range<i64>) -> bool {
    one.start < other.end && other.start < one.end
}

fn blocking(words: &Words, pile_up: &PileUp) -> io::Result<Candidate> {
    let (time, lost) = (pile_up.time.clone(), pile_up.micros as f64);
    let sessions = lost / (time.end - time.start).max(1) as f64;
    Ok(Candidate { verdict: locks::pile_up(words, pile_up)?, time, sessions, lost, repeats: 0 })
}

fn crash(verdict: Verdict) -> Candidate {
    // Its SQL must include a mark that takes no time.
    let time = verdict.time.clone().map_or(0..0, |time| time.start..time.end.saturating_add(1));
    Candidate { verdict, time, sessions: 0.0, lost: f64::INFINITY, repeats: 0 }
}

impl Candidate {
    fn is_like(&self, other: &Self) -> bool {
        (self.verdict.kind, &self.verdict.culprit) == (other.verdict.kind, &other.verdict.culprit)
    }

    fn into_finding(self, words: &Words) -> Finding {
        let Verdict { kind, text, function: (function, arguments), condition, time, .. } = self.verdict;
        let repeats = match self.repeats {
            0 => String::new(),
            more if words.digest.is_partial() => format!(" (and at least {})", counted(more, "other time")),
            more => format!(" (and {})", counted(more, "other time")),
        };
        let text = format!("{}{repeats}: {text}", words.span(&time.unwrap_or(self.time.clone())));
        let arguments = if arguments.is_empty() { arguments } else { format!(",\n  {arguments}") };
        let condition = condition.map(|condition| format!("\n  WHERE {condition}")).unwrap_or_default();
        let (call, window) =
            (format!("SELECT * FROM {}.{function}(", words.digest.request.schema), words.window(&self.time));
        let separator = if call.len() + window.len() + ");".len() > QUERY_WIDTH { "\n  " } else { "" };
        Finding {
            kind,
            text: printable(
                text.strip_suffix("....").map_or(text.clone(), |cut| format!("{cut}...")).as_str(),
            ),
            sessions: (self.sessions * 100.0).round() / 100.0,
            query: format!("{call}{separator}{window}{arguments}){condition};"),
            time: self.time,
        }
    }
}
