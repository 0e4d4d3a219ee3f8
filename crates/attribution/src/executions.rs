//! Which of the client's messages make up one execution.
//!
//! A statement's Parse, its Bind and every Execute of its portal do, and so does the commit that
//! follows it. Other statements can come between those. An execution is then set aside: a suspended
//! one until its portal goes on or goes, and a complete one while a Sync could still commit it.

use arrayvec::ArrayVec;
use waitaccum_ledger::{Handle, Identity};

use crate::actions::{Actions, Execution, Keep, RECORDS};
use crate::event::{Facts, Token};

const CONNECTION_FAILURE: [u8; 5] = *b"08006";
/// An unknown statement or portal, and a malformed message. These come before a message has a text.
const NOT_FROM_A_COMMIT: [[u8; 5]; 3] = [*b"26000", *b"34000", *b"08P01"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Ended,
    Running,
    Parsed,
    Bound,
    Suspended,
    /// Answered, but its commit or abort is still to come.
    Complete,
}

/// What a message is seen to do with its statement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Parse,
    Bind,
    /// Begins to execute it.
    Start,
    /// Takes rows from a portal that has started, by its executor's token if it has one.
    Fetch(Token),
    /// Calls a function by the fast path.
    Call,
}

#[derive(Clone, Copy)]
struct Open {
    status: Status,
    execution: Execution,
    query: Token,
}

#[repr(C)]
pub struct Executions {
    current: Open,
    /// Whether the present message was analysed too. If it completes, it is of the simple protocol.
    is_located: bool,
    /// As of the last ReadyForQuery, unless that transaction has ended.
    pub in_transaction: bool,
    /// Oldest first.
    aside: ArrayVec<Open, { RECORDS - 1 }>,
}

impl Executions {
    pub const fn new() -> Self {
        let execution = new_execution(0, 0, 0);
        Self {
            current: Open { status: Status::Ended, execution, query: Token::NONE },
            is_located: false,
            in_transaction: false,
            aside: ArrayVec::new_const(),
        }
    }

    #[inline(always)]
    pub fn set_handle(&mut self, handle: Handle) {
        self.current.execution.handle = handle;
    }

    #[inline(always)]
    pub fn note_run(&mut self) {
        self.current.execution.has_run = true;
    }

    pub fn handles(&self) -> impl Iterator<Item = Handle> {
        self.aside.iter().chain([&self.current]).map(|open| open.execution.handle)
    }

    pub fn is_running(&self) -> bool {
        self.current.status == Status::Running
    }

    #[inline(always)]
    pub fn is_only_one_running(&self) -> bool {
        self.is_running() && self.aside.is_empty()
    }

    /// If the last message was the Bind that started the executor `query`, that execution goes on.
    #[inline(always)]
    pub fn resume_bound(&mut self, query: Token) -> bool {
        let goes_on =
            self.current.status == Status::Bound && self.current.query == query && self.aside.is_empty();
        if goes_on {
            self.current.status = Status::Running;
        }
        goes_on
    }

    /// Whether no Sync can commit. From 18 on, the server calls a pipeline a block too.
    #[inline(always)]
    pub fn is_in_block(&self, facts: &impl Facts) -> bool {
        self.in_transaction && facts.in_transaction_block()
    }

    pub fn is_bound(&self) -> bool {
        self.current.status == Status::Bound
    }

    /// The id that the last message advertised, if that was a Bind.
    pub fn bound_id(&self) -> Identity {
        if self.current.status == Status::Bound { self.current.execution.id } else { Identity::NONE }
    }

    /// The statement of the open executions that have this query id. It has no variant unless they agree on one.
    pub fn identify(&self, queryid: u64) -> Identity {
        let open = self
            .aside
            .iter()
            .chain([&self.current])
            .filter(|open| matches!(open.status, Status::Running | Status::Bound | Status::Suspended));
        let mut ids = open.map(|open| open.execution.id).filter(|id| id.queryid == queryid);
        ids.next().filter(|&first| ids.all(|id| id == first)).unwrap_or(Identity::plain(queryid))
    }

    /// The client's message does `work` for the statement `id`, which is 0 while that is not known.
    #[inline(always)]
    pub fn reach<F: Facts>(&mut self, work: Work, identity: Identity, facts: &F, actions: &mut impl Actions) {
        let (Open { status, execution, .. }, id) = (self.current, identity.queryid);
        match status {
            _ if !self.aside.is_empty() => self.reach_among_others(work, id, facts, actions),
            Status::Ended => self.begin(0, id, facts, actions),
            Status::Parsed if work != Work::Call && execution.id.queryid == id => {}
            Status::Bound
                if work == Work::Start && execution.id.queryid == id && self.current.query == Token::NONE => {
            }
            _ => self.reach_among_others(work, id, facts, actions),
        }
        self.current.status = Status::Running;
        if F::HAS_VARIANTS && id != 0 {
            self.current.execution.id.variant = identity.variant;
        }
    }

