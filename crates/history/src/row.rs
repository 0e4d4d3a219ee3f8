//! What a period is made of.

use waitaccum_ledger::{Amount, NamedKey, Phase, Statement};

use crate::format2::{self, NamedCause, NamedOrigin};

/// A statement, with what stands in for an id that it lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Subject {
    /// Has no origin.
    pub statement: Statement,
    /// The hash of its text, or 0.
    pub text: u64,
    /// A number under which its id may have been noted later, or 0.
    pub pending: u64,
    /// Its calls are further sleeps of lock waits that have been counted.
    pub is_resumed: bool,
}

impl From<Subject> for format2::Subject {
    fn from(Subject { statement, text, pending, is_resumed }: Subject) -> Self {
        Self { statement: statement.into(), text, pending, is_resumed }
    }
}

impl From<format2::Subject> for Subject {
    fn from(format2::Subject { statement, text, pending, is_resumed }: format2::Subject) -> Self {
        Self { statement: statement.into(), text, pending, is_resumed }
    }
}

/// What one key grew by. A period may be given several for the same key.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    pub subject: Subject,
    pub key: &'a NamedKey,
    /// `None` for those that were not told apart.
    pub origin: Option<&'a NamedOrigin>,
    pub cause: Option<&'a NamedCause>,
    pub amount: Amount,
}

impl<'a> Row<'a> {
    /// One with no application and no tag.
    pub fn plain(statement: Statement, key: &'a NamedKey, amount: Amount) -> Self {
        static NONE: NamedOrigin = NamedOrigin::NONE;
        let subject = Subject { statement, ..Subject::default() };
        Self { subject, key, origin: Some(&NONE), cause: None, amount }
    }

    /// Whether it is the sum of statements that were not told apart. Version 1 marked those only by having none.
    pub fn is_remainder(&self) -> bool {
        self.subject.statement == Statement::NONE && (self.origin.is_none() || self.key.phase.is_active())
    }

    /// Whether its calls are executions.
    pub fn counts_executions(&self) -> bool {
        self.key.phase == Phase::Execute && self.key.event.kind == "None"
    }

    /// The ids of the texts that it needs.
    pub fn text_ids(&self) -> impl Iterator<Item = u64> + use<> {
        let Subject { statement, text, .. } = self.subject;
        let blocker = self.cause.and_then(|cause| cause.blocker.as_ref());
        [
            statement.queryid,
            statement.top_queryid,
            text,
            blocker.map_or(0, |blocker| blocker.statement.number()),
        ]
        .into_iter()
        .filter(|&id| id != 0)
    }

    pub fn weight(&self) -> (u64, u64) {
        (self.amount.time, self.amount.calls)
    }
}
