//! Fits a period's rows into a budget of bytes by *folding*: adding light rows together, so that totals do not change.
//!
//! The lightest rows are folded first, in two steps. First a row loses its origin (application and tag), and is added
//! to the other rows of its statement. Then it loses its statement too, and is added to the *remainder* of its wait
//! event. A quarter of the budget is reserved for origins, so that the heaviest rows keep theirs even among very many
//! statements.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::io;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use waitaccum_ledger::{Amount, NamedKey};

use crate::format::v2::{NamedCause, NamedOrigin};
use crate::model::row::{Row, Subject};
use crate::support::memory::{try_collect, try_push};

/// Unless the budget is 0, this many of the heaviest rows keep their statements and origins, even beyond the budget.
const MIN_ROWS: usize = 32;

/// The bytes that each item would add to the file. A definition that the file already has costs 0.
pub trait Costs {
    fn of_row(&self, row: &Row) -> u64;
    fn of_subject(&self, subject: &Subject) -> u64;
    fn of_origin(&self, origin: &NamedOrigin) -> u64;
    fn of_cause(&self, cause: &NamedCause) -> u64;
}

/// The rows that differ only in their origins.
struct Group<'a> {
    sum: Row<'a>,
    heaviest: Row<'a>,
    rows: usize,
    is_kept: bool,
}

/// The definitions whose size has been counted, so that rows that share one count it once.
struct Charged<T>(HashSet<T>);

impl<T: Eq + Hash> Charged<T> {
    fn charge_once(&mut self, item: Option<T>, cost: impl FnOnce(&T) -> u64) -> io::Result<u64> {
        self.0.try_reserve(1)?;
        Ok(item.map(|item| (cost(&item), item)).map_or(0, |(cost, item)| match cost {
            0 => 0,
            _ => cost * u64::from(self.0.insert(item)),
        }))
    }
}

pub fn fold<'a>(rows: &[Row<'a>], budget: u64, costs: &impl Costs) -> io::Result<Vec<Row<'a>>> {
    let (mut kept, mut remainders) = (Vec::new(), BTreeMap::<(&NamedKey, bool), Amount>::new());
    let mut add_to_remainder =
        |row: &Row<'a>| *remainders.entry((row.key, row.subject.is_resumed)).or_default() += row.amount;
    match budget {
        0 => rows.iter().for_each(add_to_remainder),
        _ if cost_of_all(rows, costs)? <= budget => return try_collect(rows.iter().copied()),
        _ => {
            let (mut groups, mut ranked) = group(rows)?;
            ranked.sort_unstable_by_key(|&(_, row)| Reverse(row.weight()));
            let for_origins = choose_origins(&mut groups, &ranked, budget / 4, costs, |_, _| Ok(()))?;
            let spent = choose_statements(&mut groups, budget.saturating_sub(for_origins), costs)?;
            choose_origins(&mut groups, &ranked, budget.saturating_sub(spent), costs, |group, row| {
                group.sum.amount = group.sum.amount.saturating_sub(row.amount);
                try_push(&mut kept, *row)
            })?;
            for group in groups.iter().filter(|group| !group.sum.amount.is_zero()) {
                if group.is_kept { try_push(&mut kept, group.sum)? } else { add_to_remainder(&group.sum) }
            }
        }
    }
    for ((key, is_resumed), amount) in remainders {
        let subject = Subject { is_resumed, ..Subject::default() };
        try_push(&mut kept, Row { subject, key, origin: None, cause: None, amount })?;
    }
    Ok(kept)
}

fn cost_of_all(rows: &[Row], costs: &impl Costs) -> io::Result<u64> {
    let (mut subjects, mut origins, mut causes) =
        (Charged(HashSet::new()), Charged(HashSet::new()), Charged(HashSet::new()));
    rows.iter().try_fold(0, |sum, row| {
        Ok(sum
            + costs.of_row(row)
            + subjects.charge_once(Some(row.subject), |subject| costs.of_subject(subject))?
            + origins.charge_once(row.origin, |origin| costs.of_origin(origin))?
            + causes.charge_once(row.cause, |cause| costs.of_cause(cause))?)
    })
}

/// Returns the groups, and each row with the index of its group.
#[allow(clippy::type_complexity, reason = "two lists")]
fn group<'a, 'b>(rows: &'b [Row<'a>]) -> io::Result<(Vec<Group<'a>>, Vec<(usize, &'b Row<'a>)>)> {
    let (mut groups, mut members, mut indexes) = (Vec::new(), Vec::new(), HashMap::new());
    for row in rows {
        indexes.try_reserve(1)?;
        let index = *indexes.entry((row.subject, row.key, row.cause)).or_insert(groups.len());
        if index == groups.len() {
            let sum = Row { origin: None, amount: Amount::default(), ..*row };
            try_push(&mut groups, Group { sum, heaviest: *row, rows: 0, is_kept: true })?;
        }
        let group = &mut groups[index];
        group.sum.amount += row.amount;
        group.rows += 1;
        group.heaviest = std::cmp::max_by_key(group.heaviest, *row, Row::weight);
        try_push(&mut members, (index, row))?;
    }
    Ok((groups, members))
}

/// Sets `is_kept` for the heaviest groups that fit in `budget`. Returns their size in bytes.
fn choose_statements(groups: &mut [Group], budget: u64, costs: &impl Costs) -> io::Result<u64> {
    let mut ranked = try_collect(groups.iter_mut())?;
    ranked.sort_unstable_by_key(|group| Reverse((group.sum.weight(), group.sum.subject)));
    let (mut subjects, mut causes, mut spent) = (Charged(HashSet::new()), Charged(HashSet::new()), 0);
    for (rank, group) in ranked.into_iter().enumerate() {
        group.is_kept = rank < MIN_ROWS || spent < budget;
        if group.is_kept {
            spent += costs.of_row(&group.heaviest)
                + subjects.charge_once(Some(group.sum.subject), |subject| costs.of_subject(subject))?
                + causes.charge_once(group.sum.cause, |cause| costs.of_cause(cause))?;
        }
    }
    Ok(spent)
}

/// Calls `keep` with the heaviest rows whose origins fit in `budget`, and returns their size in bytes. If a group has
/// only one row, `choose_statements` counts that row, so only its origin is counted here.
fn choose_origins<'a>(
    groups: &mut [Group<'a>],
    ranked: &[(usize, &Row<'a>)],
    budget: u64,
    costs: &impl Costs,
    mut keep: impl FnMut(&mut Group<'a>, &Row<'a>) -> io::Result<()>,
) -> io::Result<u64> {
    let (mut origins, mut spent) = (Charged(HashSet::new()), 0);
    for (rank, &(index, row)) in ranked.iter().enumerate() {
        let (group, Some(origin)) = (&mut groups[index], row.origin) else { continue };
        let is_free = group.rows == 1 && (costs.of_origin(origin) == 0 || origins.0.contains(origin));
        if group.is_kept && (is_free || rank < MIN_ROWS || spent < budget) {
            spent += origins.charge_once(Some(origin), |origin| costs.of_origin(origin))?;
            spent += if group.rows == 1 { 0 } else { costs.of_row(row) };
            keep(group, row)?;
        }
    }
    Ok(spent)
}
