//! Follows each holder of the xmin horizon over time.

use std::ops::Range;

use waitaccum_history::{Holder, HolderKind};

use crate::advice::FOR_PREPARED_TRANSACTION;
use crate::document::{Culprit, Kind};
use crate::findings::evidence::{Evidence, More, Topic, length, overlap};
use crate::findings::links::slack;
use crate::units::counted;
use crate::words::Words;

/// Of those that are not the oldest now.
const MOST_HOLDS: usize = 1000;

/// One holder, for as long as it kept one xmin.
pub struct Hold {
    /// With its greatest age.
    pub holder: Holder,
    pub buckets: Range<usize>,
    /// From its start, if that is known, and otherwise from when it was first the oldest.
    pub time: Range<i64>,
    pub is_going_on: bool,
}

/// Those that lasted for more than one bucket, or began before theirs.
pub fn holds(words: &Words) -> Vec<Hold> {
    let (series, mut all) = (&words.digest.series, Vec::<Hold>::new());
    for (at, bucket) in series.buckets.iter().enumerate() {
        for holder in bucket.state.holders() {
            let is_same = |hold: &&mut Hold| {
                let Holder { kind, name, pid, since, .. } = &hold.holder;
                // A standby whose xmin moves on holds nothing back for long.
                (*kind, name, *pid) == (holder.kind, &holder.name, holder.pid)
                    && hold.buckets.end + 2 >= at
                    && holder
                        .since
                        .is_none_or(|its| since.is_some_and(|since| its.abs_diff(since) <= 1_000_000))
            };
            match all.iter_mut().rev().find(is_same) {
                Some(hold) => {
                    hold.holder.age = hold.holder.age.max(holder.age);
                    hold.holder.dbid = hold.holder.dbid.min(holder.dbid);
                    (hold.buckets.end, hold.time.end) = (at + 1, bucket.time.end);
                }
                None => {
                    let time = holder.since.unwrap_or(bucket.time.start)..bucket.time.end;
                    all.push(Hold { holder, buckets: at..at + 1, time, is_going_on: false });
                }
            }
        }
        all.retain(|hold| {
            hold.buckets.end > at
                || hold.buckets.len() > 1
                || hold.time.start < series.time(&hold.buckets).start
        });
        all.drain(..all.len().saturating_sub(MOST_HOLDS));
    }
    for hold in &mut all {
        let is_alive =
            hold.holder.pid == 0 || words.digest.request.sessions.iter().any(|it| it.pid == hold.holder.pid);
        hold.is_going_on = hold.buckets.end == series.buckets.len() && words.reaches_now() && is_alive;
    }
    all.retain(|hold| hold.buckets.end > series.first);
    all
}

impl Hold {
    /// Whether it was there from before that time, and for most of it.
    pub fn spans(&self, words: &Words, time: &Range<i64>) -> bool {
        self.holder.kind != HolderKind::CatalogSlot
            && 2.0 * overlap(&self.time, time) as f64 >= length(time)
            && self.time.start <= time.start.saturating_add(slack(&words.digest.series))
    }

    /// Such as `session bi (pid 4711) has held back the xmin horizon since 03:02:10, by up to 9,000 transactions`.
    pub fn in_words(&self, words: &Words) -> String {
        let subject = match self.holder.kind {
            HolderKind::Prepared => "a prepared transaction".into(),
            _ => self.holder.subject(),
        };
        let since = match (self.holder.since, self.holder.kind) {
            (Some(since), HolderKind::Session) => {
                format!(", in a transaction since {},", words.clock(since, true))
            }
            (Some(since), _) => format!(", since about {},", words.clock(since, true)),
            (None, _) => format!(", since before {},", words.clock(self.time.start, true)),
        };
        let what =
            if self.holder.kind == HolderKind::CatalogSlot { "the catalogs' xmin" } else { "the xmin" };
        format!(
            "{subject}{since} held back {what} horizon by up to {}",
            counted(self.holder.age, "transaction")
        )
    }

    /// It still lacks its text.
    pub fn evidence(&self, topic: Topic, time: Range<i64>, lost: f64) -> Evidence {
        let Holder { kind, ref name, pid, .. } = self.holder;
        let advice = match kind {
            HolderKind::Session => {
                "Shorten that application's transactions, or limit them with \
                 idle_in_transaction_session_timeout and statement_timeout."
            }
            HolderKind::Prepared => FOR_PREPARED_TRANSACTION,
            HolderKind::Slot | HolderKind::CatalogSlot => {
                "Find the long query or the stall on the standby or subscriber that uses the slot, or drop it if none does."
            }
            HolderKind::Standby => {
                "Find the long query on that standby, or turn off its hot_standby_feedback."
            }
        };
        let has_application = matches!(kind, HolderKind::Session | HolderKind::Standby) && !name.is_empty();
        let culprit = Culprit {
            application: has_application.then(|| name.to_string()),
            pid: Some(pid).filter(|&pid| pid != 0),
            ..Culprit::default()
        };
        Evidence {
            is_going_on: self.is_going_on,
            identity: format!("{kind:?} {name}"),
            advice: advice.into(),
            pids: Vec::from_iter(culprit.pid),
            culprit,
            more: More::rows_of("metrics", "metric = 'xmin_age'"),
            ..Evidence::new(topic, Kind::Horizon, time, lost)
        }
    }
}
