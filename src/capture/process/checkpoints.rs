//! Marks for checkpoints. No hook tells of one, so the checkpointer looks at its own statistics before each wait.

use std::cell::Cell;
use std::fmt::Write;

use arrayvec::ArrayString;
use pgrx::pg_sys::{self, CheckpointStatsData};
use waitaccum_history::MarkKind;

use crate::pg::local::Local;
use crate::pg::sys;
use crate::queues::SentMark;

/// The checkpoint that is being written: its start, when it was last seen at work, and its buffers so far.
static OPEN: Local<Cell<Option<(i64, i64, i32)>>> = Local(Cell::new(None));
static LAST_MARKED: Local<Cell<i64>> = Local(Cell::new(0));

/// Safe to call from the recorder.
#[inline(never)]
pub fn follow() {
    // SAFETY: plain numbers, read on the process's only thread.
    let (
        CheckpointStatsData {
            ckpt_start_t: start,
            ckpt_write_t,
            ckpt_end_t: end,
            ckpt_bufs_written: buffers,
            ..
        },
        now,
    ) = unsafe { (pg_sys::CheckpointStats, sys::GetCurrentTimestamp()) };
    // The next can begin before any wait has followed this one's end.
    OPEN.take().into_iter().filter(|&(earlier, ..)| earlier != start).for_each(mark);
    match end {
        _ if ckpt_write_t == 0 || start == LAST_MARKED.get() => {}
        0 => OPEN.set(Some((start, now, buffers))),
        _ => mark((start, end, buffers)),
    }
}

fn mark((start, end, buffers): (i64, i64, i32)) {
    let mut detail = ArrayString::<32>::new();
    _ = write!(detail, "wrote {buffers} buffers");
    SentMark { ended_at: Some(end), detail: Some(&detail), ..SentMark::new(MarkKind::Checkpoint, start) }
        .send();
    LAST_MARKED.set(start);
}
