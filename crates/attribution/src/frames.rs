//! The statements that run inside the client's, or in a process that has no client.

use waitaccum_ledger::Account;

use crate::event::Token;

#[derive(Clone, Copy)]
pub struct Frame {
    pub account: Account,
    /// The subtransaction that it began in. Its abort means that an error has left the frame.
    pub subtransaction: u32,
    /// Set if the frame lasts from this executor's start to its end, and not just for one hook. It is
    /// [`Token::CURSOR`] in a command that works on a cursor.
    pub query: Token,
    pub memory: Token,
}

/// Outermost first. They lie on the heap, so that recursion in SQL gets as deep as without us.
pub struct Frames(Vec<Frame>);

impl Frames {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    #[inline(always)]
    pub fn depth(&self) -> u32 {
        self.0.len() as u32
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn innermost(&self) -> Option<&Frame> {
        self.0.last()
    }

    /// Whether the innermost frame is a `DECLARE`, `FETCH` or `MOVE`. What that plans or runs is the cursor's query.
    #[inline(always)]
    pub fn is_in_cursor_command(&self) -> bool {
        self.innermost().is_some_and(|frame| frame.query == Token::CURSOR)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Frame> {
        self.0.iter()
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.0.len() < self.0.capacity()
    }

    /// False if there is no memory for it.
    #[inline(always)]
    pub fn push(&mut self, frame: Frame) -> bool {
        let has_room = self.has_room() || self.0.try_reserve(1).is_ok();
        if has_room {
            self.0.push(frame);
        }
        has_room
    }

    #[inline(always)]
    pub fn truncate(&mut self, depth: u32) {
        self.0.truncate(depth as usize);
    }

    /// How many frames began outside `subtransaction`.
    pub fn depth_outside(&self, subtransaction: u32) -> u32 {
        self.0.partition_point(|frame| frame.subtransaction < subtransaction) as u32
    }
}
