//! Finds the names of types, whose numbers are no literals: `varchar(50)`, `numeric(10,2)`, `vector(1536)`.
//!
//! `f(50)` looks the same. So a name is taken for a type only where the grammar wants one. Even a keyword such as
//! `char` may be a mistaken call, because the texts of failed statements are kept too.

use core::ops::Range;

use super::piece::{Context, Role};
use crate::tokens::{Kind, Token, Tokens};

/// The longest `varchar`.
const GREATEST_MODIFIER: u32 = 10 << 20;
const MOST_MODIFIERS: usize = 4;
/// Of a second's fraction.
const MOST_DIGITS: u32 = 6;

const CHARACTER_TYPES: &[&str] = &["bit", "char", "character", "nchar"];
const TIME_TYPES: &[&str] = &["time", "timestamp", "interval"];
const OTHER_KEYWORD_TYPES: &[&str] = &["varchar", "numeric", "decimal", "dec", "float"];
const CLOCKS: &[&str] = &["current_time", "current_timestamp", "localtime", "localtimestamp"];
const ARGUMENT_MODES: &[&str] = &["in", "out", "inout", "variadic"];

/// Where a command defines columns or arguments, each of which comes first or after a comma.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Columns {
    /// In the first parentheses of `CREATE TABLE` or `CREATE TYPE`.
    Listed,
    /// In the actions of `ALTER TABLE`.
    Altered,
    /// In the signature of a routine or a prepared statement.
    Arguments,
}

#[derive(Default)]
pub struct Types {
    /// The bytes of the present type or the next one, and the role of its tokens.
    found: Option<(Range<usize>, Role)>,
    depth: u32,
    /// A bit for each open bracket, the innermost lowest, which is set for that of a `CAST`.
    casts: u64,
    columns: Option<Columns>,
    /// Where the latest token starts that may name a column in a definition, as in `AS t(a varchar(9))`.
    column_name: Option<usize>,
}

impl Types {
    /// The token's role, if it is a part of a type.
    pub fn take(&mut self, context: &Context) -> Option<Role> {
        let position = context.token.start;
        if !self.found.as_ref().is_some_and(|(bytes, _)| bytes.contains(&position)) {
            self.advance(context);
        }
        self.found.as_ref().filter(|(bytes, _)| bytes.contains(&position)).map(|&(_, role)| role)
    }

    fn advance(&mut self, context: &Context) {
        let Context { previous, token, mut following } = *context;
        if previous.text == b";" {
            *self = Self::default();
            self.begin_statement(&token, following);
        }
        if previous.is_any(&["(", ",", "columns", "attribute"]) && may_name_column(&token) {
            self.column_name = Some(token.start);
        }
        match token.text {
            b"(" | b"[" => {
                self.depth += 1;
                self.casts = self.casts << 1 | u64::from(previous.is_any(&["cast"]));
            }
            b")" | b"]" => {
                (self.depth, self.casts) = (self.depth.saturating_sub(1), self.casts >> 1);
                self.columns.take_if(|columns| *columns != Columns::Altered && self.depth == 0);
            }
            b"," => match (self.columns, self.depth) {
                (Some(Columns::Listed), 1) => self.expect_column(following),
                (Some(Columns::Arguments), 1) => self.expect_argument(following),
                (Some(Columns::Altered), 0) => self.expect_action(following),
                _ => {}
            },
            b":" if following.rest().starts_with(b":") => {
                following.next();
                self.found = end_of_type(following).map(|end| (token.start..end, Role::Cast));
            }
            _ if token.kind != Kind::Word => {}
            _ if token.is_any(&["as"]) && self.casts & 1 == 1 => {
                self.found = end_of_type(following).map(|end| (token.start..end, Role::Cast));
            }
            _ if token.is_any(CLOCKS) || token.is_any(&["second"]) && ends_interval(&previous) => {
                take_modifiers(&mut following, MOST_DIGITS);
                self.found = Some((token.start..following.position, Role::Other));
            }
            _ => self.take_builtin_type(context),
        }
    }

