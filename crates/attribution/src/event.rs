//! What the machine is told, and what it may ask.

use waitaccum_ledger::{Identity, Origin};

/// The address of one of the server's structures. The machine only compares it, and never follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub usize);

impl Token {
    pub const NONE: Self = Self(0);
    /// Marks the frame of a `DECLARE`, `FETCH` or `MOVE`. No structure has this address.
    pub(crate) const CURSOR: Self = Self(usize::MAX);
}

/// What a hook is called for.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// Its query id is 0 if it has none. The hooks of one statement need not agree on the variant.
    pub id: Identity,
    pub text: Token,
    /// The executor's state, for its hooks.
    pub query: Token,
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// Analysis has ended. The statement lies at `location` in its text, and a `length` of 0 means the rest.
    Analysed {
        step: Step,
        /// Only [`Utility::Savepoint`] and [`Utility::Fetch`] make a difference this early.
        kind: Utility,
        location: i32,
        length: i32,
    },
    Plan(Step),
    /// Of a statement and the actions that rules add to it, only one `is_main`.
    Start {
        step: Step,
        is_main: bool,
        is_dry_run: bool,
    },
    /// A run that `may_pause` hands some rows to a function's caller, and goes on later or never.
    Run {
        step: Step,
        may_pause: bool,
    },
    End(Step),
    Utility {
        step: Step,
        kind: Utility,
        is_main: bool,
    },
    /// The server has done what a hook was called for. An error skips this.
    Returned(Return),
    Replied(Reply),
    /// Deferred triggers have run by now, and portals are gone.
    BeforeCommit,
    AfterTransaction {
        is_abort: bool,
    },
    /// The id of the subtransaction that is now the innermost. A child's is greater than its parent's.
    Subtransaction(u32),
    SubtransactionAborted {
        id: u32,
        parent: u32,
    },
    /// A wait that is being watched for is about to start.
    Wait(Wait),
    /// The recorder has started afresh, and keeps accounts by statement or does not.
    Tracking(bool),
    /// The session's application, tag or role has changed.
    Relabelled,
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Utility {
    Ordinary,
    /// `EXECUTE`, with the text of the prepared statement. The step's id is that statement's too.
    Execute(Token),
    /// `COMMIT`, `ROLLBACK` or `PREPARE TRANSACTION`.
    EndsTransaction,
    /// `COMMIT PREPARED` or `ROLLBACK PREPARED`.
    EndsPrepared,
    /// `SAVEPOINT`, `RELEASE` or `ROLLBACK TO`.
    Savepoint,
    /// `DECLARE`. The step's id is that of the cursor's query.
    Declare,
    /// `FETCH` or `MOVE`. The step's id is that of the cursor's query.
    Fetch,
}

/// What a hook hands back in [`Event::Returned`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    /// The number of frames that remain.
    ToDepth(u32),
    Executed,
    TransactionEnds,
    Closed,
    /// A commit has stored the rows of a `WITH HOLD` cursor.
    CursorFilled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Parsed,
    Bound,
    Complete,
    Suspended,
    Empty,
    FunctionResult,
    Error([u8; 5]),
    Ready { in_transaction: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    ClientRead,
    ClientWrite,
    TableLock,
    OtherLock,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Portal {
    pub token: Token,
    pub text: Token,
    /// It is being set up, and will be run later.
    pub is_starting: bool,
}

/// What the server's own variables say. They are asked only where the events leave a doubt.
pub trait Facts {
    /// Whether the server gives one query id to statements on different tables. If not, every variant is 0.
    const HAS_VARIANTS: bool;

    /// The text of the client's present message. Describe, Close, Sync and a function call have none.
    fn message(&self) -> Token;
    /// The portal that is at work.
    fn portal(&self) -> Option<Portal>;
    /// Whether that portal has a name, as every cursor does.
    fn is_named(&self, portal: Portal) -> bool;
    fn portal_has_messages_text(&self) -> bool;
    /// The id that Bind and Execute announce, or else the first that the message has come across.
    fn advertised_id(&self) -> u64;
    /// Whether that is the id of `SAVEPOINT`, `RELEASE` or `ROLLBACK TO`.
    fn is_savepoint(&self, id: u64) -> bool;
    /// The id of a cursor's query, if the portal at work is a `WITH HOLD` cursor and `query` is its executor.
    fn held_cursor(&self, query: Token) -> Option<Identity>;
    /// The role whose rights are in force.
    fn user(&self) -> u32;
    /// The role that the process logged in as, or 0.
    fn login(&self) -> u32;
    fn database(&self) -> u32;
    /// The origin of the present statement. Finding it may involve reading the statement's comments.
    fn origin(&self) -> Origin;
    /// The origin for the time between statements.
    fn sessions_origin(&self) -> Origin;
    fn in_trigger(&self) -> bool;
    /// Without `may_guess`, it is false unless the server says so.
    fn in_function_call(&self, may_guess: bool) -> bool;
    fn in_parallel_mode(&self) -> bool;
    fn in_transaction_block(&self) -> bool;
    fn has_written(&self) -> bool;
    /// A replication connection can also run SQL.
    fn in_replication_command(&self) -> bool;
    fn is_exiting(&self) -> bool;
    /// The memory that the server allocates in.
    fn memory(&self) -> Token;
    /// Whether functions parse their statements and check their plans in that memory.
    fn is_preparing(&self) -> bool;
    /// How deep the innermost error handler lies on the stack.
    fn handler_depth(&self) -> usize;
}
