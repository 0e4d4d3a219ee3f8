//! Statements that are not the client's.

use waitaccum_ledger::{Account, Handle, Identity, Listed, Phase, Statement};

use super::accounts::Machine;
use crate::actions::{Actions, Watch};
use crate::event::{Facts, Return, Token};
use crate::frames::Frame;
use crate::state::{Stage, Unnamed};

/// A step of a statement that is not the client's.
#[derive(Clone, Copy)]
pub(super) struct Nested {
    pub id: Identity,
    pub phase: Phase,
    pub counts: bool,
    /// As in [`Frame`].
    pub query: Token,
}

impl Nested {
    #[inline(always)]
    pub fn new(id: Identity, phase: Phase) -> Self {
        Self { id, phase, counts: false, query: Token::NONE }
    }
}

impl<F: Facts, A: Actions> Machine<F, A> {
    #[inline(always)]
    pub(super) fn nest(&mut self, Nested { id, phase, counts, query }: Nested) -> Option<Return> {
        self.open_frame(id, Account::new(Handle::NONE, phase), counts, query)
    }

    /// `in_phase` is the frame's account, but for its handle.
    #[inline(never)]
    #[unsafe(link_section = ".text.warm")]
    fn open_frame(&mut self, id: Identity, in_phase: Account, counts: bool, query: Token) -> Option<Return> {
        let depth = self.state.frames.depth();
        if depth == 0 && self.state.stage != Stage::Running && !self.may_nest(id) {
            return None;
        }
        let is_top = depth == 0 && self.state.stage == Stage::Background;
        let account = match id.queryid {
            _ if is_top => in_phase.with_handle(self.intern_top_level(id)),
            _ if self.state.frames.is_in_cursor_command() => {
                in_phase.with_handle(self.state.innermost().handle())
            }
            // A step with no id is part of the statement around it.
            0 => self.state.innermost(),
            _ => in_phase.with_handle(self.intern_nested(id)),
        };
        self.lead_if_parallel();
        self.push(account, query).then_some(())?;
        let counts = counts && (id.queryid != 0 || is_top);
        if counts && is_top {
            self.actions.list(id, Listed::No);
        }
        if counts || account != self.state.open {
            self.switch(None, account, counts);
        }
        if self.state.unnamed == Unnamed::Nested {
            self.assign_id(account.handle());
        }
        Some(Return::ToDepth(depth))
    }

    /// Works out what an outermost frame runs in, where no statement of the client's is running.
    /// All that a commit runs is charged to the commit.
    #[cold]
    #[inline(never)]
    fn may_nest(&mut self, id: Identity) -> bool {
        match self.state.stage {
            Stage::Background => {
                (self.state.top_id, self.state.handler_depth) = (id, self.facts.handler_depth());
            }
            Stage::Between if self.in_function_call() => self.begin_function_call(),
            Stage::Between if self.facts.in_trigger() => self.begin_commit(),
            Stage::Between => self.prepare(id.queryid),
            Stage::Executed if self.facts.in_trigger() || self.facts.portal().is_none() => {
                self.begin_commit()
            }
            _ => {}
        }
        let may_nest = !matches!(self.state.stage, Stage::Committing | Stage::Failed);
        if may_nest {
            self.actions.watch(Watch::Locks);
        }
        may_nest
    }

    #[inline(always)]
    pub(super) fn push(&mut self, account: Account, query: Token) -> bool {
        let (subtransaction, memory) = (self.state.subtransaction, self.facts.memory());
        self.state.frames.push(Frame { account, subtransaction, query, memory })
    }

    #[inline(always)]
    pub(super) fn lead_if_parallel(&mut self) {
        if self.facts.in_parallel_mode() && self.state.parallel_depth.is_none() {
            self.state.parallel_depth = Some(self.state.frames.depth());
            self.actions.set_parallel_statement(Some(self.state.innermost().handle()));
        }
    }

    #[inline(never)]
    #[unsafe(link_section = ".text.hot")]
    pub(super) fn unwind(&mut self, depth: u32) {
        let state = &mut self.state;
        if depth >= state.frames.depth() && state.unnamed != Unnamed::Nested {
            return;
        }
        let left = state.innermost();
        if left.is_in(Phase::Execute) {
            state.last_nested = Some(left.handle());
        }
        state.frames.truncate(depth);
        if self.state.innermost() != self.state.open {
            self.switch(None, self.state.innermost(), false);
        }
        if self.state.unnamed == Unnamed::Nested {
            self.assign_id(Handle::UNNAMED);
        }
        if self.state.parallel_depth.take_if(|parallel_depth| *parallel_depth >= depth).is_some() {
            self.actions.set_parallel_statement(None);
        }
        if depth == 0 && self.state.stage != Stage::Running {
            self.set_stage(self.state.stage);
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn intern_top_level(&mut self, id: Identity) -> Handle {
        self.intern(&self.top_level(id))
    }

    #[inline(always)]
    pub(super) fn intern_nested(&mut self, id: Identity) -> Handle {
        self.intern(&self.nested(id))
    }

    #[inline(always)]
    pub(super) fn nested(&self, id: Identity) -> Statement {
        Statement { top_queryid: self.state.top_id.queryid, nested: true, ..self.top_level(id) }
    }
}
