//! The period that has not ended.
//!
//! Periods end at multiples of the interval on the wall clock, so that they merge evenly and a window
//! from a round time has none that began earlier. The worker wakes a moment after such a time, and the
//! period gets that moment's waits too. If that would distort it, it goes on to a later round time.

use std::time::{Duration, Instant};

use pgrx::pg_sys::{self, TimestampTz};
use waitaccum_history::Sums;
use waitaccum_ledger::{Amount, Item, Key, Ledger, Meter, Phase};

use super::scribe::{Extent, Scribe};

/// The wall clock has stepped if it differs from the monotonic one by more than this.
const STEP_MICROS: u64 = 500_000;
/// What a reset erased unseen is a gap if it is longer than this.
pub const GAP_MICROS: i64 = 100_000;
/// A period is at least this many times as long as the time by which its metering differs from its length.
const PRECISION: i64 = 50;

#[derive(Clone, Copy)]
pub struct Moment {
    wall: TimestampTz,
    monotonic: Instant,
}

pub struct Period {
    ledger: Ledger<'static>,
    meter: Meter,
    reset: TimestampTz,
    start: Moment,
    /// How long after `start` its metering began.
    lag: i64,
    looked: Moment,
    added: Sums<Key>,
    /// Up to when the disk has what the looks have found, and what they have found since.
    saved: TimestampTz,
    unsaved: Sums<Key>,
    /// The totals that belong to statements, from before some look.
    work: Vec<(Key, Amount)>,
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
    /// What the totals hold already, restored ones included, belongs to no period.
    pub fn first(ledger: Ledger<'static>) -> Self {
        ledger.read_cpu();
        let (mut meter, reset, now) = (Meter::default(), ledger.reset_timestamp(), Moment::now());
        meter.advance(&ledger, |_, _, _| {});
        let (added, unsaved, work) = Default::default();
        Self { ledger, meter, reset, start: now, lag: 0, looked: now, added, saved: now.wall, unsaved, work }
    }

    /// Whether a look at `now` would let it end.
    pub fn is_due(&self, now: Moment, interval: Duration) -> bool {
        self.has_stepped(now) || self.lateness(now, interval).is_some()
    }

    /// Takes in what was added since the last look. If a reset came unannounced, the period ends at that
    /// look, and the next begins at the reset. False if memory was short.
    pub fn look(&mut self, now: Moment, scribe: &mut Scribe) -> bool {
        let reset = self.ledger.reset_timestamp();
        if std::mem::replace(&mut self.reset, reset) != reset
            && (self.looked.wall + GAP_MICROS..now.wall).contains(&reset)
        {
            let lost = Duration::from_micros(reset.abs_diff(self.looked.wall));
            self.end(None, scribe);
            self.start = Moment { wall: reset, monotonic: now.monotonic.min(self.looked.monotonic + lost) };
            self.saved = reset;
        }
        self.looked = now;
        let is_whole = self.meter.advance(&self.ledger, add_to([&mut self.added, &mut self.unsaved]));
        scribe.after_look(&mut self.meter, &mut self.added);
        is_whole
    }

    /// For a reader, or the last period, which cannot wait for what the last look held back.
    pub fn catch_up(&mut self, scribe: &mut Scribe) {
        if self.meter.is_holding_back() {
            self.look(Moment::now(), scribe);
        }
    }

    /// Due before it is saved or ends. It takes long with many processes, so it comes after the look at their waits.
    pub fn look_at_cpu(&mut self) {
        self.ledger.read_cpu();
        self.meter.advance_cpu(&self.ledger, add_to([&mut self.added, &mut self.unsaved]));
    }

    /// Writes it as of the last look, for readers and for after a crash. If it `is_thorough`, it also makes up for
    /// the names and texts that earlier parts lack.
    pub fn save(&mut self, is_thorough: bool, scribe: &mut Scribe) {
        let end = self.time_of(self.looked);
        if end <= self.start.wall {
            return;
        }
        // The wall clock may have been set back by less than a step.
        let end = end.max(self.saved + 1);
        let must_rewrite = is_thorough && scribe.has_incomplete_parts();
        if must_rewrite || !scribe.write_period(self.saved..end, &mut self.unsaved, Extent::Part, is_thorough)
        {
            scribe.write_period(self.start.wall..end, &mut self.added, Extent::SoFar, is_thorough);
        }
        (self.saved, self.unsaved) = (end, Sums::default());
    }

    /// Saves it without a look, which goes through all rows, if no statement has had any time since the last one.
    /// Idle and background time is then written under no role, in a part that the next one replaces.
    /// If that is not so, it gives false, and a look must follow. Either way it has read the processors' times.
    pub fn save_if_quiet(&mut self, now: Moment, scribe: &mut Scribe) -> bool {
        self.ledger.read_cpu();
        let is_work = |key: Key| key.phase.is_active() || key.phase == Phase::IdleInTransaction;
        let (work, others): (Vec<_>, Vec<_>) =
            self.ledger.totals().into_iter().partition(|&(key, _)| is_work(key));
        let is_quiet = std::mem::replace(&mut self.work, work) == self.work
            && self.reset == self.ledger.reset_timestamp()
            && !self.meter.is_holding_back()
            && self.unsaved.iter().next().is_none();
        let (time, mut rough) = (self.saved..self.time_of(now), Sums::default());
        if !is_quiet || time.is_empty() {
            return false;
        }
        for (key, total) in
            others.into_iter().filter(|(key, _)| key.phase != Phase::Untracked || key.is_cpu())
        {
            let growth = self.meter.unreported(key, total);
            if !growth.is_zero() {
                rough.add(Item::REMAINDER, key, growth);
            }
        }
        let mut write = |extent| scribe.write_period(time.clone(), &mut rough, extent, false);
        write(Extent::Part) || self.saved == self.start.wall && write(Extent::SoFar)
    }

    /// Writes it, and the next period begins: at the round time if this one is due, or else at the last look.
    pub fn end(&mut self, interval: Option<Duration>, scribe: &mut Scribe) {
        let interval = interval.filter(|_| !self.has_stepped(self.looked));
        let late = interval.and_then(|interval| self.lateness(self.looked, interval)).unwrap_or(0);
        let time = self.start.wall..self.time_of(self.looked) - late;
        if !time.is_empty() {
            scribe.write_period(time, &mut self.added, Extent::Whole, true);
        }
        let monotonic = self.looked.monotonic - Duration::from_micros(late as u64);
        self.start = Moment { wall: self.looked.wall - late, monotonic };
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

fn add_to(mut all: [&mut Sums<Key>; 2]) -> impl FnMut(Item, Key, Amount) {
    move |item, key, amount| all.iter_mut().for_each(|sums| sums.add(item, key, amount))
}
