//! The parts of lock waits, grouped by the transaction at their root.

use std::cmp::Reverse;
use std::io;
use std::ops::Range;

use foldhash::HashMap;
use waitaccum_history::{LockWait, Outcome, Part, Relation, Root, TextKey, try_add, try_collect};

const MOST_PILE_UPS: usize = 100;
const MOST_BRANCHES: usize = 200;
const DEEPEST: usize = 6;
/// A root for less than this may have been given time that was another's.
const BRIEF_MICROS: u64 = 100_000;

/// A wait, for as long as it had one root.
#[derive(Clone, Copy)]
pub struct Waiting<'a> {
    pub wait: &'a LockWait,
    pub part: &'a Part,
}

impl Waiting<'_> {
    pub fn times(self) -> (i64, i64) {
        self.wait.times_of(self.part)
    }

    fn is_going_on(self) -> bool {
        self.wait.outcome == Outcome::Waiting
            && self.wait.parts.last().is_some_and(|last| std::ptr::eq(last, self.part))
    }
}

pub struct PileUp<'a> {
    pub root: &'a Root,
    pub is_over: bool,
    pub time: Range<i64>,
    pub micros: u64,
    pub waits: u64,
    /// The most sessions that waited at once.
    pub peak: u64,
    /// The longest of those that waited for the table, or other object, that most of the time was waited for.
    pub typical: Waiting<'a>,
    /// Whether others waited for another table or object, and for another row of that table.
    pub has_other_objects: bool,
    pub has_other_rows: bool,
    pub has_replay: bool,
    pub replay_micros: u64,
    /// By the kind of lock and the table.
    pub micros_by_lock: HashMap<(&'a str, Option<Relation>), u64>,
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

/// Only the startup process waits with neither a database nor a role.
pub fn is_replay(wait: &LockWait) -> bool {
    (wait.dbid, wait.login_userid) == (0, 0)
}

/// The heaviest, first.
pub fn pile_ups(parts: Vec<Waiting>) -> io::Result<Vec<PileUp>> {
    let mut rooted = try_collect(parts.into_iter().filter_map(|it| Some((it.part.root.as_ref()?, it))))?;
    // By the start of the whole wait, so that each comes after the one that it has queued behind.
    rooted.sort_unstable_by_key(|(root, it)| (root.id(), it.wait.started_at, it.wait.pid));
    // A process that is known only by its pid starts another pile-up whenever the last has cleared.
    let mut cleared = i64::MIN;
    let groups = rooted.chunk_by(|(root, last), (other, next)| {
        cleared = cleared.max(last.times().1);
        let goes_on = root.id() == other.id() && (root.id().is_unique() || next.times().0 <= cleared);
        cleared = if goes_on { cleared } else { i64::MIN };
        goes_on
    });
    let groups = groups.map(|group| (group.iter().map(|(_, it)| it.part.micros).sum::<u64>(), group));
    // The last root of a long wait may have had its turn for only a moment.
    let is_long = |(_, group): &(u64, &[(&Root, Waiting)])| {
        group.iter().any(|(_, it)| it.is_going_on() || it.part.micros >= BRIEF_MICROS.min(it.wait.micros / 2))
    };
    let mut groups = try_collect(groups.filter(is_long))?;
    groups.sort_unstable_by_key(|&(micros, group)| (Reverse(micros), group[0].1.wait.started_at));
    groups.truncate(MOST_PILE_UPS);
    groups.into_iter().map(|(micros, group)| PileUp::new(group, micros)).collect()
}

impl<'a> PileUp<'a> {
    fn new(group: &[(&'a Root, Waiting<'a>)], micros: u64) -> io::Result<Self> {
        let parts = || group.iter().map(|&(_, it)| it);
        let rank = |(root, it): &&(&Root, Waiting)| {
            (it.is_going_on(), root.lock_statement.is_some(), it.part.micros)
        };
        let &(root, _) = group.iter().max_by_key(rank).unwrap_or(&group[0]);
        let object = |it: Waiting| (it.wait.lock.relation, it.wait.lock.object, it.wait.lock.advisory_key);
        let mut by_object = HashMap::default();
        parts().try_for_each(|it| try_add(&mut by_object, object(it), it.part.micros))?;
        let mut micros_by_lock = HashMap::default();
        let lock = |it: Waiting<'a>| (it.wait.lock.kind.as_str(), it.wait.lock.relation);
        parts().try_for_each(|it| try_add(&mut micros_by_lock, lock(it), it.part.micros))?;
        let mut steps = try_collect(parts().flat_map(|it| [(it.times().0, 1), (it.times().1, -1)]))?;
        steps.sort_unstable();
        let waiting = steps.iter().scan(0_i64, |waiting, (_, step)| {
            *waiting += step;
            Some(*waiting)
        });
        let typical =
            parts().max_by_key(|&it| (by_object[&object(it)], it.part.micros)).unwrap_or(group[0].1);
        Ok(Self {
            root,
            is_over: !parts().any(Waiting::is_going_on),
            time: steps[0].0..steps[steps.len() - 1].0,
            micros,
            waits: group.len() as u64,
            peak: waiting.fold(1, i64::max) as u64,
            typical,
            has_other_objects: by_object.len() > 1,
            has_other_rows: parts()
                .any(|it| object(it) == object(typical) && it.wait.lock.row != typical.wait.lock.row),
            replay_micros: parts().filter(|it| is_replay(it.wait)).map(|it| it.part.micros).sum(),
            micros_by_lock,
            has_replay: parts().any(|it| is_replay(it.wait)),
            branches: in_order(&branches(parts())?, None),
        })
    }

    pub fn is_mostly_replay(&self) -> bool {
        2 * self.replay_micros > self.micros
    }

    /// Those of the waiters' statements.
    pub fn text_keys(&self) -> impl Iterator<Item = TextKey> {
        self.branches.iter().map(|branch| branch.first.text_key())
    }

    /// The one waiter that most of the others were behind.
    pub fn bottleneck(&self) -> Option<&'a LockWait> {
        let [first, rest @ ..] = &self.branches[..] else { return None };
        let behind: u64 = rest.iter().take_while(|branch| branch.depth > 0).map(|branch| branch.micros).sum();
        (first.waits == 1 && first.first.lock.kind == "relation" && behind * 2 >= self.micros)
            .then_some(first.first)
    }
}

fn branches<'a>(parts: impl Iterator<Item = Waiting<'a>>) -> io::Result<Vec<Branch<'a>>> {
    let mut branches: Vec<Branch> = Vec::new();
    // Each process's last wait: its branch, and its end.
    let mut latest: HashMap<u32, (usize, i64)> = HashMap::default();
    for it @ Waiting { wait, part } in parts {
        let ahead =
            part.blocker_pid.and_then(|pid| latest.get(&pid)).filter(|&&(_, end)| end >= it.times().0);
        let parent = ahead.map(|&(branch, _)| branch);
        let parent =
            parent.and_then(|at| if branches[at].depth < DEEPEST { Some(at) } else { branches[at].parent });
        let place = |wait: &LockWait| (wait.statement, wait.variant, wait.is_in_commit, wait.lock.relation);
        let is_same = |branch: &Branch| {
            (branch.parent, place(branch.first), &branch.first.application)
                == (parent, place(wait), &wait.application)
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
        branches[at].micros += part.micros;
        latest.try_reserve(1)?;
        latest.insert(wait.pid, (at, it.times().1));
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
