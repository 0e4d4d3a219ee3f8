//! The values of a segment's rows, as one reader may see them.

use std::io;
use std::rc::Rc;

use crate::format::v2::{Name, StatementId, TAG_BYTES};
use crate::format::v3;
use crate::model::dimension::Dimension::*;
use crate::model::dimension::{Dimension, Value};
use crate::model::key::{Column, Key};
use crate::model::row::{Activity, Subject};
use crate::model::text_key::{HeaviestTexts, TextKey};
use crate::periods::segment::Segment;

/// What reading needs from the server: privileges, encodings, and the journal of texts. Each may raise the server's errors.
pub trait Reader {
    /// Whether the reading role may see that role's rows.
    fn sees(&self, userid: u32) -> bool;
    fn decode(&self, encoding: u8, bytes: &[u8]) -> Rc<str>;
    /// The query id that the execution with this [`Subject::pending`] got later.
    fn later_id(&self, pending: u64) -> Option<u64>;
    /// The query key of a statement's text, if there is a text that the reading role may see.
    fn query_of(&self, text: TextKey) -> Option<u64>;
}

/// A row that a selection has found.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Found {
    pub key: Key,
    /// The key then has only an activity. Either its values were not kept, or it is not known whether it is selected.
    pub is_remainder: bool,
}

#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub segment: &'a Segment<'a>,
    pub reader: &'a dyn Reader,
}

impl Values<'_> {
    /// `None` if the value was not kept or is not known.
    pub fn of(self, dimension: Dimension, key: Key) -> Option<Value> {
        let items = &self.segment.items;
        Some(match dimension {
            Statement | TopStatement => Value::Statement(self.statement(key, dimension == TopStatement)?.0),
            Query => items.get(Column::Query, key).map(Value::Query).or_else(|| {
                let ((id, mut text), subject) = (self.statement(key, false)?, self.segment.subject(key));
                // It was blocked while it was parsed. Its own text says more than an id that other tables may share.
                if !subject.statement.nested && subject.statement.queryid == 0 && subject.text != 0 {
                    text = subject.text_key(subject.text, false);
                }
                Some(self.query_of(id, text))
            })?,
            User => Value::Oid(items.get::<v3::Owner>(Column::Owner, key)?.userid),
            Database => Value::Oid(items.get::<v3::Owner>(Column::Owner, key)?.dbid),
            Event | EventType | Phase | BackendType => self.segment.activity(key).value(dimension),
            Application => self.name::<63>(&items.get(Column::Application, key)?),
            Tag => self.name::<TAG_BYTES>(&items.get(Column::Tag, key)?),
            Blocker => Value::Statement(self.root(key)?.0.statement),
            BlockerApplication => self.name(&self.root(key)?.0.application),
            Relation => Value::Relation(items.get::<v3::Cause>(Column::Cause, key)?.names.relation?),
        })
    }

    /// The value of a row that was found, or `None` for the remainder. If that is a statement, its text gains that weight in `texts`.
    pub(super) fn noting_text(
        self,
        dimension: Dimension,
        Found { key, is_remainder }: Found,
        micros: u64,
        texts: &mut HeaviestTexts,
    ) -> io::Result<Option<Value>> {
        let value = self.of(dimension, key).filter(|_| !is_remainder);
        if let Some(Value::Statement(id) | Value::WithoutText(id)) = value
            && let Some(text) = self.text_key(dimension, key)
        {
            texts.add(id.number(), text, micros)?;
        }
        Ok(value)
    }

    pub fn plan_id(self, key: Key) -> Option<u64> {
        self.segment.items.get(Column::Plan, key)
    }

    /// The query of a lock wait's root.
    pub fn query_of_blocker(self, key: Key) -> Option<Value> {
        Some(match self.root(key)? {
            (root, 0) => self.query_of(root.statement, self.text_key(Blocker, key)?),
            (_, query) => Value::Query(query),
        })
    }

    /// Where to find the text of a row's value in a dimension that has statements.
    pub fn text_key(self, dimension: Dimension, key: Key) -> Option<TextKey> {
        match dimension {
            Blocker => self.root(key).map(|(root, query)| {
                let id = if query == 0 { root.statement.number() } else { query };
                TextKey::of_root(id, self.segment.subject(key).statement.dbid, root.userid)
            }),
            _ => self.statement(key, dimension == TopStatement).map(|(_, text)| text),
        }
    }

    fn query_of(self, id: StatementId, text: TextKey) -> Value {
        let query = (text.id != 0).then(|| self.reader.query_of(text)).flatten();
        query.map_or(Value::WithoutText(id), Value::Query)
    }

    fn statement(self, key: Key, is_top: bool) -> Option<(StatementId, TextKey)> {
        let subject @ Subject { statement, text, pending, .. } =
            (key[Column::Statement] != 0).then(|| self.segment.subject(key))?;
        let own =
            || if pending == 0 { statement.queryid } else { self.reader.later_id(pending).unwrap_or(0) };
        // A nested statement that never got an id is part of the one that the client sent.
        let inner = (!statement.nested || !is_top).then(own).filter(|&id| id != 0);
        let id = StatementId::new(inner.unwrap_or(statement.top_queryid), text);
        let text_id = if inner == Some(statement.queryid) { statement.text_id() } else { id.number() };
        Some((id, subject.text_key(text_id, is_top)))
    }

    /// With the key of its query, or 0.
    fn root(self, key: Key) -> Option<(crate::format::v2::Blocker, u64)> {
        let v3::Cause { names, root_query }: v3::Cause = self.segment.items.get(Column::Cause, key)?;
        names.blocker.filter(|root| self.reader.sees(root.userid)).map(|root| (root, root_query))
    }

    fn name<const N: usize>(self, name: &Name<N>) -> Value {
        Value::Name(self.reader.decode(name.encoding, &name.bytes))
    }
}

impl Activity {
    /// `dimension` must be one of those that the activity determines.
    pub fn value(&self, dimension: Dimension) -> Value {
        let event = &self.key.event;
        Value::Name(match dimension {
            Event => format!("{}:{}", event.kind, event.name).into(),
            EventType => event.kind.as_str().into(),
            Phase => self.key.phase.name().into(),
            _ => self.key.process_type.as_str().into(),
        })
    }
}
