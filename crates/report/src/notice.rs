//! What a report says first: what history lacks, and, if there are no findings, what it can rule out.

use waitaccum_history::{Event, LockWait, MarkKind, Metric};

use crate::units::{count, duration};
use crate::words::Words;

const SECOND: u64 = 1_000_000;

/// Its sentences.
pub fn notice(words: &Words, has_findings: bool) -> Vec<String> {
    let outage = words.digest.request.outage.as_ref().map(|outage| format!("History {outage}."));
    let mut sentences = Vec::from_iter(outage);
    if words.digest.timeline.periods == 0 {
        sentences.push("There is no history in this window.".into());
    } else {
        sentences.extend(missing_times(words, has_findings));
        sentences.extend(untimed(words));
        sentences.extend(doubtful(words));
        if !has_findings {
            sentences.extend(verdict(words, sentences.is_empty()));
        }
    }
    sentences
}

fn missing_times(words: &Words, has_findings: bool) -> Vec<String> {
    let (request, timeline) = (words.digest.request, &words.digest.timeline);
    let (Some(extent), mut sentences) = (&timeline.extent, Vec::new()) else { return Vec::new() };
    if extent.end < request.window.until.min(request.now) {
        sentences.push(format!("History has nothing after {}.", words.clock(extent.end, true)));
    }
    if let Some(gap) = timeline.gaps.iter().max_by_key(|gap| gap.end.abs_diff(gap.start)) {
        let longest =
            format!("of {} from {}", duration(gap.end.abs_diff(gap.start)), words.clock(gap.start, true));
        sentences.push(match timeline.gap_count {
            1 => format!("History has a gap {longest}."),
            gaps => format!("History has {} gaps, the longest {longest}.", count(gaps)),
        });
    }
    if extent.start > request.window.since && !(has_findings && begins_with_server(words, extent.start)) {
        sentences
            .push(format!("History has nothing in this window before {}.", words.clock(extent.start, true)));
    }
    sentences
}

/// Whether the server started just before `start`, and is not known to have run earlier in the window.
fn begins_with_server(words: &Words, start: i64) -> bool {
    let marks = words.digest.request.marks.iter();
    let first = marks.min_by_key(|mark| (mark.at, mark.kind == MarkKind::Start));
    first.is_some_and(|mark| mark.kind == MarkKind::Start && mark.at.abs_diff(start) <= 60 * SECOND)
}

fn untimed(words: &Words) -> Option<String> {
    let timeline = &words.digest.timeline;
    if timeline.untimed == timeline.covered {
        Some("Statements were not tracked, or their waits were not timed.".into())
    } else if is_notable(words, timeline.untimed) || was_changed(words, "pg_waitaccum.track") {
        Some("For part of the time, statements were not tracked, or their waits were not timed.".into())
    } else {
        None
    }
}

fn doubtful(words: &Words) -> Option<String> {
    let micros = Some(words.digest.doubtful_micros()).filter(|&micros| micros > 0)?;
    Some(format!(
        "Up to {} more may belong to the filter: history has not kept that time apart. It is in the remainder rows, \
         and not in the totals.",
        duration(micros)
    ))
}

/// It names only the troubles that would have shown in what was recorded.
fn verdict(words: &Words, is_complete: bool) -> Vec<String> {
    let digest = words.digest;
    if digest.timeline.untimed == digest.timeline.covered {
        return Vec::new();
    }
    let opening = match is_complete {
        false => "In what was recorded, nothing stands out",
        true if digest
            .timeline
            .extent
            .as_ref()
            .is_some_and(|extent| extent.end < digest.request.window.until) =>
        {
            "Nothing stands out so far"
        }
        true => "Nothing stands out",
    };
    if digest.whole().sum(|part| part.is_active()).micros == 0 {
        let sentence = format!("{opening}. No time went to statements that are tracked and timed.");
        return Vec::from_iter((digest.doubtful_micros() == 0).then_some(sentence));
    }
    let window = &digest.series.buckets[digest.series.window()];
    let without_state =
        window.iter().filter(|it| it.state.total(Metric::Observed).is_none()).map(|it| it.covered).sum();
    let troubles = [
        (
            "pile-ups",
            has_lock_waits(words),
            "Pile-ups are not ruled out, because lock waits were not all recorded.",
        ),
        (
            "queues for locks, slow commits, storage and clients, \
             queries that got slower or ran more often, floods",
            true,
            "",
        ),
        (
            "changed plans, errors, tail latency",
            digest.is_measured,
            "Changed plans, errors and tail latency are not ruled out, \
             because an earlier release wrote some of this history.",
        ),
        (
            "a lack of CPU",
            !is_notable(words, digest.timeline.without_run_queue),
            "A lack of CPU is not ruled out, because time on the run queue was not recorded.",
        ),
        (
            "the xmin horizon, WAL volume, connections, replication lag",
            !is_notable(words, without_state) && digest.request.filter.0.is_empty(),
            "The xmin horizon, WAL volume, connections and replication lag were not checked for all of it.",
        ),
    ];
    let checked =
        Vec::from_iter(troubles.iter().filter(|trouble| trouble.1).map(|&(name, ..)| name)).join(", ");
    let unknown = troubles.iter().filter(|trouble| !trouble.1).map(|&(.., reason)| reason.into());
    [format!("{opening}. Checked: {checked}, deadlocks and crashes.")].into_iter().chain(unknown).collect()
}

/// Whether each lock wait that was long enough has its own record, which is what pile-ups are found from.
fn has_lock_waits(words: &Words) -> bool {
    let (digest, request) = (words.digest, words.digest.request);
    let Some(threshold) = request.lock_wait_threshold else { return false };
    let were_dropped = request.marks.iter().any(|mark| {
        mark.kind == MarkKind::Dropped
            && mark.detail.as_ref().is_some_and(|what| what.ends_with(LockWait::PLURAL))
    });
    // The threshold may have been another at the time, or for another role. Then the totals have more than short waits explain.
    let totals = digest.whole().sum(|part| part.is_active() && part.event().kind == "Lock");
    let recorded: u64 = request.lock_waits.iter().map(|wait| wait.micros).sum();
    let unexplained =
        totals.micros.saturating_sub(recorded.saturating_add(totals.waits.saturating_mul(threshold)));
    !were_dropped && (unexplained as f64) < digest.series.least_loss()
}

/// A period that has only just begun has no rows yet, which means nothing.
fn is_notable(words: &Words, micros: u64) -> bool {
    micros > 0 && micros >= SECOND.min(words.digest.timeline.covered / 2)
}

/// A change within a period does not show in its rows. `setting` is the start of a name.
fn was_changed(words: &Words, setting: &str) -> bool {
    let mut reloads = words.digest.request.marks.iter().filter(|mark| mark.kind == MarkKind::Reload);
    reloads.any(|mark| mark.detail.as_ref().is_some_and(|names| names.contains(setting)))
}