    #[inline(never)]
    #[unsafe(link_section = ".text.warm")]
    fn reach_among_others(&mut self, work: Work, id: u64, facts: &impl Facts, actions: &mut impl Actions) {
        let Open { status, execution, query } = self.current;
        let is_same = [id, 0].contains(&execution.id.queryid) || work == Work::Bind && id == 0;
        let goes_on = match (status, work) {
            (Status::Running, _) => true,
            (_, Work::Call) => false,
            // Describe says neither what it is about, nor that it has begun.
            (Status::Parsed, _) => is_same || facts.message() == Token::NONE,
            (Status::Bound, Work::Start) => is_same && query == Token::NONE,
            (Status::Bound | Status::Suspended, Work::Fetch(fetched)) => is_same && query == fetched,
            _ => false,
        };
        if !goes_on {
            self.make_way(work, id, facts, actions);
        } else if id != 0 {
            self.current.execution.id.queryid = id;
        }
        if work != Work::Parse && !self.aside.is_empty() {
            self.end_aside(actions, |open| open.status == Status::Complete);
        }
    }

    #[inline(always)]
    pub fn locate(&mut self, location: i32, length: i32, actions: &mut impl Actions) {
        self.is_located = true;
        actions.locate(location, length);
    }

    #[inline(always)]
    pub fn parsed(&mut self, actions: &mut impl Actions) {
        self.pause(Status::Parsed, Token::NONE, actions);
    }

    /// `query` is the portal's executor, if that has started.
    #[inline(always)]
    pub fn bound(&mut self, query: Token, actions: &mut impl Actions) {
        self.pause(Status::Bound, query, actions);
    }

    /// `query` is the portal's executor, if that has not ended.
    #[inline(always)]
    pub fn complete(&mut self, query: Token, facts: &impl Facts, actions: &mut impl Actions) {
        if self.current.status != Status::Running {
            return;
        }
        let record = self.current.execution.record;
        // The simple protocol has committed by now. The extended one does at Sync, when the text is gone.
        if self.is_located {
            actions.keep(record, Keep::MessageIfSlow);
            return self.end(actions);
        }
        let is_plain_read = query != Token::NONE && !facts.has_written();
        let keep = match is_plain_read {
            true => Keep::Reported,
            false if self.is_in_block(facts) => Keep::MessageIfSlow,
            false => Keep::Message,
        };
        actions.keep(record, keep);
        (self.current.status, self.current.query) = (Status::Complete, query);
    }

    /// Sending its last reply can make an execution slow.
    pub fn write_reply(&mut self, facts: &impl Facts, actions: &mut impl Actions) {
        let Open { status, execution, .. } = self.current;
        if status == Status::Complete
            && facts.message() != Token::NONE
            && facts.advertised_id() == execution.id.queryid
        {
            actions.keep(execution.record, Keep::Message);
        }
    }

    /// Work that no reply has ended, as that of a Describe, is no part of the next message's.
    pub fn read_next_message(&mut self, actions: &mut impl Actions) {
        if self.is_running() {
            self.end(actions);
        }
    }

    pub fn suspend(&mut self, query: Token, actions: &mut impl Actions) {
        if self.current.status == Status::Running {
            actions.keep(self.current.execution.record, Keep::Message);
            (self.current.status, self.current.query) = (Status::Suspended, query);
        }
    }

    /// The executor `query` of a portal, whose statement is `text`, is about to end.
    #[inline(always)]
    pub fn close(&mut self, query: Token, text: Token, actions: &mut impl Actions) {
        if self.current.status == Status::Suspended || !self.aside.is_empty() {
            self.close_rarely(query, text, actions);
        }
    }

    /// What follows is the commit of the last statement that was executed.
    #[inline(always)]
    pub fn commit(&mut self, actions: &mut impl Actions) {
        if !self.aside.is_empty() {
            self.take_up(actions, |open| open.status == Status::Complete);
        }
    }

    /// The message at hand has failed. A message with a text must have been reached. `statement` is for an
    /// execution that has no handle yet.
    pub fn fail(
        &mut self,
        sqlstate: [u8; 5],
        statement: Handle,
        facts: &impl Facts,
        actions: &mut impl Actions,
    ) {
        if self.current.execution.sqlstate.is_some() && self.current.status == Status::Complete {
            return;
        }
        self.end_aside(actions, |open| open.status == Status::Complete);
        if facts.message() != Token::NONE {
            actions.keep(self.current.execution.record, Keep::FailedMessage);
        } else if self.current.status != Status::Running && NOT_FROM_A_COMMIT.contains(&sqlstate) {
            self.end(actions);
        }
        if self.current.status != Status::Ended {
            (self.current.status, self.current.execution.sqlstate) = (Status::Complete, Some(sqlstate));
            if self.current.execution.handle == Handle::NONE {
                self.set_handle(statement);
            }
        }
    }

