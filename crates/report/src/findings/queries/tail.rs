//! Only a query's slowest executions got slower.
//!
//! Its 99th percentile is at least five times that of the calm, while its median has less than doubled. The *slow*
//! executions are those that took over twice the calm's 99th percentile. There are at least five, they are less than a
//! fifth of all, and the calm was long enough to have had five at their rate. Their time, without waits for a commit or
//! a client, is its share. It must stand out from the server's growth.
//! A quarter of the usual loss is enough if ten executions were slow, and the 99th percentile grew twentyfold, to 10 ms.

use std::collections::BTreeMap;
use std::io;

use super::change::{QueryChange, is_own};
use super::explanation::{Depth, Explanation};
use super::plan::Flip;
use super::roots::Roots;
use super::slower::advice_for;
use crate::digest::pools::Pool;
use crate::digest::timeline::TYPES;
use crate::document::Kind;
use crate::findings::evidence::{Topic, is_notable};
use crate::findings::pairs::ratio;
use crate::units::{counted, duration, event_label, percent};

const LEAST_SLOW: f64 = 5.0;
const PLAIN_MICROS: f64 = 10_000.0;

pub fn explain(change: &QueryChange) -> io::Result<Option<Explanation>> {
    let percentiles = |part| {
        let [during, calm] = change.figures.map(|figures| figures.durations.percentile(part));
        Some([during? as f64, calm?.max(1) as f64])
    };
    let (Some(median), Some(p99)) = (percentiles(0.5), percentiles(0.99)) else { return Ok(None) };
    let [during, calm] = change.figures;
    let is_slow = |range: waitaccum_ledger::DurationRange| range.bounds()[0] as f64 >= 2.0 * p99[1];
    let slow = Vec::from_iter(
        during.durations.ranges().filter(|&(range, _)| is_slow(range)).map(|(_, amount)| amount),
    );
    let (count, micros) =
        slow.iter().fold((0, 0), |(count, micros), it| (count + it.calls, micros + it.time));
    let (part, loss) = (count as f64 / during.durations.total().calls as f64, change.loss(is_own));
    let is_tail = ratio(p99) >= 5.0
        && ratio(median) < 2.0 * change.stretch()
        && part < 0.2
        && (count as f64).min(part * calm.durations.total().calls as f64) >= LEAST_SLOW;
    let Some((event, _)) = change.main_event(|is_wanted| change.loss(is_wanted)) else { return Ok(None) };
    let is_plain = ratio(p99) >= 20.0
        && p99[0] >= PLAIN_MICROS * change.stretch()
        && count >= 10
        && change.is_plain_to_see();
    if !is_tail || !(is_plain || is_notable(change.words, change.episode, loss) && change.stands_out()) {
        return Ok(None);
    }
    let mut waited = BTreeMap::<usize, u64>::new();
    let slow_waits = during.waited.iter().filter(|((range, _), _)| is_slow(*range));
    slow_waits.for_each(|(&(_, kind), micros)| *waited.entry(kind).or_default() += micros);
    waited.insert(0, micros.saturating_sub(waited.values().sum()));
    let (kind, its_micros) = waited.into_iter().max_by_key(|&(_, micros)| micros).unwrap_or_default();
    let doing = match TYPES[kind] {
        "None" => "running".into(),
        kind if kind == event.event.kind => format!("waiting for {}", event_label(&event.event)),
        kind => format!("in waits of the type {kind}"),
    };
    let mut figures = format!(
        "Its p99 was {}, and its p50 {}. The slowest {}, which \
         were {}, took {} each, and spent {} of that {doing}.",
        change.durations(p99),
        change.durations(median),
        percent(part),
        counted(count, "execution"),
        duration(micros / count),
        percent(its_micros as f64 / micros as f64)
    );
    let blocks = change.each(|figures| figures.work.blocks());
    if let Some(flip) = Flip::of(change)? {
        figures += &format!(" Most of the time went to another plan{}.", flip.differences(change)?.0);
    } else if ratio(blocks) >= 2.0 {
        figures += &format!(" The average execution touched {}.", change.sizes(blocks, "of buffers"));
    }
    let (pool, roots) = (Pool::of(event).unwrap_or(Pool::Running), Roots::of(change)?);
    // In a bucket that has the episode's start or end, the executions of the calm pass for quick ones.
    let depth = if change.episode.buckets.len() > 3 { Depth::Tail } else { Depth::UncertainTail };
    Ok(Some(Explanation {
        kind: Kind::Latency,
        predicate: "got slower in only its slowest executions".into(),
        figures: figures + &roots.sentence,
        advice: match pool {
            Pool::Running => "Find the parameters of the slow executions, for example \
                with auto_explain, and tune the query for those."
                .into(),
            _ => advice_for(&event.event),
        },
        relation: roots.relation,
        root_query: roots.query,
        more: ("latency", ""),
        ..change.slowdown(Topic::Tail(pool), depth, change.server[0].rate(micros).min(loss))
    }))
}
