//! Events' names, as `pg_stat_activity` gives them.

use std::cell::{Cell, LazyCell};
use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::panic::UnwindSafe;

use pgrx::{PgTryBuilder, pg_sys};
use waitaccum_history::cpu;
use waitaccum_ledger::{EventName, Label, Ledger, NOT_WAITING, ON_CORE, ON_RUN_QUEUE};

use crate::pg::events::class_of;
use crate::pg::local::Local;
use crate::pg::{compat, sys};
use crate::shmem;

/// Marks an event from a file, for which this server has no id yet. The low half is a label.
const BY_NAME_ONLY: u32 = 0xfffe_0000;
const PSEUDO_EVENTS: [(u32, &str); 3] =
    [(NOT_WAITING, "NotWaiting"), (ON_CORE, cpu::ON_CORE), (ON_RUN_QUEUE, cpu::ON_RUN_QUEUE)];
const UNKNOWN: &str = "unknown wait event";
/// Core's name for a tranche that this process has not registered.
const UNREGISTERED_TRANCHE: &CStr = c"extension";

#[inline(always)]
fn is_extensions_tranche(event: u32) -> bool {
    class_of(event) == pg_sys::PG_WAIT_LWLOCK
        && u32::from(event as u16) >= pg_sys::BuiltinTrancheIds::LWTRANCHE_FIRST_USER_DEFINED
}

/// Before 19, an extension's LWLock tranche has a name only in the processes that registered it,
/// so one that waits for it tells the others. Safe to call from the recorder.
#[inline(always)]
pub fn publish_if_local(event: u32) {
    if !compat::SHARES_TRANCHE_NAMES && is_extensions_tranche(event) {
        publish(event);
    }
}

#[inline(never)]
fn publish(event: u32) {
    static LAST_PUBLISHED: Local<Cell<u32>> = Local(Cell::new(0));

    if LAST_PUBLISHED.replace(event) != event {
        // SAFETY: for such a tranche, the lookup reads a private array and returns a C string.
        let name = unsafe { CStr::from_ptr(sys::GetLWLockIdentifier(pg_sys::PG_WAIT_LWLOCK, event as u16)) };
        if let Some(ledger) = shmem::ledger().filter(|_| name != UNREGISTERED_TRANCHE) {
            ledger.publish_name(event, name.to_bytes());
        }
    }
}

/// Looks names up without ever raising an error. Several events can share one.
pub struct Names {
    ledger: Ledger<'static>,
    custom: LazyCell<HashMap<u32, String>>,
}

impl Names {
    pub fn new(ledger: Ledger<'static>) -> Self {
        Self { ledger, custom: LazyCell::new(compat::custom_event_names) }
    }

    pub fn of(&self, event: u32) -> EventName {
        if let Some((_, name)) = PSEUDO_EVENTS.into_iter().find(|&(pseudo, _)| pseudo == event) {
            return EventName { kind: "None".into(), name: name.into() };
        }
        if event & 0xffff_0000 == BY_NAME_ONLY
            && let Some(text) = self.ledger.text(Label(event & 0xffff))
            && let Some((kind, name)) = text.split_once(':')
        {
            return EventName { kind: kind.into(), name: name.into() };
        }
        let name = if compat::is_custom_event(event) {
            self.custom.get(&event).cloned()
        } else {
            self.ledger.published_name(event).or_else(|| core_name(event))
        };
        EventName { kind: core_kind(event), name: name.unwrap_or_else(|| UNKNOWN.into()) }
    }
}

/// The way back from names, for totals that were saved.
pub fn ids(ledger: Ledger<'static>) -> impl FnMut(&EventName) -> u32 {
    let candidates = (1..=0x0a).flat_map(|class: u32| (0..256).map(move |id| class << 24 | id));
    let mut known: HashMap<EventName, u32> = HashMap::new();
    let may_raise = |event| {
        compat::is_custom_event(event) || compat::SHARES_TRANCHE_NAMES && is_extensions_tranche(event)
    };
    for event in candidates.filter(|&event| !may_raise(event)) {
        if let Some(name) = core_name(event)
            .filter(|name| name != UNKNOWN && name.as_bytes() != UNREGISTERED_TRANCHE.to_bytes())
        {
            known.entry(EventName { kind: core_kind(event), name }).or_insert(event);
        }
    }
    known.extend(PSEUDO_EVENTS.map(|(event, _)| (Names::new(ledger).of(event), event)));
    move |event| match known.get(event) {
        Some(&id) => id,
        None => BY_NAME_ONLY | ledger.label(format!("{}:{}", event.kind, event.name).as_bytes()).0,
    }
}

/// The name of the type of wait that an event has in its highest byte.
pub fn wait_type(class: u8) -> String {
    core_kind(u32::from(class) << 24)
}

fn core_kind(event: u32) -> String {
    // SAFETY: it takes any value, and returns null or a C string.
    unsafe { owned(pg_sys::pgstat_get_wait_event_type(event)) }.unwrap_or_default()
}

fn core_name(event: u32) -> Option<String> {
    // SAFETY: the same, for any event that is not a custom one.
    let name = || unsafe { owned(pg_sys::pgstat_get_wait_event(event)) };
    match compat::SHARES_TRANCHE_NAMES && is_extensions_tranche(event) {
        true => unless_raised(name),
        false => name(),
    }
}

/// For a call whose error leaves nothing to clean up but what raising it changes. During an exit it would be fatal.
fn unless_raised(call: impl FnOnce() -> Option<String> + UnwindSafe) -> Option<String> {
    // SAFETY: plain variables, used on the process's only thread.
    unsafe {
        let held_off = (pg_sys::InterruptHoldoffCount, pg_sys::QueryCancelHoldoffCount);
        let is_exiting = (&raw mut pg_sys::proc_exit_inprogress).replace(false);
        let result = PgTryBuilder::new(call).catch_others(|_| None).execute();
        (pg_sys::InterruptHoldoffCount, pg_sys::QueryCancelHoldoffCount) = held_off;
        pg_sys::proc_exit_inprogress = is_exiting;
        result
    }
}

/// # Safety
///
/// `text` must be null or a C string.
unsafe fn owned(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
