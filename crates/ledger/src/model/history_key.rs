//! The key under which an amount reaches history.

use super::key::EventKey;
use super::measure::Plan;
use super::statement::{Cause, Origin, Statement};

/// All that a wait is recorded under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HistoryKey {
    pub key: EventKey,
    pub statement: Statement,
    pub cause: Cause,
    /// The one that the statement's handle has. It is the amount's own only if [`EventKey::is_by_plan`].
    pub plan: Plan,
    /// A statement can wait for a lock while it is parsed, before it has an id. This is then a number for that one
    /// execution, and [`crate::Collector::take_later_ids`] tells which id it got. Otherwise it is 0.
    pub pending: u64,
}

impl HistoryKey {
    #[inline]
    pub(crate) fn new(key: EventKey, statement: Statement, cause: Cause) -> Self {
        let in_row = statement.in_row(key.phase);
        let variant = if in_row.queryid == 0 { 0 } else { statement.variant };
        let statement = Statement { origin: statement.origin, variant, ..in_row };
        Self { key, statement, cause, plan: Plan::NONE, pending: 0 }
    }

    pub(crate) fn with_plan(self, plan: Plan) -> Self {
        Self { plan, ..self }
    }

    /// For amounts that belong to no statement, or to statements that there was no room to tell apart.
    pub fn remainder(key: EventKey) -> Self {
        Self::new(key, Statement::NONE, Cause::NONE).without_origin()
    }

    pub fn without_origin(self) -> Self {
        Self { statement: Statement { origin: Origin::FOLDED, ..self.statement }, ..self }
    }
}
