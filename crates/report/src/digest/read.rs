//! Reads history twice: first for the window's timeline and its heaviest values, and then for the sums of the window,
//! of its incidents, and of the calm around them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use waitaccum_history::cpu::Cpu;
use waitaccum_history::{Columns, Period, Segment, Selection, Slow, Window, try_collect};
use waitaccum_ledger::{CpuTimes, Phase};

use super::deadlocks::Deadlocks;
use super::keys::Names;
use super::notable::Notable;
use super::pile_ups::{PileUp, Waiting, pile_ups};
use super::profile::{Profile, View};
use super::sifting::Sifter;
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
    /// Whether every period has kept all combinations of its values.
    pub has_detail: bool,
    pub cpu: BTreeMap<String, CpuTimes>,
    stretches: Vec<Stretch>,
    /// Of the heaviest stretches.
    pub incidents: Vec<Incident>,
    /// The rest of the window, which may be troubled from end to end. Its calm is what came before.
    pub rest: Option<Incident>,
    pub pile_ups: Vec<PileUp<'a>>,
    pub deadlocks: Deadlocks<'a>,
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
        let parts = request
            .lock_waits
            .iter()
            .flat_map(|wait| wait.parts.iter().map(move |part| Waiting { wait, part }));
        let mut parts = try_collect(parts.filter(|it| admits_lock_wait(filter, source, it.wait, it.part)))?;
        let deadlocks = Deadlocks::new(&request.lock_waits, &parts)?;
        parts.retain(|&part| !deadlocks.explain(part));
        let mut digest = Self {
            request,
            names: Names::default(),
            timeline: Timeline::default(),
            whole: Profile::default(),
            has_detail: true,
            cpu: BTreeMap::new(),
            stretches: Vec::new(),
            incidents: Vec::new(),
            rest: None,
            pile_ups: pile_ups(parts)?,
            deadlocks,
            slow,
        };
        let mut notable = Notable::default();
        source.scan(request.window, &mut |segment| digest.survey(segment, source, &mut notable))?;
        notable.name(&mut digest.names)?;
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

    /// Active time that may or may not belong to the filter.
    pub fn doubtful_micros(&self) -> u64 {
        self.whole.doubtful_micros
    }

    fn survey(&mut self, segment: &Segment, source: &dyn Source, notable: &mut Notable) -> io::Result<()> {
        let mut selection = Selection::new(segment, &self.request.filter, true, source.reader())?;
        notable.add(&mut selection, &segment.periods)?;
        for period in &segment.periods {
            let (mut by_type, cpu) = (ByType::default(), Cpu::of(segment, period));
            for (found, amount) in selection.sums([period], Columns::NONE)? {
                let activity = &segment.activity(found.key).key;
                if !found.is_remainder && activity.phase.is_active() && selection.has_time(found.key) {
                    by_type[type_index(&activity.event.kind)] += amount.time;
                }
            }
            self.timeline.add(period.span.start..period.span.end, by_type, Load::from(&cpu));
            // Background processes always have some time, if waits are tracked and timed.
            let is_timed = (period.totals())
                .any(|(key, amount)| amount.time > 0 && segment.activity(key).key.phase != Phase::Untracked);
            let has_run_queue = cpu.by_kind.values().any(|times| times.on_run_queue.is_some());
            self.timeline.untimed += if is_timed { 0 } else { period.micros() };
            self.timeline.without_run_queue += if has_run_queue { 0 } else { period.micros() };
            self.has_detail &= period.has_detail();
            for (kind, times) in cpu.by_kind {
                let sum = self.cpu.entry(kind.into()).or_default();
                sum.on_core += times.on_core;
                sum.on_run_queue =
                    times.on_run_queue.map(|more| more + sum.on_run_queue.unwrap_or(0)).or(sum.on_run_queue);
            }
        }
        Ok(())
    }

    fn examine(&mut self, segment: &Segment, source: &dyn Source) -> io::Result<()> {
        let Some(rest) = &mut self.rest else { return Ok(()) };
        let (stretches, start) = (&self.stretches, rest.time.start);
        // Each profile with the time that it takes periods from, and the stretch that they must be in.
        let mut profiles = vec![
            (&mut self.whole, start..i64::MAX, None),
            (&mut rest.during, start..i64::MAX, Some(None)),
            (&mut rest.calm, i64::MIN..start, None),
        ];
        for incident in &mut self.incidents {
            let (mut around, within) =
                (incident.surroundings(), incident.stretch.and_then(|index| stretches[index].within));
            if incident.time.start == start {
                // It may have begun before the window.
                around.start = start;
            }
            profiles.push((&mut incident.during, incident.time.clone(), Some(incident.stretch)));
            profiles.push((&mut incident.calm, around, Some(within)));
        }
        let takers = try_collect(segment.periods.iter().map(|Period { span, .. }| {
            let stretch = stretches.iter().rposition(|stretch| stretch.time.contains(&span.start));
            let takes = |(_, time, wanted): &(_, Range<i64>, Option<_>)| {
                time.contains(&span.start) && wanted.is_none_or(|wanted| wanted == stretch)
            };
            profiles.iter().rev().fold(0_u64, |bits, profile| bits << 1 | u64::from(takes(profile)))
        }))?;
        let mut sifter = Sifter::new(segment, &self.request.filter, source, &mut self.names)?;
        let mut periods = segment.periods.as_slice();
        // Periods that go to the same profiles are added up once for all of them.
        for run in takers.chunk_by(|one, next| one == next) {
            let Some(periods) = periods.split_off(..run.len()).filter(|_| run[0] != 0) else { continue };
            let (sifted, (covered, load)) =
                (sifter.sift(periods, &mut self.names)?, length_and_load(segment, periods));
            for (_, (profile, ..)) in
                profiles.iter_mut().enumerate().filter(|(bit, _)| run[0] >> bit & 1 != 0)
            {
                profile.add(&sifted, covered, load)?;
            }
        }
        Ok(())
    }
}

fn length_and_load(segment: &Segment, periods: &[Period]) -> (u64, Load) {
    let mut load = Load::default();
    periods.iter().for_each(|period| load += Load::from(&Cpu::of(segment, period)));
    (periods.iter().map(Period::micros).sum(), load)
}