    /// Only a portal outlasts ReadyForQuery, and only in a transaction.
    #[inline(always)]
    pub fn ready(&mut self, in_transaction: bool, actions: &mut impl Actions) {
        let ends = move |open: &Open| open.status != Status::Suspended || !in_transaction;
        self.forget_location(actions);
        match self.current.status {
            Status::Ended => {}
            Status::Suspended if in_transaction => {}
            _ => self.end(actions),
        }
        if !self.aside.is_empty() {
            self.end_aside(actions, ends);
        }
    }

    /// A process that exits in mid-statement without having sent an error has lost its client.
    pub fn exit(&mut self, actions: &mut impl Actions) {
        if self.current.status == Status::Running {
            self.current.execution.sqlstate = Some(CONNECTION_FAILURE);
        }
        self.ready(false, actions);
    }

    #[inline(always)]
    fn pause(&mut self, status: Status, query: Token, actions: &mut impl Actions) {
        self.forget_location(actions);
        if self.current.status == Status::Running {
            actions.keep(self.current.execution.record, Keep::MessageIfSlow);
            (self.current.status, self.current.query) = (status, query);
        }
    }

    #[inline(always)]
    fn forget_location(&mut self, actions: &mut impl Actions) {
        if self.is_located {
            self.is_located = false;
            actions.forget_location();
        }
    }

    #[inline(always)]
    fn begin(&mut self, record: u8, id: u64, facts: &impl Facts, actions: &mut impl Actions) {
        self.current.execution = new_execution(record, id, facts.user());
        actions.begin(record);
    }

    #[inline(always)]
    fn end(&mut self, actions: &mut impl Actions) {
        if self.current.status != Status::Ended {
            self.current.status = Status::Ended;
            actions.end(&self.current.execution, true);
        }
    }

    /// Ends the current execution or sets it aside, for one that goes on or a new one.
    #[cold]
    #[inline(never)]
    fn make_way(&mut self, work: Work, id: u64, facts: &impl Facts, actions: &mut impl Actions) {
        let Open { status, execution, .. } = self.current;
        let awaits_commit = status == Status::Complete
            && work == Work::Parse
            && execution.sqlstate.is_none()
            && !self.is_in_block(facts);
        if work != Work::Parse {
            self.end_aside(actions, |open| open.status == Status::Complete);
        }
        if status != Status::Suspended && !awaits_commit {
            self.end(actions);
        }
        let is_fetched = |open: &Open| {
            work == Work::Fetch(open.query)
                && open.status == Status::Suspended
                && open.execution.id.queryid == id
        };
        if !self.take_up(actions, is_fetched) {
            self.set_aside(actions);
            let is_free = |&record: &u8| self.aside.iter().all(|open| open.execution.record != record);
            self.begin((0..RECORDS as u8).find(is_free).unwrap_or(0), id, facts, actions);
        }
    }

    /// Makes the latest such execution the current one. False if there is none.
    #[cold]
    #[inline(never)]
    fn take_up(&mut self, actions: &mut impl Actions, is_wanted: impl Fn(&Open) -> bool) -> bool {
        let Some(wanted) = self.aside.iter().rposition(is_wanted).and_then(|at| self.aside.pop_at(at)) else {
            return false;
        };
        self.set_aside(actions);
        self.current = wanted;
        actions.resume();
        true
    }

    fn set_aside(&mut self, actions: &mut impl Actions) {
        if self.current.status != Status::Ended {
            if let Some(oldest) = self.aside.is_full().then(|| self.aside.pop_at(0)).flatten() {
                actions.end(&oldest.execution, false);
            }
            actions.set_aside(self.current.execution.record);
            _ = self.aside.try_push(self.current);
        }
    }

    #[cold]
    #[inline(never)]
    fn end_aside(&mut self, actions: &mut impl Actions, ends: impl Fn(&Open) -> bool) {
        self.aside.iter().filter(|open| ends(open)).for_each(|open| actions.end(&open.execution, false));
        self.aside.retain(|open| !ends(open));
    }

    #[cold]
    #[inline(never)]
    fn close_rarely(&mut self, query: Token, text: Token, actions: &mut impl Actions) {
        if self.current.status == Status::Suspended && self.current.query == query {
            self.current.status = Status::Complete;
        }
        // A Parse has replaced the server's copy of its text.
        for open in self.aside.iter().filter(|open| open.query == query && open.status == Status::Complete) {
            actions.keep(open.execution.record, Keep::Text(text));
        }
        self.end_aside(actions, |open| open.query == query && open.status == Status::Suspended);
    }
}

#[inline(always)]
const fn new_execution(record: u8, queryid: u64, user: u32) -> Execution {
    Execution {
        record,
        id: Identity::plain(queryid),
        handle: Handle::NONE,
        user,
        has_run: false,
        sqlstate: None,
    }
}
