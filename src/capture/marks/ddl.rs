//! Marks for commands that change the definition of something that is not temporary.

use std::ffi::{CStr, c_char};

use pgrx::pg_sys::{self, Node, NodeTag, PlannedStmt, RangeVar};
use waitaccum_history::MarkKind;
use waitaccum_ledger::Identity;

use super::pending;
use crate::capture::texts::{Source, Syntax, normalise_into};
use crate::capture::{names, server};
use crate::pg::{catalog, settings, sys};

/// # Safety
///
/// `statement` must be a valid utility statement, and `text` its text. The catalogs must be readable.
pub unsafe fn run(statement: *mut PlannedStmt, text: *const c_char, call: &dyn Fn()) {
    // SAFETY: the caller's promise.
    unsafe {
        let command = (*statement).utilityStmt;
        let is_ddl = matches!((*command).type_, NodeTag::T_ReindexStmt | NodeTag::T_TruncateStmt)
            || sys::GetCommandLogLevel(command) == pg_sys::LogStmtLevel::LOGSTMT_DDL;
        if !is_ddl || is_for_temporary_relations(command) {
            return call();
        }
        let (at, wal_before, had_temporary_view) =
            (sys::GetCurrentTimestamp(), server::usage().wal_bytes, names_temporary_view(command));
        call();
        // Without WAL it has changed nothing, as with `IF NOT EXISTS`. A view on a temporary table is temporary itself.
        if server::usage().wal_bytes != wal_before && (had_temporary_view || !names_temporary_view(command)) {
            add_mark(statement, text, at);
        }
    }
}

#[inline(never)]
unsafe fn add_mark(statement: *mut PlannedStmt, text: *const c_char, at: i64) {
    let mut buffer = [0; pending::SUBJECT_BYTES];
    // SAFETY: the promise of `run`'s caller. The name of a tag is a static C string.
    let (text, tag) = unsafe {
        let tag = sys::GetCommandTagName(sys::CreateCommandTag((*statement).utilityStmt));
        (Source::of_plan(Identity::NONE, statement, text).own_text(), CStr::from_ptr(tag).to_bytes())
    };
    let text = text.map_or(tag, |text| normalise_into(text, Syntax::Accepted, &mut buffer));
    // A temporary function or type can only be named with its schema.
    if !text.windows(8).any(|word| word.eq_ignore_ascii_case(b"pg_temp.")) {
        pending::add(MarkKind::Ddl, at, if settings::saves_text() { text } else { tag }, false);
    }
}

unsafe fn is_for_temporary_relations(command: *mut Node) -> bool {
    // SAFETY: the promise of `run`'s caller.
    unsafe {
        if let Some(created) = created_relation(command) {
            let schema =
                (!created.schemaname.is_null()).then(|| CStr::from_ptr(created.schemaname).to_bytes());
            return created.relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP
                || schema.is_some_and(|schema| schema.starts_with(b"pg_temp"));
        }
        let (mut has_temporary, mut has_other) = (false, false);
        names::visit_relations(command, &mut |id| {
            *if is_temporary(id) { &mut has_temporary } else { &mut has_other } = true
        });
        has_temporary && !has_other
    }
}

unsafe fn names_temporary_view(command: *mut Node) -> bool {
    // SAFETY: the promise of `run`'s caller. The cast follows the tag.
    unsafe {
        (*command).type_ == NodeTag::T_ViewStmt
            && catalog::is_readable()
            && catalog::relation_of((*command.cast::<pg_sys::ViewStmt>()).view).is_some_and(is_temporary)
    }
}

unsafe fn created_relation<'a>(command: *mut Node) -> Option<&'a RangeVar> {
    use pg_sys::*;
    // SAFETY: the promise of `run`'s caller. The casts follow the tag.
    unsafe {
        match (*command).type_ {
            NodeTag::T_CreateStmt => (*command.cast::<CreateStmt>()).relation.as_ref(),
            NodeTag::T_CreateTableAsStmt => (*(*command.cast::<CreateTableAsStmt>()).into).rel.as_ref(),
            NodeTag::T_ViewStmt => (*command.cast::<ViewStmt>()).view.as_ref(),
            NodeTag::T_CreateSeqStmt => (*command.cast::<CreateSeqStmt>()).sequence.as_ref(),
            _ => None,
        }
    }
}

fn is_temporary(id: u32) -> bool {
    catalog::relation(id).is_some_and(|class| catalog::is_temporary(&class))
}
