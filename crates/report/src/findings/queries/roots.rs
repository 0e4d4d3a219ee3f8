//! Who held the locks that a query waited for.

use std::collections::BTreeMap;
use std::io;

use super::change::QueryChange;
use crate::digest::figures::main_key;
use crate::digest::keys::{Facet, Id};

#[derive(Default)]
pub struct Roots {
    /// After a space.
    pub sentence: String,
    pub relation: Option<String>,
    pub query: Option<Id>,
}

impl Roots {
    /// Empty unless the query has mostly waited for locks.
    pub fn of(change: &QueryChange) -> io::Result<Self> {
        let (words, figures) = (change.words, change.figures[0]);
        if 2 * figures.causes.values().sum::<u64>() < figures.elapsed_micros(&words.digest.names) {
            return Ok(Self::default());
        }
        let main = |facet: Facet| {
            let mut by_value = BTreeMap::<_, u64>::new();
            for (ids, micros) in &figures.causes {
                *by_value.entry(ids[facet.position()]).or_default() += micros;
            }
            main_key(by_value.iter().map(|(&id, &micros)| (id, micros)))
                .filter(|&id| words.value(id).is_some())
        };
        let table = main(Facet::Relation).map(|id| words.label(Facet::Relation, id)).transpose()?;
        let (relation, query) = (table.map(|it| it.to_string()), main(Facet::Blocker));
        let who = main(Facet::BlockerApplication).and_then(|id| words.named(id));
        let of_table = relation.as_ref().map(|table| format!(" on {table}")).unwrap_or_default();
        let sentence = match (who, query.map(|id| words.excerpt_of(id)).transpose()?) {
            (None, None) => String::new(),
            (who, statement) => format!(
                " The locks{of_table} were mostly held by {}{}.",
                who.as_deref().unwrap_or("a session"),
                statement.map(|it| format!(", in or after {it}")).unwrap_or_default()
            ),
        };
        Ok(Self { sentence, relation, query })
    }
}
