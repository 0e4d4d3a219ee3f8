//! Finds the names that drivers make up: those of savepoints, cursors and prepared statements.
//!
//! The name of a prepared transaction is a string, and so a literal anyway.

use super::piece::Context;

/// How far a statement has come, as far as that decides where its name stands.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// The next word outside parentheses is the command. The options of `EXPLAIN` may come before it.
    #[default]
    BeforeCommand,
    NameIsNext,
    NameIsLast,
    Rollback,
    Create,
    CreateTable,
    Other,
}

#[derive(Default)]
pub struct Names {
    state: State,
    depth: u32,
    /// Where the name after `WHERE CURRENT OF` starts.
    cursor: Option<usize>,
}

impl Names {
    /// Whether the token is such a name.
    pub fn take(&mut self, context: &Context) -> bool {
        let Context { token, mut following, .. } = *context;
        if token.is_any(&["where"]) && following.take_phrase(&["current", "of"]) {
            self.cursor = following.peek().map(|name| name.start);
        }
        let is_in_place = match self.state {
            State::NameIsNext => self.depth == 0,
            State::NameIsLast => following.peek().is_none_or(|next| next.text == b";"),
            _ => self.cursor == Some(token.start),
        };
        match token.text {
            b";" => *self = Self::default(),
            b"(" => self.depth += 1,
            b")" => self.depth = self.depth.saturating_sub(1),
            _ if self.depth == 0 => self.state = self.state.after(context),
            _ => {}
        }
        is_in_place && token.is_name() && !token.is_any(&["all"])
    }
}

impl State {
    fn after(self, context: &Context) -> Self {
        let Context { token, following, .. } = context;
        match self {
            Self::BeforeCommand => match token {
                _ if token.is_any(&["explain", "analyze", "analyse", "verbose"])
                    && !Self::is_analyze(context) =>
                {
                    self
                }
                _ if token.is_any(&["declare", "execute"]) => Self::NameIsNext,
                _ if token.is_any(&["prepare"]) && !Self::is_prepare_transaction(context) => Self::NameIsNext,
                _ if token.is_any(&["savepoint", "release", "fetch", "move", "close", "deallocate"])
                    && context.previous.text == b";" =>
                {
                    Self::NameIsLast
                }
                _ if token.is_any(&["rollback"]) => Self::Rollback,
                _ if token.is_any(&["create"]) => Self::Create,
                _ => Self::Other,
            },
            Self::Rollback if token.is_any(&["work", "transaction"]) => self,
            Self::Rollback if token.is_any(&["to"]) => Self::NameIsLast,
            Self::Create if token.is_any(&["global", "local", "temp", "temporary", "unlogged"]) => self,
            Self::Create if token.is_any(&["table"]) => Self::CreateTable,
            Self::CreateTable if !token.is_any(&["as"]) => self,
            Self::CreateTable if following.is_before_any(&["execute"]) => Self::BeforeCommand,
            Self::NameIsLast => self,
            _ => Self::Other,
        }
    }

    /// The command, as opposed to the option of `EXPLAIN`.
    fn is_analyze(context: &Context) -> bool {
        context.previous.text == b";" && !context.token.is_any(&["explain"])
    }

    /// A prepared statement may be called `transaction` too.
    fn is_prepare_transaction(context: &Context) -> bool {
        let mut following = context.following;
        following.take_any(&["transaction"]) && !following.is_before_any(&["as", "("])
    }
}
