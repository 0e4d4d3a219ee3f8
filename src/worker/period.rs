//! The unfinished period: it adds up the collector's deltas by key, and has them written.
//!
//! Periods end at multiples of the interval on the wall clock, so that they merge evenly and a window
//! from a round time has none that began earlier. The worker wakes a moment after such a time, and the
//! period gets that moment's waits too. If that would distort it, it goes on to a later round time.

use std::time::{Duration, Instant};

use pgrx::pg_sys::{self, TimestampTz};
use waitaccum_history::{Rounding, Sums};
use waitaccum_ledger::{Collector, Delta, Ledger};

use super::writer::{Extent, Writer};

/// The wall clock has stepped if it differs from the monotonic one by more than this.
const STEP_MICROS: u64 = 500_000;
/// The time that a period's amounts cover differs from its stated length by at most 1/50 of that length.
const PRECISION: i64 = 50;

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
    /// All that the period has collected.
    added: Sums,
    /// The time up to which the disk has the period, and what has been collected since.
    saved: TimestampTz,
    unsaved: Sums,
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
    pub fn first(ledger: Ledger<'static>) -> Self {
        ledger.read_cpu();
        let (now, collector, (added, unsaved)) =
            (Moment::now(), Collector::start(ledger), Default::default());
        let rounding = Rounding::new(ledger.clock);
        Self {
            ledger,
            collector,
            rounding,
            start: now,
            lag: 0,
            collected: now,
            added,
            saved: now.wall,
            unsaved,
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

    pub fn has_been_short_of_memory(&self) -> bool {
        self.added.has_been_short_of_memory
    }

    /// Adds the deltas of all cells and of the delta table.
    pub fn collect(&mut self, now: Moment, writer: &mut Writer) {
        self.collected = now;
        self.add_deltas();
        if self.added.is_full() || self.unsaved.is_full() || writer.has_too_many_names() {
            self.added.note_cells(self.collector.keys_of_cells());
            self.unsaved.note_cells(self.collector.keys_of_cells());
            self.add_deltas();
            self.added.shrink();
            self.unsaved.shrink();
        }
        writer.after_collecting(&mut self.collector, &mut self.added);
    }

    fn add_deltas(&mut self) {
        self.collector.collect(add_to(&mut self.rounding, [&mut self.added, &mut self.unsaved]));
    }

    /// Call this before it is saved or ends. With many processes it takes long, so it comes after their waits.
    pub fn collect_cpu(&mut self) {
        self.ledger.read_cpu();
        self.collector.collect_cpu(add_to(&mut self.rounding, [&mut self.added, &mut self.unsaved]));
    }

    /// Writes the unfinished period as of the last collection, for readers and for after a crash. Usually this appends a *part*
    /// with what is new. For a reader it rewrites the whole, if earlier parts lack names or have folded rows.
    pub fn save(&mut self, occasion: Occasion, writer: &mut Writer) {
        let end = self.time_of(self.collected);
        if end <= self.start.wall {
            return;
        }
        // The wall clock may have been set back by less than a step.
        let end = end.max(self.saved + 1);
        let is_thorough = occasion == Occasion::Asked;
        let must_rewrite = is_thorough && writer.has_incomplete_parts()
            || occasion != Occasion::Regular && writer.has_folded_parts();
        if must_rewrite || !writer.write_period(self.saved..end, &mut self.unsaved, Extent::Part, is_thorough)
        {
            writer.write_period(self.start.wall..end, &mut self.added, Extent::SoFar, is_thorough);
        }
        (self.saved, self.unsaved) = (end, Sums::default());
    }

    /// Writes the finished period and begins the next: at the round time if this one is due, or else at the last collection.
    pub fn end(&mut self, interval: Option<Duration>, writer: &mut Writer) {
        let interval = interval.filter(|_| !self.has_stepped(self.collected));
        let late = interval.and_then(|interval| self.lateness(self.collected, interval)).unwrap_or(0);
        let time = self.start.wall..self.time_of(self.collected) - late;
        if !time.is_empty() {
            writer.write_period(time, &mut self.added, Extent::Whole, true);
        }
        let monotonic = self.collected.monotonic - Duration::from_micros(late as u64);
        self.start = Moment { wall: self.collected.wall - late, monotonic };
        (self.lag, self.saved) = (late, self.start.wall);
        (self.added, self.unsaved) = Default::default();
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

fn add_to(rounding: &mut Rounding, mut all: [&mut Sums; 2]) -> impl FnMut(Delta) {
    move |delta| {
        let delta = rounding.in_micros(delta);
        all.iter_mut().for_each(|sums| sums.add(delta));
    }
}
