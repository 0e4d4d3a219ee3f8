//! Events that have not ended yet are in a file of their own, which is replaced as a whole. After a crash, the next
//! writer finds there the events that never ended.

use std::io;
use std::path::Path;

use super::events::Event;
use super::reader::entries;
use crate::support::memory::{is_shortage, try_collect};

pub trait Lasting: Event {
    const FILE: &str;

    /// What the journal is to say of it, if its writer has gone before it ended.
    fn interrupted(self) -> Self;
}

/// The events that were in progress when their file was last written.
pub fn in_progress<E: Lasting>(folder: &Path) -> io::Result<Vec<E>> {
    let bytes = std::fs::read(folder.join(E::FILE))
        .or_else(|error| if is_shortage(&error) { Err(error) } else { Ok(Vec::new()) })?;
    try_collect(entries::<E>(&bytes).flatten().filter_map(|entry| E::decode(entry.version, entry.body)))
}
