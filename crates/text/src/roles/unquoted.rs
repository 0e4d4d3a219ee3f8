//! Finds values that are not written as literals.
//!
//! The grammar accepts a bare word or a quoted name as the value of a setting (`SET app.email TO "jane@example.com"`),
//! of an option (`WITH (slot_name = jane)`), and as a trigger's argument. `TRUE` and `FALSE` are words too. A password in the wrong quotes or in none is
//! an error, but a statement that fails has a text too.

use memchr::{memchr, memmem};

use crate::tokens::{Kind, Token, Tokens};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Value {
    /// Follows `SET name =` or `SET name TO`, and may be a list.
    Setting,
    TriggerArgument,
    Other,
}

/// The kind of statement, as far as that decides where values stand.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Command {
    #[default]
    NotBegun,
    /// `SET`, and the commands that store a setting for a database, a function or the system.
    Configuring,
    /// The same for a role, which also has a password.
    Role,
    ForeignObject,
    TextSearch,
    /// An aggregate, a type or a collation, most of whose options name functions and types.
    WithProperties,
    OtherDefinition,
    Copy,
    /// Its `SET` assigns to a column.
    Other,
}

#[derive(Default)]
pub struct Unquoted {
    command: Command,
    depth: u32,
    /// The depth inside the parentheses of the present list of options.
    options_depth: Option<u32>,
    /// Where the next value starts.
    expected: Option<(usize, Value)>,
    /// Whether the last token was `IS`, or `NOT` after that.
    follows_is: bool,
}

impl Unquoted {
    /// The kind of value that `token` begins, if any. The rest of that value is then taken from `following`.
    pub fn take(&mut self, token: &Token, following: &mut Tokens) -> Option<Value> {
        let is_boolean = token.is_any(&["true", "false"]) && !self.follows_is;
        self.follows_is = token.is_any(&["is"]) || self.follows_is && token.is_any(&["not"]);
        match self.expected {
            Some((start, value)) if start == token.start => {
                self.expected = None;
                let is_value = take_rest_of_value(token, following);
                let mut rest = *following;
                if value != Value::Other && rest.take_symbol(b',') {
                    self.expect(rest, value);
                }
                is_value.then_some(value)
            }
            _ => {
                self.advance(token, *following);
                (is_boolean || token.kind == Kind::QuotedName && is_connection_string(token.text))
                    .then_some(Value::Other)
            }
        }
    }

    fn advance(&mut self, token: &Token, mut following: Tokens) {
        if self.command == Command::NotBegun {
            self.command = Command::beginning_with(token, following);
        }
        match (token.text, self.command) {
            (b";", _) => *self = Self::default(),
            (b")", _) => {
                self.options_depth.take_if(|depth| *depth == self.depth);
                self.depth = self.depth.saturating_sub(1);
            }
            (b"(" | b",", command) => {
                self.depth += u32::from(token.text == b"(");
                let is_option = self.options_depth == Some(self.depth)
                    || self.depth == 1
                        && matches!(command, Command::TextSearch | Command::Copy | Command::WithProperties);
                if is_option {
                    self.expect_value_of_option(following);
                }
            }
            _ if self.expected.is_some() || !token.is_name() => {}
            (_, Command::Configuring) if token.is_any(&["begin"]) && following.take_any(&["atomic"]) => {
                self.command = Command::Other;
            }
            (_, Command::Configuring | Command::Role) if token.is_any(&["set"]) => {
                self.expect_value_of_setting(following);
            }
            (_, Command::Role) if token.is_any(&["password", "identified"]) => {
                following.take_any(&["by", "="]);
                // The role itself may be called `password`.
                if following.peek().is_some_and(|next| !next.is_any(&["set"])) {
                    self.expect(following, Value::Other);
                }
            }
            (_, Command::OtherDefinition) if token.is_any(&["execute"]) => {
                self.expect_arguments_of_trigger(following)
            }
            (_, command) if command.begins_options_with(token) && following.take_symbol(b'(') => {
                self.options_depth = Some(self.depth + 1);
            }
            _ if names_password(token.text) => self.expect_string_in_double_quotes(following),
            _ => {}
        }
    }

