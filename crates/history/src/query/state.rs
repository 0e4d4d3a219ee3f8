//! The server's state in some periods, for `pg_waitaccum_metrics()` and for the report.

use std::cmp::Reverse;
use std::io;
use std::rc::Rc;

use foldhash::HashMap;
use waitaccum_ledger::Amount;

use super::values::Values;
use crate::model::dimension::{Dimension, Value};
use crate::model::key::{Column, Columns};
use crate::model::metric::{HolderKind, Metric, age_and_pid, time_and_pid};
use crate::periods::segment::Period;
use crate::support::memory::{try_add, try_collect};

/// `None` stands for those that were too many to keep apart.
pub type MetricSubject = Option<Rc<str>>;

/// By metric, subject and database.
#[derive(Clone, Default)]
pub struct ServerState(HashMap<(Metric, MetricSubject, u32), Amount>);

/// Something that has been the oldest to hold back the xmin horizon.
#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub kind: HolderKind,
    /// That of the application, the slot or the standby.
    pub name: Rc<str>,
    /// 0 unless it is a session.
    pub pid: u32,
    /// 0 if it holds back all databases.
    pub dbid: u32,
    /// The greatest, in transactions.
    pub age: u64,
    /// When a session's transaction began, or when any other holder's xmin was the present.
    pub since: Option<i64>,
}

impl Holder {
    /// Such as `session bi-notebook (pid 4711)`.
    pub fn subject(&self) -> String {
        let (name, pid) = (&self.name, self.pid);
        match self.kind {
            HolderKind::Session if name.is_empty() => format!("session (pid {pid})"),
            HolderKind::Session => format!("session {name} (pid {pid})"),
            HolderKind::Prepared => "prepared transaction".into(),
            HolderKind::Slot | HolderKind::CatalogSlot => format!("slot {name}"),
            HolderKind::Standby => format!("standby {name}").trim_end().into(),
        }
    }
}

impl ServerState {
    /// It pays no regard to the reader's privileges.
    pub fn add(&mut self, values: Values, period: &Period) -> io::Result<()> {
        let metric_of = |key| values.segment.activity(key).metric;
        for part in &period.parts {
            let (summary, mut left_out) =
                (part.best_for(Columns::of(&[Column::Application])), HashMap::<Metric, Amount>::default());
            if !summary.is_some_and(|summary| summary.is_complete && !summary.kind.is_pair()) {
                let mut totals = part.totals().filter_map(|row| Some((metric_of(row.key)?, row.amount)));
                totals.try_for_each(|(metric, amount)| try_add(&mut left_out, metric, amount))?;
            }
            for (key, amount) in summary.into_iter().flat_map(|summary| summary.amounts()) {
                let Some(metric) = metric_of(key) else { continue };
                let subject = match values.of(Dimension::Application, key) {
                    Some(Value::Name(name)) => Some(name),
                    _ => None,
                };
                try_add(&mut self.0, (metric, subject, values.segment.subject(key).statement.dbid), amount)?;
                // A greatest value has been left out unless some subject reaches it.
                if let Some(rest) =
                    left_out.get_mut(&metric).filter(|rest| !rest.is_greatest() || amount.time >= rest.time)
                {
                    *rest = rest.saturating_sub(amount);
                }
            }
            let mut left_out = left_out.into_iter().filter(|(_, rest)| rest.calls != 0);
            left_out.try_for_each(|(metric, rest)| try_add(&mut self.0, (metric, None, 0), rest))?;
        }
        Ok(())
    }

    pub fn absorb(&mut self, other: &Self) -> io::Result<()> {
        other.0.iter().try_for_each(|(key, &amount)| try_add(&mut self.0, key.clone(), amount))
    }

    /// Leaves each metric its `most` greatest subjects, and adds up the others.
    pub fn keep_greatest(&mut self, most: usize) -> io::Result<()> {
        let mut all = try_collect(std::mem::take(&mut self.0))?;
        all.sort_unstable_by_key(|((metric, ..), amount)| (*metric, Reverse(amount.time)));
        for subjects in all.chunk_by(|((one, ..), _), ((other, ..), _)| one == other) {
            for (rank, (key, amount)) in subjects.iter().enumerate() {
                try_add(&mut self.0, if rank < most { key.clone() } else { (key.0, None, 0) }, *amount)?;
            }
        }
        Ok(())
    }

    /// In no order. For a holder's age, see [`Self::holders`].
    pub fn by_subject(&self, metric: Metric) -> impl Iterator<Item = (&MetricSubject, u64)> {
        let rows = self.0.iter().filter(move |((its, ..), _)| *its == metric);
        rows.map(|((_, subject, _), amount)| (subject, amount.time))
    }

    pub fn of(&self, metric: Metric, subject: &MetricSubject) -> u64 {
        self.0.get(&(metric, subject.clone(), 0)).map_or(0, |amount| amount.time)
    }

    /// Over all subjects. `None` if it was not recorded.
    pub fn total(&self, metric: Metric) -> Option<u64> {
        let amounts = self.0.iter().filter(|((its, ..), _)| *its == metric).map(|(_, &amount)| amount);
        let sum = amounts.reduce(|mut sum, amount| {
            sum += amount;
            sum
        });
        sum.map(|sum| sum.time)
    }

    /// The average number of connections that a value of [`Metric::Connections`], or of an idle state, makes.
    pub fn average(&self, value: u64) -> f64 {
        value as f64 / self.total(Metric::Observed).unwrap_or(0).max(1) as f64
    }

    /// The oldest first.
    pub fn holders(&self) -> Vec<Holder> {
        let holders = self.0.iter().filter_map(|((metric, subject, dbid), &amount)| {
            let (&Metric::XminAge(kind), Some(name)) = (metric, subject) else { return None };
            let (age, pid) = age_and_pid(amount);
            let since = self.0.get(&(Metric::XminSince(kind), subject.clone(), *dbid)).copied();
            let since = since.map(time_and_pid).filter(|&(_, its)| its == pid).map(|(time, _)| time);
            Some(Holder { kind, name: name.clone(), pid, dbid: *dbid, age, since })
        });
        let mut holders = Vec::from_iter(holders);
        holders.sort_unstable_by_key(|holder| (Reverse(holder.age), holder.kind, holder.pid));
        holders
    }
}
