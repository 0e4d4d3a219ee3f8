//! Implements the report's [`Source`]: history's files, texts, names and formatted times.

use std::io;
use std::rc::Rc;

use waitaccum_history::{Event, ObjectId, Reader, Slow, TextKey, Window, try_collect, try_push};
use waitaccum_ledger::{Label, Ledger};
use waitaccum_report::{Named, QueryText, Session, Source, Visit};

use crate::names::Names;
use crate::pg::proc::Proc;
use crate::pg::time::format_time;
use crate::slow_event::slow_event;
use crate::sql::history::read::labels::Labels;
use crate::sql::history::read::object_names::Namer;
use crate::sql::history::read::slicer::Slicer;
use crate::sql::history::read::window::scan;
use crate::sql::support::errors::check_interrupts;

pub struct Server {
    slicer: Slicer,
    namer: Namer,
}

impl Default for Server {
    fn default() -> Self {
        Self { slicer: Slicer::new(), namer: Namer::default() }
    }
}

impl Server {
    /// Adds the slow executions that are in shared memory but not in `all`, as happens when history is off.
    pub fn add_listed(
        &mut self,
        ledger: Ledger<'static>,
        window: Window,
        all: &mut Vec<Slow>,
    ) -> io::Result<()> {
        let identity = |slow: &Slow| (slow.ended_at, slow.pid);
        all.sort_unstable_by_key(identity);
        let (names, stored) = (Names::new(ledger), all.len());
        for listed in ledger.slow_statements().inspect(|_| check_interrupts()) {
            let slow = slow_event(listed, None, &names);
            if window.holds(slow.times())
                && all[..stored].binary_search_by_key(&identity(&slow), identity).is_err()
            {
                try_push(all, slow)?;
            }
        }
        Ok(())
    }
}

/// The clients that are in a transaction now.
pub fn sessions(ledger: Ledger<'static>) -> Vec<Session> {
    let session = |proc: Proc| {
        let ((owner, _), (phase, statement)) =
            ledger.session(proc.index()).zip(ledger.account(proc.index()))?;
        let key = TextKey::of_anyone(statement.text_id(), statement.dbid, statement.userid);
        (owner.process_type == Label::CLIENT && proc.transaction() != 0)
            .then_some(Session { pid: owner.pid, statement: phase.is_active().then_some(key) })
    };
    Proc::all().filter_map(session).collect()
}

impl Source for Server {
    fn scan(&self, window: Window, visit: Visit) -> io::Result<()> {
        scan(window, visit)
    }

    fn texts(&self, keys: &[TextKey]) -> io::Result<Vec<Option<QueryText>>> {
        let labels = Labels::new(keys.iter().map(|key| key.id));
        let find = |&key: &TextKey| labels.query_of(key).zip(labels.text(key).map(Rc::from));
        try_collect(keys.iter().inspect(|_| check_interrupts()).map(find))
    }

    fn plans(&self, ids: &[u64]) -> io::Result<Vec<Option<Rc<str>>>> {
        let labels = Labels::of_plans(ids.iter().copied());
        try_collect(ids.iter().map(|&id| labels.text(TextKey::of_query(id)).map(Rc::from)))
    }

    fn name(&self, object: ObjectId, at: i64) -> Option<Named> {
        self.namer.name(object, at)
    }

    fn database(&self) -> u32 {
        // SAFETY: a plain variable, read on the process's only thread.
        unsafe { pgrx::pg_sys::MyDatabaseId }.to_u32()
    }

    fn reader(&self) -> &dyn Reader {
        &self.slicer
    }

    fn format_time(&self, time: i64) -> String {
        check_interrupts();
        format_time(time)
    }
}
