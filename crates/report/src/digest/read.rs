//! Reads history, in the three passes that `mod.rs` lists.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use foldhash::HashMap;
use waitaccum_history::cpu::Cpu;
use waitaccum_history::{Columns, Period, Segment, Selection, Slow, TextKey, Window, try_add, try_collect};
use waitaccum_ledger::{CpuTimes, Phase};

use super::deadlocks::Deadlocks;
use super::episodes::Episode;
use super::figures::{self, AllFigures};
use super::keys::{Facet, Id, Names};
use super::notable::Notable;
use super::pile_ups::{PileUp, Waiting, pile_ups};
use super::pools::Pool;
use super::profile::{Profile, View};
use super::series::{LOOKBACK, Series};
use super::sifting::{Callers, Sifted, Sifter};
use super::signals::{self, Subject};
use super::singles::{admits_lock_wait, admits_slow};
use super::timeline::{ByType, Load, Timeline, type_index};
use crate::source::{Request, Source};

pub struct Digest<'a> {
    pub request: &'a Request,
    pub names: Names,
    pub timeline: Timeline,
    pub series: Series,
    whole: Profile,
    /// Whether every period has kept all combinations of its values.
    pub has_detail: bool,
    /// Whether every period has work, errors and plans, as those of earlier releases have not.
    pub is_measured: bool,
    /// Whether there may have been more episodes than it has examined.
    pub is_partial: bool,
    pub cpu: BTreeMap<String, CpuTimes>,
    pub incidents: Vec<Incident>,
    pub changes: Vec<Change>,
    pub pile_ups: Vec<PileUp<'a>>,
    pub deadlocks: Deadlocks<'a>,
    /// Longest first.
    pub slow: Vec<&'a Slow>,
}

/// An episode in which a pool had more time than usual.
pub struct Incident {
    pub pool: Pool,
    pub episode: Episode,
    pub during: Profile,
    pub calm: Profile,
    /// By query, in the episode.
    pub callers: HashMap<Id, Callers>,
}

impl Incident {
    fn add(&mut self, sifted: &Sifted, callers: &[(Id, TextKey, u64)]) -> io::Result<()> {
        for &(query, caller, micros) in callers {
            self.callers.try_reserve(1)?;
            try_add(self.callers.entry(query).or_default(), caller, micros)?;
        }
        self.during.add(sifted)
    }
}

