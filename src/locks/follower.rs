//! Follows the roots of the lock waits that last. The history worker has one follower for as long as it lives. A reader
//! makes one for a single look, so that it sees the present roots even if the worker does not answer.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use waitaccum_history::{HoldUp, LockWait, NamedCause, Outcome, try_collect};
use waitaccum_ledger::{Cause, Ledger};
use waitaccum_locks::{Block, Handover};

use super::course::{Course, View};
use super::graph::Graph;
use super::harm::{Harms, Tags};
use super::record::{Confirmation, LockWaitRecord, RootRecord, words};
use super::root::Link;
use super::{pins, shared};
use crate::pg::events::{BUFFER_PIN, SNAPSHOT_CONFLICT, TABLESPACE_CONFLICT};
use crate::pg::lock_manager::Blocker;
use crate::pg::proc::Proc;
use crate::pg::{reserve, time};
use crate::queues::EndedWait;

/// A wait that is younger has the root that it found itself.
const YOUNGEST_MICROS: u64 = 25_000;
/// No root is given more time than this that may be another's.
const TOLERANCE_MICROS: u64 = 80_000;
/// A wait that found no root itself gets its first from its start on, if that is found within this time.
const FIRST_ROOT_MICROS: u64 = 250_000;

/// Tells the totals that a wait's time has another cause from some moment on.
pub struct Change {
    /// The waiter's slot.
    pub index: usize,
    pub from: u64,
    pub cause: Cause,
    pub names: NamedCause,
    /// That of the root's statement.
    pub variant: u32,
}

/// Applies a change if the second argument confirms that the wait goes on. False if it has not.
pub type Totals<'a> = &'a mut dyn FnMut(Change, &dyn Fn() -> bool) -> bool;

struct Followed {
    course: Course,
    is_going_on: bool,
    cause: Cause,
    /// From when that cause holds and whose it is, until the totals have been told.
    untold: Option<(u64, View)>,
}

pub struct Follower {
    ledger: Ledger<'static>,
    graph: Graph,
    /// By the waiter and the version of its record. A wait that has ended stays until its end has been heard of.
    waits: HashMap<(Proc, u64), Followed>,
    harms: Harms,
    /// On the clock of the ledger, and on the wall clock.
    looked_at: (u64, i64),
}

impl Follower {
    pub fn new(ledger: Ledger<'static>) -> Self {
        let (graph, harms) = (Graph::new(ledger), Harms::new(ledger));
        Self { ledger, graph, waits: HashMap::default(), harms, looked_at: (0, 0) }
    }

    /// Finds the present roots. Only the history worker gives `totals`, and so changes anything.
    pub fn look(&mut self, mut totals: Option<Totals>) {
        self.looked_at = (self.ledger.clock.now(), time::now());
        self.graph.begin_look();
        for (&(proc, version), wait) in &mut self.waits {
            wait.is_going_on =
                shared::block(proc).is_some_and(|block| block.wait().version() == Some(version));
        }
        // Replay also waits without being in a queue. Like all auxiliary processes, it has no database.
        for proc in Proc::all().filter(|proc| proc.is_queued() || proc.database() == 0 && proc.pid() != 0) {
            if let Some(block) = shared::block(proc).filter(|_| !reserve::is_drawn_on()) {
                self.look_at(proc, block, &mut totals);
            }
        }
    }

