//! Turns ids into the texts of statements, and into the names of roles, databases and tables.

use std::io;

use waitaccum_history::{
    Author, Dimension, ObjectId, StatementId, Text, TextKey, Texts, Trouble, Value, try_collect,
};

use super::object_names::{Namer, present_name};
use super::window::warn_about;
use crate::pg::encoding;
use crate::pg::settings::history_directory;
use crate::sql::support::errors::{check_interrupts, or_out_of_memory};
use crate::sql::support::viewer::{Viewer, WITHHELD};

/// Splits a result into the pieces whose labels are loaded together. Each piece reads the journal of texts again.
pub fn in_batches<T>(rows: &[T]) -> impl Iterator<Item = &[T]> {
    rows.chunks((rows.len() / 8).max(6000))
}

/// Reads one of the journals of texts.
type Read = fn(&dyn Fn(u64) -> bool, &mut dyn FnMut(Author) -> bool) -> io::Result<(Texts, Vec<Trouble>)>;

const READ_STATEMENTS: Read = |is_wanted, may_see| Texts::read(&history_directory(), is_wanted, may_see);

pub struct Labels {
    texts: Texts,
    namer: Namer,
}

impl Labels {
    /// Loads the texts of `ids`.
    pub fn new(ids: impl Iterator<Item = u64>) -> Self {
        Self::of_ids(ids, READ_STATEMENTS)
    }

    /// Loads the texts of the plans that have those ids.
    pub fn of_plans(ids: impl Iterator<Item = u64>) -> Self {
        Self::of_ids(ids, |is_wanted, may_see| Texts::read_plans(&history_directory(), is_wanted, may_see))
    }

    fn of_ids(ids: impl Iterator<Item = u64>, read: Read) -> Self {
        let mut ids = or_out_of_memory(try_collect(ids));
        ids.sort_unstable();
        match ids.is_empty() {
            true => Self { texts: Texts::default(), namer: Namer::default() },
            false => Self::load(|id| ids.binary_search(&id).is_ok(), read),
        }
    }

    pub fn with(is_wanted: impl Fn(u64) -> bool) -> Self {
        Self::load(is_wanted, READ_STATEMENTS)
    }

    fn load(is_wanted: impl Fn(u64) -> bool, read: Read) -> Self {
        let mut viewer = Viewer::current();
        let is_wanted = |id| {
            check_interrupts();
            is_wanted(id)
        };
        let (texts, troubles) = or_out_of_memory(read(&is_wanted, &mut |author| viewer.sees_author(author)));
        warn_about(&troubles);
        Self { texts, namer: Namer::default() }
    }

    /// Loads the labels of groups. `text_key` is as for [`Self::of`].
    pub fn for_keys<'a>(
        keys: impl Iterator<Item = &'a Option<Value>>,
        text_key: impl Fn(u64) -> Option<TextKey>,
    ) -> Self {
        Self::new(keys.filter_map(|key| match key.as_ref()? {
            Value::Statement(id) | Value::WithoutText(id) => Some(text_key(id.number())?.id),
            Value::Query(query) => Some(*query),
            _ => None,
        }))
    }

    /// The text, if it exists and the current role may see it.
    pub fn text(&self, key: TextKey) -> Option<String> {
        match self.texts.get(key)? {
            Text::Shown { encoding, bytes } => Some(encoding::decode(bytes, encoding.into())),
            Text::Withheld => None,
        }
    }

    pub fn query_of(&self, key: TextKey) -> Option<u64> {
        self.texts.query_of(key)
    }

    pub fn text_or_withheld(&self, key: TextKey) -> Option<String> {
        self.text(key).or_else(|| self.texts.get(key).map(|_| WITHHELD.into()))
    }

    /// The label of a group. If the group is a statement, `text_key` chooses the text for its id.
    pub fn of(
        &self,
        by: Dimension,
        key: &Option<Value>,
        text_key: impl FnOnce(u64) -> Option<TextKey>,
    ) -> Option<String> {
        let Some(key) = key else {
            return Some(if by.is_for_locks() { "(unknown)" } else { "(others)" }.into());
        };
        match key {
            Value::Statement(StatementId::Query(0)) | Value::WithoutText(StatementId::Query(0)) => {
                Some("(no statement)".into())
            }
            Value::Statement(id) | Value::WithoutText(id) => self.text_or_withheld(text_key(id.number())?),
            Value::Query(query) => self.text_or_withheld(TextKey::of_query(*query)),
            Value::Name(name) => Some(name.to_string()),
            Value::Oid(id) if by == Dimension::User => self.name(ObjectId::role(*id)),
            Value::Oid(id) => self.name(ObjectId::database(*id)),
            Value::Relation(relation) => self.name((*relation).into()),
        }
    }

    /// Its present name, which a `filter` takes, or else the last that history has.
    fn name(&self, object: ObjectId) -> Option<String> {
        present_name(object).or_else(|| self.namer.name(object, i64::MAX)).map(|named| named.name)
    }
}
