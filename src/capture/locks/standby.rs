//! On a standby, replay also waits for queries that have an old snapshot, or a pin on a buffer. It sleeps again and again,
//! and reports no end. So such a wait is over when replay waits for anything else, and lasted until its last sleep ended.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;

use pgrx::pg_sys;
use waitaccum_history::Outcome;
use waitaccum_ledger::{Ledger, SlowPathReason};
use waitaccum_locks::Block;

use super::begin;
use crate::capture::recorder::RECORDER;
use crate::capture::server;
use crate::locks::record::{LockRecord, LockWaitRecord, UNKNOWN};
use crate::locks::root::{Link, holding_since};
use crate::locks::shared;
use crate::pg::events::{BUFFER_PIN, SNAPSHOT_CONFLICT, TABLESPACE_CONFLICT, class_of};
use crate::pg::local::Local;
use crate::pg::lock_manager::Blocker;
use crate::pg::proc::Proc;
use crate::pg::{replay, settings, sys};
use crate::queues::EndedWait;
use crate::shmem;

struct ReplayWait {
    record: LockWaitRecord,
    version: u64,
    /// The buffer, or the virtual transaction. While it stays the same, another sleep belongs to the same wait.
    subject: [u32; 2],
    /// When the last sleep ended. `None` during one.
    woke_at: Option<u64>,
}

#[unsafe(link_section = ".data.hot")]
static IS_IN_RECOVERY: Local<Cell<bool>> = Local(Cell::new(false));
static WAIT: Local<RefCell<Option<ReplayWait>>> = Local(RefCell::new(None));

/// For the startup process, and for a process that has logged in.
pub fn follow_recovery() {
    // SAFETY: a process that has logged in has called it before, so it only reads a flag.
    IS_IN_RECOVERY.set(server::is_startup_process() || unsafe { sys::RecoveryInProgress() });
}

/// Call this on the slow path, before anything else is done for the store.
#[inline(always)]
pub fn before_store(value: u32) {
    #[cold]
    #[inline(never)]
    fn in_recovery(value: u32) -> Option<()> {
        let (ledger, me, block) = (shmem::ledger()?, server::me()?, shared::own_block()?);
        let must_hear_all = match server::is_startup_process() {
            true => follow_replay(&ledger, me, block, value, &mut *WAIT.try_borrow_mut().ok()?),
            false => answer(block, value),
        };
        RECORDER.set_slow_path_only(SlowPathReason::Recovery, must_hear_all);
        Some(())
    }
    if IS_IN_RECOVERY.get() {
        in_recovery(value);
    }
}

/// Whether it is for an `LWLock` or a buffer, which can happen in the middle of anything.
fn is_internal(event: u32) -> bool {
    [pg_sys::PG_WAIT_LWLOCK, class_of(BUFFER_PIN)].contains(&class_of(event))
}

/// See `locks/pins.rs`. Returns whether the question is still open.
fn answer(block: Block, value: u32) -> bool {
    let [question, answer] = block.pin();
    let question = question.load(Relaxed);
    // Other timeouts include the delay for a spinlock, during which the table of pins may be half changed.
    let is_delay =
        class_of(value) == pg_sys::PG_WAIT_TIMEOUT && value != pg_sys::WaitEventTimeout::WAIT_EVENT_PG_SLEEP;
    if question != 0
        && value != 0
        && !is_internal(value)
        && !is_delay
        && let Some(has_pin) = replay::has_awaited_pin()
    {
        answer.store(question << 1 | u64::from(has_pin), Relaxed);
    }
    question != 0 && replay::awaited_buffer().is_some()
}

/// Returns whether a wait is open.
fn follow_replay(ledger: &Ledger, me: Proc, block: Block, value: u32, open: &mut Option<ReplayWait>) -> bool {
    let now = ledger.clock.now();
    open.iter_mut().for_each(|wait| _ = wait.woke_at.get_or_insert(now));
    let (subject, root) = match value {
        BUFFER_PIN => (replay::awaited_buffer().map(|buffer| [buffer, 0]), None),
        SNAPSHOT_CONFLICT | TABLESPACE_CONFLICT => {
            let oldest = replay::conflicting().min_by_key(|&proc| holding_since(ledger, proc, None));
            (oldest.map(Proc::virtual_id), oldest)
        }
        _ if value == 0 || is_internal(value) => return open.is_some(),
        _ => (None, None),
    };
    if let Some(wait) = open.take_if(|wait| (wait.record.lock.event, Some(wait.subject)) != (value, subject))
    {
        wait.finish(ledger, me, block);
    }
    let is_wanted = RECORDER.mode().statements && RECORDER.mode().timed && settings::has_history();
    match (open.as_mut(), subject.filter(|_| is_wanted)) {
        (Some(wait), _) => wait.woke_at = None,
        (None, Some(subject)) => {
            // SAFETY: it reads the clock.
            let (started_at, lock) = (unsafe { sys::GetCurrentTimestamp() }, LockRecord::of_event(value));
            let blocker_pid = root.map_or(UNKNOWN, |root| root.leader().pid());
            let mut record = LockWaitRecord {
                started_at,
                lock,
                blocker_pid,
                threshold: begin::threshold(),
                ..bytemuck::zeroed()
            };
            begin::describe_root(
                ledger,
                me,
                root.map(|proc| Link { waiter: me, blocker: Blocker { proc, modes: 0 } }),
                &mut record,
            );
            begin::describe_waiter(ledger, me, &mut record);
            *open = Some(ReplayWait {
                record,
                version: block.wait().set(record.words()),
                subject,
                woke_at: None,
            });
        }
        (None, None) => {}
    }
    open.is_some()
}

impl ReplayWait {
    fn finish(&self, ledger: &Ledger, me: Proc, block: Block) {
        let end = self.woke_at.unwrap_or(self.record.start_ticks);
        let micros = ledger.clock.micros(end.saturating_sub(self.record.start_ticks));
        if micros >= self.record.threshold {
            EndedWait::new(me.index(), self.version, Outcome::Granted, end, bytemuck::bytes_of(&self.record))
                .send(micros);
        }
        block.wait().clear();
    }
}