    fn look_at(&mut self, proc: Proc, block: Block, totals: &mut Option<Totals>) -> Option<()> {
        let (version, now) = (block.wait().version()?, self.looked_at.0);
        let mut wait = self.waits.remove(&(proc, version)).or_else(|| self.take_up(block, version))?;
        let is_same = || block.wait().version() == Some(version);
        let view = self.view(proc, version, &wait.course.record, totals.is_some()).filter(|_| is_same());
        let mut tell = |wait: &mut Followed| {
            let Some(totals) = totals else { return };
            let (course, root) = (&wait.course, wait.course.latest().root_record());
            let RootRecord { index, transaction_number, .. } = *root;
            // First, so that a waiter that is between two sleeps goes on with the new cause.
            block.confirmation().set(words(&Confirmation {
                version,
                seen_at: course.seen_at,
                cause: wait.cause.0,
                index,
                transaction_number,
            }));
            wait.untold.take_if(|(from, view)| {
                let (names, variant) =
                    (course.record.lock.named_cause(view.root_record()), view.root_record().variant);
                totals(
                    Change { index: proc.index(), from: *from, cause: wait.cause, names, variant },
                    &is_same,
                )
            });
        };
        match view {
            Some(view) if wait.course.latest().has_same_root(&view) => wait.course.confirm(view, now),
            Some(view) => {
                let gap = self.gap(&wait.course, &view);
                let [old, new] = [wait.course.latest(), &view]
                    .map(|view| wait.course.record.lock.named_cause(view.root_record()));
                // Many of one application's transactions may have had their turns, which the totals do not tell apart.
                let is_queue = old
                    .blocker
                    .zip(new.blocker)
                    .is_some_and(|(old, new)| (old.userid, old.application) == (new.userid, new.application));
                if !gap.is_empty() {
                    self.hand_over(&mut wait, gap.start, View::default());
                    if !is_queue {
                        wait.charge(gap.start);
                        tell(&mut wait);
                    }
                }
                self.hand_over(&mut wait, gap.end, view);
                wait.charge(if is_queue { gap.start } else { gap.end });
            }
            None => {}
        }
        tell(&mut wait);
        self.waits.insert((proc, version), wait);
        Some(())
    }

    fn take_up(&mut self, block: Block, version: u64) -> Option<Followed> {
        let ([start_ticks, threshold], _) = block.wait().get::<[u64; 2]>()?;
        (self.micros_since(start_ticks) >= YOUNGEST_MICROS.min(threshold)
            && self.waits.try_reserve(1).is_ok())
        .then_some(())?;
        let (record, _) = block.wait().get::<LockWaitRecord>().filter(|&(_, now)| now == version)?;
        Some(Followed {
            course: Course::new(record),
            is_going_on: true,
            cause: Cause(record.cause),
            untold: None,
        })
    }

    /// `None` if this look has found nothing, and so what is known stays.
    fn view(&mut self, waiter: Proc, version: u64, record: &LockWaitRecord, may_ask: bool) -> Option<View> {
        let holder = match record.lock.event {
            BUFFER_PIN => {
                // A process answers for this wait alone, even if another startup process has had the same version.
                let question = (record.start_ticks ^ version) >> 1 | 1;
                if may_ask {
                    pins::ask(&self.ledger, waiter, question);
                }
                pins::holder(
                    &self.ledger,
                    waiter,
                    question,
                    self.micros_since(record.start_ticks) >= 2 * TOLERANCE_MICROS,
                )
            }
            SNAPSHOT_CONFLICT | TABLESPACE_CONFLICT => {
                Some(Proc::at(record.root.index as usize).filter(|root| {
                    (root.pid(), root.transaction()) == (record.root.pid, record.root.transaction)
                })?)
            }
            _ => {
                return self
                    .graph
                    .find(waiter)
                    .map(|(blocker, root)| View { blocker_pid: Some(blocker.pid()), root: Some(root) });
            }
        };
        let root = holder
            .map(|proc| self.graph.sight(Link { waiter, blocker: Blocker { proc, modes: 0 } }, record.lock));
        Some(View { blocker_pid: root.as_ref().map(|found| found.root.pid), root })
    }

    /// The time between the wait's present root and the new one.
    fn gap(&self, course: &Course, new: &View) -> std::ops::Range<u64> {
        let ((now, wall), old, root) = (self.looked_at, course.latest().root_record(), new.root_record());
        let ticks = |micros: u64| self.ledger.clock.ticks(micros) as u64;
        let began = new
            .id()
            .and_then(|id| id.since)
            .map(|since| now.saturating_sub(ticks(wall.saturating_sub(since).max(0) as u64)));
        // A lock that the session has had for long has nothing to do with its last wait.
        let granted = Proc::at(root.index as usize).and_then(shared::block).filter(|_| root.held_since == 0);
        let arrived = began.max(granted.map(|block| block.granted_at().load(Relaxed))).unwrap_or(0);
        if course.is_blank() && self.micros_since(course.record.start_ticks) <= FIRST_ROOT_MICROS {
            let from = arrived.clamp(course.record.start_ticks.min(now), now);
            return from..from;
        }
        let left = self
            .ledger
            .session_in(old.index as usize)
            .and_then(|session| session.end_of(old.transaction_number));
        Handover { last_seen: course.seen_at, now, left, arrived }.gap(ticks(TOLERANCE_MICROS))
    }

