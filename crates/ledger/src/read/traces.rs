//! Starting, stopping and reading traces.

use std::collections::{BTreeMap, TryReserveError};

use crate::ledger::Ledger;
use crate::model::{NOT_WAITING, Phase};
use crate::shared::{Change, Context, ENTRIES, Process, ROWS, Ring, Trace};
use crate::slot::{Alert, Slot};
use crate::sync::{Acquire, Relaxed, Release, RetryBudget};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotTraced {
    NoProcess,
    AllInUse,
    /// Another process is starting one.
    TryAgain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceRow {
    pub seq: u64,
    pub pid: u32,
    /// The timestamp at which the trace began. `start_nanos` counts from there.
    pub origin: i64,
    pub start_nanos: u64,
    pub duration_nanos: u64,
    pub phase: Phase,
    pub queryid: u64,
    pub event: u32,
}

impl<'memory> Ledger<'memory> {
    /// If the process is traced already, that trace continues, and now belongs to `tracer`.
    pub fn start_trace(&self, pid: u32, tracer: u32, timestamp: i64) -> Result<(), NotTraced> {
        let (slot, traced) = self.slot_of(pid).zip(self.process(pid)).ok_or(NotTraced::NoProcess)?;
        if self.header.is_starting_trace.swap(1, Acquire) != 0 {
            return Err(NotTraced::TryAgain);
        }
        // It prefers the ring that this pid has had, then one that is not in use, then one whose tracer has exited.
        let importance = |trace: &Trace| match (trace.traced.get(), trace.is_on()) {
            ((same, _), _) if same == pid => Some(0),
            (other, true) if self.is_alive(other) => (!self.is_alive(trace.tracer.get())).then_some(2),
            _ => Some(1),
        };
        let candidates = self.traces().filter_map(|(trace, ring)| Some((importance(trace)?, trace, ring)));
        let chosen = candidates.min_by_key(|&(importance, trace, _)| (importance, trace.start.load(Relaxed)));
        if let Some((_, trace, ring)) = chosen {
            trace.tracer.set(self.process(tracer).unwrap_or_default());
            if trace.traced.get() != traced || !trace.is_on() {
                trace.end.store(0, Release);
                trace.traced.set(traced);
                trace.first.store(ring.tickets.load(Relaxed), Relaxed);
                trace.start_timestamp.store(timestamp as u64, Relaxed);
                trace.start.store(self.clock.now(), Relaxed);
                note_initial_state(ring, slot, pid, trace.start.load(Relaxed));
                trace.end.store(u64::MAX, Release);
                self.alert_all(Alert::Traces);
            }
        }
        self.header.is_starting_trace.store(0, Release);
        chosen.map(drop).ok_or(NotTraced::AllInUse)
    }

    /// Returns false if the process was not being traced.
    pub fn stop_trace(&self, pid: u32) -> bool {
        let stop = |(trace, _): (&Trace, _)| {
            trace.end.compare_exchange(u64::MAX, self.clock.now(), Release, Relaxed).is_ok()
        };
        let was_on = self.trace_of(pid).is_some_and(stop);
        self.alert_all(Alert::Traces);
        was_on
    }

    /// The rows of a trace, oldest first. Each process's last row lasts until now, unless the process or the trace has ended.
    pub fn trace(&self, pid: u32) -> Result<Vec<TraceRow>, TryReserveError> {
        let Some((trace, ring)) = self.trace_of(pid) else { return Ok(Vec::new()) };
        let [first, start, origin] =
            [&trace.first, &trace.start, &trace.start_timestamp].map(|word| word.load(Acquire));
        let nanos = |tick: u64| self.clock.wide_micros(u128::from(tick.saturating_sub(start)) * 1000);
        let (mut rows, mut ends, mut oldest) = (Vec::new(), BTreeMap::new(), first);
        rows.try_reserve_exact(ENTRIES)?;
        let changes = ring.changes(first);
        let end = trace.end.load(Acquire).min(self.clock.now());
        for (ticket, Change { tick, event, context }) in changes.filter(|(_, change)| change.tick >= start) {
            let (next, tick) = (ends.get(&context.pid()).copied(), tick.min(end));
            let until = next.unwrap_or(end);
            ends.insert(context.pid(), tick.min(until));
            oldest = ticket;
            if tick < end
                && !context.has(Context::END)
                && !(context.has(Context::BY_TRACER) && next.is_some())
            {
                let (start_nanos, pid, phase) = (nanos(tick.min(until)), context.pid(), context.phase());
                let duration_nanos = nanos(until) - start_nanos;
                rows.push(TraceRow {
                    seq: 0,
                    pid,
                    origin: origin as i64,
                    start_nanos,
                    duration_nanos,
                    phase,
                    queryid: context.id,
                    event,
                });
            }
        }
        // Another trace may have taken the ring while it was read.
        rows.truncate(if trace.first.load(Acquire) == first { rows.len() } else { 0 });
        rows.reverse();
        ((oldest - first).max(1)..).zip(&mut rows).for_each(|(seq, row)| row.seq = seq);
        rows.drain(..rows.len().saturating_sub(ROWS));
        Ok(rows)
    }

    fn is_alive(&self, process: Process) -> bool {
        self.process(process.0) == Some(process)
    }

    /// The trace of `pid`. If a new process has reused the pid, the trace of the earlier process is not returned.
    fn trace_of(&self, pid: u32) -> Option<(&'memory Trace, &'memory Ring)> {
        let alive = self.process(pid);
        self.traces().find(|(trace, _)| {
            pid != 0 && trace.traced.get().0 == pid && alive.is_none_or(|alive| alive == trace.traced.get())
        })
    }
}

/// A process that sleeps notes nothing until it wakes, so the tracer notes what it is doing.
fn note_initial_state(ring: &Ring, slot: &Slot, pid: u32, tick: u64) {
    let open = slot.open_state(&mut RetryBudget::new()).and_then(|open| Some((open.statement, open.key?)));
    let (context, event) = match open {
        Some((statement, key)) => {
            (Context::new(pid, key.phase, Context::BY_TRACER, statement.in_row(key.phase).queryid), key.event)
        }
        None => (Context::new(pid, Phase::Background, Context::BY_TRACER | Context::END, 0), NOT_WAITING),
    };
    ring.add(|| Change { tick, event, context });
}
