//! The files on disk.

mod journals;
mod measures;
mod metrics;
mod origins;
mod periods;
mod released;
mod summaries;
mod totals;

use waitaccum_ledger::clock::{Clock, Ticker};
use waitaccum_ledger::{Capacity, Ledger};

struct Stopped;

impl Ticker for Stopped {
    fn now() -> u64 {
        1
    }
}

fn empty_ledger() -> Ledger<'static> {
    Ledger::leaked(Capacity { slots: 1, statement_rows: 1000 }, Clock::new::<Stopped>(4.0))
}
