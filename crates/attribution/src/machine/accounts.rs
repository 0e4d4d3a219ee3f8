//! The machine, and how it changes the recorder's account.

use waitaccum_ledger::{Account, Handle, Identity, Phase, Statement, Switch};

use crate::actions::{Actions, Watch};
use crate::event::Facts;
use crate::state::{Stage, State, Unnamed};

/// Decides which account a process's time goes to. It asks `facts` about the server, and tells `actions` what to do.
#[repr(C)]
pub struct Machine<F, A> {
    pub(super) state: State,
    pub facts: F,
    pub actions: A,
}

impl<F: Facts, A: Actions> Machine<F, A> {
    pub const fn new(facts: F, actions: A) -> Self {
        Self { state: State::new(), facts, actions }
    }

    #[inline(always)]
    pub(super) fn set_stage(&mut self, stage: Stage) {
        self.state.stage = stage;
        self.actions.watch(match stage {
            Stage::Off | Stage::Background | Stage::Committing => Watch::Nothing,
            Stage::Running => Watch::Locks,
            Stage::Between | Stage::Executed | Stage::Failed => Watch::All,
        });
    }

    #[inline(always)]
    pub(super) fn switch(&mut self, unassigned: Option<Account>, next: Account, counts: bool) {
        self.state.open = next;
        self.actions.switch(Switch { unassigned, next, counts });
    }

    pub(super) fn open(&mut self, account: Account) {
        if self.state.open != account {
            self.switch(None, account, false);
        }
    }

    /// Opens the account of the client's statement in `phase`. Unassigned time goes to its `earlier` phase.
    #[inline(always)]
    pub(super) fn open_base(&mut self, phase: Phase, earlier: Option<Phase>, counts: bool) {
        let statement = self.state.statement;
        self.state.base = Account::new(statement, phase);
        if earlier == Some(phase) && !counts {
            self.open_in_hindsight();
        } else if counts || self.state.open != self.state.base {
            self.switch(earlier.map(|earlier| Account::new(statement, earlier)), self.state.base, counts);
        }
    }

    /// Opens the base account, which also gets the unassigned time.
    #[inline(always)]
    pub(super) fn open_in_hindsight(&mut self) {
        let (before, base) = (self.state.open, self.state.base);
        if !before.has_running_time() {
            self.state.open = base;
            self.actions.backdate(base);
        } else if before != base {
            self.switch(None, base, false);
        }
    }

    /// For when its account is no longer open.
    #[cold]
    #[inline(never)]
    pub(super) fn assign_id(&mut self, handle: Handle) {
        self.state.unnamed = Unnamed::None;
        self.actions.assign_id(handle);
    }

    #[inline(always)]
    pub(super) fn give_up_on_id(&mut self) {
        if self.state.unnamed != Unnamed::None {
            self.assign_id(Handle::UNNAMED);
        }
    }

    #[inline(always)]
    pub(super) fn intern(&mut self, statement: &Statement) -> Handle {
        // It is copied, so that the common case need not lay it out in memory.
        self.actions.find(statement).unwrap_or_else(|| self.make_handle(Statement { ..*statement }))
    }

    /// With every handle in use, a statement is part of the one around it.
    #[cold]
    #[inline(never)]
    fn make_handle(&mut self, statement: Statement) -> Handle {
        let state = &self.state;
        self.actions.intern(&statement, || state.handles()).unwrap_or_else(|| state.innermost().handle())
    }

    #[inline(always)]
    pub(super) fn no_statement(&mut self) -> Handle {
        match self.state.no_statement {
            Some((user, handle)) if user == self.facts.user() => handle,
            _ => self.find_no_statement(),
        }
    }

    #[cold]
    #[inline(never)]
    fn find_no_statement(&mut self) -> Handle {
        let (user, origin) = (self.facts.user(), self.facts.sessions_origin());
        let handle = self.intern(&Statement::top_level(0, user, self.facts.database(), origin));
        self.state.no_statement = Some((user, handle));
        handle
    }

    #[inline(always)]
    pub(super) fn top_level(&self, id: Identity) -> Statement {
        let (user, database, origin) = (self.facts.user(), self.facts.database(), self.facts.origin());
        let variant = if F::HAS_VARIANTS { id.variant } else { 0 };
        Statement { variant, ..Statement::top_level(id.queryid, user, database, origin) }
    }
}
