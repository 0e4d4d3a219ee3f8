//! Commits.

use waitaccum_ledger::{Account, Phase};

use super::accounts::Machine;
use crate::actions::{Actions, Watch};
use crate::event::{Facts, Return, Token};
use crate::state::{Stage, Unnamed};

impl<F: Facts, A: Actions> Machine<F, A> {
    #[inline(always)]
    pub(super) fn before_commit(&mut self) {
        let state = &mut self.state;
        match (state.stage, state.last) {
            (stage, _) if stage == Stage::Background || !state.frames.is_empty() => self.commit_within(),
            (Stage::Committing | Stage::Failed, _) | (_, None) => {}
            // A commit at Sync that has nothing to write hardly ever waits, so one switch at its end is enough.
            (Stage::Between, Some(last)) if !state.open.has_running_time() && !self.facts.has_written() => {
                state.executions.commit(&mut self.actions);
                (state.base, state.stage) = (Account::new(last, Phase::Commit), Stage::Committing);
                self.actions.watch(Watch::All);
            }
            _ => {
                self.charge_commit();
                self.set_stage(Stage::Committing);
            }
        }
    }

    #[inline(never)]
    #[unsafe(link_section = ".text.hot.utility")]
    pub(super) fn begin_commit(&mut self) {
        self.charge_commit();
        self.set_stage(Stage::Committing);
    }

    #[inline(always)]
    pub(super) fn charge_commit(&mut self) {
        self.state.executions.commit(&mut self.actions);
        self.state.base = Account::new(self.state.last.unwrap_or(self.state.statement), Phase::Commit);
        self.open_in_hindsight();
        self.give_up_on_id();
    }

    /// A commit runs each `WITH HOLD` cursor to its end, which is charged to the cursor's query. All else that it runs
    /// stays with the transaction's last statement.
    #[cold]
    #[inline(never)]
    pub(super) fn fill_cursor(&mut self, query: Token) -> Option<Return> {
        let handle = self.intern_top_level(self.facts.held_cursor(query)?);
        self.open(Account::new(handle, Phase::Commit));
        Some(Return::CursorFilled)
    }

    #[cold]
    #[inline(never)]
    pub(super) fn resume_commit(&mut self) {
        self.open(self.state.base);
    }

    #[cold]
    #[inline(never)]
    fn commit_within(&mut self) {
        let innermost = self.state.frames.innermost().map(|frame| frame.account.handle());
        if let Some(handle) = self.state.last_nested.or(innermost) {
            self.open(Account::new(handle, Phase::Commit));
            self.give_up_on_id();
        }
    }

    #[inline(always)]
    pub(super) fn after_transaction(&mut self, is_abort: bool) {
        self.actions.end_transaction();
        self.state.is_listed_early = false;
        // Temporary tables are dropped next.
        if is_abort && self.facts.is_exiting() {
            self.exit();
        } else if self.state.stage == Stage::Background || !self.state.frames.is_empty() {
            self.go_on_after_transaction(is_abort);
        } else {
            (self.state.last, self.state.executions.in_transaction) = (None, false);
        }
    }

    #[cold]
    #[inline(never)]
    fn go_on_after_transaction(&mut self, is_abort: bool) {
        if self.state.stage == Stage::Background {
            // No reply tells of an error here. A procedure's ROLLBACK has a handler of its own.
            if is_abort && self.facts.handler_depth() <= self.state.handler_depth {
                self.unwind(0);
            }
            if self.state.frames.is_empty() {
                self.enter_background();
            }
        }
        self.state.last_nested = None;
        self.open(self.state.innermost());
    }

    pub(super) fn abort_subtransaction(&mut self, id: u32, parent: u32) {
        self.state.subtransaction = parent;
        let depth = self.state.frames.depth_outside(id);
        // A statement that failed before it had an id must not pass its waits to the next one.
        if depth < self.state.frames.depth() || self.state.unnamed == Unnamed::Nested {
            self.unwind(depth);
        }
    }
}
