//! Records a statement's [`Measure`]s, and which plan it runs.

use super::state::{Attachment, COUNT, Recorder};
use crate::model::{Amount, DurationRange, Handle, Measure, Phase, Plan, Profile, UNITS_PER_MICRO};
use crate::slot::Taken;
use crate::sync::cold_path;

/// Adds to the measures of one handle.
#[derive(Clone, Copy)]
pub struct Measuring<'a, 'memory> {
    attachment: &'a Attachment<'memory>,
    handle: Handle,
}

impl<'memory> Recorder<'memory> {
    /// Calls `record`, unless nothing is recorded or a signal handler has interrupted an update.
    #[inline(always)]
    pub fn measure(&self, handle: Handle, record: impl FnOnce(Measuring)) {
        // The update also tells the collector that the slot has changed.
        if let Some(attachment) = self.attachment().filter(|it| it.slot.begin_update()) {
            record(Measuring { attachment, handle });
            attachment.slot.end_update();
        }
    }

    /// Records the duration of the present execution, which is over and has not been set aside.
    #[inline(always)]
    pub fn measure_duration(&self, handle: Handle) {
        self.measure(
            handle,
            #[inline(always)]
            |measuring| {
                let units = |ticks: u64| measuring.attachment.ledger.clock.micros(ticks * UNITS_PER_MICRO);
                let range = measuring.add_duration(units(self.tally.active_ticks()));
                self.tally.each_wait(
                    #[inline(always)]
                    |event, ticks| measuring.add_wait(range, event, units(ticks)),
                );
            },
        );
    }

    /// The plan that the statement of `handle` runs, or ran last.
    #[inline(always)]
    pub fn plan(&self, handle: Handle) -> Plan {
        self.attachment_for::<COUNT>().map_or(Plan::NONE, |attachment| attachment.slot.handles.plan(handle))
    }

    #[inline(always)]
    pub fn queryid(&self, handle: Handle) -> u64 {
        self.attachment_for::<COUNT>().map_or(0, |attachment| attachment.slot.handles.queryid(handle))
    }

    /// The handle of the open account, if its phase is `execute`.
    #[inline(always)]
    pub fn executing(&self) -> Option<Handle> {
        let account = self.attachment_for::<COUNT>()?.slot.account();
        account.is_in(Phase::Execute).then(|| account.handle())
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
    #[inline(always)]
    pub fn take_request_for_work(&self) -> bool {
        self.is_asked_for_work.get() && self.is_asked_for_work.replace(false)
    }
}

impl Measuring<'_, '_> {
    /// `measure` must be a sum.
    #[inline(always)]
    pub fn add(self, measure: Measure, calls: u64, time: u64) {
        match measure {
            Measure::Errors(_) => {
                self.attachment.send_measure((self.handle, measure.event(), Amount { calls, time }))
            }
            _ => self.attachment.add_measure(self.handle, measure.event(), calls, time),
        }
    }

    /// Counts a start of the handle's plan, at the time of the last change of account.
    #[inline(always)]
    pub fn add_plan_start(self, is_generic: bool) {
        let now = self.attachment.slot.since();
        self.add(Measure::PlanStarts, 1, is_generic.into());
        self.raise([(Measure::FirstStart, !now), (Measure::LastStart, now)]);
    }

    /// Records the duration of an execution that has been set aside at some time.
    pub fn add_profile(self, profile: &Profile) {
        let range = self.add_duration(profile.elapsed_micros * UNITS_PER_MICRO);
        profile
            .waits
            .iter()
            .for_each(|(event, waits)| self.add_wait(range, *event, waits.time * UNITS_PER_MICRO));
    }

    #[inline(always)]
    fn add_duration(self, units: u64) -> DurationRange {
        let range = DurationRange::of(units / UNITS_PER_MICRO);
        self.add(Measure::Durations(range), 1, units);
        self.raise([(Measure::Longest, units)]);
        range
    }

    #[inline(always)]
    fn add_wait(self, range: DurationRange, event: u32, units: u64) {
        self.add(Measure::Waited(range, (event >> 24) as u8), 0, units);
    }

    #[inline(always)]
    fn raise<const N: usize>(self, values: [(Measure, u64); N]) {
        let (Self { attachment, handle }, measures) = (self, &self.attachment.slot.measures);
        for (measure, value) in values {
            if measures.is_open() {
                measures.raise(handle, measure, value);
            } else {
                cold_path();
                attachment.send_measure((handle, measure.event(), Amount::greatest(value)));
            }
        }
    }
}

impl Attachment<'_> {
    #[inline(never)]
    #[unsafe(link_section = ".text.hot")]
    fn add_measure(&self, handle: Handle, event: u32, calls: u64, time: u64) {
        let measures = &self.slot.measures;
        if !measures.is_open() || !measures.try_add(handle, event, Amount { calls, time }) {
            self.add_measure_slowly(handle, event, calls, time);
        }
    }

    #[cold]
    #[inline(never)]
    fn add_measure_slowly(&self, handle: Handle, event: u32, calls: u64, time: u64) {
        let (measures, amount) = (&self.slot.measures, Amount { calls, time });
        // The unnamed handle changes its meaning without notice.
        let for_delta_table = match measures.is_open() && handle != Handle::UNNAMED {
            true => measures.add(handle, event, amount),
            false => Some((handle, event, amount)),
        };
        for_delta_table.into_iter().for_each(|taken| self.send_measure(taken));
    }

    /// Call this before the handle's meaning changes in any way, and `note_change` after that.
    pub fn retire_measures(&self, handle: Handle) {
        self.slot.measures.retire(handle, |taken| self.send_measure(taken));
    }

    #[cold]
    #[inline(never)]
    fn send_measure(&self, (handle, event, amount): Taken) {
        let key = self.slot.measure_key(handle)(event);
        self.ledger.header.measures.add_or_drop(key, Amount::of_ticks(amount.calls, amount.time));
    }
}
