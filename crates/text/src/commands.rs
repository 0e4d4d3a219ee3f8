//! Tells queries from utility commands, and which commands have a query id that gives a literal away.
//!
//! The id of a query never depends on the value of a literal. Up to PostgreSQL 15, the id of a utility command is an
//! unsalted hash of its text, and later of its parse tree, with most literals in it. Whoever knows the id of
//! `ALTER ROLE app PASSWORD 'x'` can test guesses at the password.
//!
//! A name that a driver makes up counts as a literal here, because it would give each `CLOSE c_17` an id of its own.

use crate::bounds::{MOST_WRAPPERS, Wrapper, first_statement, unwrap_once};
use crate::roles::{Piece, Pieces, Role};
use crate::tokens::{EXAMINED_BYTES, Kind, Token, Tokens};

/// Whether the server's id for this utility command may depend on the value of a literal, or on the name of a savepoint,
/// a cursor or a prepared statement, in PostgreSQL `major`.
pub fn id_depends_on_literal(command: &[u8], major: u32) -> bool {
    // Of several statements, it is not known which one has the id.
    let major = if is_one_statement(command) { major } else { 0 };
    let examined = command.get(..EXAMINED_BYTES).unwrap_or(command);
    let mut start = Tokens::new(examined, true);
    let is_ignored_since_17 =
        start.take_any(&["call", "commit", "rollback", "savepoint", "release", "deallocate"])
            || start.take_phrase(&["prepare", "transaction"])
                && start.take_if(|gid| gid.kind == Kind::String);
    if is_ignored_since_17 && major >= 17 {
        return false;
    }
    let hashed = if major >= 16 { before_analysed_query(examined) } else { examined };
    let is_hashed = |piece: Piece| match piece.role {
        Role::Setting => major < 18,
        role => role.is_hidden(),
    };
    Pieces::new(Tokens::new(hashed, true)).any(is_hashed) || hashed.len() == EXAMINED_BYTES
}

/// Whether a statement that the server has accepted is a utility command, as `SELECT … INTO` is.
pub fn is_utility_command(statement: &[u8]) -> bool {
    let mut tokens = Tokens::new(statement, true);
    while tokens.take_symbol(b';') {}
    if tokens.take_any(&["insert", "update", "delete", "merge"]) {
        return false;
    }
    if !tokens.peek().is_some_and(|first| begins_query(&first)) {
        return true;
    }
    while let Some(token) = tokens.next() {
        // Only there does a statement begin. Elsewhere `insert` may name a column.
        if token.is_any(&["(", ")"]) && tokens.take_any(&["insert", "merge"]) {
            tokens.take_any(&["into"]);
        } else if token.is_any(&["into"]) {
            return true;
        }
    }
    false
}

pub fn is_prepare(statement: &[u8]) -> bool {
    Tokens::new(statement, true).take_any(&["prepare"])
}

/// For a message on a replication connection, which may also be SQL. No SQL command has an underscore in its name.
pub fn is_replication_command(message: &[u8]) -> bool {
    let first = Tokens::new(message, true).next();
    first.is_some_and(|word| word.is_any(&["show"]) || word.kind == Kind::Word && word.text.contains(&b'_'))
}

/// Whether nothing but comments follows the first statement.
pub fn is_one_statement(text: &[u8]) -> bool {
    first_statement(text).as_ptr_range().end == text.as_ptr_range().end
}

/// From 16 on, the query inside `EXPLAIN`, `DECLARE` or `CREATE TABLE AS` is hashed as any query is.
fn before_analysed_query(command: &[u8]) -> &[u8] {
    let mut inner = command;
    for _ in 0..MOST_WRAPPERS {
        if let Some((Wrapper::Analysing, next)) = unwrap_once(inner) {
            inner = next;
        }
    }
    let is_query = Tokens::new(inner, true).peek().is_some_and(|first| begins_query(&first));
    let start = inner.as_ptr().addr() - command.as_ptr().addr();
    command.get(..start).filter(|_| is_query).unwrap_or(command)
}

fn begins_query(first: &Token) -> bool {
    first.is_any(&["select", "with", "values", "table", "(", "insert", "update", "delete", "merge"])
}
