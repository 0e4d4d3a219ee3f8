//! The names that sessions have sent for tables and other objects. One is written only once history refers to its object.

use foldhash::HashMap;
use waitaccum_history::{ObjectId, ObjectName, try_push};

const MOST_OBJECTS: usize = 30_000;
/// A name that is still needed is written again after this time, so that it stays among the journal's newest.
const REWRITE_MICROS: u64 = 24 * 3600 * 1_000_000;

#[derive(Default)]
struct Entry {
    /// The present name last, and before it at most one earlier, which an event that is on its way may need.
    names: Vec<ObjectName>,
    /// When history last referred to it in a way that had its names written.
    wanted_at: Option<i64>,
}

#[derive(Default)]
pub struct ObjectNames {
    entries: HashMap<ObjectId, Entry>,
    unwritten: Vec<ObjectName>,
    has_forgotten: bool,
}

impl ObjectNames {
    pub fn add(&mut self, sent: ObjectName, now: i64) {
        let Some(entry) = self.entry(sent.object) else { return };
        if entry
            .names
            .last()
            .is_some_and(|known| (&known.name.bytes, known.schema) == (&sent.name.bytes, sent.schema))
        {
            return;
        }
        // Totals by role and by database need these, and there are few.
        let is_wanted = entry.wanted_at.take().is_some()
            || [ObjectId::ROLE, ObjectId::DATABASE].contains(&sent.object.class);
        let object = sent.object;
        entry.names = entry.names.pop().into_iter().chain([sent]).collect();
        if is_wanted {
            self.want(object, now);
        }
    }

    /// If its name has not come yet, it is written when it does.
    pub fn want(&mut self, object: ObjectId, now: i64) {
        let is_due = |entry: &&mut Entry| entry.wanted_at.is_none_or(|at| at.abs_diff(now) >= REWRITE_MICROS);
        let Some(entry) = (object.id != 0).then(|| self.entry(object)).flatten().filter(is_due) else {
            return;
        };
        entry.wanted_at = Some(now);
        for name in entry.names.clone() {
            self.want(ObjectId::schema(object.database, name.schema), now);
            if self.unwritten.len() < MOST_OBJECTS {
                _ = try_push(&mut self.unwritten, ObjectName { written_at: now, ..name });
            }
        }
    }

    /// Those that cannot be written stay for the next call.
    pub fn unwritten(&mut self) -> &mut Vec<ObjectName> {
        &mut self.unwritten
    }

    /// Whether sessions must send their names again.
    pub fn take_has_forgotten(&mut self) -> bool {
        std::mem::take(&mut self.has_forgotten)
    }

    fn entry(&mut self, object: ObjectId) -> Option<&mut Entry> {
        if self.entries.len() >= MOST_OBJECTS && !self.entries.contains_key(&object) {
            // Any half will do, since sessions send again what they need.
            let mut is_kept = false;
            self.entries.retain(|_, _| {
                is_kept = !is_kept;
                is_kept
            });
            self.has_forgotten = true;
        }
        self.entries.try_reserve(1).ok()?;
        Some(self.entries.entry(object).or_default())
    }
}
