//! Which groups matter most, so that one order decides what all summaries of a period keep.
//!
//! A group's *share* is mostly its part of the period's active time. Its *priority* is [`PROMISED`] or more if history
//! promises to keep it:
//!
//! | Group | Priority |
//! | --- | --- |
//! | A query, a tag | Its share |
//! | An application | At least `PROMISED`, for the heaviest thousand |
//! | A cause of lock waits | Ten times its share |
//! | The n-th heaviest query of an application or a tag with a share of 1% to 10% | `PROMISED` × 10 ÷ n |
//!
//! Above 10%, that last figure grows with the share. Below 1%, it falls with the share's square, and below 0.1% with the share.
//!
//! A slot or a standby has no active time. So the greatest age of the horizon, and the greatest lag, have a small share too.
//!
//! The ten heaviest queries of a merged period are not among the first ten in each of its parts. So pairs have a margin,
//! down to the priority [`MARGIN`]. Below that their priority falls steeply, and spare room goes to light queries and
//! tags, which may turn out to be heavy later.

use std::io;

use foldhash::{HashMap, HashSet};
use waitaccum_ledger::{Amount, Measure, Phase};

use super::grouping::{GroupId, Grouping};
use super::kind::Kind;
use super::packing::row_bytes;
use super::table::Table;
use crate::model::items::Items;
use crate::model::key::{Column, Key};
use crate::model::row::Activity;
use crate::support::memory::{try_collect, try_collect_set, try_push};

const PROMISED: f64 = 0.0005;
pub const MARGIN: f64 = PROMISED / 8.0;
/// What reached the worker without names may belong to any group, so readers need it.
pub const UNNAMED: f64 = f64::INFINITY;
/// The share of a metric's greatest value, if that is notable. Fewer than a thousand applications can have a greater one.
const PEAK_SHARE: f64 = 0.002;
const PROMISED_APPLICATIONS: usize = 1000;
/// Beyond this many, a group is ranked only if one of its rows has more than the average share.
const MANY_GROUPS: usize = 100_000;

pub struct Group {
    pub id: GroupId,
    pub priority: f64,
    pub rows: usize,
    /// About what its rows take in a file, with the definitions of its statements and plans other than those in `key`.
    pub bytes: u64,
    /// One of its rows.
    pub key: Key,
    share: f64,
}

pub struct Ranking {
    pub grouping: Grouping,
    /// By activity, what one call and one microsecond add to a share.
    weights: Vec<[f64; 2]>,
    statement_count: usize,
    plan_count: usize,
}

impl Ranking {
    pub fn new(items: &Items, totals: &Table) -> io::Result<Self> {
        // Idle time is far greater than active time and says less, so it is measured apart, and counts for less.
        const WEIGHTS: [f64; 4] = [1.0, 1.0 / 8.0, 1.0 / 64.0, 0.0];
        const WEIGHT_OF_CALLS: f64 = 1.0 / 64.0;
        let activities =
            try_collect([None].into_iter().chain(items.all(Column::Activity).map(Activity::decode)))?;
        let class =
            |activity: &Option<Activity>| match activity.as_ref().map_or(Phase::Untracked, |it| it.key.phase)
            {
                Phase::Plan | Phase::Execute | Phase::Commit => 0,
                Phase::IdleInTransaction => 1,
                Phase::Idle | Phase::Background => 2,
                Phase::Untracked => 3,
            };
        let mut sums = [Amount::default(); WEIGHTS.len()];
        totals
            .iter()
            .for_each(|(key, amount)| sums[class(&activities[key[Column::Activity] as usize])] += amount);
        let per_micro = |class: usize| WEIGHTS[class] / sums[class].time.max(1) as f64;
        // Without timing, calls are all that there is.
        let per_call = if sums[0].time == 0 { 1.0 } else { WEIGHT_OF_CALLS }
            / sums[..3].iter().map(|sum| sum.calls).sum::<u64>().max(1) as f64;
        let weights = |activity: &Option<Activity>| match class(activity) {
            // A long execution has all its measures in the period in which it ends, however little of its time that has.
            3 if activity.as_ref().is_some_and(|it| it.measure == Some(Measure::Longest)) => {
                [0.0, per_micro(0) / 4.0]
            }
            3 => [0.0; 2],
            class => [per_call, per_micro(class)],
        };
        let mut weights = try_collect(activities.iter().map(weights))?;
        for (key, amount) in totals.iter() {
            let activity = key[Column::Activity] as usize;
            if let Some(notable) = activities[activity].as_ref().and_then(|it| it.metric?.notable_peak()) {
                // Each database has its own total.
                let ([_, weight], its) =
                    (&mut weights[activity], PEAK_SHARE / amount.time.max(notable) as f64);
                *weight = if *weight == 0.0 { its } else { weight.min(its) };
            }
        }
        Ok(Self {
            grouping: Grouping::new(items)?,
            weights,
            statement_count: items.count(Column::Statement) as usize,
            plan_count: items.count(Column::Plan) as usize,
        })
    }