    /// Where a value is expected, a type needs a string after it. `SELECT char(65)` is a mistaken call, and has a literal.
    fn take_builtin_type(&mut self, context: &Context) {
        let Context { previous, token, mut following } = *context;
        if is_keyword_type(&token) {
            take_rest_of_type(&token, &mut following);
        } else if !token.is_any(&["date"]) {
            return;
        }
        let bytes = token.start..following.position;
        if following.peek().is_some_and(|next| matches!(next.kind, Kind::String | Kind::Parameter)) {
            self.found = Some((bytes, Role::TypeOfLiteral));
        } else if bytes.end > token.end()
            && (self.column_name == Some(previous.start)
                || previous.is_any(&["as", "returns", "setof", "type"]))
        {
            self.found = Some((bytes, Role::Other));
        }
    }

    fn begin_statement(&mut self, first: &Token, mut tokens: Tokens) {
        if let Some(arguments) = signature(first, tokens) {
            self.columns = Some(Columns::Arguments);
            self.expect_argument(arguments);
        } else if first.is_any(&["create"]) {
            while tokens.take_any(&["global", "local", "temp", "temporary", "unlogged", "foreign"]) {}
            let is_domain = tokens.take_any(&["domain"]);
            let has_columns = !is_domain && tokens.take_any(&["table"]);
            let is_type = !is_domain && !has_columns && tokens.take_any(&["type"]);
            tokens.take_phrase(&["if", "not", "exists"]);
            if !tokens.take_name() {
                return;
            }
            let has_as = tokens.take_any(&["as"]);
            if is_domain {
                self.expect_type(tokens);
            } else if (has_columns && !has_as || is_type && has_as) && tokens.take_symbol(b'(') {
                self.columns = Some(Columns::Listed);
                self.expect_column(tokens);
            }
        } else if first.is_any(&["alter"])
            && (tokens.take_any(&["table"]) || tokens.take_phrase(&["foreign", "table"]))
        {
            tokens.take_phrase(&["if", "exists"]);
            tokens.take_any(&["only"]);
            tokens.take_name();
            self.columns = Some(Columns::Altered);
            self.expect_action(tokens);
        }
    }

    fn expect_action(&mut self, mut tokens: Tokens) {
        if tokens.take_any(&["add"]) {
            tokens.take_any(&["column"]);
            tokens.take_phrase(&["if", "not", "exists"]);
            self.expect_column(tokens);
        } else if tokens.take_any(&["alter"]) {
            tokens.take_any(&["column"]);
            tokens.take_name();
            tokens.take_phrase(&["set", "data"]);
            if tokens.take_any(&["type"]) {
                self.expect_type(tokens);
            }
        }
    }

    fn expect_column(&mut self, mut tokens: Tokens) {
        let is_other =
            |word: &Token| word.is_any(&["constraint", "check", "exclude", "like"]) || word.begins_clause();
        if tokens.take_if(|name| name.is_name() && !is_other(name)) {
            self.expect_type(tokens);
        }
    }

    /// An argument's mode and name are optional.
    fn expect_argument(&mut self, mut tokens: Tokens) {
        tokens.take_any(ARGUMENT_MODES);
        tokens.take_if(|name| may_name_column(name) && !is_keyword_type(name));
        tokens.take_any(ARGUMENT_MODES);
        if tokens.peek().is_some_and(|first| is_keyword_type(&first)) {
            self.expect_type(tokens);
        }
    }

    fn expect_type(&mut self, tokens: Tokens) {
        let bytes = tokens.peek().zip(end_of_type(tokens)).map(|(first, end)| first.start..end);
        self.found = bytes.map(|bytes| (bytes, Role::Other));
    }
}

fn is_keyword_type(token: &Token) -> bool {
    token.is_any(CHARACTER_TYPES) || token.is_any(TIME_TYPES) || token.is_any(OTHER_KEYWORD_TYPES)
}

