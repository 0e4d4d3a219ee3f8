//! Lock waits, grouped by the transaction at their root.

use std::cmp::Reverse;
use std::io;
use std::ops::Range;

use foldhash::HashMap;
use waitaccum_history::{Event, LockWait, Outcome, Root, try_collect};

const MOST_PILE_UPS: usize = 100;
const MOST_BRANCHES: usize = 200;
const DEEPEST: usize = 6;

pub struct PileUp<'a> {
    /// As the last wait found it.
    pub root: &'a Root,
    pub is_over: bool,
    pub time: Range<i64>,
    pub micros: u64,
    pub waits: u64,
    /// The most sessions that waited at once.
    pub peak: u64,
    pub longest: &'a LockWait,
    /// Each comes after its parent, and heavier ones first.
    pub branches: Vec<Branch<'a>>,
}

/// Waits of one statement and application that were behind the same branch, or at depth 0 behind the root itself.
pub struct Branch<'a> {
    pub first: &'a LockWait,
    pub depth: usize,
    pub waits: u64,
    pub micros: u64,
    parent: Option<usize>,
}

/// The heaviest, first. `waits` are in the order of their starts.
pub fn pile_ups<'a>(waits: impl Iterator<Item = &'a LockWait>) -> io::Result<Vec<PileUp<'a>>> {
    let mut rooted = try_collect(waits.filter_map(|wait| Some((wait.root.as_ref()?, wait))))?;
    let transaction = |root: &Root| (root.pid, root.xact_start);
    rooted.sort_unstable_by_key(|(root, wait)| (transaction(root), wait.started_at, wait.pid));
    // A session that holds a lock outside any transaction starts another pile-up whenever the last has cleared.
    let mut cleared = i64::MIN;
    let groups = rooted.chunk_by(|(root, last), (other, next)| {
        cleared = cleared.max(last.times().1);
        let goes_on = transaction(root) == transaction(other)
            && (root.xact_start.is_some() || next.started_at <= cleared);
        cleared = if goes_on { cleared } else { i64::MIN };
        goes_on
    });
    let mut groups =
        try_collect(groups.map(|group| (group.iter().map(|(_, wait)| wait.micros).sum::<u64>(), group)))?;
    groups.sort_unstable_by_key(|&(micros, group)| (Reverse(micros), group[0].1.started_at));
    groups.truncate(MOST_PILE_UPS);
    groups.into_iter().map(|(micros, group)| PileUp::new(group, micros)).collect()
}

impl<'a> PileUp<'a> {
    fn new(group: &[(&'a Root, &'a LockWait)], micros: u64) -> io::Result<Self> {
        let (root, _) = group[group.len() - 1];
        let &(_, longest) = group.iter().max_by_key(|(_, wait)| wait.micros).unwrap_or(&group[0]);
        let waits = || group.iter().map(|&(_, wait)| wait);
        let mut steps = try_collect(waits().flat_map(|wait| [(wait.times().0, 1), (wait.times().1, -1)]))?;
        steps.sort_unstable();
        let waiting = steps.iter().scan(0_i64, |waiting, (_, step)| {
            *waiting += step;
            Some(*waiting)
        });
        Ok(Self {
            root,
            is_over: waits().all(|wait| wait.outcome != Outcome::Waiting),
            time: group[0].1.started_at..steps[steps.len() - 1].0,
            micros,
            waits: group.len() as u64,
            peak: waiting.fold(1, i64::max) as u64,
            longest,
            branches: in_order(&branches(waits())?, None),
        })
    }

    /// The one waiter that most of the others were behind.
    pub fn bottleneck(&self) -> Option<&'a LockWait> {
        let [first, rest @ ..] = &self.branches[..] else { return None };
        let behind: u64 = rest.iter().take_while(|branch| branch.depth > 0).map(|branch| branch.micros).sum();
        (first.waits == 1 && first.first.locktype == "relation" && behind * 2 >= self.micros)
            .then_some(first.first)
    }
}

fn branches<'a>(waits: impl Iterator<Item = &'a LockWait>) -> io::Result<Vec<Branch<'a>>> {
    let mut branches: Vec<Branch> = Vec::new();
    // Each process's last wait: its branch, and its end.
    let mut latest: HashMap<u32, (usize, i64)> = HashMap::default();
    for wait in waits {
        let ahead =
            wait.blocker_pid.and_then(|pid| latest.get(&pid)).filter(|&&(_, end)| end >= wait.started_at);
        let parent = ahead.map(|&(branch, _)| branch);
        let parent =
            parent.and_then(|at| if branches[at].depth < DEEPEST { Some(at) } else { branches[at].parent });
        let is_same = |branch: &Branch| {
            (branch.parent, branch.first.statement, &branch.first.application, branch.first.relation)
                == (parent, wait.statement, &wait.application, wait.relation)
        };
        let at = branches.iter().position(is_same).unwrap_or(branches.len());
        if at == MOST_BRANCHES {
            continue;
        }
        if at == branches.len() {
            let depth = parent.map_or(0, |parent| branches[parent].depth + 1);
            branches.push(Branch { first: wait, depth, waits: 0, micros: 0, parent });
        }
        branches[at].waits += 1;
        branches[at].micros += wait.micros;
        latest.try_reserve(1)?;
        latest.insert(wait.pid, (at, wait.times().1));
    }
    Ok(branches)
}

fn in_order<'a>(branches: &[Branch<'a>], parent: Option<usize>) -> Vec<Branch<'a>> {
    let children = branches.iter().enumerate().filter(|(_, branch)| branch.parent == parent);
    let mut trees: Vec<Vec<Branch>> = children
        .map(|(at, branch)| [Branch { ..*branch }].into_iter().chain(in_order(branches, Some(at))).collect())
        .collect();
    trees.sort_by_key(|tree| Reverse(tree.iter().map(|branch| branch.micros).sum::<u64>()));
    trees.into_iter().flatten().collect()
}
