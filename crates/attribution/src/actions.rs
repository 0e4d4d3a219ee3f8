//! What the machine decides.

use waitaccum_ledger::{Account, Handle, Statement, Switch};

use crate::event::Token;

/// How many of a client's executions can be open at once. One more ends the oldest early.
pub const RECORDS: usize = 8;

/// The waits that the machine must hear of before they start. Any other is the open account's.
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
    pub id: u64,
    pub user: u32,
    pub sqlstate: Option<[u8; 5]>,
}

/// Which text of an execution to keep, since the server is about to free it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Message,
    MessageIfSlow,
    /// The message, which may not even have been parsed.
    FailedMessage,
    /// That of the step at hand.
    Text(Token),
    /// The message if it is slow. Otherwise the copy that the server reports will do, should it turn slow.
    Reported,
}

/// Carries out what the machine decides. In the server, most of it goes to the recorder.
pub trait Actions {
    /// The handle of a statement that has one. It may give `None` all the same.
    fn find(&self, statement: &Statement) -> Option<Handle>;
    /// A handle stays good while it is `in_use`. `None` if all are.
    fn intern<I: Iterator<Item = Handle>>(
        &mut self,
        statement: &Statement,
        in_use: impl FnOnce() -> I,
    ) -> Option<Handle>;
    /// Makes [`Handle::UNNAMED`] stand for a statement that has no id yet.
    fn begin_unnamed(&mut self, statement: &Statement);
    /// Gives all that it was charged to `handle`. Its own handle leaves it without an id for good.
    fn name(&mut self, handle: Handle);
    fn switch(&mut self, switch: Switch);
    /// Opens an account that has running time, and gives it the unclaimed time too.
    fn backdate(&mut self, account: Account);
    /// Whom parallel workers work for, while that is not the open account.
    fn lead(&mut self, handle: Option<Handle>);
    fn watch(&mut self, watch: Watch);
    /// Adds to the transaction's statements. One that `may_be_listed` is there if the latest is the same, or has no id.
    fn list(&mut self, id: u64, may_be_listed: bool);
    fn end_transaction(&mut self);

    /// Active time is this new execution's from now on.
    fn begin(&mut self, record: u8);
    /// It is no longer. [`Self::resume`] says that it is again that of one that was set aside.
    fn set_aside(&mut self, record: u8);
    fn resume(&mut self);
    /// Where the current execution's statement lies in the message, as in [`crate::Event::Analysed`].
    fn locate(&mut self, location: i32, length: i32);
    /// What [`Self::locate`] said is of a message that has ended.
    fn forget_location(&mut self);
    fn keep(&mut self, record: u8, text: Keep);
    fn end(&mut self, execution: &Execution, is_current: bool);
}
