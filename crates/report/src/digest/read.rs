//! Reads history twice: the window, and then its incidents with the calm around them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use waitaccum_history::cpu::Cpu;
use waitaccum_history::{Period, Segment, Slow, Window, try_collect};
use waitaccum_ledger::{CpuTimes, Phase};

use super::keys::{Names, Sifted};
use super::pile_ups::{PileUp, pile_ups};
use super::profile::{Profile, View};
use super::singles::{admits_lock_wait, admits_slow};
use super::stretches::{Stretch, stretches};
use super::timeline::{ByType, Load, Timeline, type_index};
use crate::source::{Request, Source};

const MINUTE: i64 = 60_000_000;
const MOST_INCIDENTS: usize = 12;

pub struct Digest<'a> {
    pub request: &'a Request,
    pub names: Names,
    pub timeline: Timeline,
    whole: Profile,
    pub cpu: BTreeMap<String, CpuTimes>,
    stretches: Vec<Stretch>,
    /// Of the heaviest stretches.
    pub incidents: Vec<Incident>,
    /// The rest of the window, which may be troubled from end to end. Its calm is what came before.
    pub rest: Option<Incident>,
    pub pile_ups: Vec<PileUp<'a>>,
    /// Longest first.
    pub slow: Vec<&'a Slow>,
}

pub struct Incident {
    pub time: Range<i64>,
    pub during: Profile,
    pub calm: Profile,
    stretch: Option<usize>,
}

impl Incident {
    fn new(time: Range<i64>, stretch: Option<usize>) -> Self {
        Self { time, stretch, during: Profile::default(), calm: Profile::default() }
    }

    fn surroundings(&self) -> Range<i64> {
        let reach = (self.time.end - self.time.start).saturating_mul(4).clamp(15 * MINUTE, 24 * 60 * MINUTE);
        self.time.start.saturating_sub(reach)..self.time.end.saturating_add(reach)
    }
}

impl<'a> Digest<'a> {
    pub fn new(request: &'a Request, source: &dyn Source) -> io::Result<Self> {
        let filter = &request.filter;
        let mut slow = try_collect(request.slow.iter().filter(|slow| admits_slow(filter, source, slow)))?;
        slow.sort_unstable_by_key(|slow| (Reverse(slow.elapsed_micros), slow.ended_at, slow.pid));
        let mut digest = Self {
            request,
            names: Names::default(),
            timeline: Timeline::default(),
            whole: Profile::default(),
            cpu: BTreeMap::new(),
            stretches: Vec::new(),
            incidents: Vec::new(),
            rest: None,
            pile_ups: pile_ups(
                request.lock_waits.iter().filter(|wait| admits_lock_wait(filter, source, wait)),
            )?,
            slow,
        };
        source.scan(request.window, &mut |segment| digest.survey(segment, source))?;
        digest.stretches = stretches(&digest.timeline.columns);
        let mut heaviest: Vec<_> = digest.stretches.iter().enumerate().collect();
        heaviest.sort_by(|one, other| other.1.lost.total_cmp(&one.1.lost));
        let heaviest = heaviest.into_iter().take(MOST_INCIDENTS);
        digest.incidents =
            heaviest.map(|(index, stretch)| Incident::new(stretch.time.clone(), Some(index))).collect();
        if let Some(extent) = digest.timeline.extent.clone() {
            let since = extent.start.saturating_sub(15 * MINUTE);
            digest.rest = Some(Incident::new(extent.clone(), None));
            source
                .scan(Window { since, until: extent.end }, &mut |segment| digest.examine(segment, source))?;
        }
        Ok(digest)
    }

    /// Whether there were more stretches than it has examined.
    pub fn is_partial(&self) -> bool {
        self.stretches.len() > MOST_INCIDENTS
    }

    pub fn whole(&self) -> View<'_> {
        self.whole.view(&self.names)
    }

    fn survey(&mut self, segment: &Segment, source: &dyn Source) -> io::Result<()> {
        let sifted = self.names.sift(segment, &self.request.filter, source)?;
        for (kind, times) in self.whole.add(segment, &sifted, |_| true)?.by_kind {
            let sum = self.cpu.entry(kind.into()).or_default();
            sum.on_core += times.on_core;
            sum.on_run_queue =
                times.on_run_queue.map(|more| more + sum.on_run_queue.unwrap_or(0)).or(sum.on_run_queue);
        }
        let type_of = |sifted: &Option<Sifted>| {
            let activity = self.names.activity(sifted.as_ref()?.key.activity);
            activity.phase.is_active().then(|| type_index(&activity.event.kind))
        };
        let types = try_collect(sifted.iter().map(type_of))?;
        for period in &segment.periods {
            let (mut by_type, mut cpu, mut is_timed) = (ByType::default(), Cpu::default(), false);
            for (number, amount) in period.rows() {
                // Background processes always have some time, if waits are tracked and timed.
                is_timed = is_timed || amount.time > 0 && segment.key(number).1.phase != Phase::Untracked;
                match (types[number], &sifted[number]) {
                    (Some(index), Some(sifted)) => by_type[index] += sifted.tally(amount).micros,
                    _ if segment.key(number).1.phase == Phase::Untracked => {
                        cpu.add(segment.key(number).1, amount)
                    }
                    _ => {}
                }
            }
            self.timeline.add(period.span.start..period.span.end, by_type, Load::from(&cpu));
            let length = period.span.end.abs_diff(period.span.start);
            let has_run_queue = cpu.by_kind.values().any(|times| times.on_run_queue.is_some());
            self.timeline.untimed += if is_timed { 0 } else { length };
            self.timeline.without_run_queue += if has_run_queue { 0 } else { length };
        }
        Ok(())
    }

    fn examine(&mut self, segment: &Segment, source: &dyn Source) -> io::Result<()> {
        let sifted = self.names.sift(segment, &self.request.filter, source)?;
        let Some(rest) = &mut self.rest else { return Ok(()) };
        let (stretches, start) = (&self.stretches, rest.time.start);
        let stretch_of =
            |period: &Period| stretches.iter().rposition(|stretch| stretch.time.contains(&period.span.start));
        for incident in &mut self.incidents {
            let (mut around, within) =
                (incident.surroundings(), incident.stretch.and_then(|index| stretches[index].within));
            if incident.time.start == start {
                // It may have begun before the window.
                around.start = start;
            }
            let is_in = |time: &Range<i64>, stretch, period: &Period| {
                time.contains(&period.span.start) && stretch_of(period) == stretch
            };
            incident
                .during
                .add(segment, &sifted, |period| is_in(&incident.time, incident.stretch, period))?;
            incident.calm.add(segment, &sifted, |period| is_in(&around, within, period))?;
        }
        rest.during
            .add(segment, &sifted, |period| period.span.start >= start && stretch_of(period).is_none())?;
        rest.calm.add(segment, &sifted, |period| period.span.start < start)?;
        Ok(())
    }
}
