//! What the machine decides.

use waitaccum_ledger::{Account, Handle, Identity, Listed, Origin, Statement, Switch};

use crate::event::Token;

/// How many of a client's executions can be open at once. One more ends the oldest early.
pub const RECORDS: usize = 8;

/// The waits that the machine must be told of before they start. Any other wait is charged to the open account.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    Nothing,
    Locks,
    AllButClientRead,
    All,
}

/// One execution of a client's statement, from its parsing to the end of its own commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Execution {
    /// Tells open executions apart, and is below [`RECORDS`].
    pub record: u8,
    pub id: Identity,
    /// Its statement's, which stays valid until it has ended.
    pub handle: Handle,
    pub user: u32,
    /// Whether it has got beyond being prepared.
    pub has_run: bool,
    pub sqlstate: Option<[u8; 5]>,
}

/// Which text of an execution to keep, since the server is about to free it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Message,
    MessageIfSlow,
    /// The message, which may not even have been parsed.
    FailedMessage,
    /// The text of the present step.
    Text(Token),
    /// The message if it is slow. Otherwise the copy that the server reports will do, should it turn slow.
    Reported,
}

/// Carries out what the machine decides. In the server, most of it goes to the recorder.
pub trait Actions {
    /// The fast path of [`Self::intern`]. It may return `None` even for a statement that has a handle.
    fn find(&self, statement: &Statement) -> Option<Handle>;
    /// Finds or makes a statement's handle, which stays valid while it is `in_use`. `None` if all handles are in use.
    fn intern<I: Iterator<Item = Handle>>(
        &mut self,
        statement: &Statement,
        in_use: impl FnOnce() -> I,
    ) -> Option<Handle>;
    /// Makes [`Handle::UNNAMED`] stand for a statement that has no id yet.
    fn begin_unnamed(&mut self, statement: &Statement);
    /// Moves what the unnamed statement was charged to `handle`. With [`Handle::UNNAMED`], it stays without an id.
    fn assign_id(&mut self, handle: Handle);
    /// For a message that has failed before its statement had an id: an origin that also has the statement's text.
    fn origin_of_failed(&mut self) -> Origin;
    fn switch(&mut self, switch: Switch);
    /// Opens an account that has running time, and gives it the unassigned time too.
    fn backdate(&mut self, account: Account);
    /// Tells parallel workers which statement they work for. With `None`, it is the statement of the open account.
    fn set_parallel_statement(&mut self, handle: Option<Handle>);
    fn watch(&mut self, watch: Watch);
    /// Makes a variant from the text of the present message, whose statement has that id. 0 if it needs none.
    fn variant_by_text(&mut self, queryid: u64) -> u32;
    /// Adds to the transaction's statements.
    fn list(&mut self, id: Identity, listed: Listed);
    fn end_transaction(&mut self);

    /// Begins an execution. Active time counts towards it from now on.
    fn begin(&mut self, record: u8);
    /// Pauses an execution while the client runs another statement.
    fn set_aside(&mut self, record: u8);
    /// Continues an execution that was set aside.
    fn resume(&mut self);
    /// Where the current execution's statement lies in the message, as in [`crate::Event::Analysed`].
    fn locate(&mut self, location: i32, length: i32);
    /// The message of the last [`Self::locate`] has ended.
    fn forget_location(&mut self);
    fn keep(&mut self, record: u8, text: Keep);
    fn end(&mut self, execution: &Execution, is_current: bool);
}
