//! The harm that each root does: how many waits it holds up, and for how long.

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use waitaccum_history::{HoldUp, Name, RootId, TAG_BYTES};
use waitaccum_ledger::{Ledger, Origin};

use super::course::{Course, Share};
use super::record::LockRecord;
use super::sighting::Sighting;
use crate::pg::time::now;

/// Of a root's locks, this many are told apart, to find the one that was waited for most.
const MOST_LOCKS: usize = 16;
/// With more roots than this, one is forgotten as soon as nobody waits for it.
const MOST_REMEMBERED: usize = 10_000;

/// Gives the tag of an origin in a database, and the role that has set it.
pub type Tags<'a> = &'a dyn Fn(Origin, u32) -> Option<(Name<TAG_BYTES>, u32)>;

#[derive(Clone)]
struct ByLock {
    lock: LockRecord,
    micros: u64,
    /// The longest share behind that lock, and what it has seen of the root.
    longest: (u64, Rc<Sighting>),
}

#[derive(Clone, Default)]
struct Harm {
    serial: i64,
    during: Option<(i64, i64)>,
    waits: u64,
    peak: u32,
    locks: Vec<ByLock>,
    /// For how long anybody has been waiting for it, as far as those shares are over; and from how long it is kept.
    busy: u64,
    threshold: u64,
    /// Whether it has been kept, or is to be.
    is_long: bool,
    /// Its slot, and the number of its transaction there.
    transaction: (usize, u32),
    /// The starts and the ends of the shares since the last settling, as changes in the number of waiters.
    steps: Vec<(i64, i32)>,
}

impl Harm {
    fn add(&mut self, (start, end): (i64, i64), sighting: &Rc<Sighting>, is_new_wait: bool, threshold: u64) {
        let (micros, (first, last)) = (end.abs_diff(start), self.during.unwrap_or((start, end)));
        self.during = Some((first.min(start), last.max(end)));
        self.waits += u64::from(is_new_wait);
        (self.is_long, self.threshold) = (self.is_long || micros >= threshold, threshold);
        self.transaction = (sighting.root.index as usize, sighting.root.transaction_number);
        self.steps.extend([(start, 1), (end, -1)]);
        let position = self.locks.iter().position(|known| known.lock == sighting.details.lock);
        match position.or((self.locks.len() == MOST_LOCKS).then_some(MOST_LOCKS - 1)) {
            Some(position) => {
                let known = &mut self.locks[position];
                known.micros += micros;
                if (sighting.has_details, micros) > (known.longest.1.has_details, known.longest.0) {
                    (known.lock, known.longest) = (sighting.details.lock, (micros, sighting.clone()));
                }
            }
            None => self.locks.push(ByLock {
                lock: sighting.details.lock,
                micros,
                longest: (micros, sighting.clone()),
            }),
        }
    }

    /// Returns for how long anybody was waiting in the shares since the last call.
    fn take_steps(&mut self) -> u64 {
        self.steps.sort_unstable();
        let (mut waiting, mut before, mut busy) = (0, 0, 0);
        for (time, step) in std::mem::take(&mut self.steps) {
            busy += if waiting > 0 { time.abs_diff(before) } else { 0 };
            (waiting, before) = (waiting + step, time);
            self.peak = self.peak.max(waiting.max(1) as u32);
        }
        busy
    }

    fn in_words(&self, ledger: Ledger, is_over: bool, tags: Tags) -> Option<HoldUp> {
        let (started_at, ended_at) = self.during.filter(|_| self.is_long)?;
        let (_, sighting) =
            &self.locks.iter().max_by_key(|known| (known.longest.1.has_details, known.micros))?.longest;
        let details = &sighting.details;
        Some(HoldUp {
            serial: self.serial,
            started_at,
            ended_at,
            is_over,
            root: sighting.in_words(ledger),
            dbid: details.dbid,
            tag: sighting.has_details.then(|| tags(Origin(details.origin), details.dbid)).flatten(),
            client_address: sighting.client_address(),
            waits: self.waits,
            peak_sessions: self.peak,
            micros: self.locks.iter().map(|known| known.micros).sum(),
        })
    }
}

pub struct Harms {
    ledger: Ledger<'static>,
    /// In ticks. An earlier worker has counted the time before.
    since: u64,
    by_root: HashMap<RootId, Harm>,
}

impl Harms {
    pub fn new(ledger: Ledger<'static>) -> Self {
        Self { ledger, since: ledger.clock.now(), by_root: HashMap::default() }
    }

    /// Counts the time that a wait's present root has had, which ends at `until`.
    pub fn add(&mut self, course: &Course, until: u64) {
        let (share, is_first) = course.present(until);
        if let Some((times, sighting)) = self.times(course, &share.during).zip(share.view.root) {
            self.entry(sighting.id()).add(times, &sighting, is_first, course.record.threshold);
        }
    }

    /// Returns the roots that hold nobody up any more, and those that still do. `going_on` are
    /// the waits that are going on, each with the time up to which its root is known.
    pub fn settle<'a>(
        &mut self,
        going_on: impl Iterator<Item = (&'a Course, u64)>,
        tags: Tags,
    ) -> [Vec<HoldUp>; 2] {
        let mut present: HashMap<RootId, Harm> = HashMap::default();
        for (course, until) in going_on {
            let (Share { during, .. }, is_first) = course.present(until);
            if let Some((times, sighting)) = self.times(course, &during).zip(course.latest().root.as_ref()) {
                let harm = present.entry(sighting.id()).or_insert_with(|| self.entry(sighting.id()).clone());
                harm.add(times, sighting, is_first, course.record.threshold);
            }
        }
        let (ledger, mut over, mut lasting) = (self.ledger, Vec::new(), Vec::new());
        let has_room = self.by_root.len() <= MOST_REMEMBERED;
        self.by_root.retain(|id, harm| {
            harm.busy += harm.take_steps();
            harm.is_long |= harm.busy >= harm.threshold && harm.during.is_some();
            if let Some(with_present) = present.get_mut(id) {
                with_present.take_steps();
                (harm.peak, with_present.is_long) = (with_present.peak, with_present.is_long || harm.is_long);
                lasting.extend(with_present.in_words(ledger, false, tags));
                return true;
            }
            // While its transaction goes on, further waits may come, and many short ones add up.
            if let Some(hold_up) = harm.in_words(ledger, true, tags) {
                over.push(hold_up);
                *harm = Harm {
                    serial: now().max(harm.serial + 1),
                    is_long: true,
                    transaction: harm.transaction,
                    ..Harm::default()
                };
            }
            let (slot, number) = harm.transaction;
            has_room
                && id.is_unique()
                && ledger.session(slot).is_some_and(|(owner, session)| {
                    owner.pid == id.pid && session.transaction_number() == number
                })
        });
        [over, lasting]
    }

    fn entry(&mut self, id: RootId) -> &mut Harm {
        self.by_root.entry(id).or_insert_with(|| Harm { serial: now(), ..Harm::default() })
    }

    /// On the wall clock. `None` if there is nothing to count.
    fn times(&self, Course { record, .. }: &Course, during: &Range<u64>) -> Option<(i64, i64)> {
        let wall = |tick: u64| {
            record
                .started_at
                .saturating_add_unsigned(self.ledger.clock.micros(tick.saturating_sub(record.start_ticks)))
        };
        let start = during.start.max(self.since);
        (start < during.end).then(|| (wall(start), wall(during.end)))
    }
}
