//! Records a statement's [`Measure`]s, and which plan it runs.
//!
//! Unlike a wait, none of this may be done by a signal handler that has interrupted it.

use super::state::{Attachment, Recorder};
use crate::model::{Amount, Counters, DurationRange, Handle, Measure, Phase, Plan, Profile, UNITS_PER_MICRO};
use crate::slot::{Measures, Slot, Taken, fits};

/// The measures of one handle.
#[derive(Clone, Copy)]
pub struct Measuring<'a, 'memory> {
    recorder: &'a Recorder<'memory>,
    attachment: &'a Attachment<'memory>,
    slot: &'memory Slot,
    pub handle: Handle,
}

impl<'memory> Recorder<'memory> {
    /// `None` unless measures are wanted. The handle must not be [`Handle::UNNAMED`], which changes its meaning without notice.
    #[inline(always)]
    pub fn measuring(&self, handle: Handle) -> Option<Measuring<'_, 'memory>> {
        let attachment = self.attachment_for_measures()?;
        Some(Measuring { recorder: self, attachment, slot: attachment.slot, handle })
    }

    /// For the statement of the open account.
    #[inline(always)]
    pub fn measuring_now(&self) -> Option<Measuring<'_, 'memory>> {
        self.measuring(self.attachment_for_measures()?.slot.account().handle())
    }

    /// From now on, the time that the statement of `handle` spends executing is also that of `plan`. If it has had no plan, that
    /// goes for what history has not collected yet too.
    pub fn set_plan(&self, handle: Handle, plan: Plan) {
        let Some(attachment @ &Attachment { slot, .. }) = self.attachment() else { return };
        self.update(attachment, || {
            if slot.handles.plan(handle) != Plan::NONE {
                let (cells, statement) = (slot.cells.of_handle(handle), slot.handles.statement(handle));
                cells
                    .filter(|cell| cell.account().is_in(Phase::Execute))
                    .for_each(|cell| attachment.send_delta(cell, statement));
                attachment.retire_measures(handle);
            }
            slot.handles.set_plan(handle, plan);
            slot.measures.note_change();
        });
    }

    /// Whether the collector has asked, since the last call, for the work of a statement that has been running for a while.
    /// It is false in a signal handler that has interrupted an update.
    #[inline(always)]
    pub fn take_request_for_work(&self) -> bool {
        self.is_asked_for_work.get()
            && self.attachment().is_some_and(|attachment| attachment.slot.sequence() & 1 == 0)
            && self.is_asked_for_work.replace(false)
    }
}

impl Measuring<'_, '_> {
    /// The one that the statement runs, or ran last.
    #[inline(always)]
    pub fn plan(self) -> Plan {
        self.slot.handles.plan(self.handle)
    }

    #[inline(always)]
    pub fn queryid(self) -> u64 {
        self.slot.handles.queryid(self.handle)
    }

    /// The fast path of [`Self::add_work`], for an ordinary statement. False if it has done nothing.
    #[inline(always)]
    pub fn try_add_ordinary_work(self, rows: u64, hit_blocks: u64, wal_bytes: u64) -> bool {
        let measures = &self.slot.measures;
        let is_added = measures.is_open() && measures.try_add_work(self.handle, rows, hit_blocks, wal_bytes);
        measures.note_news();
        is_added
    }

    /// Does nothing if both numbers are 0.
    #[inline(always)]
    pub fn add_work(self, counters: Counters, calls: u64, time: u64) {
        if calls | time != 0 {
            self.attachment.add_sum(self.handle, Measure::Work(counters).event(), calls, time);
        }
    }

    /// For when the fast path has failed, so that it has room again.
    pub fn make_room(self) {
        self.attachment.send_own_words(self.handle);
    }

    pub fn add_error(self, sqlstate: [u8; 5], has_been_counted: bool) {
        let amount = Amount { calls: 1, time: (!has_been_counted).into() };
        self.attachment.send_measure((self.handle, Measure::Errors(sqlstate).event(), amount));
    }

    /// Counts a start of the handle's plan, at the time of the last change of account.
    #[inline(always)]
    pub fn add_plan_start(self, is_generic: bool) {
        let measures = &self.slot.measures;
        if measures.is_open() && measures.try_add_start(self.handle, is_generic, self.slot.since()) {
            measures.note_news();
        } else {
            self.attachment.add_start_slowly(self.handle, is_generic);
        }
    }

