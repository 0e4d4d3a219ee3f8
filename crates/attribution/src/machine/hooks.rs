//! What each hook means: a step of the client's statement, or of one inside it.

use waitaccum_ledger::{Account, Identity, Phase};

use super::accounts::Machine;
use super::nested::Nested;
use crate::actions::{Actions, Watch};
use crate::event::{Event, Facts, Portal, Return, Step, Token, Utility};
use crate::executions::Work;
use crate::state::{Stage, Unnamed};

impl<F: Facts, A: Actions> Machine<F, A> {
    #[inline(always)]
    pub(super) fn analysed(&mut self, step: Step, kind: Utility, location: i32, length: i32) {
        if self.is_clients_text(step.text) {
            match kind {
                Utility::Savepoint => self.advance_savepoint(Work::Parse, step.id, Phase::Plan),
                Utility::Fetch => self.advance_fetch(Work::Parse, step.id, Phase::Plan),
                _ => self.advance(Work::Parse, step.id, Phase::Plan, false),
            }
            if step.text == self.facts.message() {
                self.state.executions.locate(location, length, &mut self.actions);
            }
        } else if self.state.unnamed != Unnamed::None || self.state.stage == Stage::Between {
            self.analysed_another(step.id);
        }
    }

    #[cold]
    #[inline(never)]
    fn analysed_another(&mut self, id: Identity) {
        let is_outside = self.state.stage == Stage::Between && self.state.frames.is_empty();
        if self.state.unnamed == Unnamed::Nested {
            let handle = self.intern_nested(id);
            self.open(self.state.innermost());
            self.assign_id(handle);
        } else if is_outside && self.facts.message() != Token::NONE {
            // The server is about to advertise this id, if the message has none.
            self.prepare(0);
        } else if is_outside && self.state.unnamed == Unnamed::Clients {
            // Describe has checked a cached plan.
            self.adopt(id);
            self.open_base(Phase::Plan, None, false);
            self.assign_id(self.state.statement);
        }
    }

    #[inline(always)]
    pub(super) fn plan(&mut self, step: Step) -> Option<Return> {
        if !self.is_clients_text(step.text) {
            return self.nest(Nested::new(step.id, Phase::Plan));
        }
        if !self.is_planning(step) {
            self.advance(Work::Bind, step.id, Phase::Plan, false);
        }
        None
    }

    #[inline(always)]
    fn is_planning(&self, step: Step) -> bool {
        let state = &self.state;
        state.stage == Stage::Running
            && state.open.is_in(Phase::Plan)
            && [state.top_id.queryid, 0].contains(&step.id.queryid)
    }

    /// True only if [`Self::step`] would do nothing. It is much cheaper, so a hook that mostly changes nothing asks this first.
    /// The step need not have its variant.
    #[inline(always)]
    pub fn ignores(&self, event: Event) -> bool {
        let state = &self.state;
        let is_idle = match event {
            Event::Plan(step) if self.is_planning(step) => {
                step.text == self.facts.message() && self.is_clients_text(step.text)
            }
            Event::Run { step, may_pause } => match state.frames.innermost() {
                Some(frame) => frame.query == step.query && !may_pause,
                None => state.query == step.query && state.stage == Stage::Running,
            },
            _ => false,
        };
        is_idle || state.stage == Stage::Off && matches!(event, Event::Plan(_) | Event::Run { .. })
    }

    #[inline(always)]
    pub(super) fn start(&mut self, step: Step, is_main: bool, is_dry_run: bool) -> Option<Return> {
        let portal = self.facts.portal().filter(|portal| portal.text == step.text);
        if let Some(portal) = portal
            && self.is_clients_portal(portal)
        {
            (self.state.query, self.state.portal) = (step.query, portal.token);
            let work = if portal.is_starting { Work::Bind } else { Work::Start };
            self.advance(work, step.id, Phase::Execute, !is_dry_run);
            return None;
        }
        // A cursor's owner goes on with other work. Any other statement runs straight to its end.
        let is_cursor = portal.is_some_and(|portal| portal.is_starting);
        let query = if is_cursor { Token::NONE } else { step.query };
        // DECLARE has counted the cursor that it starts.
        let counts = is_main && !is_dry_run && !(is_cursor && self.state.frames.is_in_cursor_command());
        self.nest(Nested { counts, query, ..Nested::new(step.id, Phase::Execute) }).filter(|_| is_cursor)
    }

    #[inline(always)]
    pub(super) fn run(&mut self, step: Step, may_pause: bool) -> Option<Return> {
        let state = &self.state;
        match state.frames.innermost() {
            Some(frame) if frame.query == step.query => {
                may_pause.then(|| Return::ToDepth(state.frames.depth() - 1))
            }
            None if state.query == step.query && state.stage == Stage::Running => None,
            None => {
                if self.resume_bound(step) {
                    None
                } else {
                    self.run_portal(step)
                }
            }
            Some(_) => self.run_portal(step),
        }
    }

    /// An Execute that follows its Bind at once finds that statement's account still open.
    #[inline(always)]
    fn resume_bound(&mut self, step: Step) -> bool {
        let state = &mut self.state;
        let is_open =
            state.stage == Stage::Between && state.open == Account::new(state.statement, Phase::Execute);
        let portal = self.facts.portal().filter(|_| is_open && self.facts.message() != Token::NONE);
        let Some(portal) = portal.filter(|_| state.executions.resume_bound(step.query)) else { return false };
        state.portal = portal.token;
        self.set_stage(Stage::Running);
        true
    }

