//! Attaches and detaches this process's recorder. Stores also run where shared memory is not mapped, so a process records
//! only while it has a PGPROC. No hook runs at the start of every process, so the process's first store attaches the recorder.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::ptr;

use pgrx::pg_sys::{self, Datum, PGPROC};
use waitaccum_attribution::Event;
use waitaccum_ledger::{Account, Label, Mode, Owner, Phase, Switch};

use super::{counts, last_text};
use crate::capture::machine::{send, watch_all, watch_conflicts};
use crate::capture::recorder::RECORDER;
use crate::capture::server::{is_startup_process, me, my_proc, my_status};
use crate::capture::slow::SLOW;
use crate::capture::{explain, locks, marks, work};
use crate::locks::shared;
use crate::pg::events::{APPLY_TRANSACTION, is_idle, is_idle_in_worker};
use crate::pg::local::Local;
use crate::pg::sys;
use crate::shmem;

/// The value of `MyProc` that the recorder is set up for.
#[unsafe(link_section = ".data.hot")]
static KNOWN_PROC: Local<Cell<*mut PGPROC>> = Local(Cell::new(ptr::null_mut()));
#[unsafe(link_section = ".data.hot")]
static HAS_LOGGED_IN: Local<Cell<bool>> = Local(Cell::new(false));

/// Attaches the recorder when the process has got its PGPROC, and detaches it when that is gone.
#[inline(always)]
pub fn follow_my_proc() -> bool {
    let proc = my_proc();
    if KNOWN_PROC.get() != proc {
        change_proc(proc);
    }
    !proc.is_null()
}

#[inline(always)]
pub fn has_logged_in() -> bool {
    HAS_LOGGED_IN.get()
}

/// Call this at the end of the first transaction, which is that of logging in.
pub fn follow_login() {
    if !has_logged_in() && follow_my_proc() {
        HAS_LOGGED_IN.set(true);
        // SAFETY: it has a PGPROC.
        RECORDER.log_in(unsafe { (*pg_sys::MyProc).roleId }.to_u32());
        show_status();
        // The name may have been set before the recorder had a slot.
        // SAFETY: a setting's value is a C string.
        locks::show_application(unsafe { CStr::from_ptr(pg_sys::application_name) }.to_bytes());
        last_text::allow();
        counts::after_login();
        marks::follow_login();
        locks::standby::follow_recovery();
    }
}

/// Publishes the address of this process's entry in `pg_stat_activity`, for the sessions that it blocks. No hook
/// marks when the server assigns that entry.
#[inline(always)]
pub fn show_status() {
    RECORDER.session().into_iter().for_each(|session| session.set_status(my_status().expose_provenance()));
}

#[inline(always)]
pub fn is_checkpointer() -> bool {
    // SAFETY: a plain variable, read on the process's only thread.
    unsafe { pg_sys::MyBackendType == pg_sys::BackendType::B_CHECKPOINTER }
}

pub fn set_mode(mode: Mode) {
    if mode != RECORDER.mode() {
        RECORDER.set_mode(mode);
        resume();
    }
}

#[cold]
#[inline(never)]
fn change_proc(proc: *mut PGPROC) {
    KNOWN_PROC.set(proc);
    shared::follow_own_block(me());
    let Some(ledger) = shmem::ledger().filter(|_| !proc.is_null()) else { return RECORDER.detach() };
    // SAFETY: a process with a PGPROC has its identity set, and its PGPROC lies in `allProcs`.
    // Exit callbacks run newest first, so ours precedes the one that gives the PGPROC up.
    unsafe {
        let slot = proc.offset_from_unsigned((*pg_sys::ProcGlobal).allProcs);
        let text = |text| CStr::from_ptr(text).to_bytes();
        let process_type = match pg_sys::MyBgworkerEntry.as_ref() {
            Some(worker) if text(worker.bgw_library_name.as_ptr()) == b"postgres" => {
                ledger.label(text(worker.bgw_type.as_ptr()))
            }
            Some(worker) => ledger.evictable_label(slot, text(worker.bgw_type.as_ptr())),
            None if pg_sys::MyBackendType == pg_sys::BackendType::B_BACKEND => Label::CLIENT,
            None => ledger.label(text(sys::GetBackendTypeDesc(pg_sys::MyBackendType))),
        };
        let owner = Owner { pid: pg_sys::MyProcPid as u32, started: pg_sys::MyStartTimestamp, process_type };
        let is_idle: fn(Phase, u32) -> bool = match pg_sys::MyBgworkerEntry.as_ref() {
            Some(worker) if text(worker.bgw_library_name.as_ptr()) != b"postgres" => {
                |phase, event| is_idle_in_worker(event, phase != Phase::Background)
            }
            Some(worker) if text(worker.bgw_function_name.as_ptr()) == b"ParallelApplyWorkerMain" => {
                |_, event| is_idle(event) || event == APPLY_TRANSACTION
            }
            _ => |_, event| is_idle(event),
        };
        RECORDER.attach(ledger, slot, owner, is_idle);
        RECORDER.expect_often([
            pg_sys::WaitEventClient::WAIT_EVENT_CLIENT_READ,
            pg_sys::PG_WAIT_LOCK | pg_sys::LockTagType::LOCKTAG_TRANSACTION,
        ]);
        sys::on_shmem_exit(Some(on_exit), Datum::from(0));
    }
    SLOW.use_clock(ledger.clock);
    resume();
}

/// Picks up after the recorder has attached or changed its mode, which closes its account.
/// All that a parallel worker does is for its leader's statement, so its hooks are not listened to.
fn resume() {
    let leader = parallel_leader();
    let is_tracking = RECORDER.mode().statements && leader.is_none();
    send(|| Event::Tracking(is_tracking));
    work::follow_tracking(is_tracking);
    if is_checkpointer() {
        watch_all();
    } else if is_startup_process() {
        watch_conflicts();
        locks::standby::follow_recovery();
    }
    if let Some(leader) = leader {
        RECORDER.work_for(leader);
        explain::listen_as_worker(leader);
    }
    let statement =
        leader.zip(shmem::ledger()).and_then(|(leader, ledger)| ledger.parallel_statement_of(leader));
    if let Some((statement, plan)) = statement
        && let Some(handle) = RECORDER.intern(&statement, std::iter::empty)
    {
        RECORDER.set_plan(handle, plan);
        RECORDER.switch(Switch {
            unassigned: None,
            next: Account::new(handle, Phase::Execute),
            counts: false,
        });
    }
}

/// A process can exit in mid-wait, from a signal handler.
extern "C-unwind" fn on_exit(_: c_int, _: Datum) {
    if follow_my_proc() {
        RECORDER.record(0);
        locks::after_transaction();
        work::meter::abandon();
        send(|| Event::Exit);
        if let Some(leader) = parallel_leader() {
            RECORDER.add_profile_to_leader(leader);
        }
        SLOW.write_log();
        RECORDER.leave();
    }
}

/// For a parallel worker, the pid of its leader.
fn parallel_leader() -> Option<u32> {
    // SAFETY: the entry is null or this process's own, and its name is a C string.
    unsafe {
        let worker = pg_sys::MyBgworkerEntry.as_ref()?;
        (CStr::from_ptr(worker.bgw_function_name.as_ptr()) == c"ParallelWorkerMain")
            .then_some(worker.bgw_notify_pid as u32)
    }
}
