//! The client's statement.

use waitaccum_ledger::{Account, Handle, Identity, Listed, Phase, Statement};

use super::accounts::Machine;
use crate::actions::{Actions, Watch};
use crate::event::{Facts, Reply, Return, Token};
use crate::executions::Work;
use crate::state::{Stage, Unnamed};

impl<F: Facts, A: Actions> Machine<F, A> {
    /// The client's statement `id` has reached a hook that does `work` in `phase`.
    #[inline(always)]
    pub(super) fn advance(&mut self, work: Work, id: Identity, phase: Phase, counts: bool) {
        let state = &self.state;
        // The step before this one has done the rest.
        let is_taken_up = !matches!(work, Work::Parse | Work::Fetch(_))
            && state.stage == Stage::Running
            && state.top_id.queryid == id.queryid
            && (!F::HAS_VARIANTS || state.top_id.variant == id.variant)
            && state.is_listed_early
            && state.unnamed == Unnamed::None
            && state.executions.is_only_one_running();
        if !is_taken_up {
            self.take_up(work, id);
        }
        self.enter(work, phase, counts);
    }

    /// Finds the execution that the step belongs to, and the statement's handle, and adds it to its transaction's statements.
    #[inline(never)]
    #[unsafe(link_section = ".text.hot")]
    fn take_up(&mut self, work: Work, id: Identity) {
        self.state.executions.reach(work, id, &self.facts, &mut self.actions);
        self.adopt(id);
        if !self.state.has_counted {
            self.list(id, matches!(work, Work::Fetch(_)));
        }
    }