    /// The fast path of [`Self::add_execution`], for the present execution if it has never been set aside. False if it has done nothing.
    #[inline(always)]
    pub fn try_add_present_execution(self) -> bool {
        let (Self { recorder, attachment, handle, .. }, measures) = (self, &self.slot.measures);
        let units_of = |ticks: u64| attachment.ledger.clock.micros(ticks * UNITS_PER_MICRO);
        let duration = Amount { calls: 1, time: units_of(recorder.tally.active_ticks()) };
        // Its waits are part of it, and so fit too.
        if !fits(duration) || !measures.is_open() {
            return false;
        }
        let range = DurationRange::of(duration.time / UNITS_PER_MICRO);
        measures.raise_longest(handle, duration.time as u32);
        attachment.add_to_table(measures, handle, Measure::Durations(range).event(), duration);
        recorder.tally.each_wait(
            #[inline(always)]
            |event, ticks| {
                let (measure, time) =
                    (Measure::Waited(range, (event >> 24) as u8), units_of(ticks) % (1 << 31));
                attachment.add_to_table(measures, handle, measure.event(), Amount { calls: 0, time });
            },
        );
        measures.note_news();
        true
    }

    /// Records the duration of an execution that is over.
    pub fn add_execution(self, profile: &Profile) {
        let (Self { attachment, handle, .. }, measures) = (self, &self.slot.measures);
        let (range, units) =
            (DurationRange::of(profile.elapsed_micros), profile.elapsed_micros * UNITS_PER_MICRO);
        match u32::try_from(units) {
            Ok(units) if measures.is_open() => measures.raise_longest(handle, units),
            _ => attachment.send_greatest(handle, Measure::Longest.event(), units),
        }
        attachment.add_sum(handle, Measure::Durations(range).event(), 1, units);
        for &(event, waits) in profile.waits.iter() {
            attachment.add_sum(
                handle,
                Measure::Waited(range, (event >> 24) as u8).event(),
                0,
                waits.time * UNITS_PER_MICRO,
            );
        }
        measures.note_news();
    }
}

/// Only what is `inline` can join the extension's own sections.
impl Attachment<'_> {
    #[cold]
    #[inline]
    #[unsafe(link_section = ".text.hot.last")]
    fn add_sum(&self, handle: Handle, event: u32, calls: u64, time: u64) {
        let (measures, amount) = (&self.slot.measures, Amount { calls, time });
        if fits(amount) && measures.is_open() {
            self.add_to_table(measures, handle, event, amount);
            measures.note_news();
        } else {
            self.send_measure((handle, event, amount));
        }
    }

    #[inline(always)]
    fn add_to_table(&self, measures: &Measures, handle: Handle, event: u32, amount: Amount) {
        if !measures.try_add(handle, event, amount) {
            self.add_by_force(handle, event, amount);
        }
    }

    #[cold]
    #[inline]
    #[unsafe(link_section = ".text.hot.last")]
    fn add_by_force(&self, handle: Handle, event: u32, amount: Amount) {
        self.send_measure(self.slot.measures.add_by_force(handle, event, amount));
    }

    #[cold]
    #[inline(never)]
    fn send_own_words(&self, handle: Handle) {
        self.slot.measures.take_own(handle, |taken| self.send_measure(taken));
    }

    #[cold]
    #[inline(never)]
    fn add_start_slowly(&self, handle: Handle, is_generic: bool) {
        let (starts, now) = (Measure::PlanStarts.event(), self.slot.since());
        self.send_own_words(handle);
        self.send_measure((handle, starts, Amount { calls: 1, time: is_generic.into() }));
        self.send_greatest(handle, Measure::FirstStart.event(), !now);
        self.send_greatest(handle, Measure::LastStart.event(), now);
    }

    /// Call this before the handle's meaning changes in any way, and `note_change` after that.
    pub fn retire_measures(&self, handle: Handle) {
        let key = self.slot.measure_key(handle);
        self.slot.measures.retire(handle, |(_, event, amount)| self.ledger.send_measure(key(event), amount));
    }

    #[cold]
    #[inline(never)]
    fn send_greatest(&self, handle: Handle, event: u32, value: u64) {
        self.send_measure((handle, event, Amount::greatest(value)));
    }

    #[inline]
    #[unsafe(link_section = ".text.hot.last")]
    fn send_measure(&self, (handle, event, amount): Taken) {
        self.ledger.send_measure(self.slot.measure_key(handle)(event), amount);
    }
}
