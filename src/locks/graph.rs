//! Who blocks whom at one look. Each lock is examined once and each chain is followed once, however many wait behind them.

use std::rc::Rc;

use foldhash::HashMap;
use waitaccum_ledger::Ledger;

use super::record::{LockRecord, RootRecord};
use super::root::{self, Link};
use super::sighting::Sighting;
use crate::pg::lock_manager::Obstacle;
use crate::pg::lock_queue::LockQueue;
use crate::pg::proc::Proc;

/// With the transaction that the blocker had at that moment.
type Step = (Link, u32);

/// Where the chain leads from one waiting process.
#[derive(Clone, Copy)]
enum End {
    /// The last step, whose blocker waits for no lock.
    Root(Step),
    /// It is part of a deadlock. The next step to one that holds a lock.
    Deadlock(Step),
    /// It is on the chain that is being followed, at that position.
    Pending(usize),
    Unknown,
}

pub struct Graph {
    ledger: Ledger<'static>,
    queue: LockQueue,
    /// By the index of the process.
    obstacles: Vec<Option<(Obstacle, u32)>>,
    ends: Vec<Option<End>>,
    /// By the last waiter of a chain.
    by_waiter: Vec<Option<Option<Rc<Sighting>>>>,
    /// By the root, its lock and the modes: of this look, and of the one before.
    sightings: [HashMap<(Proc, LockRecord, u32), Rc<Sighting>>; 2],
}

impl Graph {
    pub fn new(ledger: Ledger<'static>) -> Self {
        let (obstacles, ends, by_waiter, sightings) = Default::default();
        Self { ledger, queue: LockQueue::new(), obstacles, ends, by_waiter, sightings }
    }

    pub fn begin_look(&mut self) {
        self.obstacles.clear();
        self.ends.clear();
        self.by_waiter.clear();
        self.sightings.swap(0, 1);
        self.sightings[0].clear();
    }

    /// The process that blocks `waiter` directly, and the root. `None` if the chain was changing, or a partition was busy.
    pub fn find(&mut self, waiter: Proc) -> Option<(Proc, Rc<Sighting>)> {
        let (Obstacle::Blocker(blocker), _) = self.obstacle(waiter) else { return None };
        let (End::Root((link, transaction)) | End::Deadlock((link, transaction))) = self.end(waiter) else {
            return None;
        };
        let known = entry(&mut self.by_waiter, link.waiter).clone();
        let sighting = known.unwrap_or_else(|| {
            // If the root has gone on to another transaction by now, that is a bystander.
            let is_same = |found: &Rc<Sighting>| {
                found.root.pid == 0
                    || found.root.held_since != 0
                    || [0, transaction].contains(&found.root.transaction)
            };
            let sighting = link.lock().map(|lock| self.sight(link, lock)).filter(is_same);
            entry(&mut self.by_waiter, link.waiter).insert(sighting).clone()
        });
        Some((blocker.proc.leader(), sighting?))
    }

    /// While nothing of the root changes, each look gives the same `Rc`.
    pub fn sight(&mut self, link: Link, lock: LockRecord) -> Rc<Sighting> {
        let ([present, earlier], key) = (&mut self.sightings, (link.root(), lock, link.blocker.modes));
        let describe = || {
            let mut root = RootRecord::UNKNOWN;
            root::describe(&self.ledger, link, &mut root);
            match earlier.get(&key) {
                Some(known) if known.root == root && known.details.taker != 0 => known.clone(),
                known => {
                    let sighting = Sighting {
                        root,
                        details: root::details(&self.ledger, link, lock, &root),
                        has_details: true,
                    };
                    known.filter(|known| ***known == sighting).cloned().unwrap_or_else(|| Rc::new(sighting))
                }
            }
        };
        present.entry(key).or_insert_with(describe).clone()
    }

    fn obstacle(&mut self, waiter: Proc) -> (Obstacle, u32) {
        let Self { ledger, queue, obstacles, .. } = self;
        if entry(obstacles, waiter).is_none() {
            let since = |holder, tag: &_| root::holding_since(ledger, holder, Some(tag));
            queue.examine(waiter, since, |waiter, obstacle, transaction| {
                _ = entry(obstacles, waiter).get_or_insert((obstacle, transaction))
            });
        }
        *entry(obstacles, waiter)
            .get_or_insert((if waiter.is_queued() { Obstacle::Unknown } else { Obstacle::None }, 0))
    }

    fn end(&mut self, waiter: Proc) -> End {
        let (mut steps, mut next) = (Vec::<Step>::new(), Some(waiter));
        let end = loop {
            // A chain ends at one that was only ahead in the queue if that has just left, and it may have been canceled.
            let holder = steps.last().filter(|(link, _)| link.blocker.modes != 0);
            let last = holder.map_or(End::Unknown, |&step| End::Root(step));
            let Some(waiter) = next else { break last };
            match *entry(&mut self.ends, waiter) {
                Some(End::Pending(position)) => {
                    let cycle = steps.split_off(position);
                    for (start, &own) in cycle.iter().enumerate() {
                        let held =
                            cycle[start..].iter().chain(&cycle).find(|(link, _)| !link.is_only_ahead());
                        *entry(&mut self.ends, own.0.waiter) =
                            Some(End::Deadlock(held.copied().unwrap_or(own)));
                    }
                    continue;
                }
                // For those who wait behind a deadlock, the root is the first side that holds a lock in their way.
                Some(End::Deadlock(step)) => {
                    break End::Root(
                        steps.last().copied().filter(|(link, _)| !link.is_only_ahead()).unwrap_or(step),
                    );
                }
                Some(known) => break known,
                None => {}
            }
            match self.obstacle(waiter) {
                (Obstacle::Blocker(blocker), transaction) => {
                    *entry(&mut self.ends, waiter) = Some(End::Pending(steps.len()));
                    steps.push((Link { waiter, blocker }, transaction));
                    next = blocker.proc.queued_member();
                }
                (Obstacle::None, _) => break last,
                (Obstacle::Unknown, _) => break End::Unknown,
            }
        };
        steps.iter().for_each(|(link, _)| *entry(&mut self.ends, link.waiter) = Some(end));
        entry(&mut self.ends, waiter).unwrap_or(End::Unknown)
    }
}

fn entry<T>(by_process: &mut Vec<Option<T>>, proc: Proc) -> &mut Option<T> {
    if by_process.len() <= proc.index() {
        by_process.resize_with(proc.index() + 1, || None);
    }
    &mut by_process[proc.index()]
}
