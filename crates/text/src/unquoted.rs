//! Finds values that are not written as literals: `SET app.anything = hunter2`, which is valid, and
//! `PASSWORD "hunter2"`, which is a common mistake.

use memchr::{memchr, memmem};

use crate::telltales::{names_password, names_secret};
use crate::tokens::{Kind, Token, Tokens};

/// Where in its statement a name stands.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Start,
    AfterCreateOrAlter,
    Definition,
    /// A value follows `=` or `TO`.
    Settings,
    BeforeRoleName,
    RoleName,
    /// A value follows its name directly.
    Options,
    /// Names are those of columns.
    Query,
}

#[derive(Default)]
pub struct Unquoted {
    place: Place,
    /// Whether a `SET` in this statement is that of one of the server's settings.
    is_configuring: bool,
    /// Where the token starts that gives a value to a secret's name.
    value_at: Option<usize>,
}

impl Unquoted {
    /// Whether `token` begins such a secret. If so, the rest of that is taken from `following`.
    pub fn takes(&mut self, token: &Token, following: &mut Tokens) -> bool {
        if self.value_at == Some(token.start) && takes_value(token, following) {
            // A setting can be a list.
            let mut rest = *following;
            if self.place == Place::Settings && rest.take_any(&[","]) {
                self.value_at = rest.peek().map(|next| next.start);
            }
            return true;
        }
        self.advance(token, following);
        if matches!(token.kind, Kind::Word | Kind::QuotedName) {
            self.value_at = self.value_of(token, *following).or(self.value_at);
        }
        token.kind == Kind::QuotedName && is_connection_string(token.text)
    }

    fn advance(&mut self, token: &Token, following: &Tokens) {
        self.is_configuring = match self.place {
            Place::Start => token.is_any(&["set"]),
            Place::AfterCreateOrAlter => token.is_any(&["role", "user", "database", "system"]),
            _ => self.is_configuring,
        };
        self.place = match self.place {
            _ if token.is_any(&[";"]) => Place::Start,
            Place::RoleName | Place::Options if self.is_configuring && token.is_any(&["set"]) => {
                Place::Settings
            }
            Place::Start if token.is_any(&["create", "alter", "import"]) => Place::AfterCreateOrAlter,
            Place::Start | Place::Definition if token.is_any(&["set"]) => Place::Settings,
            Place::Start | Place::Query => Place::Query,
            Place::AfterCreateOrAlter if token.is_any(&["role", "user", "group"]) => Place::BeforeRoleName,
            Place::BeforeRoleName => Place::RoleName,
            _ if token.is_any(&["options"]) && following.peek().is_some_and(|next| next.is_any(&["("])) => {
                Place::Options
            }
            Place::RoleName => Place::Options,
            Place::AfterCreateOrAlter => Place::Definition,
            place => place,
        };
    }

    fn value_of(&self, name: &Token, mut following: Tokens) -> Option<usize> {
        let is_secret = match self.place {
            Place::Options => name.is_any(&["identified"]) || names_secret(name.text),
            Place::Settings => {
                names_secret(name.text)
                    || self.is_configuring && following.peek().is_some_and(|next| next.is_any(&["=", "to"]))
            }
            _ => names_password(name.text),
        };
        let is_assigned = is_secret && following.take_any(&["=", "to", "by"]);
        let value = following.peek().filter(|value| is_secret && !value.is_any(&[",", ")", ";", "."]))?;
        following.next();
        let is_value = match self.place {
            Place::Options => true,
            Place::Settings if is_assigned => true,
            _ => value.kind == Kind::QuotedName && !following.take_any(&["."]),
        };
        is_value.then_some(value.start)
    }
}

/// A value goes on to the next space, whatever symbols it has.
fn takes_value(first: &Token, following: &mut Tokens) -> bool {
    let is_attached = |token: &Token| !token.is_spaced && !token.is_any(&[",", ")", ";"]);
    while following.take_if(is_attached) {}
    let tells_nothing = first.kind == Kind::Parameter || first.is_any(&["null", "default"]);
    !tells_nothing || following.position > first.end()
}

fn is_connection_string(text: &[u8]) -> bool {
    memchr(b'=', text).is_some() || memmem::find(text, b"://").is_some()
}
