//! Starting, stopping and reading traces.

use std::collections::{BTreeMap, TryReserveError};

use crate::ledger::Ledger;
use crate::model::{NOT_WAITING, Phase};
use crate::shared::{Change, Context, ENTRIES, Process, ROWS, Ring, Trace};
use crate::slot::{Alert, Slot};
use crate::sync::{Acquire, Patience, Relaxed, Release};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotTraced {
    NoProcess,
    NoPlace,
    /// Another process is starting one.
    TryAgain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceRow {
    pub seq: u64,
    pub pid: u32,
    /// When the trace began, on the clock that its tracer gave, and how long after that the row does.
    pub origin: i64,
    pub start_nanos: u64,
    pub duration_nanos: u64,
    pub phase: Phase,
    pub queryid: u64,
    pub event: u32,
}

impl<'memory> Ledger<'memory> {
    /// One that is on goes on, for the new `tracer`.
    pub fn start_trace(&self, pid: u32, tracer: u32, timestamp: i64) -> Result<(), NotTraced> {
        let (slot, traced) = self.slot_of(pid).zip(self.process(pid)).ok_or(NotTraced::NoProcess)?;
        if self.header.is_starting_trace.swap(1, Acquire) != 0 {
            return Err(NotTraced::TryAgain);
        }
        // Its own place, or else the one that is missed least.
        let claim = |trace: &Trace| match (trace.traced.get(), trace.is_on()) {
            ((same, _), _) if same == pid => Some(0),
            (other, true) if self.lives(other) => (!self.lives(trace.tracer.get())).then_some(2),
            _ => Some(1),
        };
        let places = self.traces().filter_map(|(trace, ring)| Some((claim(trace)?, trace, ring)));
        let place = places.min_by_key(|&(claim, trace, _)| (claim, trace.start.load(Relaxed)));
        if let Some((_, trace, ring)) = place {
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
        place.map(drop).ok_or(NotTraced::NoPlace)
    }

    /// False if it had none that was on.
    pub fn stop_trace(&self, pid: u32) -> bool {
        let stop = |(trace, _): (&Trace, _)| {
            trace.end.compare_exchange(u64::MAX, self.clock.now(), Release, Relaxed).is_ok()
        };
        let was_on = self.trace_of(pid).is_some_and(stop);
        self.alert_all(Alert::Traces);
        was_on
    }

    /// In order. The last of each process lasts until now, unless it or the trace has ended.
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
        // Its place has been taken meanwhile.
        rows.truncate(if trace.first.load(Acquire) == first { rows.len() } else { 0 });
        rows.reverse();
        ((oldest - first).max(1)..).zip(&mut rows).for_each(|(seq, row)| row.seq = seq);
        rows.drain(..rows.len().saturating_sub(ROWS));
        Ok(rows)
    }

    fn lives(&self, process: Process) -> bool {
        self.process(process.0) == Some(process)
    }

    /// Not that of an earlier process whose pid a live one has.
    fn trace_of(&self, pid: u32) -> Option<(&'memory Trace, &'memory Ring)> {
        let alive = self.process(pid);
        self.traces().find(|(trace, _)| {
            pid != 0 && trace.traced.get().0 == pid && alive.is_none_or(|alive| alive == trace.traced.get())
        })
    }
}

/// A process that sleeps notes nothing until it wakes, so the tracer notes what it is doing.
fn note_initial_state(ring: &Ring, slot: &Slot, pid: u32, tick: u64) {
    let open = slot.open_state(&mut Patience::new()).and_then(|open| Some((open.statement, open.key?)));
    let (context, event) = match open {
        Some((statement, key)) => {
            (Context::new(pid, key.phase, Context::BY_TRACER, statement.in_row(key.phase).queryid), key.event)
        }
        None => (Context::new(pid, Phase::Background, Context::BY_TRACER | Context::END, 0), NOT_WAITING),
    };
    ring.add(|| Change { tick, event, context });
}