    #[inline(always)]
    fn enter(&mut self, work: Work, phase: Phase, counts: bool) {
        // No hook sees a cached plan being checked, or a portal being looked up.
        let earlier = if matches!(work, Work::Fetch(_) | Work::Call) { phase } else { Phase::Plan };
        if counts && !self.state.has_counted {
            (self.state.has_counted, self.state.is_listed_early) = (true, false);
            self.open_base(phase, Some(earlier), true);
        } else {
            self.open_base(phase, Some(earlier), false);
        }
        if self.state.unnamed != Unnamed::None {
            self.assign_statements_id();
        }
        if phase == Phase::Execute {
            self.state.last = Some(self.state.statement);
            self.state.executions.note_run();
        }
        self.set_stage(Stage::Running);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn advance_rarely(&mut self, work: Work, id: Identity, phase: Phase, counts: bool) {
        self.take_up(work, id);
        self.enter(work, phase, counts);
    }

    /// A savepoint command gets only its own time. For commits, idle time and lock waits, the statement before it
    /// remains the transaction's last.
    #[inline(never)]
    pub(super) fn advance_savepoint(&mut self, work: Work, id: Identity, phase: Phase) {
        let before = (self.state.last, self.state.is_listed_early);
        self.state.executions.reach(work, id, &self.facts, &mut self.actions);
        self.set_statement(id);
        self.enter(work, phase, phase == Phase::Execute);
        (self.state.last, self.state.is_listed_early) = before;
    }

    /// A `FETCH` or `MOVE` goes on with the cursor's query `id`, which has been counted already.
    #[inline(never)]
    pub(super) fn advance_fetch(&mut self, work: Work, id: Identity, phase: Phase) {
        self.state.executions.reach(work, id, &self.facts, &mut self.actions);
        self.adopt(id);
        self.list(id, true);
        self.enter(work, phase, false);
    }

    #[cold]
    #[inline(never)]
    fn assign_statements_id(&mut self) {
        self.assign_id(if self.state.unnamed == Unnamed::Clients {
            self.state.statement
        } else {
            Handle::UNNAMED
        });
    }

    /// A statement is listed once, from its first step on.
    #[inline(always)]
    fn list(&mut self, id: Identity, goes_on: bool) {
        let listed = match (self.state.is_listed_early, goes_on) {
            (false, false) => Listed::No,
            (true, _) if F::HAS_VARIANTS => Listed::IfSameQueryId,
            _ => Listed::IfSame,
        };
        self.actions.list(id, listed);
        self.state.is_listed_early = !goes_on;
    }

    #[inline(always)]
    pub(super) fn adopt(&mut self, id: Identity) {
        self.set_statement(id);
        self.state.before_idle = self.state.statement;
    }

    /// For an id that no hook has told, and so may be a savepoint command's.
    pub(super) fn adopt_advertised(&mut self, id: Identity) {
        if self.facts.is_savepoint(id.queryid) { self.set_statement(id) } else { self.adopt(id) }
    }

    #[inline(always)]
    fn set_statement(&mut self, id: Identity) {
        self.state.statement = self.intern(&self.top_level(id));
        self.state.executions.set_handle(self.state.statement);
        self.state.top_id.queryid = id.queryid;
        if F::HAS_VARIANTS {
            self.state.top_id.variant = id.variant;
        }
    }

    /// The message is being prepared, and has reached no hook of its own. An id that
    /// is advertised is its statement's, unless it is that of the `nested` one at hand.
    #[cold]
    #[inline(never)]
    pub(super) fn prepare(&mut self, nested: u64) {
        if !self.state.open.is_in(Phase::Plan) {
            let advertised = (self.facts.message() != Token::NONE).then(|| self.facts.advertised_id());
            self.prepare_as(Identity::plain(advertised.filter(|&id| id != nested).unwrap_or(0)));
        }
    }

    /// A Bind takes its locks before any hook shows its tables, and may never get them. So its text must give the variant.
    #[cold]
    #[inline(never)]
    pub(super) fn prepare_blocked(&mut self) {
        let queryid = match (self.state.open.is_in(Phase::Plan), self.state.top_id) {
            (false, _) => self.facts.advertised_id(),
            (true, Identity { queryid: queryid @ 1.., variant: 0 }) => queryid,
            (true, _) => return,
        };
        let variant = if queryid == 0 { 0 } else { self.actions.variant_by_text(queryid) };
        self.prepare_as(Identity { queryid, variant });
    }

    fn prepare_as(&mut self, id: Identity) {
        let work = if id.queryid == 0 { Work::Parse } else { Work::Bind };
        self.state.executions.reach(work, id, &self.facts, &mut self.actions);
        self.adopt_advertised(id);
        if id.queryid == 0 {
            self.state.is_listed_early = false;
        }
        if !self.facts.is_savepoint(id.queryid) {
            self.list(id, false);
        }
        let mut handle = self.state.statement;
        if id.queryid == 0 {
            self.give_up_on_id();
            self.actions.begin_unnamed(&self.top_level(Identity::NONE));
            (self.state.unnamed, handle) = (Unnamed::Clients, Handle::UNNAMED);
        }
        self.state.base = Account::new(handle, Phase::Plan);
        self.switch(Some(self.state.base), self.state.base, false);
        self.actions.watch(Watch::All);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn begin_function_call(&mut self) {
        self.state.query = Token::NONE;
        self.advance_rarely(Work::Call, Identity::NONE, Phase::Execute, true);
    }

    /// A portal that has stored its rows hands them out without any hook.
    #[cold]
    #[inline(never)]
    pub(super) fn fetch_stored_rows(&mut self) {
        let ids = [self.facts.advertised_id(), self.state.executions.bound_id().queryid];
        let id = ids
            .into_iter()
            .find(|&id| id != 0)
            .map_or(self.state.top_id, |id| self.state.executions.identify(id));
        self.state.query = Token::NONE;
        self.advance_rarely(Work::Fetch(Token::NONE), id, Phase::Execute, false);
    }

    #[inline(always)]
    pub(super) fn replied(&mut self, reply: Reply) {
        match (reply, self.state.stage) {
            (Reply::Error(_), Stage::Background) => self.unwind(0),
            (_, Stage::Background) | (Reply::Ready { .. }, _) => {}
            (Reply::Error(sqlstate), _) => self.fail(sqlstate),
            (Reply::Bound, _) => self.bound(),
            (Reply::Parsed, _) => {
                self.await_next_message();
                self.state.executions.parsed(&mut self.actions);
            }
            (Reply::FunctionResult, stage) => {
                if stage == Stage::Between {
                    self.begin_function_call();
                }
                self.returned(Return::Executed);
            }
            (Reply::Complete | Reply::Suspended | Reply::Empty, stage) => {
                if stage == Stage::Between && reply != Reply::Empty && !self.facts.in_replication_command() {
                    self.fetch_stored_rows();
                }
                self.state.end_message();
                self.become_idle(true);
                match reply {
                    Reply::Suspended => self.state.executions.suspend(self.state.query, &mut self.actions),
                    _ => self.state.executions.complete(self.state.query, &self.facts, &mut self.actions),
                }
            }
        }
    }

    #[inline(always)]
    fn bound(&mut self) {
        if self.state.portal == Token::NONE {
            self.bound_without_start();
        }
        self.state.executions.bound(self.state.query, &mut self.actions);
        self.state.end_message();
        self.set_stage(Stage::Between);
    }

    /// Only the portal of a plain SELECT starts its executor at Bind.
    #[inline(always)]
    fn bound_without_start(&mut self) {
        self.state.query = Token::NONE;
        if self.state.stage == Stage::Between {
            let id = Identity::plain(self.facts.advertised_id());
            self.state.executions.reach(Work::Bind, id, &self.facts, &mut self.actions);
        }
        if self.state.open.is_in(Phase::Plan) && self.state.unnamed == Unnamed::None {
            self.await_next_message();
        }
    }

    #[cold]
    #[inline(never)]
    fn fail(&mut self, sqlstate: [u8; 5]) {
        self.unwind(0);
        if self.state.stage == Stage::Between {
            match self.state.last {
                _ if self.in_function_call() => self.begin_function_call(),
                _ if self.facts.message() != Token::NONE => self.prepare(0),
                _ if self.state.open.is_in(Phase::Plan) => {}
                Some(_) if self.state.before_sync => self.begin_commit(),
                _ => {
                    self.state.statement = self.no_statement();
                    self.state.before_idle = self.state.statement;
                }
            }
        }
        let has_only_text = self.state.unnamed == Unnamed::Clients && self.facts.message() != Token::NONE;
        if has_only_text {
            let origin = self.actions.origin_of_failed();
            self.state.statement = self.intern(&Statement { origin, ..self.top_level(Identity::NONE) });
            self.state.executions.set_handle(self.state.statement);
        }
        if !matches!(self.state.stage, Stage::Committing | Stage::Failed) {
            self.state.base = Account::new(self.state.statement, Phase::Commit);
        }
        // This also ends the wait that the error came from.
        self.switch(Some(self.state.base), self.state.base, false);
        if has_only_text {
            self.assign_id(self.state.statement)
        } else {
            self.give_up_on_id()
        }
        self.state.executions.fail(sqlstate, self.state.statement, &self.facts, &mut self.actions);
        (self.state.query, self.state.closing) = (Token::NONE, None);
        self.set_stage(Stage::Failed);
    }

    #[inline(always)]
    pub(super) fn ready(&mut self, in_transaction: bool) {
        (self.state.has_client, self.state.executions.in_transaction) = (true, in_transaction);
        if self.state.stage == Stage::Off {
            return;
        }
        if self.state.stage == Stage::Background {
            self.leave_background();
        }
        self.state.end_message();
        self.state.before_sync = false;
        if !in_transaction {
            self.state.last = None;
        }
        self.become_idle(in_transaction);
        self.state.executions.ready(self.state.executions.in_transaction, &mut self.actions);
        if !self.state.is_tracked {
            self.turn_off();
        }
    }

    #[inline(always)]
    pub(super) fn await_next_message(&mut self) {
        self.state.end_message();
        self.await_client();
    }

    #[inline(never)]
    #[unsafe(link_section = ".text.warm")]
    pub(super) fn await_client(&mut self) {
        self.become_idle(self.state.before_sync || self.state.executions.in_transaction);
    }

    /// Before its Sync, a pipeline counts as a transaction.
    #[inline(always)]
    fn become_idle(&mut self, in_transaction: bool) {
        if !self.state.frames.is_empty() {
            self.unwind(0);
        }
        let idle = match in_transaction {
            true => Account::new(self.state.before_idle, Phase::IdleInTransaction),
            false => Account::new(self.no_statement(), Phase::Idle),
        };
        self.switch((self.state.stage == Stage::Committing).then_some(self.state.base), idle, false);
        self.give_up_on_id();
        self.state.stage = Stage::Between;
        self.actions.watch(Watch::AllButClientRead);
    }
}
