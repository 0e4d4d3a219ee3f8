//! The values that the page tells apart. The lightest values of each facet are one, called `(others)`.

use std::io::{self, Write};

use foldhash::HashMap;
use serde_json::{Value as Json, json};
use waitaccum_history::{Column, Columns, Key, Values, try_collect};
use waitaccum_ledger::{EventName, NamedKey};

use crate::advice::advice;
use crate::digest::Digest;
use crate::digest::keys::{Facet, Id, REMAINDER};
use crate::digest::profile::{Part, View, is_workers};
use crate::digest::sifting::value_of;
use crate::digest::timeline::{TYPES, type_index, type_label};
use crate::output::Output;
use crate::units::{event_label, labelled_event, printable};
use crate::words::Words;

/// With how many values of each are told apart, at most. Events come before them in a combination.
pub const FACETS: [(Facet, usize); 5] = [
    (Facet::Query, 60),
    (Facet::Application, 15),
    (Facet::Tag, 15),
    (Facet::Blocker, 15),
    (Facet::Relation, 15),
];
const EVENTS: usize = 24;

/// Indexes into the lists of a [`Legend`]. One past a list stands for the others, and for events one for each type.
pub type Combination = [u8; 1 + FACETS.len()];
/// For a facet that a table does not have, or that is for locks where the event is no lock.
pub const NO_VALUE: u8 = u8::MAX;

pub struct Legend<'a> {
    digest: &'a Digest<'a>,
    events: Vec<(&'a EventName, bool)>,
    facets: Vec<Vec<Id>>,
    pub has_locks: bool,
}

impl<'a> Legend<'a> {
    pub fn new(words: &Words<'a>) -> io::Result<Self> {
        let (digest, event) =
            (words.digest, |part: Part<'a>| part.is_active().then(|| (part.event(), part.is_workers())));
        let facets = FACETS.iter().map(|&(facet, room)| {
            let value = move |part: Part| part.named(facet).filter(|&id| id != REMAINDER);
            heaviest(digest, room, |view| view.of(facet).ranked(value))
        });
        Ok(Self {
            digest,
            events: heaviest(digest, EVENTS, |view| view.ranked(event))?,
            facets: facets.collect::<io::Result<_>>()?,
            has_locks: digest.whole().of(Facet::Blocker).parts().next().is_some(),
        })
    }

    pub fn write(&self, words: &Words, output: &mut Output) -> io::Result<()> {
        output.write_all(b"{\"event\":")?;
        let events = self.events.iter().map(|&(event, is_workers)| {
            let label = printable(&labelled_event(event, is_workers));
            json!({"key": event_label(event), "label": label, "type": type_index(&event.kind), "advice": advice(event)})
        });
        let others = (0..TYPES.len()).map(
            |index| json!({"key": null, "label": format!("{} (others)", type_label(index)), "type": index}),
        );
        let advice =
            "Time that may be in this selection. The page does not hold that combination of filters.";
        let unknown = json!({"key": null, "label": "(not known)", "type": TYPES.len() - 1, "advice": advice});
        output.list(events.chain(others).chain([unknown]))?;
        words.fetch(self.facets.iter().flatten().filter_map(|&id| words.text_key(id)))?;
        for (&(facet, _), ids) in FACETS.iter().zip(&self.facets) {
            write!(output, ",\"{}\":[", facet.dimension().name())?;
            for &id in ids {
                let key = words.value(id).map(ToString::to_string);
                output.json(&json!({"key": key, "label": printable(&words.label(facet, id)?)}))?;
                output.write_all(b",")?;
            }
            output.json(&json!({"key": Json::Null, "label": "(others)"}))?;
            output.write_all(b"]")?;
        }
        output.write_all(b"}")
    }

    fn index_of_event(&self, activity: &NamedKey) -> u8 {
        let position = self.events.iter().position(|&known| known == (&activity.event, is_workers(activity)));
        position.unwrap_or(self.events.len() + type_index(&activity.event.kind)) as u8
    }

    #[cold]
    fn index_of(&self, at: usize, values: Values, key: Key) -> u8 {
        let (id, ids) =
            (value_of(values, FACETS[at].0, key).map(|value| self.digest.names.id(&value)), &self.facets[at]);
        ids.iter().position(|&known| Some(known) == id).unwrap_or(ids.len()) as u8
    }
}

/// The heaviest two of each incident come first, and then those of the window.
fn heaviest<'a, K: PartialEq, T>(
    digest: &'a Digest,
    room: usize,
    rank: impl Fn(View<'a>) -> io::Result<Vec<(K, T)>>,
) -> io::Result<Vec<K>> {
    let incidents = digest.largest_incidents().map(|view| (view, 2));
    let mut kept = Vec::new();
    for (view, count) in incidents.chain([(digest.whole(), 2 * room)]) {
        for (key, _) in rank(view)?.into_iter().take(count) {
            if kept.len() < room && !kept.contains(&key) {
                kept.push(key);
            }
        }
    }
    Ok(kept)
}

/// Finds the combinations of one segment's rows. Each item is looked up only once.
pub struct Indexer<'a> {
    values: Values<'a>,
    /// By activity, its event's index and whether it is a lock wait.
    events: Vec<(u8, bool)>,
    /// By facet and item.
    indexes: Vec<Vec<u8>>,
    /// For rows whose query has to be looked up, by their statement and owner.
    queries_by_text: HashMap<[u32; 2], u8>,
}

impl<'a> Indexer<'a> {
    pub fn new(legend: &Legend, values: Values<'a>) -> io::Result<Self> {
        let events =
            values.segment.activities().iter().map(|one| (legend.index_of_event(&one.key), one.is_lock()));
        let indexes = FACETS
            .iter()
            .map(|(facet, _)| values.segment.for_each_item(facet.dimension().column(), NO_VALUE));
        Ok(Self {
            values,
            events: try_collect([(0, false)].into_iter().chain(events))?,
            indexes: indexes.collect::<io::Result<_>>()?,
            queries_by_text: HashMap::default(),
        })
    }

    #[inline]
    pub fn combination(&mut self, legend: &Legend, key: Key, columns: Columns) -> Combination {
        let (event, is_lock) = self.events[key[Column::Activity] as usize];
        let mut combination = [NO_VALUE; 1 + FACETS.len()];
        combination[0] = event;
        for (at, (facet, _)) in FACETS.iter().enumerate() {
            let column = facet.dimension().column();
            if !columns.has(column) || column == Column::Cause && !is_lock {
                continue;
            }
            let index = match key[column] {
                0 if column == Column::Query && self.queries_by_text.try_reserve(1).is_ok() => self
                    .queries_by_text
                    .entry([key[Column::Statement], key[Column::Owner]])
                    .or_insert(NO_VALUE),
                item => &mut self.indexes[at][item as usize],
            };
            if *index == NO_VALUE {
                *index = legend.index_of(at, self.values, key);
            }
            combination[1 + at] = *index;
        }
        combination
    }
}
