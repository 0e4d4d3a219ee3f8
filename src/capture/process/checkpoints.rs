//! Marks for checkpoints. No hook tells of one, so the checkpointer looks at its own statistics before each wait.

use std::cell::Cell;
use std::fmt::Write;

use arrayvec::ArrayString;
use pgrx::pg_sys::{self, CheckpointStatsData, RecoveryState};
use waitaccum_history::{FORCED_BY_WAL, MarkKind};

use crate::pg::compat::SPIN_DELAY;
use crate::pg::control;
use crate::pg::local::Local;
use crate::pg::sys;
use crate::queues::SentMark;

#[derive(Clone, Copy)]
struct Checkpoint {
    start: i64,
    /// When it was last seen at work.
    end: i64,
    buffers: i32,
    is_forced: bool,
}

/// The checkpoint that is being written.
static OPEN: Local<Cell<Option<Checkpoint>>> = Local(Cell::new(None));
static LAST_MARKED: Local<Cell<i64>> = Local(Cell::new(0));
/// The redo position of the latest checkpoint that has been seen.
static LAST_REDO: Local<Cell<u64>> = Local(Cell::new(0));

/// For the postmaster, whenever it has made shared memory.
pub fn start() {
    LAST_REDO.set(control::last_redo().unwrap_or(u64::MAX));
}

/// Safe to call from the recorder, before a wait for `event`.
#[inline(never)]
pub fn follow(event: u32) {
    // SAFETY: plain numbers, read on the process's only thread.
    let (
        CheckpointStatsData { ckpt_start_t: start, ckpt_write_t, ckpt_end_t: end, ckpt_bufs_written, .. },
        now,
    ) = unsafe { (pg_sys::CheckpointStats, sys::GetCurrentTimestamp()) };
    // `is_forced` takes a spinlock, which may be the one that is waited for.
    if Some(event) == SPIN_DELAY {
        return;
    }
    // The next can begin before any wait has followed this one's end.
    let open = OPEN.take();
    open.into_iter().filter(|earlier| earlier.start != start).for_each(mark);
    if ckpt_write_t != 0 && start != LAST_MARKED.get() {
        let is_forced = open.filter(|open| open.start == start).map_or_else(is_forced, |open| open.is_forced);
        let checkpoint = Checkpoint { start, end, buffers: ckpt_bufs_written, is_forced };
        if end == 0 { OPEN.set(Some(Checkpoint { end: now, ..checkpoint })) } else { mark(checkpoint) }
    }
    // Not every checkpoint is seen. On 14, the startup process writes the one that follows a crash.
    if event == pg_sys::WaitEventActivity::WAIT_EVENT_CHECKPOINTER_MAIN {
        // SAFETY: as in `is_forced`.
        LAST_REDO.set(LAST_REDO.get().max(unsafe { sys::GetRedoRecPtr() }));
    }
}

/// The server keeps a checkpoint's cause to itself, so this repeats its test: whether the WAL since the last checkpoint has
/// filled the segments that `max_wal_size` allows. Call it once for each checkpoint, when that has its redo position.
fn is_forced() -> bool {
    // SAFETY: each function reads shared memory under a spinlock, which this process neither holds nor waits for.
    unsafe {
        let redo = sys::GetRedoRecPtr();
        let (earlier, present) = match sys::GetRecoveryState() {
            RecoveryState::RECOVERY_STATE_CRASH => (LAST_REDO.replace(redo), 0),
            RecoveryState::RECOVERY_STATE_DONE => (LAST_REDO.replace(redo), redo),
            _ => (LAST_REDO.replace(redo), sys::GetXLogReplayRecPtr(std::ptr::null_mut())),
        };
        let segment = |position: u64| position / pg_sys::wal_segment_size as u64;
        segment(present).saturating_sub(segment(earlier)) >= pg_sys::CheckPointSegments as u64
    }
}

fn mark(Checkpoint { start, end, buffers, is_forced }: Checkpoint) {
    let mut detail = ArrayString::<64>::new();
    _ = write!(detail, "wrote {buffers} buffers{}", if is_forced { FORCED_BY_WAL } else { "" });
    SentMark { ended_at: Some(end), detail: Some(&detail), ..SentMark::new(MarkKind::Checkpoint, start) }
        .send();
    LAST_MARKED.set(start);
}