    #[inline(never)]
    #[unsafe(link_section = ".text.warm")]
    fn run_portal(&mut self, step: Step) -> Option<Return> {
        // With no new start, or at Sync, the executor is saving a WITH HOLD cursor.
        let is_late = match self.state.stage {
            Stage::Between => self.facts.message() == Token::NONE && !self.in_function_call(),
            stage => stage == Stage::Executed,
        };
        if is_late && self.state.frames.is_empty() {
            self.begin_commit();
        }
        let Some(portal) = self.clients_portal_for(step.text) else {
            if self.state.stage == Stage::Committing {
                return self.fill_cursor(step.query);
            }
            return self.nest(Nested::new(step.id, Phase::Execute));
        };
        self.advance(Work::Fetch(step.query), step.id, Phase::Execute, false);
        (self.state.query, self.state.portal) = (step.query, portal);
        None
    }

    #[inline(always)]
    pub(super) fn end(&mut self, step: Step) -> Option<Return> {
        let state = &mut self.state;
        if state.frames.innermost().is_some_and(|frame| frame.query == step.query) {
            return Some(Return::ToDepth(state.frames.depth() - 1));
        }
        state.executions.close(step.query, step.text, &mut self.actions);
        let is_clients = state.query == step.query;
        if is_clients {
            state.query = Token::NONE;
        }
        match state.stage {
            Stage::Running if is_clients && !state.base.is_in(Phase::Plan) => Some(Return::Executed),
            // A portal outlives its message, until the next Bind or the commit drops it.
            Stage::Between if state.frames.is_empty() => {
                state.closing = Some(step.id);
                self.actions.watch(Watch::All);
                Some(Return::Closed)
            }
            Stage::Running if state.frames.is_empty() && state.open.is_in(Phase::Plan) => None,
            _ => self.nest(Nested::new(step.id, Phase::Execute)),
        }
    }

    #[inline(always)]
    pub(super) fn utility(&mut self, step: Step, kind: Utility, is_main: bool) -> Option<Return> {
        let Some(portal) = self.clients_portal_for(step.text) else {
            // EXECUTE is no statement of its own: the hooks that follow see the prepared one.
            let id = if matches!(kind, Utility::Execute(_)) { Identity::NONE } else { step.id };
            let counts = is_main && kind != Utility::Fetch;
            return self.nest(Nested { counts, query: frame_of(kind), ..Nested::new(id, Phase::Execute) });
        };
        (self.state.query, self.state.portal) = (Token::NONE, portal);
        if let Utility::Execute(text) = kind {
            self.advance_rarely(Work::Start, step.id, Phase::Plan, false);
            self.state.prepared_text = text;
            return None;
        }
        // pg_stat_statements erases the id from a cached plan.
        let id = match step.id.queryid {
            0 if self.state.stage == Stage::Running => self.state.top_id,
            0 => self.state.executions.bound_id(),
            _ => step.id,
        };
        let last = self.state.last;
        match kind {
            Utility::Savepoint => self.advance_savepoint(Work::Start, id, Phase::Execute),
            Utility::Fetch => self.advance_fetch(Work::Start, id, Phase::Execute),
            _ => self.advance(Work::Start, id, Phase::Execute, true),
        }
        self.state.last_nested = None;
        match kind {
            Utility::EndsPrepared => {
                self.begin_commit();
                None
            }
            Utility::EndsTransaction => {
                self.state.last = last;
                Some(Return::TransactionEnds)
            }
            // What it plans and runs has its text, but is nested in it.
            _ => {
                self.push(self.state.base, frame_of(kind));
                Some(Return::Executed)
            }
        }
    }

    #[inline(always)]
    pub(super) fn returned(&mut self, to: Return) {
        match to {
            Return::ToDepth(depth) => self.unwind(depth),
            Return::Closed => self.state.closing = None,
            Return::CursorFilled => self.resume_commit(),
            _ if self.state.stage != Stage::Running => {}
            Return::TransactionEnds => self.begin_commit(),
            Return::Executed => {
                if !self.state.frames.is_empty() || self.state.open != self.state.base {
                    self.unwind(0);
                }
                self.set_stage(Stage::Executed);
            }
        }
    }

    #[inline(always)]
    fn is_clients_text(&self, text: Token) -> bool {
        let is_known = text == self.facts.message() || text == self.state.prepared_text;
        is_known && text != Token::NONE && self.expects_client()
    }

    #[inline(always)]
    fn clients_portal_for(&self, text: Token) -> Option<Token> {
        let portal = self.facts.portal().filter(|portal| portal.text == text)?;
        self.is_clients_portal(portal).then_some(portal.token)
    }

    /// A function that checks a parameter can open a cursor before the client's portal has started.
    #[inline(always)]
    fn is_clients_portal(&self, portal: Portal) -> bool {
        self.expects_client()
            && self.facts.message() != Token::NONE
            && (!self.facts.is_named(portal)
                || [Token::NONE, portal.token].contains(&self.state.portal)
                    && self.facts.portal_has_messages_text())
    }

    /// A commit at Sync can look like one.
    pub(super) fn in_function_call(&self) -> bool {
        self.facts.in_function_call(!(self.state.before_sync && self.state.last.is_some()))
    }

    #[inline(always)]
    fn expects_client(&self) -> bool {
        self.state.frames.is_empty()
            && matches!(self.state.stage, Stage::Between | Stage::Running | Stage::Executed)
    }
}

/// What a command's frame has in place of an executor.
#[inline(always)]
fn frame_of(kind: Utility) -> Token {
    if matches!(kind, Utility::Declare | Utility::Fetch) { Token::CURSOR } else { Token::NONE }
}