    fn hand_over(&mut self, wait: &mut Followed, at: u64, view: View) {
        self.harms.add(&wait.course, at);
        wait.course.hand_over(at, view, self.looked_at.0);
    }

    /// Whether [`Self::going_on`] has any.
    pub fn has_waits(&self) -> bool {
        self.kept_courses().next().is_some()
    }

    /// The waits that were going on at the last look and had passed their threshold, the oldest first.
    pub fn going_on(&self) -> io::Result<Vec<LockWait>> {
        let courses = self.kept_courses().take_while(|_| !reserve::is_drawn_on());
        let mut waits = try_collect(courses.map(|course| {
            course.in_words(self.ledger, Outcome::Waiting, self.looked_at.0, Some(course.latest()))
        }))?;
        waits.sort_unstable_by_key(|wait| wait.started_at);
        Ok(waits)
    }

    /// Takes the message that a waiter has sent at its end. `None` if the wait only adds to the harm that its root has done.
    pub fn end(&mut self, ended: EndedWait) -> Option<LockWait> {
        let record: LockWaitRecord = bytemuck::try_pod_read_unaligned(ended.record).ok()?;
        let followed = Proc::at(ended.index).and_then(|proc| self.waits.remove(&(proc, ended.version)));
        // Only an earlier worker knew when its root had changed.
        let doubtful_from = ended
            .doubtful_from
            .or((followed.is_none() && ended.has_had_other_root).then_some(record.start_ticks));
        let mut course = followed.map_or_else(|| Course::new(record), |wait| wait.course);
        let partner = (ended.deadlock_sides != 0).then(|| View::in_record(&record));
        let unknown =
            doubtful_from.filter(|&from| from >= course.seen_at).map(|from| (from, View::default()));
        let last =
            partner.clone().filter(|partner| unknown.is_some() || partner.id() != course.latest().id());
        for (at, view) in unknown.into_iter().chain(last.map(|partner| (ended.ticks, partner))) {
            self.harms.add(&course, at.min(ended.ticks));
            course.hand_over(at.min(ended.ticks), view, at);
        }
        self.harms.add(&course, ended.ticks);
        let micros = self.ledger.clock.micros(ended.ticks.saturating_sub(record.start_ticks));
        (micros >= record.threshold || ended.outcome == Outcome::Deadlock).then(|| LockWait {
            deadlock_sides: ended.deadlock_sides,
            ..course.in_words(self.ledger, ended.outcome, ended.ticks, partner.as_ref())
        })
    }

    /// Returns the roots that hold nobody up any more, and those that still do. Call this after a look, once all messages
    /// have been taken.
    pub fn settle(&mut self, tags: Tags) -> [Vec<HoldUp>; 2] {
        self.waits.retain(|_, wait| wait.is_going_on);
        let (now, clock) = (self.looked_at.0, self.ledger.clock);
        let courses = self.waits.values().map(|wait| &wait.course);
        let kept = courses.filter(|course| {
            clock.micros(now.saturating_sub(course.record.start_ticks)) >= course.record.threshold
        });
        self.harms.settle(kept.map(|course| (course, now)), tags)
    }

    fn kept_courses(&self) -> impl Iterator<Item = &Course> {
        let courses = self.waits.values().filter(|wait| wait.is_going_on).map(|wait| &wait.course);
        courses.filter(|course| self.micros_since(course.record.start_ticks) >= course.record.threshold)
    }

    fn micros_since(&self, tick: u64) -> u64 {
        self.ledger.clock.micros(self.looked_at.0.saturating_sub(tick))
    }
}

impl Followed {
    /// Gives the totals the cause of the present root from `from` on, unless the wait is not one for a lock.
    fn charge(&mut self, from: u64) {
        let cause = self.course.record.lock.cause(self.course.latest().root_record());
        if self.cause != Cause::NONE && cause != self.cause {
            let from = self.untold.as_ref().map_or(from, |&(earlier, _)| earlier);
            (self.cause, self.untold) = (cause, Some((from, self.course.latest().clone())));
        }
    }
}
