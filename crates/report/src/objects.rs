//! What a lock is on, in words.

use waitaccum_history::{AdvisoryKey, Lock, ObjectId, Relation};

/// An object's name at some time.
pub struct Named {
    pub name: String,
    /// As in `pg_class`, or 0.
    pub relkind: u8,
}

pub type NameOf<'a> = &'a dyn Fn(ObjectId) -> Option<Named>;

pub const NOTIFY_QUEUE: &str = "the NOTIFY queue";

/// Such as `table public.orders`, `row (0,2) of public.orders` or `advisory lock 5150`.
pub fn lock_in_words(lock: &Lock, name_of: NameOf) -> String {
    if let Some(relation) = lock.relation {
        let name = relation_in_words(relation, name_of);
        return match (lock.kind.as_str(), lock.row) {
            (_, Some((block, offset))) => format!("row ({block},{offset}) of {name}"),
            ("transactionid", _) => format!("a key of {name}"),
            ("extend", _) => right_to_extend(&name),
            ("page", _) => format!("a page of {name}"),
            _ => name_of(relation.into())
                .map_or(name, |Named { name, relkind }| format!("{} {name}", kind_of_relation(relkind))),
        };
    }
    match (lock.advisory_key, lock.object, lock.kind.as_str()) {
        (Some(AdvisoryKey::One(key)), ..) => format!("advisory lock {key}"),
        (Some(AdvisoryKey::Two(first, second)), ..) => format!("advisory lock ({first}, {second})"),
        (_, Some(object), _) if object == ObjectId::database(0) => NOTIFY_QUEUE.into(),
        (_, Some(object), _) => match (kind_of_object(object.class), name_of(object)) {
            (kind, Some(Named { name, .. })) => format!("{kind} {name}"),
            (kind, None) => format!("the {kind} with OID {}", object.id),
        },
        (.., "transactionid" | "virtualxid") => "the end of a transaction".into(),
        (.., "spectoken") => "the end of another INSERT with ON CONFLICT".into(),
        (.., "advisory") => "an advisory lock".into(),
        (.., "snapshot") => "an old snapshot".into(),
        (.., "bufferpin") => "a buffer pin".into(),
        (.., "tablespace") => "temporary files in a dropped tablespace".into(),
        (.., kind) => format!("a lock of type {kind}"),
    }
}

pub fn relation_in_words(relation: Relation, name_of: NameOf) -> String {
    name_of(relation.into()).map_or_else(|| format!("the table with OID {}", relation.id), |named| named.name)
}

pub fn right_to_extend(table: &str) -> String {
    format!("the right to extend {table}")
}

fn kind_of_relation(relkind: u8) -> &'static str {
    match relkind {
        b'i' | b'I' => "index",
        b'v' => "view",
        b'm' => "materialized view",
        b'S' => "sequence",
        b'c' => "type",
        _ => "table",
    }
}

/// By the OID of its catalog, which is the same in every release.
fn kind_of_object(class: u32) -> &'static str {
    match class {
        ObjectId::SCHEMA => "schema",
        ObjectId::DATABASE => "database",
        ObjectId::ROLE => "role",
        1213 => "tablespace",
        1247 => "type",
        1255 => "function",
        2606 => "constraint",
        2620 => "trigger",
        3079 => "extension",
        6000 => "replication origin",
        6100 => "subscription",
        6104 => "publication",
        _ => "object",
    }
}
