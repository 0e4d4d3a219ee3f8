//! What a report asks of the server.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use foldhash::HashMap;
use waitaccum_history::{Event, Reader, Relation, Slow, StatementId, Window, try_collect, try_push};
use waitaccum_ledger::Ledger;
use waitaccum_report::{Source, Visit};

use super::labels::{Labels, relation_name};
use super::slices::Slicer;
use super::texts;
use super::window::{pause, scan};
use crate::names::Names;
use crate::pg::encoding;
use crate::pg::time::format_time;
use crate::slow_event::slow_event;

pub struct Server {
    slicer: RefCell<Slicer>,
    /// The normalised texts of the slow list.
    listed: HashMap<u64, Rc<str>>,
}

impl Default for Server {
    fn default() -> Self {
        Self { slicer: RefCell::new(Slicer::new()), listed: HashMap::default() }
    }
}

impl Server {
    /// Adds the executions that only the list in shared memory has, as when history is off.
    pub fn add_listed(
        &mut self,
        ledger: Ledger<'static>,
        window: Window,
        all: &mut Vec<Slow>,
    ) -> io::Result<()> {
        let identity = |slow: &Slow| (slow.ended_at, slow.pid);
        all.sort_unstable_by_key(identity);
        let (names, stored) = (Names::new(ledger), all.len());
        for listed in ledger.slow_statements().inspect(|_| pause()) {
            let text = listed.query.as_ref().map(|query| texts::to_show(query, listed.encoding));
            let mut slow = slow_event(listed, None, &names);
            let known = all[..stored].binary_search_by_key(&identity(&slow), identity).ok();
            slow.statement = match (known, slow.statement) {
                (Some(at), _) => all[at].statement,
                (None, StatementId::Query(0)) => StatementId::Text(slow.ended_at as u64),
                (None, statement) => statement,
            };
            self.listed.try_reserve(1)?;
            self.listed.extend(text.map(|text| (slow.statement.number(), text.into())));
            if known.is_none() && window.holds(slow.times()) {
                try_push(all, slow)?;
            }
        }
        Ok(())
    }
}

impl Source for Server {
    fn scan(&self, window: Window, visit: Visit) -> io::Result<()> {
        scan(window, visit)
    }

    /// History has none from before release 0.2.0, or while `save_text` was off.
    fn texts(&self, ids: &[u64]) -> io::Result<Vec<Option<Rc<str>>>> {
        let labels = Labels::new(ids.iter().copied());
        let mut found =
            try_collect(ids.iter().inspect(|_| pause()).map(|&id| labels.any_text(id).map(Rc::from)))?;
        if found.contains(&None) {
            let others = texts::from_pg_stat_statements(ids);
            for (id, text) in ids.iter().zip(&mut found).filter(|(_, text)| text.is_none()) {
                *text =
                    others.get(id).map(|text| text.as_str().into()).or_else(|| self.listed.get(id).cloned());
            }
        }
        Ok(found)
    }

    fn relation_name(&self, relation: Relation) -> Option<String> {
        relation_name(relation)
    }

    fn decode(&self, encoding: u8, bytes: &[u8]) -> Rc<str> {
        pause();
        encoding::decode_name(bytes, encoding.into()).into()
    }

    fn later_id(&self, pending: u64) -> Option<u64> {
        self.slicer.borrow_mut().later_id(pending)
    }

    fn format_time(&self, time: i64) -> String {
        pause();
        format_time(time)
    }
}
