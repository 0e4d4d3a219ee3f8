//! The unfinished period: it adds up the collector's deltas by key, and has them written.
//!
//! Periods end at multiples of the interval on the wall clock, so that they merge evenly and a window
//! from a round time has none that began earlier. The worker wakes a moment after such a time, and the
//! period gets that moment's waits too. If that would distort it, it goes on to a later round time.

use std::time::{Duration, Instant};

use pgrx::pg_sys::{self, TimestampTz};
use waitaccum_history::{Rounding, Sums};
use waitaccum_ledger::{Cause, Collector, Delta, Ledger, Measure};

use super::deltas::Deltas;
use super::state::State;
use super::writer::{Extent, Writer};
use crate::queues::Queues;

/// The wall clock has stepped if it differs from the monotonic one by more than this.
const STEP_MICROS: u64 = 500_000;
/// The time that a period's amounts cover differs from its stated length by at most 1/50 of that length.
const PRECISION: i64 = 50;
/// This many deltas are saved before that is due, and this many wait for their names at most.
const MOST_UNSAVED: usize = 25_000;
const MOST_UNNAMED: usize = 10_000;

/// Why the worker writes the unfinished period.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// The regular write is due, and no reader waits for it.
    Regular,
    /// The regular write is due, and also answers readers who have used up their allowance.
    Shared,
    /// A reader has asked for it.
    Asked,
}

#[derive(Clone, Copy)]
pub struct Moment {
    wall: TimestampTz,
    monotonic: Instant,
}

pub struct Period {
    ledger: Ledger<'static>,
    collector: Collector<'static>,
    rounding: Rounding,
    start: Moment,
    /// How long after `start` the last collection for the period before it was.
    lag: i64,
    collected: Moment,
    /// The time up to which the disk has the period.
    saved: TimestampTz,
    /// All that it has collected is in one of these three: what has been saved with its names, what has been saved
    /// without them in the hope that they still come, and what has not been saved.
    named: Sums,
    unnamed: Deltas,
    unsaved: Deltas,
    /// The period before it had so many rows that durations and the starts of plans are not kept by application and tag.
    was_crowded: bool,
    state: State,
}

impl Moment {
    pub fn now() -> Self {
        // SAFETY: it has no precondition.
        Self { wall: unsafe { pg_sys::GetCurrentTimestamp() }, monotonic: Instant::now() }
    }

    /// What is left of the time to the next multiple of `interval`.
    pub fn until_round(self, interval: Duration) -> Duration {
        (interval - Duration::from_micros(self.past_round(interval) as u64))
            .saturating_sub(self.monotonic.elapsed())
    }

    fn past_round(self, interval: Duration) -> i64 {
        self.wall.rem_euclid(interval.as_micros() as i64)
    }
}

impl Period {
    /// What has been recorded so far belongs to no period.
    pub fn first(ledger: Ledger<'static>, queues: &'static Queues) -> Self {
        ledger.read_cpu();
        let (now, collector, (named, unnamed, unsaved)) =
            (Moment::now(), Collector::start(ledger), Default::default());
        let rounding = Rounding::new(ledger.clock);
        Self {
            ledger,
            collector,
            rounding,
            start: now,
            lag: 0,
            collected: now,
            saved: now.wall,
            named,
            unnamed,
            unsaved,
            was_crowded: false,
            state: State::new(ledger, queues),
        }
    }

    /// For when history is turned off.
    pub fn stop(self) {
        self.collector.stop();
    }

    /// Whether the period can end with a collection at `now`.
    pub fn is_due(&self, now: Moment, interval: Duration) -> bool {
        self.has_stepped(now) || self.lateness(now, interval).is_some()
    }

    /// Whether it must collect soon, or amounts will lose their tags.
    pub fn must_collect(&self) -> bool {
        self.collector.is_due()
    }

    /// Whether it must be saved now, to keep its memory within bounds.
    pub fn must_save(&self) -> bool {
        self.unsaved.len() >= MOST_UNSAVED
    }

    pub fn has_been_short_of_memory(&self) -> bool {
        self.named.has_been_short_of_memory || self.unsaved.has_been_short_of_memory()
    }

    /// Adds the deltas of all cells and of the delta table.
    pub fn collect(&mut self, now: Moment, writer: &mut Writer) {
        self.collected = now;
        self.collector.collect(|delta| self.unsaved.add(self.rounding.in_micros(delta)));
        let is_crowded = self.was_crowded || self.named.is_crowded();
        self.collector.collect_measures(Moment::now().wall, |mut delta @ Delta { key, .. }| {
            // The origin of a statement that has no id tells its text.
            if is_crowded
                && key.statement.queryid != 0
                && Measure::of(key.key).is_some_and(|it| !it.is_by_origin())
            {
                delta.key = key.without_origin();
            }
            self.unsaved.add(delta);
        });
        let keys = self.unsaved.iter().chain(self.unnamed.iter()).map(|delta| delta.key);
        writer.after_collecting(&mut self.collector, keys);
    }

