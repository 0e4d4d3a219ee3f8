//! A prepared read that meets nothing unusual has its events in a fixed order. While it keeps to
//! that, only the books and one byte change. The [`State`] catches up when any other event comes.
//! Any wait is such an event, but for ClientRead and those of the executor's run. The tests play every session with and without this.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use waitaccum_ledger::{Account, Handle, Phase, Statement, Switch};

use crate::books::{QuickBooks, Watch};
use crate::event::{Event, Facts, Reply, Return, Step, Token};
use crate::executions::Status;
use crate::state::{Stage, State, Unnamed};

/// The event that is due, in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
enum Due {
    Nothing,
    Bound,
    Run,
    Complete,
    /// A commit drops the portal. In a transaction block the next Bind does, after ReadyForQuery.
    EndOrReady,
    Closed,
    BeforeCommit,
    AfterCommit,
    Ready,
    EndInBlock,
    ClosedInBlock,
    StartInBlock,
    Start,
    /// The state is not behind.
    FirstStart,
}

/// A signal handler can come between any two stores. Each mix of old and new values is one that does no harm.
pub struct Routine {
    due: Cell<Due>,
    /// As of the last ReadyForQuery.
    in_transaction: Cell<bool>,
    user: Cell<u32>,
    nobody: Cell<Handle>,
    statement: Cell<Handle>,
    id: Cell<u64>,
    query: Cell<Token>,
    portal: Cell<Token>,
}

impl Default for Routine {
    fn default() -> Self {
        Self::new()
    }
}

impl Routine {
    pub const fn new() -> Self {
        Self {
            due: Cell::new(Due::Nothing),
            in_transaction: Cell::new(false),
            user: Cell::new(0),
            nobody: Cell::new(Handle::NONE),
            statement: Cell::new(Handle::NONE),
            id: Cell::new(0),
            query: Cell::new(Token::NONE),
            portal: Cell::new(Token::NONE),
        }
    }

    /// What [`crate::step`] would give, or else `None`, having done nothing.
    #[inline(always)]
    pub fn follow(
        &self,
        event: Event,
        facts: impl Facts,
        mut books: impl QuickBooks,
    ) -> Option<Option<Return>> {
        let is_ours = |step: Step| step.query == self.query.get();
        let next = match (event, self.due.get()) {
            (Event::Start { step, is_dry_run: false, .. }, due) if due >= Due::StartInBlock => {
                self.start(step, &facts, &mut books)?
            }
            (Event::Replied(Reply::Bound), Due::Bound) => {
                books.watch(Watch::All);
                Due::Run
            }
            (Event::Run { step, .. }, Due::Run) if is_ours(step) => {
                books.watch(Watch::Locks);
                Due::Complete
            }
            (Event::Replied(Reply::Complete), Due::Complete)
                if !facts.has_written() && books.is_text_reported() && books.is_quiet() =>
            {
                books.switch_quickly(Switch {
                    unclaimed: None,
                    next: self.account(Phase::IdleInTransaction),
                    counts: false,
                })?;
                books.watch(Watch::AllButClientRead);
                Due::EndOrReady
            }
            (Event::End(step), Due::EndOrReady) if is_ours(step) => Due::Closed,
            (Event::Returned(Return::Closed), Due::Closed) => Due::BeforeCommit,
            (Event::BeforeCommit, Due::BeforeCommit) => Due::AfterCommit,
            (Event::AfterTransaction { is_abort: false }, Due::AfterCommit) => {
                books.end_transaction();
                Due::Ready
            }
            (Event::Replied(Reply::Ready { in_transaction: false }), Due::Ready)
                if facts.user() == self.user.get() && books.is_brief() =>
            {
                books.switch_quickly(Switch {
                    unclaimed: Some(self.account(Phase::Commit)),
                    next: self.idle(),
                    counts: false,
                })?;
                self.in_transaction.set(false);
                Due::Start
            }
            (Event::Replied(Reply::Ready { in_transaction: true }), Due::EndOrReady) if books.is_brief() => {
                self.in_transaction.set(true);
                Due::EndInBlock
            }
            (Event::End(step), Due::EndInBlock) if is_ours(step) => Due::ClosedInBlock,
            (Event::Returned(Return::Closed), Due::ClosedInBlock) => Due::StartInBlock,
            _ => return None,
        };
        compiler_fence(SeqCst);
        self.due.set(next);
        Some(matches!(event, Event::End(_)).then_some(Return::Closed))
    }

