//! Keys in words. Ids of events change between releases and, for extensions' events, between starts.

use crate::key::{Key, Phase};
use crate::labels::Text;
use crate::ledger::Ledger;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EventName {
    pub kind: String,
    pub name: String,
}

/// A [`Key`] in words.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NamedKey {
    pub process_type: String,
    pub phase: Phase,
    pub event: EventName,
}

impl Ledger<'_> {
    pub fn named(&self, key: Key, name: impl FnOnce(u32) -> EventName) -> NamedKey {
        NamedKey {
            process_type: self.text(key.process_type).unwrap_or_default(),
            phase: key.phase,
            event: name(key.event),
        }
    }

    /// The way back. The kind of process is a fleeting one, until a process asks for it as one that lasts.
    pub fn numbered(&self, key: &NamedKey, event: impl FnOnce(&EventName) -> u32) -> Key {
        let (labels, text) = (&self.header.directory.labels, Text::new(key.process_type.as_bytes()));
        Key {
            process_type: labels.find(&text, false).unwrap_or_else(|| labels.add(&text, false)),
            phase: key.phase,
            event: event(&key.event),
        }
    }
}
