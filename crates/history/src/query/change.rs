//! Compares two windows.

use std::io;
use std::rc::Rc;

use super::slice::{Group, Slice};
use crate::model::dimension::Value;
use crate::support::memory::try_collect;

/// How one group differs between two windows. Each pair is before and after, with `None` if history has no period in
/// that window.
pub struct Change<'a> {
    pub key: &'a Option<Value>,
    pub sessions: [Option<f64>; 2],
    pub counts: [Option<u64>; 2],
    /// The event that grew most, if any did.
    pub grew: Option<&'a Rc<str>>,
}

impl Change<'_> {
    pub fn growth(&self) -> f64 {
        self.sessions[1].unwrap_or(0.0) - self.sessions[0].unwrap_or(0.0)
    }
}

/// Greatest growth first.
pub fn changes<'a>(before: &'a Slice, after: &'a Slice) -> io::Result<Vec<Change<'a>>> {
    let slices = [before, after];
    let group = |slice: &'a Slice, key| slice.groups.get(key);
    let keys = slices.iter().flat_map(|slice| &slice.groups).filter(|(_, group)| !group.waits.is_empty());
    let mut keys = try_collect(keys.map(|(key, _)| key))?;
    keys.sort_unstable();
    keys.dedup();
    let mut changes = try_collect(keys.into_iter().map(|key| {
        let sessions_in = |slice: &'a Slice, event: &Rc<str>| {
            let wait =
                group(slice, key).and_then(|group| group.waits.iter().find(|(known, _)| known == event));
            wait.and_then(|(_, amount)| slice.sessions(amount.time)).unwrap_or(0.0)
        };
        let events = group(after, key).into_iter().flat_map(|group| &group.waits).map(|(event, _)| event);
        let growths = events.map(|event| (sessions_in(after, event) - sessions_in(before, event), event));
        let of = |slice: &'a Slice, part: fn(&Group) -> u64| group(slice, key).map_or(0, part);
        Change {
            key,
            sessions: slices.map(|slice| slice.sessions(of(slice, |group| group.micros))),
            counts: slices.map(|slice| (slice.covered != 0).then(|| of(slice, |group| group.count))),
            grew: (growths.filter(|&(growth, _)| growth > 0.0 && before.covered != 0))
                .max_by(|a, b| a.0.total_cmp(&b.0))
                .map(|(_, event)| event),
        }
    }))?;
    changes.sort_unstable_by(|a, b| b.growth().total_cmp(&a.growth()).then(a.key.cmp(b.key)));
    Ok(changes)
}
