//! Converts between numbers and names: labels and their texts, and keys and named keys.

use super::layout::Ledger;
use crate::model::{EventKey, EventName, Label, NamedKey};
use crate::shared::Text;
use crate::slot::Slot;

impl Ledger<'_> {
    /// A permanent label for `text`. Takes no lock and allocates nothing.
    pub fn label(&self, text: &[u8]) -> Label {
        let (labels, text) = (&self.header.directory.labels, Text::new(text));
        labels.find(&text, true).unwrap_or_else(|| labels.add(&text, true))
    }

    /// An evictable label, for a type of process that may never come again. The caller is the next owner of `slot`.
    pub fn evictable_label(&self, slot: usize, text: &[u8]) -> Label {
        let (directory, text) = (&self.header.directory, Text::new(text));
        let is_alive =
            |label| self.slots.iter().filter_map(Slot::owner).any(|owner| owner.process_type == label);
        let trim = || directory.labels.trim(is_alive, |stale| directory.forget(stale, self.epoch()));
        directory.labels.find(&text, false).unwrap_or_else(|| {
            if let Some(slot) = self.slots.get(slot) {
                slot.mark_used();
                slot.unless_read(&self.header.readers, trim);
            }
            directory.labels.add(&text, false)
        })
    }

    pub fn text(&self, label: Label) -> Option<String> {
        self.header.directory.labels.text(label)
    }

    /// Tells all processes an event's name. Takes no lock and allocates nothing.
    pub fn publish_name(&self, event: u32, name: &[u8]) {
        self.header.directory.set_name(event, self.label(name));
    }

    pub fn published_name(&self, event: u32) -> Option<String> {
        self.text(self.header.directory.name(event))
    }

    pub fn named(&self, key: EventKey, name: impl FnOnce(u32) -> EventName) -> NamedKey {
        NamedKey {
            process_type: self.text(key.process_type).unwrap_or_default(),
            phase: key.phase,
            event: name(key.event),
        }
    }

    /// The reverse of [`Self::named`]. The label is evictable until a process asks for it as a permanent one.
    pub fn numbered(&self, key: &NamedKey, event: impl FnOnce(&EventName) -> u32) -> EventKey {
        let (labels, text) = (&self.header.directory.labels, Text::new(key.process_type.as_bytes()));
        EventKey {
            process_type: labels.find(&text, false).unwrap_or_else(|| labels.add(&text, false)),
            phase: key.phase,
            event: event(&key.event),
        }
    }
}
