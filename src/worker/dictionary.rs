//! The names that sessions have sent for origins, causes and objects, in bounded memory.

use std::hash::Hash;

use foldhash::HashMap;
use waitaccum_history::{Archive, NOT_RECORDED, NamedCause, NamedOrigin, Row, Subject};
use waitaccum_ledger::{Amount, Cause, HistoryKey, Identity, NamedKey, Origin, Plan, Statement};

use super::object_names::ObjectNames;
use crate::pg::time::now;
use crate::queues::{SentName, SentOrigin};

/// Once there are this many origins, or causes, those that are not in use are forgotten.
const CROWDED: usize = 50_000;
const MOST: usize = 110_000;

struct Names<K, V> {
    /// Each with whether a sweep has found it in use.
    entries: HashMap<K, (V, bool)>,
    left_by_sweep: usize,
}

impl<K, V> Default for Names<K, V> {
    fn default() -> Self {
        Self { entries: HashMap::default(), left_by_sweep: 0 }
    }
}

impl<K: Eq + Hash, V> Names<K, V> {
    fn add(&mut self, key: K, value: V) -> bool {
        let has_room = self.entries.len() < MOST && self.entries.try_reserve(1).is_ok();
        if has_room {
            self.entries.insert(key, (value, false));
        }
        has_room
    }

    fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(value, _)| value)
    }

    fn is_crowded(&self) -> bool {
        self.entries.len() >= CROWDED.max(self.left_by_sweep + CROWDED / 5)
    }

    fn mark_in_use(&mut self, key: &K) {
        self.entries.get_mut(key).into_iter().for_each(|(_, is_in_use)| *is_in_use = true);
    }

    fn sweep(&mut self) {
        self.entries.retain(|_, (_, is_in_use)| std::mem::take(is_in_use));
        self.left_by_sweep = self.entries.len().min(MOST - CROWDED / 5);
    }
}

#[derive(Default)]
pub struct Dictionary {
    origins: Names<(Origin, u32), SentOrigin>,
    /// Each with the variant of its root's statement.
    causes: Names<Cause, (NamedCause, u32)>,
    pub objects: ObjectNames,
}

impl Dictionary {
    /// False if there is no room for it.
    pub fn add(&mut self, sent: SentName) -> bool {
        match sent {
            SentName::Origin { origin, dbid, sent } => self.origins.add((origin, dbid), sent),
            SentName::Cause(cause, names, variant) => self.causes.add(cause, (names, variant)),
            SentName::Object(name) => {
                self.objects.add(name, now());
                true
            }
        }
    }

    pub fn origin(&self, origin: Origin, dbid: u32) -> Option<&SentOrigin> {
        static NONE: SentOrigin = SentOrigin { names: NamedOrigin::NONE, role: 0, text: 0 };
        if origin == Origin::NONE { Some(&NONE) } else { self.origins.get(&(origin, dbid)) }
    }

    /// Replaces the hashes in a key with their names, and adds its queries. Also says whether it had all the names.
    pub fn row<'a>(
        &'a self,
        HistoryKey { statement, cause, plan, pending, .. }: HistoryKey,
        key: &'a NamedKey,
        amount: Amount,
        archive: Option<&Archive>,
    ) -> (Row<'a>, bool) {
        let origin = self.origin(statement.origin, statement.dbid);
        let subject = Subject {
            statement: Statement { origin: Origin::NONE, ..statement },
            text: origin.map_or(0, |origin| origin.text),
            pending,
            is_resumed: cause.is_resumed(),
            caller: match origin.filter(|origin| origin.names != NamedOrigin::NONE).map(|origin| origin.role)
            {
                Some(0) if statement.nested => NOT_RECORDED,
                role => role.filter(|&role| role != statement.userid).unwrap_or(0),
            },
        };
        let has_cause = cause.first() != Cause::NONE;
        let cause = has_cause.then(|| self.causes.get(&cause.first())).flatten();
        let query_of = |id, userid| archive.filter(|_| id != 0)?.query_of(id, statement.dbid, userid);
        let root_query = cause.and_then(|&(ref names, variant)| {
            let root = names.blocker.as_ref()?;
            query_of(Identity { queryid: root.statement.number(), variant }.text_id(), root.userid)
        });
        // Without its text, a plan is known only by its shape.
        let plan_id = match plan.has_text() {
            true => archive.and_then(|archive| archive.plan_of(plan.0, statement.dbid, statement.userid)),
            false => Some(plan.0).filter(|_| plan != Plan::NONE),
        };
        let row = Row {
            subject,
            plan: plan_id,
            query: query_of(statement.text_id(), statement.userid),
            key,
            origin: origin.map(|origin| &origin.names),
            cause: cause.map(|(names, _)| names),
            root_query,
            amount,
        };
        let has_origin = origin.is_some() || statement.origin == Origin::FOLDED;
        (row, has_origin && cause.is_some() == has_cause && (plan_id.is_some() || plan == Plan::NONE))
    }

    pub fn is_crowded(&self) -> bool {
        self.origins.is_crowded() || self.causes.is_crowded()
    }

    /// Forgets the names that are not in use. Call this after collecting, before any more are added. Sessions must
    /// then be made to send their names again.
    pub fn sweep(&mut self, in_use: impl Iterator<Item = HistoryKey>) {
        for HistoryKey { statement, cause, .. } in in_use {
            self.origins.mark_in_use(&(statement.origin, statement.dbid));
            self.causes.mark_in_use(&cause.first());
        }
        self.origins.sweep();
        self.causes.sweep();
    }
}
