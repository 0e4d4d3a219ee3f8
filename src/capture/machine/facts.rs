//! What the server's own variables say of this process. Nothing here can raise an error.

use std::ffi::CStr;
use std::ptr;

use pgrx::pg_sys::{self, BackendState, PortalStatus};
use waitaccum_attribution::{Facts, Portal, Token};
use waitaccum_ledger::{Identity, Origin};
use waitaccum_text::is_replication_command;

use crate::capture::server::{
    self, active_portal, database, is_text_reported, message, my_proc, token, user,
};
use crate::capture::texts::{command_ids, cursors, origin, prepared_ids, savepoints, text_from};
use crate::pg::{compat, sys};

/// Texts whose first bytes agree for this length are taken to be the same.
const COMPARED_BYTES: usize = 256;

pub struct Server;

impl Facts for Server {
    const HAS_VARIANTS: bool = compat::HAS_VARIANTS;

    #[inline(always)]
    fn message(&self) -> Token {
        token(message())
    }

    #[inline(always)]
    fn portal(&self) -> Option<Portal> {
        active_portal().map(|portal| Portal {
            token: token(portal),
            text: token(portal.sourceText),
            is_starting: portal.status == PortalStatus::PORTAL_DEFINED,
        })
    }

    /// The portal of `EXECUTE` has a name too, but is not visible.
    #[inline(always)]
    fn is_named(&self, portal: Portal) -> bool {
        // SAFETY: the machine passes what `portal` has just given it. A portal's name is a C string.
        unsafe {
            let portal = &*ptr::with_exposed_provenance::<pg_sys::PortalData>(portal.token.0);
            *portal.name != 0 && portal.visible
        }
    }

    #[inline(always)]
    fn portal_has_messages_text(&self) -> bool {
        let portal = active_portal().filter(|portal| !portal.sourceText.is_null() && !message().is_null());
        // SAFETY: both are C strings.
        portal
            .is_some_and(|portal| unsafe { libc::strncmp(portal.sourceText, message(), COMPARED_BYTES) } == 0)
    }

    #[inline(always)]
    fn advertised_id(&self) -> u64 {
        // SAFETY: the message is null or a C string.
        unsafe {
            match is_text_reported() {
                true => command_ids::of_advertised(server::advertised_query_id(), message()),
                false => prepared_ids::recall(message()),
            }
        }
    }

    fn is_savepoint(&self, id: u64) -> bool {
        savepoints::has_id(id)
    }

    fn held_cursor(&self, query: Token) -> Option<Identity> {
        let is_held =
            |portal: &&pg_sys::PortalData| portal.cursorOptions as u32 & pg_sys::CURSOR_OPT_HOLD != 0;
        cursors::of_portal(active_portal().filter(is_held).filter(|portal| token(portal.queryDesc) == query)?)
    }

    #[inline(always)]
    fn user(&self) -> u32 {
        user()
    }

    fn login(&self) -> u32 {
        // SAFETY: `MyProc` is null or valid.
        unsafe { pg_sys::MyProc.as_ref() }.map_or(0, |proc| proc.roleId.to_u32())
    }

    #[inline(always)]
    fn database(&self) -> u32 {
        database()
    }

    #[inline(always)]
    fn origin(&self) -> Origin {
        origin::current()
    }

    fn sessions_origin(&self) -> Origin {
        origin::of_session()
    }

    fn in_trigger(&self) -> bool {
        // SAFETY: it returns a counter, and does not look at its argument.
        unsafe { sys::pg_trigger_depth(ptr::null_mut()) }.value() != 0
    }

    /// With `track_activities` off, the only sign is a snapshot outside any message and trigger.
    fn in_function_call(&self, may_guess: bool) -> bool {
        // SAFETY: the entry is null or this process's own, and the function reads a pointer.
        unsafe {
            match pg_sys::MyBEEntry.as_ref().map(|entry| entry.st_state) {
                Some(BackendState::STATE_DISABLED) if may_guess => {
                    message().is_null()
                        && sys::ActiveSnapshotSet()
                        && !self.in_trigger()
                        && self.portal().is_none()
                }
                state => state == Some(BackendState::STATE_FASTPATH),
            }
        }
    }

    #[inline(always)]
    fn in_parallel_mode(&self) -> bool {
        server::is_in_parallel_mode()
    }

    #[inline(always)]
    fn in_transaction_block(&self) -> bool {
        server::is_in_transaction_block()
    }

    #[inline(always)]
    fn has_written(&self) -> bool {
        // SAFETY: `MyProc` is null or valid.
        unsafe { my_proc().as_ref() }.is_some_and(|proc| proc.xid != pg_sys::InvalidTransactionId)
    }

    fn in_replication_command(&self) -> bool {
        // SAFETY: a plain variable, and the message is null or a C string.
        unsafe {
            pg_sys::am_walsender && text_from(message(), 0, usize::MAX).is_none_or(is_replication_command)
        }
    }

    fn is_exiting(&self) -> bool {
        // SAFETY: a plain variable, read on the process's only thread.
        unsafe { pg_sys::proc_exit_inprogress }
    }

    #[inline(always)]
    fn memory(&self) -> Token {
        token(server::memory_context())
    }

    #[inline(always)]
    fn is_preparing(&self) -> bool {
        // SAFETY: the current context is valid, and its name is a C string.
        let name = unsafe { CStr::from_ptr((*server::memory_context()).name) }.to_bytes();
        name == b"SPI Exec" || name.starts_with(b"SQL function")
    }

    /// The stack grows downwards.
    fn handler_depth(&self) -> usize {
        // SAFETY: a plain variable, read on the process's only thread.
        unsafe { pg_sys::PG_exception_stack }.addr().wrapping_neg()
    }
}
