//! All that the machine remembers.

use waitaccum_ledger::{Account, Handle, Identity};

use crate::event::Token;
use crate::executions::Executions;
use crate::frames::Frames;

/// Where a process stands with its client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// After a reply that ends a message, and before the next one's statement reaches a hook.
    Between,
    Running,
    /// The statement has run. What follows outside its portal is its commit.
    Executed,
    Committing,
    /// An error has been sent, and the abort follows.
    Failed,
    /// No client's message is at hand. Statements come from the process's own code, if at all.
    Background,
    /// Statements are not tracked.
    Off,
}

/// Which statement has no id yet. There is at most one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unnamed {
    None,
    Clients,
    Nested,
}

/// The fields that every statement touches come first, so that they share cache lines.
#[repr(C)]
pub struct State {
    pub(crate) stage: Stage,
    pub(crate) unnamed: Unnamed,
    pub(crate) is_tracked: bool,
    pub(crate) has_client: bool,
    /// No ReadyForQuery has followed the last message.
    pub(crate) before_sync: bool,
    /// Whether the present message has counted an execution.
    pub(crate) has_counted: bool,
    /// Whether the statement that was listed last has only been prepared so far.
    pub(crate) is_listed_early: bool,
    /// The account that the recorder has open.
    pub(crate) open: Account,
    /// What is open outside all frames.
    pub(crate) base: Account,
    /// The client's present or last statement.
    pub(crate) statement: Handle,
    /// Whom time idle in a transaction is charged to: `statement`, or the last one that was not a savepoint command.
    pub(crate) before_idle: Handle,
    /// Whom a commit is charged to: the transaction's last statement, unless that only ends it or is a savepoint command.
    pub(crate) last: Option<Handle>,
    /// For the time between statements: a user, and the handle that has that user and no query id.
    pub(crate) no_statement: Option<(u32, Handle)>,
    /// The id of `statement`, or else of the outermost frame.
    pub(crate) top_id: Identity,
    /// The client's executor, from its start to its end.
    pub(crate) query: Token,
    /// The portal of the present message.
    pub(crate) portal: Token,
    /// The text of the statement that the present message runs by `EXECUTE`.
    pub(crate) prepared_text: Token,
    /// The id of a statement whose portal is being dropped between messages.
    pub(crate) closing: Option<Identity>,
    pub(crate) frames: Frames,
    /// `last`, for a commit inside a frame or in the background.
    pub(crate) last_nested: Option<Handle>,
    pub(crate) subtransaction: u32,
    /// The depth at which parallel workers were started, while there are deeper frames.
    pub(crate) parallel_depth: Option<u32>,
    /// The depth of the error handler around the outermost frame, in the background.
    pub(crate) handler_depth: usize,
    pub(crate) executions: Executions,
}

impl State {
    pub const fn new() -> Self {
        Self {
            stage: Stage::Off,
            unnamed: Unnamed::None,
            is_tracked: false,
            has_client: false,
            before_sync: false,
            has_counted: false,
            is_listed_early: false,
            open: Account::BACKGROUND,
            base: Account::BACKGROUND,
            statement: Handle::NONE,
            before_idle: Handle::NONE,
            last: None,
            no_statement: None,
            top_id: Identity::NONE,
            query: Token::NONE,
            portal: Token::NONE,
            prepared_text: Token::NONE,
            closing: None,
            frames: Frames::new(),
            last_nested: None,
            subtransaction: 0,
            parallel_depth: None,
            handler_depth: 0,
            executions: Executions::new(),
        }
    }

    /// The account of the innermost statement.
    #[inline(always)]
    pub(crate) fn innermost(&self) -> Account {
        self.frames.innermost().map_or(self.base, |frame| frame.account)
    }

    #[inline(always)]
    pub(crate) fn end_message(&mut self) {
        (self.before_sync, self.has_counted) = (true, false);
        (self.portal, self.prepared_text) = (Token::NONE, Token::NONE);
    }

    pub(crate) fn handles(&self) -> impl Iterator<Item = Handle> {
        let accounts = self.frames.iter().map(|frame| frame.account).chain([self.open, self.base]);
        let others = [self.last, self.last_nested, self.no_statement.map(|(_, handle)| handle)];
        accounts
            .map(Account::handle)
            .chain([self.statement, self.before_idle])
            .chain(others.into_iter().flatten())
            .chain(self.executions.handles())
    }
}
