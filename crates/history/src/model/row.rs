//! One row of a period.

use waitaccum_ledger::{Amount, NamedKey, Phase, Statement};

use super::dimension::Dimension;
use super::text_key::{NOT_RECORDED, TextKey};
use crate::format::v2::{self, NamedCause, NamedOrigin};
use crate::format::v3;

/// The statement that a row belongs to, with substitutes for the query id if it has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Subject {
    /// Its field `origin` is unused. [`Row::origin`] has that.
    pub statement: Statement,
    /// The hash of its text, or 0.
    pub text: u64,
    /// A temporary id of an execution that had no query id yet, or 0. `later_ids` maps it to the query id that it got.
    pub pending: u64,
    /// The calls are repeated sleeps of lock waits whose first sleep is counted in another row.
    pub is_resumed: bool,
    /// The session's role if the statement ran as another role, as a foreign key's check does, and otherwise 0. Only
    /// those who may see this role may see the row's application and tag.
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

/// The calls and time that one key gained in a period. Several rows with the same key are added up when written.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    pub subject: Subject,
    pub key: &'a NamedKey,
    /// `None` if rows of several applications or tags were added together to save space.
    pub origin: Option<&'a NamedOrigin>,
    pub cause: Option<&'a NamedCause>,
    pub amount: Amount,
}

impl<'a> Row<'a> {
    /// A row with an empty application and tag.
    pub fn plain(statement: Statement, key: &'a NamedKey, amount: Amount) -> Self {
        static NONE: NamedOrigin = NamedOrigin::NONE;
        let subject = Subject { statement, ..Subject::default() };
        Self { subject, key, origin: Some(&NONE), cause: None, amount }
    }

    /// Whether this is the remainder: the sum of statements that were added together to save space. Version 1 marked
    /// the remainder only by an active phase with no statement.
    pub fn is_remainder(&self) -> bool {
        self.subject.statement == Statement::NONE && (self.origin.is_none() || self.key.phase.is_active())
    }

    /// Whether `amount.calls` counts executions rather than waits.
    pub fn counts_executions(&self) -> bool {
        self.key.phase == Phase::Execute && self.key.event.kind == "None"
    }

    /// The keys of all texts that the row refers to.
    pub fn text_keys(&self) -> impl Iterator<Item = TextKey> + use<> {
        let Subject { statement, text, .. } = self.subject;
        let blocker = self.cause.and_then(|cause| cause.blocker.as_ref());
        let own = [statement.queryid, statement.top_queryid, text]
            .map(|id| self.text_key(Dimension::Statement, id));
        let blockers = blocker.map(|blocker| self.text_key(Dimension::Blocker, blocker.statement.number()));
        own.into_iter().chain(blockers).filter(|key| key.id != 0)
    }

    /// The key of the text of `id`, which is the row's statement id in `dimension`.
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

    /// Orders rows from light to heavy: by time, and then by calls. The lightest are the first to lose detail.
    pub fn weight(&self) -> (u64, u64) {
        (self.amount.time, self.amount.calls)
    }
}
