//! The transitions. No hook marks the start of a message, so the time since the last reply or
//! wait has no owner until the message shows what it is. That *unassigned* time is then charged in hindsight.
//!
//! | Stage | Event | Opens the account | Next stage |
//! | --- | --- | --- | --- |
//! | Between, Running | the client's `Analysed`, `Plan` or `EXECUTE` | plan, in hindsight | Running |
//! | Between, Running, Executed | its `Start`, `Run` or `Utility` | execute; plan in hindsight | Running |
//! | Between, Running, Executed | a savepoint command's `Analysed` or `Utility` | the same, but it is not listed, and gets no commit or idle time | Running |
//! | Between, Running, Executed | `Analysed` or `Utility` of a `FETCH` or `MOVE` | the same, of the cursor's query, but no execution is counted | Running |
//! | Running | it returns from `End` or `Utility` | | Executed |
//! | Running | it returns from `COMMIT` or `ROLLBACK` | commit | Committing |
//! | Executed | a wait or a statement outside the portal | commit | Committing |
//! | Between | a statement in a trigger, or `Run` without a message | commit, in hindsight | Committing |
//! | Between, Running, Executed | `BeforeCommit` | commit; at a Sync that has nothing to write, only in hindsight | Committing |
//! | Committing | `Run` of a `WITH HOLD` cursor, until it returns | commit, of the cursor's query | |
//! | Between | a wait or a statement in a function call | execute, in hindsight | Running |
//! | Between | rows from a portal that has no executor | execute, in hindsight | Running |
//! | Between | any other wait or statement in a message, or a lock | plan, in hindsight, perhaps unnamed | |
//! | Between | a lock in a Bind, where statements have variants | plan, of the variant that the message's text gives | |
//! | Between, Failed | `ClientRead` | idle, or idle in transaction | Between |
//! | Between | `ClientWrite`, or a wait in a portal's `End` | execute, for waits only | |
//! | Between | a wait while a portal is described | plan, for waits only | |
//! | Between | any other wait | commit before Sync, or else background | |
//! | Between | a wait in a replication command | background | Background |
//! | in a `DECLARE`, `FETCH` or `MOVE` | a step of the cursor's query | plan or execute, of that command's statement, in a new frame | |
//! | any but Committing, Failed | another statement's step | that statement's, in a new frame | |
//! | Running, or in a frame | a lock while a function prepares a statement | plan, unnamed | |
//! | in a frame | `Returned`, or the abort of its subtransaction | that of the frame around it | |
//! | in a frame, Background | `BeforeCommit`, until `AfterTransaction` | commit | |
//! | any but Background | `Parsed`, `Complete`, `Suspended` or `Empty` | idle in transaction | Between |
//! | any but Background | `Bound` | | Between |
//! | any but Background | `FunctionResult` | execute, in hindsight | Executed |
//! | any but Background | `Error` | commit, and every frame ends | Failed |
//! | Between, Failed | a wait, or the end of an abort, on the way out | background | Off |
//! | any | `Ready` | idle, or idle in transaction | Between, or Off |

mod accounts;
mod client;
mod commits;
mod hooks;
mod nested;
mod waits;

use waitaccum_ledger::{Handle, Phase};

pub use self::accounts::Machine;
use crate::actions::Actions;
use crate::event::{Event, Facts, Reply, Return};
use crate::state::Stage;

impl<F: Facts, A: Actions> Machine<F, A> {
    /// If it gives a [`Return`], the hook must hand that back once the server has done its part.
    #[inline(always)]
    pub fn step(&mut self, event: Event) -> Option<Return> {
        match event {
            Event::Subtransaction(id) => self.state.subtransaction = id,
            Event::SubtransactionAborted { id, parent } => self.abort_subtransaction(id, parent),
            Event::Tracking(is_tracked) => self.track(is_tracked),
            Event::Relabelled => self.state.no_statement = None,
            Event::Replied(Reply::Ready { in_transaction }) => self.ready(in_transaction),
            _ if self.state.stage == Stage::Off => {}
            Event::Analysed { step, kind, location, length } => self.analysed(step, kind, location, length),
            Event::Plan(step) => return self.plan(step),
            Event::Start { step, is_main, is_dry_run } => return self.start(step, is_main, is_dry_run),
            Event::Run { step, may_pause } => return self.run(step, may_pause),
            Event::End(step) => return self.end(step),
            Event::Utility { step, kind, is_main } => return self.utility(step, kind, is_main),
            Event::Returned(to) => self.returned(to),
            Event::Replied(reply) => self.replied(reply),
            Event::BeforeCommit => self.before_commit(),
            Event::AfterTransaction { is_abort } => self.after_transaction(is_abort),
            Event::Wait(wait) => self.wait(wait),
            Event::Exit => self.exit(),
        }
        None
    }

    /// Whether the client's own statement is at work, and none inside it.
    pub fn runs_clients_statement(&self) -> bool {
        self.state.executions.is_running() && self.state.frames.depth() <= 1
    }

    /// The innermost statement that is being executed, rather than planned or committed.
    pub fn executing(&self) -> Option<Handle> {
        let accounts =
            [self.state.base].into_iter().chain(self.state.frames.iter().map(|frame| frame.account));
        accounts.filter(|account| account.is_in(Phase::Execute)).last().map(|account| account.handle())
    }

    /// Whether the innermost statement is a `DECLARE`, `FETCH` or `MOVE`.
    #[inline(always)]
    pub fn is_in_cursor_command(&self) -> bool {
        self.state.frames.is_in_cursor_command()
    }

    /// The id of the client's statement, while one is running.
    pub fn running_id(&self) -> Option<u64> {
        self.state.executions.is_running().then_some(self.state.top_id.queryid)
    }
}
