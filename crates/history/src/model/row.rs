//! What a period is made of.

use waitaccum_ledger::{Amount, NamedKey, Phase, Statement};

use super::dimension::Dimension;
use super::text_key::{NOT_RECORDED, TextKey};
use crate::format::v2::{self, NamedCause, NamedOrigin};
use crate::format::v3;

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
    /// The session's role, where the statement ran as another, as in a foreign key's check. Or else 0.
    /// Its application and its tag are only for those who may see that role.
    pub caller: u32,
}

impl From<Subject> for v3::Subject {
    fn from(Subject { statement, text, pending, is_resumed, caller }: Subject) -> Self {
        Self { rest: v2::Subject { statement: statement.into(), text, pending, is_resumed }, caller }
    }
}

impl From<v3::Subject> for Subject {
    fn from(v3::Subject { rest, caller }: v3::Subject) -> Self {
        Self { caller, ..rest.into() }
    }
}

impl From<v2::Subject> for Subject {
    fn from(v2::Subject { statement, text, pending, is_resumed }: v2::Subject) -> Self {
        let statement = Statement::from(statement);
        Self { statement, text, pending, is_resumed, caller: if statement.nested { NOT_RECORDED } else { 0 } }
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

    /// Those that it needs.
    pub fn text_keys(&self) -> impl Iterator<Item = TextKey> + use<> {
        let Subject { statement, text, .. } = self.subject;
        let blocker = self.cause.and_then(|cause| cause.blocker.as_ref());
        let own = [statement.queryid, statement.top_queryid, text]
            .map(|id| self.text_key(Dimension::Statement, id));
        let blockers = blocker.map(|blocker| self.text_key(Dimension::Blocker, blocker.statement.number()));
        own.into_iter().chain(blockers).filter(|key| key.id != 0)
    }

    /// For `id`, which is what it has in that dimension.
    pub fn text_key(&self, dimension: Dimension, id: u64) -> TextKey {
        let Subject {
            statement: Statement { queryid, top_queryid, dbid, userid, nested, .. },
            text,
            caller,
            ..
        } = self.subject;
        let is_callers = nested
            && [top_queryid, text].contains(&id)
            && (id != queryid || dimension == Dimension::TopStatement);
        match (self.cause.and_then(|cause| cause.blocker.as_ref()), caller) {
            (Some(blocker), _) if dimension == Dimension::Blocker => {
                TextKey::of_root(id, dbid, blocker.userid)
            }
            _ if !is_callers => TextKey::of_role(id, dbid, userid),
            (_, 0 | NOT_RECORDED) => TextKey::of_caller(id, dbid, userid),
            _ => TextKey::of_role(id, dbid, caller),
        }
    }

    pub fn weight(&self) -> (u64, u64) {
        (self.amount.time, self.amount.calls)
    }
}
