//! The key under which an amount reaches history.

use super::key::{EventKey, Phase};
use super::measure::{Measure, Plan};
use super::statement::{Cause, Origin, Statement};

/// All that a wait is recorded under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HistoryKey {
    pub key: EventKey,
    pub statement: Statement,
    pub cause: Cause,
    /// Only time in the phase `execute` has one, and some measures.
    pub plan: Plan,
    /// A statement can wait for a lock while it is parsed, before it has an id. This is then a number for that one
    /// execution, and [`crate::Collector::take_later_ids`] tells which id it got. Otherwise it is 0.
    pub pending: u64,
}

impl HistoryKey {
    pub(crate) fn new(key: EventKey, statement: Statement, cause: Cause) -> Self {
        let in_row = statement.in_row(key.phase);
        let variant = if in_row.queryid == 0 { 0 } else { statement.variant };
        let statement = Statement { origin: statement.origin, variant, ..in_row };
        Self { key, statement, cause, plan: Plan::NONE, pending: 0 }
    }

    /// `plan` is the one that its handle has.
    pub(crate) fn with_plan(self, plan: Plan) -> Self {
        let has_plan = match self.key.phase {
            Phase::Untracked => Measure::of(self.key).is_some_and(|measure| measure.is_by_plan()),
            phase => phase == Phase::Execute,
        };
        Self { plan: if has_plan { plan } else { Plan::NONE }, ..self }
    }

    /// For amounts that belong to no statement, or to statements that there was no room to tell apart.
    pub fn remainder(key: EventKey) -> Self {
        Self::new(key, Statement::NONE, Cause::NONE).without_origin()
    }

    pub fn without_origin(self) -> Self {
        Self { statement: Statement { origin: Origin::FOLDED, ..self.statement }, ..self }
    }
}