    fn expect_value_of_setting(&mut self, mut tokens: Tokens) {
        let mut after_scope = tokens;
        if after_scope.take_any(&["local", "session"]) && after_scope.peek().is_some_and(is_name_but_not_to) {
            tokens = after_scope;
        }
        let mut time_zone = tokens;
        if time_zone.take_any(&["time"]) && time_zone.take_any(&["zone"]) {
            if time_zone.peek().is_some_and(|zone| !zone.is_any(&["local", "interval"])) {
                self.expect(time_zone, Value::Other);
            }
        } else if tokens.take_name() && tokens.take_any(&["=", "to"]) {
            self.expect(tokens, Value::Setting);
        }
    }

    fn expect_arguments_of_trigger(&mut self, mut tokens: Tokens) {
        if tokens.take_any(&["function", "procedure"]) && tokens.take_name() && tokens.take_symbol(b'(') {
            self.expect(tokens, Value::TriggerArgument);
        }
    }

    fn expect_value_of_option(&mut self, mut tokens: Tokens) {
        let has_value = match self.command {
            Command::Copy => tokens.take_any(&["null", "default", "delimiter", "quote", "escape"]),
            Command::WithProperties => {
                tokens.take_any(&[
                    "initcond",
                    "minitcond",
                    "default",
                    "delimiter",
                    "locale",
                    "lc_collate",
                    "lc_ctype",
                    "rules",
                ]) && tokens.take_any(&["="])
            }
            Command::ForeignObject => {
                tokens.take_any(&["add", "set", "drop"]);
                tokens.take_name()
            }
            _ => tokens.take_name() && tokens.take_any(&["="]),
        };
        if has_value && tokens.peek().is_some_and(|value| !value.is_any(&["on", "off"])) {
            self.expect(tokens, Value::Other);
        }
    }

    /// A name that is qualified, as in `"password" = "excluded"."password"`, is no such mistake.
    fn expect_string_in_double_quotes(&mut self, mut tokens: Tokens) {
        tokens.take_any(&["="]);
        let mut rest = tokens;
        if rest.take_if(|value| value.kind == Kind::QuotedName) && !rest.take_symbol(b'.') {
            self.expect(tokens, Value::Other);
        }
    }

    fn expect(&mut self, tokens: Tokens, value: Value) {
        self.expected = tokens.peek().filter(|next| !ends_value(next)).map(|next| (next.start, value));
    }
}

impl Command {
    fn beginning_with(first: &Token, mut following: Tokens) -> Self {
        if !first.is_any(&["create", "alter", "import"]) {
            return match first {
                _ if first.is_any(&["set"]) => Self::Configuring,
                _ if first.is_any(&["copy"]) => Self::Copy,
                _ => Self::Other,
            };
        }
        while following.take_any(&["or", "replace", "constraint"]) {}
        let Some(object) = following.next() else { return Self::Other };
        let is_user_mapping = following.take_any(&["mapping"]) && following.take_any(&["for", "if"]);
        match object {
            _ if is_user_mapping || object.is_any(&["server", "foreign"]) => Self::ForeignObject,
            _ if object.is_any(&["role", "user", "group"]) => Self::Role,
            _ if object.is_any(&["database", "system", "function", "procedure", "routine"]) => {
                Self::Configuring
            }
            _ if object.is_any(&["text"]) => Self::TextSearch,
            _ if object.is_any(&["aggregate", "type", "collation"]) => Self::WithProperties,
            _ => Self::OtherDefinition,
        }
    }

    fn begins_options_with(self, keyword: &Token) -> bool {
        match self {
            Self::ForeignObject => keyword.is_any(&["options"]),
            Self::OtherDefinition => keyword.is_any(&["with", "set"]),
            _ => false,
        }
    }
}

fn is_name_but_not_to(token: Token) -> bool {
    token.is_name() && !token.is_any(&["to"])
}

fn ends_value(token: &Token) -> bool {
    matches!(token.text, b"," | b")" | b";")
}

/// A value goes on to the next space, whatever symbols it has. False if it is `NULL`, `DEFAULT`, `...` or a parameter.
fn take_rest_of_value(first: &Token, following: &mut Tokens) -> bool {
    while following.take_if(|token| !token.is_spaced && !ends_value(token)) {}
    let tells_nothing = first.kind == Kind::Parameter || first.is_any(&["null", "default", "..."]);
    !tells_nothing || following.position > first.end()
}

fn names_password(name: &[u8]) -> bool {
    name.windows(5).any(|part| part.eq_ignore_ascii_case(b"passw"))
}

fn is_connection_string(text: &[u8]) -> bool {
    memchr(b'=', text).is_some() || memmem::find(text, b"://").is_some()
}