    /// Gives the rest of a lock wait another cause, if `is_same` confirms that the wait goes on. False if it has not.
    pub fn change_cause(&mut self, slot: usize, change: (u64, Cause), is_same: &dyn Fn() -> bool) -> bool {
        self.collector
            .change_cause(slot, change, is_same, |delta| self.unsaved.add(self.rounding.in_micros(delta)))
    }

    /// Takes in the server's state. It does so thoroughly if the period is about to be saved or to end.
    pub fn observe(&mut self, is_thorough: bool, writer: &mut Writer) {
        writer.count_dropped("counts of connections", self.state.observe(is_thorough));
    }

    /// Call this before it is saved or ends. With many processes it takes long, so it comes after their waits.
    pub fn collect_cpu(&mut self) {
        self.ledger.read_cpu();
        self.collector.collect_cpu(|delta| self.unsaved.add(self.rounding.in_micros(delta)));
    }

    /// Writes the unfinished period as of the last collection, for readers and for after a crash. Usually this appends a *part*
    /// with what is new. For a reader it rewrites the whole, if earlier parts lack names or have left out rows.
    pub fn save(&mut self, occasion: Occasion, writer: &mut Writer) {
        let end = self.time_of(self.collected);
        if end <= self.start.wall {
            return;
        }
        // The wall clock may have been set back by less than a step.
        let end = end.max(self.saved + 1);
        let is_thorough = occasion == Occasion::Asked;
        let must_rewrite = is_thorough && writer.has_incomplete_parts()
            || occasion != Occasion::Regular && writer.has_summarised_parts();
        let mut part = self.name_unsaved(writer);
        writer.add_coverage(&mut part, self.saved..end);
        if must_rewrite || !writer.write_period(self.saved..end, Extent::Part(&part), is_thorough) {
            part = Sums::default();
            writer.add_rows(&mut part, &self.unnamed, None);
            writer.add_coverage(&mut part, self.start.wall..end);
            writer.write_period(self.start.wall..end, Extent::SoFar(&mut self.named, &mut part), is_thorough);
        }
        self.saved = end;
    }

    /// Moves the unsaved deltas to the others, and returns them as a part of the period.
    fn name_unsaved(&mut self, writer: &mut Writer) -> Sums {
        let (earlier, mut new) = (std::mem::take(&mut self.unnamed), Deltas::default());
        let may_wait = earlier.len() < MOST_UNNAMED;
        let mut name = |deltas: &Deltas, unnamed: &mut Deltas| {
            let mut sums = Sums::for_rows(deltas.len());
            writer.add_rows(&mut sums, deltas, may_wait.then_some(unnamed));
            self.named.absorb(&sums);
            sums
        };
        name(&earlier, &mut self.unnamed);
        let mut part = name(&self.unsaved, &mut new);
        self.named.has_been_short_of_memory |= self.unsaved.has_been_short_of_memory();
        self.unsaved.clear();
        writer.add_rows(&mut part, &new, None);
        new.iter().for_each(|delta| self.unnamed.add(delta));
        self.state.move_to(&mut [&mut part, &mut self.named]);
        part
    }

    /// Writes the finished period and begins the next: at the round time if this one is due, or else at the last collection.
    pub fn end(&mut self, interval: Option<Duration>, writer: &mut Writer) {
        let interval = interval.filter(|_| !self.has_stepped(self.collected));
        let late = interval.and_then(|interval| self.lateness(self.collected, interval)).unwrap_or(0);
        let time = self.start.wall..self.time_of(self.collected) - late;
        if !time.is_empty() {
            let mut rest = Sums::default();
            [&self.unnamed, &self.unsaved]
                .into_iter()
                .for_each(|deltas| writer.add_rows(&mut rest, deltas, None));
            writer.add_coverage(&mut rest, time.clone());
            self.state.move_to(&mut [&mut rest]);
            self.named.absorb(&rest);
            self.was_crowded = self.named.is_crowded();
            writer.write_period(time, Extent::Whole(&mut self.named, &rest), true);
        }
        let monotonic = self.collected.monotonic - Duration::from_micros(late as u64);
        self.start = Moment { wall: self.collected.wall - late, monotonic };
        (self.lag, self.saved) = (late, self.start.wall);
        (self.named, self.unnamed) = Default::default();
        self.unsaved.clear();
        self.state.begin_period();
    }

    /// How long `now` is after a round time at which the period can end.
    fn lateness(&self, now: Moment, interval: Duration) -> Option<i64> {
        let late = now.past_round(interval);
        let length = now.wall - late - self.start.wall;
        (length >= interval.as_micros() as i64 / 10 && (late - self.lag).abs() * PRECISION <= length)
            .then_some(late)
    }

    /// What the wall clock would say if it had not been set.
    fn steady(&self, now: Moment) -> TimestampTz {
        self.start.wall + (now.monotonic - self.start.monotonic).as_micros() as i64
    }

    fn has_stepped(&self, now: Moment) -> bool {
        now.wall.abs_diff(self.steady(now)) > STEP_MICROS || now.wall < self.start.wall
    }

    fn time_of(&self, moment: Moment) -> TimestampTz {
        if self.has_stepped(moment) { self.steady(moment) } else { moment.wall }
    }
}
