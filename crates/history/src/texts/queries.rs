//! The query of each statement, as far as sessions have sent its text. The worker adds it to the statement's rows.

use foldhash::HashMap;

use super::records::Standing;
use crate::model::text_key::Author;

const MOST_ENTRIES: usize = 220_000;
/// In place of a role: the entry for whichever role has none of its own.
const ANY_ROLE: u32 = 0;
/// In place of a query: the id has several.
const AMBIGUOUS: u64 = 0;

#[derive(Default)]
pub struct Queries {
    /// By id, database and role, the query's key and whether its text is borrowed.
    entries: HashMap<(u64, u32, u32), (u64, bool)>,
}

impl Queries {
    /// A role's first text stands for an id, unless that was borrowed. Returns false if all other statements had to be
    /// forgotten.
    pub fn add(
        &mut self,
        id: u64,
        Author { dbid, userid, .. }: Author,
        standing: Standing,
        query: u64,
    ) -> bool {
        let has_room = self.entries.len() < MOST_ENTRIES && self.entries.try_reserve(2).is_ok();
        if !has_room {
            self.entries = HashMap::default();
        }
        let is_borrowed = standing == Standing::Borrowed;
        let new = (query, is_borrowed);
        for role in [userid, ANY_ROLE] {
            let known = self.entries.entry((id, dbid, role)).or_insert(new);
            match (known.1, is_borrowed) {
                _ if standing == Standing::Rival => *known = (AMBIGUOUS, false),
                (true, false) => *known = new,
                (false, true) => {}
                _ if role == ANY_ROLE && known.0 != query => known.0 = AMBIGUOUS,
                _ => {}
            }
        }
        has_room
    }

    pub fn forget(&mut self, id: u64, Author { dbid, userid, .. }: Author) {
        [userid, ANY_ROLE].into_iter().for_each(|role| _ = self.entries.remove(&(id, dbid, role)));
    }

    pub fn get(&self, id: u64, dbid: u32, userid: u32) -> Option<u64> {
        let (query, _) =
            [userid, ANY_ROLE].into_iter().find_map(|role| self.entries.get(&(id, dbid, role)))?;
        Some(*query).filter(|&query| query != AMBIGUOUS)
    }
}