/// An episode of another subject, with the figures of its query, or else of all queries that are followed.
pub struct Change {
    pub subject: Subject,
    pub episode: Episode,
    /// The buckets that `during` is of.
    pub examined: Range<usize>,
    pub during: AllFigures,
    pub calm: AllFigures,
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
            series: Series::default(),
            whole: Profile::default(),
            has_detail: true,
            is_measured: true,
            is_partial: false,
            cpu: BTreeMap::new(),
            incidents: Vec::new(),
            changes: Vec::new(),
            pile_ups: pile_ups(parts)?,
            deadlocks,
            slow,
        };
        let mut notable = Notable::default();
        source.scan(request.window, &mut |segment| digest.survey(segment, source, &mut notable))?;
        let Some(extent) = digest.timeline.extent.clone() else { return Ok(digest) };
        let followed = notable.name(digest.timeline.covered, &mut digest.names)?;
        digest.series = Series::new(extent.start, digest.timeline.covered, followed);
        let window = Window { since: extent.start.saturating_sub(LOOKBACK), until: extent.end };
        source.scan(window, &mut |segment| digest.follow(segment, source, extent.start))?;
        digest.choose_episodes();
        let times = digest.examined_times();
        let spans = times.iter().filter(|it| !it.is_empty());
        if let (Some(since), Some(until)) =
            (spans.clone().map(|it| it.start).min(), spans.map(|it| it.end).max())
        {
            source.scan(Window { since, until }, &mut |segment| digest.examine(segment, source, &times))?;
        }
        Ok(digest)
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
            self.is_measured &= segment.is_measured(period);
            for (kind, times) in cpu.by_kind {
                let sum = self.cpu.entry(kind.into()).or_default();
                sum.on_core += times.on_core;
                sum.on_run_queue =
                    times.on_run_queue.map(|more| more + sum.on_run_queue.unwrap_or(0)).or(sum.on_run_queue);
            }
        }
        Ok(())
    }

    /// The window's first period begins at `start`.
    fn follow(&mut self, segment: &Segment, source: &dyn Source, start: i64) -> io::Result<()> {
        let mut sifter = Sifter::new(segment, &self.request.filter, source, &mut self.names)?;
        sifter.follow(&segment.periods, &self.names, &mut self.series)?;
        let is_in_window = |period: &Period| period.span.start >= start;
        for periods in segment.periods.chunk_by(|one, next| is_in_window(one) == is_in_window(next)) {
            if is_in_window(&periods[0]) {
                self.whole.add(&sifter.sift(periods, &mut self.names)?)?;
            }
        }
        Ok(())
    }

    fn choose_episodes(&mut self) {
        let series = &self.series;
        let incident = |(pool, episode)| Incident {
            pool,
            episode,
            during: Profile::default(),
            calm: Profile::default(),
            callers: HashMap::default(),
        };
        self.incidents = signals::of_pools(series).into_iter().map(incident).collect();
        self.incidents.sort_by(|one, other| other.episode.size.total_cmp(&one.episode.size));
        let all = signals::of_subjects(series);
        let change = |(subject, episode): (Subject, Episode)| {
            let queries = match subject {
                Subject::Value(Facet::Query, id) => vec![id],
                _ => series.tracks_of(Facet::Query).map(|track| track.id).collect(),
            };
            let Range { start, end } = episode.buckets;
            // A bucket beside it, unless a larger episode has that.
            let margin = |at: usize| {
                let mut larger =
                    all.iter().filter(|(its, other)| *its == subject && other.size > episode.size);
                usize::from(series.window().contains(&at) && !larger.any(|(_, it)| it.buckets.contains(&at)))
            };
            let examined = match subject {
                Subject::Value(..) => episode.core.clone(),
                // These are counted in full, and an execution's work comes with its end.
                _ => (start - start.checked_sub(1).map_or(0, margin)).max(series.first)..end + margin(end),
            };
            let [during, calm] =
                [(); 2].map(|()| queries.iter().map(|&id| (id, Default::default())).collect());
            Change { subject, episode, examined, during, calm }
        };
        self.changes = all.iter().cloned().map(change).collect();
        let is_full = |count: usize| count >= signals::MOST_EPISODES;
        self.is_partial =
            Pool::ALL.iter().any(|&pool| is_full(self.incidents.iter().filter(|it| it.pool == pool).count()))
                || self
                    .changes
                    .iter()
                    .any(|one| is_full(self.changes.iter().filter(|it| it.subject == one.subject).count()));
    }

    /// The times of those whose queries a report shows.
    pub fn largest_incidents(&self) -> impl Iterator<Item = View<'_>> {
        self.incidents.iter().take(12).map(|incident| incident.during.view(&self.names))
    }

    /// For each incident and then each change, its own time and that of its calm.
    fn examined_times(&self) -> Vec<Range<i64>> {
        let incidents = self.incidents.iter().flat_map(|it| [&it.episode.buckets, &it.episode.calm]);
        let changes = self.changes.iter().flat_map(|it| [&it.examined, &it.episode.calm]);
        incidents.chain(changes).map(|buckets| self.series.time(buckets)).collect()
    }

    fn examine(&mut self, segment: &Segment, source: &dyn Source, times: &[Range<i64>]) -> io::Result<()> {
        let mut sifter = Sifter::new(segment, &self.request.filter, source, &mut self.names)?;

        let mut all_figures =
            Vec::from_iter(self.changes.iter_mut().flat_map(|it| [&mut it.during, &mut it.calm]));
        let (of_profiles, of_figures) = times.split_at(2 * self.incidents.len());
        for (periods, takers) in runs(&segment.periods, of_profiles) {
            let sifted = sifter.sift(periods, &mut self.names)?;
            let has_episode = takers.iter().any(|index| index % 2 == 0);
            let callers = if has_episode { sifter.callers(periods, &mut self.names)? } else { Vec::new() };
            for index in takers {
                let incident = &mut self.incidents[index / 2];
                if index % 2 == 0 { incident.add(&sifted, &callers) } else { incident.calm.add(&sifted) }?;
            }
        }
        for (periods, takers) in runs(&segment.periods, of_figures) {
            let wanted: Vec<Id> =
                takers.iter().flat_map(|&index| all_figures[index].keys().copied()).collect();
            let found = figures::read(&mut sifter, periods, &wanted, &mut self.names)?;
            for index in takers {
                all_figures[index].iter_mut().try_for_each(|(id, sum)| sum.absorb(&found[id]))?;
            }
        }
        Ok(())
    }
}

/// The runs of periods that lie in the same of `times`, with the indexes of those. Each run is then added up only once.
fn runs<'a, 'file>(
    periods: &'a [Period<'file>],
    times: &[Range<i64>],
) -> impl Iterator<Item = (&'a [Period<'file>], Vec<usize>)> {
    let takers = |period: &Period| {
        Vec::from_iter((0..times.len()).filter(|&at| times[at].contains(&period.span.start)))
    };
    let runs = periods.chunk_by(move |one, next| takers(one) == takers(next));
    runs.map(move |run| (run, takers(&run[0]))).filter(|(_, takers)| !takers.is_empty())
}
