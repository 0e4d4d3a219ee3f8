//! Applies a filter to single events, as far as they tell what it asks.

use waitaccum_history::Dimension::{self, *};
use waitaccum_history::{Filter, LockWait, Name, Part, Slow, StatementId, TextKey, Value};

use crate::source::Source;

fn name<const N: usize>(source: &dyn Source, name: &Name<N>) -> Value {
    Value::Name(source.reader().decode(name.encoding, &name.bytes))
}

fn query(source: &dyn Source, statement: StatementId, text: TextKey) -> Value {
    source.reader().query_of(text).map_or(Value::WithoutText(statement), Value::Query)
}

fn admits(filter: &Filter, dimensions: &[Dimension], value: impl Fn(Dimension) -> Option<Value>) -> bool {
    dimensions.iter().all(|&dimension| filter.admits(dimension, || value(dimension)))
}

pub fn admits_lock_wait(filter: &Filter, source: &dyn Source, wait: &LockWait, part: &Part) -> bool {
    let told = [
        Statement,
        TopStatement,
        Query,
        Event,
        EventType,
        Application,
        User,
        Database,
        Blocker,
        BlockerApplication,
        Relation,
    ];
    let root = part.root.as_ref();
    admits(filter, &told, |dimension| {
        Some(match dimension {
            Event => Value::Name(format!("Lock:{}", wait.lock.kind).into()),
            EventType => Value::Name("Lock".into()),
            Application => name(source, &wait.application),
            User => Value::Oid(wait.userid),
            Database => Value::Oid(wait.dbid),
            Blocker => Value::Statement(StatementId::Query(root?.blocker_id)),
            BlockerApplication => name(source, root?.application.as_ref()?),
            Relation => Value::Relation(wait.lock.relation?),
            Query => query(source, wait.statement, wait.text_key()),
            _ => Value::Statement(wait.statement),
        })
    })
}

/// One of its waits is enough.
pub fn admits_slow(filter: &Filter, source: &dyn Source, slow: &Slow) -> bool {
    let events =
        slow.waits.iter().chain(&slow.worker_waits).map(|wait| (wait.kind.as_str(), wait.name.as_str()));
    let is_admitted = |(kind, event): (&str, &str)| {
        (kind == "Lock" || !filter.names(Dimension::is_for_locks))
            && admits(
                filter,
                &[Statement, TopStatement, Query, Event, EventType, Application, Tag, User, Database],
                |dimension| {
                    Some(match dimension {
                        Event => Value::Name(format!("{kind}:{event}").into()),
                        EventType => Value::Name(kind.into()),
                        Application => name(source, &slow.application),
                        Tag => name(source, slow.tag.as_ref()?),
                        User => Value::Oid(slow.userid),
                        Database => Value::Oid(slow.dbid),
                        Query => query(source, slow.statement, slow.text_key()),
                        _ => Value::Statement(slow.statement),
                    })
                },
            )
    };
    [("None", "NotWaiting")].into_iter().chain(events).any(is_admitted)
}
