//! The period that has not ended.
//!
//! Periods end at multiples of the interval on the wall clock, so that they merge evenly and a window
//! from a round time has none that began earlier. The worker wakes a moment after such a time, and the
//! period gets that moment's waits too. If that would distort it, it goes on to a later round time.

use std::time::{Duration, Instant};

use pgrx::pg_sys::{self, TimestampTz};
use waitaccum_history::Sums;
use waitaccum_ledger::{Key, Ledger, Meter};

use super::scribe::{Ending, Scribe};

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
        Self { ledger, meter, reset, start: now, lag: 0, looked: now, added: Sums::default() }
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
        }
        self.looked = now;
        let is_whole =
            self.meter.advance(&self.ledger, |item, key, amount| self.added.add(item, key, amount));
        scribe.after_look(&mut self.meter, &mut self.added);
        is_whole
    }

    /// For a reader, or the last period, which cannot wait for what the last look held back.
    pub fn catch_up(&mut self, scribe: &mut Scribe) {
        if self.meter.is_holding_back() {
            self.look(Moment::now(), scribe);
        }
    }

    /// Due before it is shown or ends. It takes long with many processes, so it comes after the look at their waits.
    pub fn look_at_cpu(&mut self) {
        self.ledger.read_cpu();
        self.meter.advance_cpu(&self.ledger, |item, key, amount| self.added.add(item, key, amount));
    }

    /// Shows it to readers, as of the last look.
    pub fn show(&mut self, scribe: &mut Scribe) {
        self.pass(0, Ending::Unfinished, scribe);
    }

    /// Writes it, and the next period begins: at the round time if this one is due, or else at the last look.
    pub fn end(&mut self, interval: Option<Duration>, scribe: &mut Scribe) {
        let interval = interval.filter(|_| !self.has_stepped(self.looked));
        let late = interval.and_then(|interval| self.lateness(self.looked, interval)).unwrap_or(0);
        self.pass(late, Ending::Final, scribe);
        let monotonic = self.looked.monotonic - Duration::from_micros(late as u64);
        self.start = Moment { wall: self.looked.wall - late, monotonic };
        (self.lag, self.added) = (late, Sums::default());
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

    fn pass(&mut self, late: i64, ending: Ending, scribe: &mut Scribe) {
        let end =
            if self.has_stepped(self.looked) { self.steady(self.looked) } else { self.looked.wall - late };
        if end > self.start.wall {
            scribe.write_period(self.start.wall..end, &mut self.added, ending);
        }
    }
}