    /// The groups of `rows`, which are of one kind, in no order. `tables` has one table for each of [`Kind::COARSE`].
    pub fn groups(
        &self,
        kind: Kind,
        rows: impl Iterator<Item = (Key, Amount)>,
        tables: &[Table],
    ) -> io::Result<Vec<Group>> {
        let mut groups = self.sum(rows, |key| self.grouping.group(kind, key))?;
        groups.sort_unstable_by(|one, other| other.share.total_cmp(&one.share).then(one.id.cmp(&other.id)));
        let parent_kind = match kind {
            Kind::QueriesOfApplications => Kind::Applications,
            Kind::QueriesOfTags => Kind::Tags,
            _ => Kind::Totals,
        };
        let parent_of = |key| self.grouping.group(parent_kind, key);
        // Each with its share, and how many of its queries have been ranked.
        let mut parents: HashMap<GroupId, (f64, f64)> = HashMap::default();
        for parent in self.sum(tables[parent_kind as usize].iter(), parent_of)? {
            parents.try_reserve(1)?;
            parents.insert(parent.id, (parent.share, 0.0));
        }
        let falling = |priority: f64| priority * (priority / MARGIN).min(1.0).powi(2);
        for (rank, group) in groups.iter_mut().enumerate() {
            let is_named = kind.group().iter().any(|dimension| group.key.known().has(dimension.column()));
            group.priority = match kind {
                _ if !is_named => UNNAMED,
                Kind::Applications if rank < PROMISED_APPLICATIONS => group.share.max(PROMISED),
                Kind::Causes => 10.0 * group.share,
                Kind::WaitersOfCauses => falling(2.0 * group.share),
                Kind::Statements => group.share / 2.0,
                Kind::ApplicationsOfTags => falling(group.share / 12.0),
                Kind::QueriesOfApplications | Kind::QueriesOfTags => {
                    parents.get_mut(&parent_of(group.key)).map_or(0.0, |(share, ranked)| {
                        *ranked += 1.0;
                        let percent = 100.0 * *share;
                        falling((percent * percent).min(1.0).max(percent / 10.0) * PROMISED * 10.0 / *ranked)
                    })
                }
                _ => group.share,
            };
        }
        Ok(groups)
    }

    /// The numbers of the heaviest owners: `least` of them, and more while `has_room` accepts the next.
    pub fn heaviest_owners(
        &self,
        totals: &Table,
        least: usize,
        mut has_room: impl FnMut(&Group) -> bool,
    ) -> io::Result<HashSet<u32>> {
        let mut owners = self.sum(totals.iter(), |key| key[Column::Owner].into())?;
        owners.sort_unstable_by(|one, other| other.share.total_cmp(&one.share).then(one.id.cmp(&other.id)));
        let heaviest = owners.iter().enumerate().take_while(|&(rank, owner)| has_room(owner) || rank < least);
        try_collect_set(heaviest.map(|(_, owner)| owner.key[Column::Owner]))
    }

    fn sum(
        &self,
        mut rows: impl Iterator<Item = (Key, Amount)>,
        group_of: impl Fn(Key) -> GroupId,
    ) -> io::Result<Vec<Group>> {
        // The columns of a group's first row differ from those of the row before.
        const FIRST_ROW_BYTES: u64 = 3;
        // With its copy. A statement that is nested in many others has one for each.
        const DEFINITION_BYTES: u64 = 48;
        let mut is_defined = try_collect((0..=self.statement_count).map(|statement| statement == 0))?;
        // With its copy, and the steps to its rows and back.
        const PLAN_BYTES: u64 = 26;
        let mut is_plan_defined = try_collect((0..=self.plan_count).map(|plan| plan == 0))?;
        let (mut groups, mut indexes) = (Vec::new(), HashMap::<GroupId, u32>::default());
        // Stored rows are sorted, so most are in the group of the row before.
        let mut latest: Option<(Key, u32)> = None;
        rows.try_for_each(|(key, amount)| {
            let [per_call, per_micro] = self.weights[key[Column::Activity] as usize];
            let share = amount.calls as f64 * per_call + amount.time as f64 * per_micro;
            if !latest.is_some_and(|(latest, _)| latest.differs_only_in_activity(key)) {
                let id = group_of(key);
                let index = match indexes.get(&id) {
                    Some(&index) => index,
                    None if groups.len() >= MANY_GROUPS && share * (MANY_GROUPS as f64) < 1.0 => {
                        return Ok(());
                    }
                    None => {
                        indexes.try_reserve(1)?;
                        try_push(
                            &mut groups,
                            Group { id, priority: 0.0, rows: 0, bytes: FIRST_ROW_BYTES, key, share: 0.0 },
                        )?;
                        *indexes.entry(id).or_insert(groups.len() as u32 - 1)
                    }
                };
                latest = Some((key, index));
            }
            let Some((_, index)) = latest else { return Ok(()) };
            let (group, statement) = (&mut groups[index as usize], key[Column::Statement]);
            let is_new = !std::mem::replace(&mut is_defined[statement as usize], true);
            group.bytes += DEFINITION_BYTES * u64::from(is_new && statement != group.key[Column::Statement]);
            let is_new = !std::mem::replace(&mut is_plan_defined[key[Column::Plan] as usize], true);
            group.bytes += PLAN_BYTES * u64::from(is_new && key[Column::Plan] != group.key[Column::Plan]);
            group.share += share;
            (group.rows, group.bytes) = (group.rows + 1, group.bytes + row_bytes(amount));
            io::Result::Ok(())
        })?;
        Ok(groups)
    }
}
