//! Remembers the ids of the transactions that are, or have just been, the oldest.
//!
//! When a long transaction ends, the statements that are running and the feedback of standbys still have its id for
//! their xmin. For a moment they are the oldest, with a greater age than it ever had. So its id stays here for as long
//! again as it has been the oldest, or a minute at most. Whoever still has that xmin afterwards is a holder in their
//! own right.

use pgrx::pg_sys::TimestampTz;

const LONGEST_STAY_MICROS: i64 = 60_000_000;

struct Owner {
    xid: u64,
    first_seen: TimestampTz,
    last_seen: TimestampTz,
}

/// There are few, since no two were the oldest at the same time.
#[derive(Default)]
pub struct Owners(Vec<Owner>);

impl Owners {
    /// `oldest` is the id of the oldest transaction that is running.
    pub fn observe(&mut self, oldest: Option<u64>, now: TimestampTz) {
        if let Some(xid) = oldest {
            match self.0.iter_mut().find(|owner| owner.xid == xid) {
                Some(owner) => owner.last_seen = now,
                None => self.0.push(Owner { xid, first_seen: now, last_seen: now }),
            }
        }
        self.0.retain(|owner| {
            let stay = (owner.last_seen - owner.first_seen).clamp(0, LONGEST_STAY_MICROS);
            (0..=stay).contains(&(now - owner.last_seen))
        });
    }

    pub fn has(&self, xid: u64) -> bool {
        self.0.iter().any(|owner| owner.xid == xid)
    }
}