    /// Lets the next read be routine, if nothing is open. Due after a step that may have ended a statement.
    #[inline(always)]
    pub fn offer(&self, state: &State, mut books: impl QuickBooks) {
        let is_at_rest = state.stage == Stage::Between
            && state.is_tracked
            && state.executions.are_ended()
            && !state.is_listed_early
            && state.closing.is_none()
            && state.frames.is_empty()
            && state.unnamed == Unnamed::None;
        if let (true, Some((user, nobody))) = (is_at_rest, state.nobody) {
            books.begin(0);
            self.in_transaction.set(state.executions.in_transaction);
            self.user.set(user);
            self.nobody.set(nobody);
            self.due.set(Due::FirstStart);
        }
    }

    /// Due before `state` is used.
    #[inline(always)]
    pub fn give_up(&self, state: &mut State, books: impl QuickBooks) {
        match self.due.replace(Due::Nothing) {
            Due::Nothing | Due::FirstStart => {}
            due => self.catch_up(due, state, books),
        }
    }

    #[inline(always)]
    fn start(&self, step: Step, facts: &impl Facts, books: &mut impl QuickBooks) -> Option<Due> {
        let user = facts.user();
        let portal = facts.portal().filter(|portal| portal.text == step.text)?;
        (user == self.user.get() && !facts.portal_is_named()).then_some(())?;
        let statement =
            books.find(&Statement::top_level(step.id, user, facts.database(), facts.known_origin()))?;
        books.begin_quietly();
        let [plan, execute] = [Account::new(statement, Phase::Plan), Account::new(statement, Phase::Execute)];
        books.switch_quickly(Switch { unclaimed: Some(plan), next: execute, counts: true })?;
        books.list(step.id, false);
        self.statement.set(statement);
        self.id.set(step.id);
        self.query.set(step.query);
        self.portal.set(portal.token);
        Some(Due::Bound)
    }

    #[inline(never)]
    #[unsafe(link_section = ".text.hot")]
    fn catch_up(&self, due: Due, state: &mut State, mut books: impl QuickBooks) {
        let (statement, id, query) = (self.statement.get(), self.id.get(), self.query.get());
        let (stage, status, watch) = match due {
            Due::Bound | Due::Complete => (Stage::Running, Status::Running, Watch::Locks),
            Due::Run => (Stage::Between, Status::Bound, Watch::All),
            Due::EndOrReady => (Stage::Between, Status::Complete, Watch::AllButClientRead),
            Due::Closed | Due::BeforeCommit => (Stage::Between, Status::Complete, Watch::All),
            Due::AfterCommit | Due::Ready => (Stage::Committing, Status::Complete, Watch::All),
            _ => (Stage::Between, Status::Ended, Watch::AllButClientRead),
        };
        let is_committed = matches!(due, Due::Ready | Due::Start);
        let has_executor = due <= Due::EndOrReady || due == Due::EndInBlock;
        state.executions.resume_routine(status, id, self.user.get(), query);
        state.end_message();
        (state.stage, state.statement, state.top_id) = (stage, statement, id);
        state.base = self.account(if is_committed || due == Due::AfterCommit {
            Phase::Commit
        } else {
            Phase::Execute
        });
        state.open = match due {
            Due::Start => self.idle(),
            Due::Bound | Due::Run | Due::Complete => state.base,
            _ => self.account(Phase::IdleInTransaction),
        };
        state.last = (!is_committed).then_some(statement);
        state.query = if has_executor { query } else { Token::NONE };
        state.portal = if stage == Stage::Running { self.portal.get() } else { Token::NONE };
        state.closing = matches!(due, Due::Closed | Due::ClosedInBlock).then_some(id);
        state.has_counted = due == Due::Bound;
        (state.before_sync, state.executions.in_transaction) =
            (status != Status::Ended, self.in_transaction.get());
        books.watch(watch);
        if status == Status::Complete {
            books.keep_reported();
        }
    }

    #[inline(always)]
    fn account(&self, phase: Phase) -> Account {
        Account::new(self.statement.get(), phase)
    }

    #[inline(always)]
    fn idle(&self) -> Account {
        Account::new(self.nobody.get(), Phase::Idle)
    }
}
