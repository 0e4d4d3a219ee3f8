//! Lets statements say `track_wait_timing` for `pg_waitaccum.track_wait_timing`.
//!
//! The name is replaced during analysis, because `SHOW` looks it up for its row type
//! before any utility hook runs. What gets stored is thus always the dotted name.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use pgrx::pg_sys::{self, Node, NodeTag, ParseState, Query};

use crate::pg::compat;
use crate::pg::local::Local;
use crate::pg::settings::TRACK_WAIT_TIMING_NAME;

#[unsafe(link_section = ".data.hot")]
static PREVIOUS: Local<Cell<pg_sys::post_parse_analyze_hook_type>> = Local(Cell::new(None));

pub fn install() {
    // SAFETY: hooks are set during start-up, on the only thread.
    unsafe {
        PREVIOUS.set(pg_sys::post_parse_analyze_hook);
        pg_sys::post_parse_analyze_hook = Some(after_analysis);
    }
}

#[unsafe(link_section = ".text.hot")]
unsafe extern "C-unwind" fn after_analysis(
    state: *mut ParseState,
    query: *mut Query,
    jumble: compat::Jumble,
) {
    // SAFETY: the server passes a valid tree, which goes on.
    unsafe {
        let may_name_setting =
            (*query).utilityStmt.as_ref().is_some_and(|it| it.type_ != NodeTag::T_TransactionStmt);
        if may_name_setting {
            return after_command(state, query, jumble);
        }
        PREVIOUS.get().into_iter().for_each(|previous| previous(state, query, jumble));
    }
}

#[inline(never)]
unsafe extern "C-unwind" fn after_command(state: *mut ParseState, query: *mut Query, jumble: compat::Jumble) {
    // SAFETY: the server passes a valid tree. Nothing frees or writes to a node's name.
    unsafe {
        if let Some(name) = setting_name((*query).utilityStmt)
            && !name.is_null()
            && CStr::from_ptr(*name).to_bytes().eq_ignore_ascii_case(b"track_wait_timing")
        {
            *name = TRACK_WAIT_TIMING_NAME.as_ptr().cast_mut();
        }
        PREVIOUS.get().into_iter().for_each(|previous| previous(state, query, jumble));
    }
}

/// # Safety
///
/// `statement` must be null or a valid node.
unsafe fn setting_name<'tree>(statement: *mut Node) -> Option<&'tree mut *mut c_char> {
    // SAFETY: each cast follows the node's tag.
    unsafe {
        let set = match statement.as_ref()?.type_ {
            NodeTag::T_VariableShowStmt => {
                return Some(&mut (*statement.cast::<pg_sys::VariableShowStmt>()).name);
            }
            NodeTag::T_VariableSetStmt => statement.cast(),
            NodeTag::T_AlterSystemStmt => (*statement.cast::<pg_sys::AlterSystemStmt>()).setstmt,
            NodeTag::T_AlterRoleSetStmt => (*statement.cast::<pg_sys::AlterRoleSetStmt>()).setstmt,
            NodeTag::T_AlterDatabaseSetStmt => (*statement.cast::<pg_sys::AlterDatabaseSetStmt>()).setstmt,
            _ => return None,
        };
        Some(&mut set.as_mut()?.name)
    }
}
