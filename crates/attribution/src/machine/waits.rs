//! Waits that no hook has announced, and processes with no client's message at hand.

use waitaccum_ledger::{Account, Handle, Identity, Phase, Statement};

use super::accounts::Machine;
use crate::actions::{Actions, Watch};
use crate::event::{Facts, Token, Wait};
use crate::state::{Stage, Unnamed};

impl<F: Facts, A: Actions> Machine<F, A> {
    #[inline(always)]
    pub(super) fn wait(&mut self, wait: Wait) {
        let is_lock = matches!(wait, Wait::TableLock | Wait::OtherLock);
        if self.state.stage != Stage::Running && self.state.frames.is_empty() {
            self.wait_outside_statement(wait, is_lock);
        } else if is_lock {
            self.lock_within();
        }
    }

    #[inline(never)]
    fn wait_outside_statement(&mut self, wait: Wait, is_lock: bool) {
        match self.state.stage {
            Stage::Between if self.facts.is_exiting() => return self.exit(),
            Stage::Between => self.wait_between(wait, is_lock),
            Stage::Executed if self.facts.portal().is_some() || wait == Wait::ClientWrite => {}
            Stage::Executed => self.begin_commit(),
            // After an error, messages are skipped until Sync, and no reply says so.
            Stage::Committing | Stage::Failed if wait == Wait::ClientRead => self.await_next_message(),
            Stage::Committing => {
                self.switch(Some(self.state.base), self.state.base, false);
                self.set_stage(Stage::Committing);
            }
            _ => {}
        }
        if is_lock {
            self.lock_within();
        }
    }

    fn wait_between(&mut self, wait: Wait, is_lock: bool) {
        let (state, has_message) = (&self.state, self.facts.message() != Token::NONE);
        // Outside its triggers, a commit waits for no table.
        let may_be_sync = state.before_sync
            && state.last.is_some()
            && !has_message
            && !state.executions.is_in_block(&self.facts)
            && (wait != Wait::TableLock || self.facts.in_trigger());
        let account = match state.closing {
            Some(id) => Account::new(self.intern_top_level(id), Phase::Execute),
            None if wait == Wait::ClientRead => return self.read_between(),
            // Replication commands pass no hook.
            None if has_message && self.facts.in_replication_command() => return self.enter_background(),
            None if self.in_function_call() => return self.begin_function_call(),
            None if has_message && self.facts.portal().is_some() => return self.fetch_stored_rows(),
            None if wait == Wait::ClientWrite => {
                self.state.executions.write_reply(&self.facts, &mut self.actions);
                Account::new(self.state.statement, Phase::Execute)
            }
            // The portal is being described.
            None if state.executions.is_bound() && !has_message && !is_lock && !self.facts.in_trigger() => {
                Account::new(self.intern_top_level(state.executions.bound_id()), Phase::Plan)
            }
            None if may_be_sync => {
                self.charge_commit();
                return self.actions.watch(Watch::All);
            }
            // Describe checks a cached plan without saying so.
            None if F::HAS_VARIANTS && has_message && is_lock => return self.prepare_blocked(),
            None if has_message || is_lock => return self.prepare(0),
            None => Account::new(self.no_statement(), Phase::Background),
        };
        self.open(account.for_waits_only());
        self.give_up_on_id();
        self.actions.watch(Watch::All);
    }

    /// A Bind that has passed no hook gets its time now, since no Execute follows at once.
    fn read_between(&mut self) {
        let id = self.state.executions.bound_id();
        if id.queryid != 0 && !self.state.open.has_running_time() {
            self.adopt_advertised(id);
            self.open_base(Phase::Plan, Some(Phase::Plan), false);
        }
        self.await_client();
        self.state.executions.read_next_message(&mut self.actions);
    }

    /// A nested statement takes its locks before any hook tells of it.
    #[inline(always)]
    fn lock_within(&mut self) {
        let state = &self.state;
        let is_frames_own = state.frames.innermost().is_some_and(|frame| frame.memory == self.facts.memory());
        if state.unnamed == Unnamed::None
            && state.open.has_running_time()
            && !state.open.is_in(Phase::Commit)
            && !is_frames_own
            && self.facts.is_preparing()
        {
            self.begin_unnamed_nested();
        }
    }

    #[cold]
    #[inline(never)]
    fn begin_unnamed_nested(&mut self) {
        self.lead_if_parallel();
        self.actions.begin_unnamed(&self.nested(Identity::NONE));
        self.state.unnamed = Unnamed::Nested;
        self.open(Account::new(Handle::UNNAMED, Phase::Plan));
    }

    pub(super) fn enter_background(&mut self) {
        let owner =
            Statement::top_level(0, self.facts.login(), self.facts.database(), self.facts.sessions_origin());
        self.state.base = Account::new(self.intern(&owner), Phase::Background);
        self.open(self.state.base);
        self.give_up_on_id();
        self.state.executions.ready(false, &mut self.actions);
        self.set_stage(Stage::Background);
        if !self.state.is_tracked {
            self.turn_off();
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn leave_background(&mut self) {
        self.adopt(Identity::NONE);
        (self.state.query, self.state.last) = (Token::NONE, None);
    }

    /// A statement in progress is followed to its end, since a function's SET clause may turn tracking on again.
    pub(super) fn track(&mut self, is_tracked: bool) {
        self.state.is_tracked = is_tracked;
        match self.state.stage {
            Stage::Off if !is_tracked => {}
            Stage::Off if self.state.has_client && self.facts.message() == Token::NONE => {
                self.leave_background();
                self.await_client();
            }
            Stage::Off => self.set_stage(Stage::Background),
            Stage::Background if !is_tracked && self.state.frames.is_empty() => self.turn_off(),
            _ => self.switch(None, self.state.open, false),
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn turn_off(&mut self) {
        self.state.executions.ready(false, &mut self.actions);
        (self.state.open, self.state.base) = (Account::BACKGROUND, Account::BACKGROUND);
        self.set_stage(Stage::Off);
    }

    pub(super) fn exit(&mut self) {
        self.state.frames.truncate(0);
        let (no_statement, stage) = (self.state.no_statement, self.state.stage);
        let owner = no_statement.map_or(self.state.base.handle(), |(_, no_statement)| no_statement);
        let unassigned = (stage == Stage::Committing).then_some(self.state.base);
        self.switch(unassigned, Account::new(owner, Phase::Background), false);
        self.give_up_on_id();
        self.state.executions.exit(&mut self.actions);
        self.state.is_tracked = false;
        self.set_stage(Stage::Off);
    }
}
