//! The history worker can be held up, as by a slow disk. A wait must not then be charged to a root that has left long ago.
//! So a waiter that wakes checks when its root was last seen, and gives the time after the root's end to nobody.

use waitaccum_ledger::{Cause, Ledger};
use waitaccum_locks::Block;

use super::begin::send_names;
use crate::capture::recorder::RECORDER;
use crate::locks::record::{Confirmation, LockWaitRecord, RootRecord};

/// A root that has been seen this recently is believed.
pub const RECENT_MICROS: u64 = 500_000;
/// A root that has left this recently has let the waiter go.
const WAKE_UP_MICROS: u64 = 100_000;

/// What is known of the root of a wait that has been published.
pub struct Knowledge {
    pub last: Confirmation,
    /// From this tick on, the root is not known.
    pub doubtful_from: Option<u64>,
}

impl Knowledge {
    /// `doubtful_from` is what the waiter has concluded before. A later look by the worker overrules that.
    pub fn new(block: Block, record: &LockWaitRecord, version: u64, doubtful_from: Option<u64>) -> Self {
        let RootRecord { index, transaction_number, .. } = record.root;
        let own = Confirmation {
            version,
            seen_at: record.start_ticks,
            cause: record.cause,
            index,
            transaction_number,
        };
        let confirmed =
            block.confirmation().get::<Confirmation>().map(|(it, _)| it).filter(|it| it.version == version);
        let last = confirmed.unwrap_or(own);
        Self { last, doubtful_from: doubtful_from.filter(|&from| from >= last.seen_at) }
    }

    /// For the wait's next sleep.
    pub fn cause(&self, record: &LockWaitRecord) -> Cause {
        if self.doubtful_from.is_some() {
            record.lock.cause(&RootRecord::UNKNOWN)
        } else {
            Cause(self.last.cause)
        }
    }

    pub fn has_other_root(&self, root: &RootRecord) -> bool {
        (self.last.index, self.last.transaction_number) != (root.index, root.transaction_number)
    }

    pub fn root_goes_on(&self, ledger: &Ledger) -> bool {
        ledger
            .session_in(self.last.index as usize)
            .is_some_and(|root| root.transaction_number() == self.last.transaction_number)
    }

    /// For a sleep that has just ended, with its start and its end. Returns from when the root is not known.
    pub fn after_sleep(
        self,
        ledger: &Ledger,
        record: &LockWaitRecord,
        (start, end): (u64, u64),
        is_resumed: bool,
    ) -> Option<u64> {
        let Confirmation { seen_at, index, transaction_number, .. } = self.last;
        let ago = |tick: u64| ledger.clock.micros(end.saturating_sub(tick));
        if self.doubtful_from.is_some() || ago(seen_at) < RECENT_MICROS {
            return self.doubtful_from;
        }
        let root = ledger
            .session_in(index as usize)
            .filter(|root| root.transaction_number() != transaction_number)?;
        let left = root.end_of(transaction_number).unwrap_or(0).max(seen_at);
        (ago(left) >= WAKE_UP_MICROS).then_some(())?;
        let (cause, unknown) = (self.cause(record), record.lock.cause(&RootRecord::UNKNOWN));
        send_names(unknown, &record.lock, &RootRecord::UNKNOWN);
        RECORDER.change_cause_of_last(
            if is_resumed { cause.resumed() } else { cause },
            end - left.max(start).min(end),
            unknown,
        );
        Some(left)
    }
}
