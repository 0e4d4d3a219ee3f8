//! A row with the names of all that it is recorded under, as writers supply it, and the items that it is split into.

use std::io;

use waitaccum_ledger::{Amount, EventName, NamedKey, Origin, Phase, Statement};

use super::items::Items;
use super::key::{Column, Columns, Key};
use super::measure::{NamedMeasure, measure_of};
use super::metric::Metric;
use super::text_key::{NOT_RECORDED, TextKey};
use crate::format::v2::{self, NamedCause, NamedOrigin};
use crate::format::v3;
use crate::support::memory::try_collect;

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

impl From<v2::Subject> for Subject {
    fn from(v2::Subject { statement, text, pending, is_resumed }: v2::Subject) -> Self {
        let statement = Statement::from(statement);
        Self { statement, text, pending, is_resumed, caller: if statement.nested { NOT_RECORDED } else { 0 } }
    }
}

impl Subject {
    /// That of a stored row, but for `is_resumed`. What was not kept is 0.
    pub fn of(items: &Items, key: Key) -> Self {
        let v3::Owner { userid, dbid, caller } = items.get(Column::Owner, key).unwrap_or_default();
        let owned =
            Self { statement: Statement { userid, dbid, ..Statement::NONE }, caller, ..Self::default() };
        let Some(v3::Statement { queryid, top_difference, is_nested, variant, text, pending }) =
            items.get(Column::Statement, key)
        else {
            return owned;
        };
        let (top_queryid, origin) = (queryid ^ top_difference, Origin::NONE);
        let statement = Statement { queryid, top_queryid, userid, dbid, nested: is_nested, variant, origin };
        Self { statement, text, pending, ..owned }
    }

    /// The key of the text of `id`, which is one of its ids. `is_top` says that it was taken as the top-level statement's.
    pub fn text_key(&self, id: u64, is_top: bool) -> TextKey {
        let Statement { queryid, top_queryid, dbid, userid, nested, .. } = self.statement;
        let is_callers = nested && [top_queryid, self.text].contains(&id) && (id != queryid || is_top);
        match self.caller {
            // Its owner was not kept.
            _ if userid == 0 => TextKey::of_anyone(id, dbid, userid),
            _ if !is_callers => TextKey::of_role(id, dbid, userid),
            0 | NOT_RECORDED => TextKey::of_caller(id, dbid, userid),
            caller => TextKey::of_role(id, dbid, caller),
        }
    }
}

/// The calls and time that one key gained in a period.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    pub subject: Subject,
    /// The key of the statement's query, if its text is known.
    pub query: Option<u64>,
    /// The id of its plan.
    pub plan: Option<u64>,
    pub key: &'a NamedKey,
    /// `None` if the application and the tag are not known.
    pub origin: Option<&'a NamedOrigin>,
    pub cause: Option<&'a NamedCause>,
    /// The key of the query of the cause's root, if its text is known.
    pub root_query: Option<u64>,
    pub amount: Amount,
}

impl<'a> Row<'a> {
    /// A row with an empty application and tag.
    pub fn plain(statement: Statement, key: &'a NamedKey, amount: Amount) -> Self {
        static NONE: NamedOrigin = NamedOrigin::NONE;
        let subject = Subject { statement, ..Subject::default() };
        Self {
            subject,
            query: None,
            plan: None,
            key,
            origin: Some(&NONE),
            cause: None,
            root_query: None,
            amount,
        }
    }

    /// Whether this is the sum of statements that there was no room to tell apart. Version 1 marked that only by an
    /// active phase with no statement.
    fn is_remainder(&self) -> bool {
        self.subject.statement == Statement::NONE && (self.origin.is_none() || self.key.phase.is_active())
    }

    /// The number of its activity, which is added to `items` if it is new.
    pub(crate) fn number_activity(&self, items: &mut Items) -> io::Result<u32> {
        let NamedKey { process_type, phase, event } = self.key;
        let activity = v3::Activity {
            process_type,
            phase: (*phase).into(),
            event_type: &event.kind,
            event: &event.name,
            is_nested: self.subject.statement.nested,
            is_resumed: self.subject.is_resumed,
        };
        items.number_of(Column::Activity, &activity)
    }