/// Whether a token that begins an item is a name, and no keyword that an expression may follow.
fn may_name_column(token: &Token) -> bool {
    token.is_name()
        && !token.precedes_operand()
        && !token.begins_clause()
        && !token.is_any(&["not", "case", "distinct", "all", "variadic", "default", "both", "leading", "trailing"])
        && !token.is_any(&["rows", "range", "groups", "document", "content"])
        // These can follow a column that is named `columns` or `attribute`.
        && !token.is_any(&["ilike", "escape", "placing", "similar", "in", "value", "passing", "using"])
}

/// What follows the opening parenthesis, if the statement begins by naming a routine or a prepared statement with its arguments.
fn signature<'a>(first: &Token, mut tokens: Tokens<'a>) -> Option<Tokens<'a>> {
    if first.is_any(&["create", "alter", "drop", "comment", "grant", "revoke"]) {
        while tokens.take_any(&["or", "replace", "execute", "all", "privileges", "on"]) {}
        tokens.take_any(&["function", "procedure", "routine", "aggregate"]).then_some(())?;
        tokens.take_phrase(&["if", "exists"]);
    } else if !first.is_any(&["prepare"]) {
        return None;
    }
    // In a normalised text, a prepared statement's name is a placeholder.
    let is_named = tokens.take_name() || tokens.take_if(|name| name.kind == Kind::Parameter);
    (is_named && tokens.take_symbol(b'(')).then_some(tokens)
}

/// For the `SECOND(3)` of `INTERVAL '1' SECOND(3)` and `INTERVAL '1' DAY TO SECOND(3)`.
fn ends_interval(previous: &Token) -> bool {
    matches!(previous.kind, Kind::String | Kind::Parameter) || previous.is_any(&["to"])
}

/// Where the type ends that `tokens` begins with.
fn end_of_type(mut tokens: Tokens) -> Option<usize> {
    let first = tokens.peek().filter(|first| !first.is_any(&["default", "check"]))?;
    tokens.take_name().then_some(())?;
    take_rest_of_type(&first, &mut tokens);
    loop {
        let mut rest = tokens;
        let is_open = rest.take_symbol(b'[');
        if is_open {
            rest.take_if(|bound| bound.is_integer_up_to(GREATEST_MODIFIER));
        }
        if !is_open || !rest.take_symbol(b']') {
            return Some(tokens.position);
        }
        tokens = rest;
    }
}

fn take_rest_of_type(first: &Token, tokens: &mut Tokens) {
    if first.is_any(&["double"]) {
        tokens.take_any(&["precision"]);
    } else if first.is_any(CHARACTER_TYPES) {
        tokens.take_any(&["varying"]);
        take_modifiers(tokens, GREATEST_MODIFIER);
    } else if first.is_any(TIME_TYPES) {
        while first.is_any(&["interval"])
            && tokens.take_any(&["year", "month", "day", "hour", "minute", "second", "to"])
        {}
        take_modifiers(tokens, MOST_DIGITS);
        _ = tokens.take_phrase(&["with", "time", "zone"]) || tokens.take_phrase(&["without", "time", "zone"]);
    } else {
        take_modifiers(tokens, GREATEST_MODIFIER);
    }
}

/// Takes `(10, -2)` or `(Point, 4326)`, and nothing if the parentheses hold anything else.
fn take_modifiers(tokens: &mut Tokens, greatest: u32) {
    let mut rest = *tokens;
    if !rest.take_symbol(b'(') {
        return;
    }
    for _ in 0..MOST_MODIFIERS {
        rest.take_symbol(b'-');
        if !rest.take_if(|modifier| modifier.is_integer_up_to(greatest) || modifier.kind == Kind::Word) {
            return;
        }
        if rest.take_symbol(b')') {
            *tokens = rest;
            return;
        }
        if !rest.take_symbol(b',') {
            return;
        }
    }
}