    /// Its key but for the activity. Items that are new are added to `items`.
    pub(crate) fn number(&self, items: &mut Items) -> io::Result<Key> {
        let mut key = Key::default();
        if let Some(NamedOrigin { application, tag }) = self.origin {
            key[Column::Application] = items.number_of(Column::Application, application)?;
            key[Column::Tag] = items.number_of(Column::Tag, tag)?;
        }
        if let Some(names) = self.cause {
            let cause = v3::Cause { names, root_query: self.root_query.unwrap_or(0) };
            key[Column::Cause] = items.number_of(Column::Cause, &cause)?;
        }
        if let Some(query) = self.query {
            key[Column::Query] = items.number_of(Column::Query, &query)?;
        }
        if let Some(plan) = self.plan {
            key[Column::Plan] = items.number_of(Column::Plan, &plan)?;
        }
        if !self.is_remainder() {
            let Subject { statement, text, pending, caller, .. } = self.subject;
            let Statement { queryid, top_queryid, userid, dbid, nested: is_nested, variant, .. } = statement;
            let (top_difference, variant) =
                (queryid ^ top_queryid, if self.query.is_some() { 0 } else { variant });
            let statement = v3::Statement { queryid, top_difference, is_nested, variant, text, pending };
            key[Column::Statement] = items.number_of(Column::Statement, &statement)?;
            key[Column::Owner] = items.number_of(Column::Owner, &v3::Owner { userid, dbid, caller })?;
        }
        Ok(key)
    }
}

/// What a row's time was spent on, and what its calls count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Activity {
    pub key: NamedKey,
    pub is_nested: bool,
    /// As in [`Subject`].
    pub is_resumed: bool,
    /// If there is one, the amounts are that, and not calls and time.
    pub measure: Option<NamedMeasure>,
    /// The same for a figure of the whole server.
    pub metric: Option<Metric>,
}

impl Activity {
    pub(crate) fn decode(item: &[u8]) -> Option<Self> {
        let v3::Activity { process_type, phase, event_type, event, is_nested, is_resumed } =
            postcard::from_bytes(item).ok()?;
        let key = NamedKey {
            process_type,
            phase: phase.into(),
            event: EventName { kind: event_type, name: event },
        };
        Some(Self { measure: measure_of(&key), metric: Metric::of(&key), key, is_nested, is_resumed })
    }

    /// By the number of each activity, whether `test` holds for it.
    pub(crate) fn test_all(items: &Items, test: impl Fn(&Self) -> bool) -> io::Result<Vec<bool>> {
        let all = items
            .all(Column::Activity)
            .map(|item| Self::decode(item).is_some_and(|activity| test(&activity)));
        try_collect([false].into_iter().chain(all))
    }

    /// Whether the calls are executions rather than waits.
    pub fn counts_executions(&self) -> bool {
        self.key.phase == Phase::Execute && self.key.event.kind == "None"
    }

    pub fn is_lock(&self) -> bool {
        self.key.event.kind == "Lock"
    }
}

/// The columns that [`text_keys`] reads.
pub const WITH_TEXTS: Columns = Columns::of(&[Column::Cause, Column::Query, Column::Statement]);

/// The keys of all texts that a stored row refers to.
pub fn text_keys(items: &Items, key: Key) -> impl Iterator<Item = TextKey> + use<> {
    let subject @ Subject { statement, text, .. } = Subject::of(items, key);
    let query = items.get(Column::Query, key).unwrap_or(0);
    let own = [query, statement.queryid, statement.text_id(), statement.top_queryid, text];
    let roots = items.get(Column::Cause, key).and_then(|cause: v3::Cause| {
        let root = cause.names.blocker?;
        Some(
            [root.statement.number(), cause.root_query]
                .map(|id| TextKey::of_root(id, statement.dbid, root.userid)),
        )
    });
    let own = own.into_iter().map(move |id| subject.text_key(id, false));
    own.chain(roots.into_iter().flatten()).filter(|key| key.id != 0)
}

/// The same for the text of its plan.
pub fn plan_key(items: &Items, key: Key) -> Option<TextKey> {
    let v3::Owner { userid, dbid, .. } = items.get(Column::Owner, key)?;
    Some(TextKey::of_role(items.get(Column::Plan, key)?, dbid, userid))
}
