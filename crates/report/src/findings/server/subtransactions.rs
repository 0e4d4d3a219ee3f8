//! Transactions with more than 64 subtransactions, beside an old transaction, slowed the readers.
//!
//! While one transaction has outgrown its cache, every snapshot must look up each row's writer in `pg_subtrans`, back
//! to the oldest running transaction. The victims are queries that got twice as slow with the same plan and no more
//! rows, while a transaction with an id held back the xmin horizon. They waited for `pg_subtrans`, or their running
//! time doubled beyond what their blocks explain. If overflows went on for half of the time, it is enough that their
//! running time doubled.

use std::io;

use waitaccum_history::{HolderKind, Metric};
use waitaccum_ledger::EventName;

use super::holds::Hold;
use super::victims::{harm, with_victims};
use crate::digest::figures::main_key;
use crate::digest::pools::{Pool, begins_with};
use crate::findings::evidence::{Evidence, More, Topic};
use crate::findings::pairs::ratio;
use crate::findings::queries::change::{QueryChange, is_in};
use crate::units::counted;
use crate::words::Words;

fn is_lookup(event: &EventName) -> bool {
    begins_with(&event.name, "Subtrans") || begins_with(&event.name, "SLRU")
}

fn could_be_victim(query: &QueryChange) -> bool {
    let running = ratio(query.time_of_each(is_in(Pool::Running))) / query.stretch();
    let buckets = &query.words.digest.series.buckets[query.episode.buckets.clone()];
    let with_overflows =
        buckets.iter().filter(|it| it.state.total(Metric::SubxactOverflows).is_some()).count();
    let blocks =
        if 2 * with_overflows >= buckets.len() { 1.0 } else { ratio(query.each(|it| it.work.blocks())) };
    query.share(query.loss(QueryChange::is_event(is_lookup))) >= 0.05 || running >= 2.0 * blocks.max(1.0)
}

pub fn evidence(words: &Words, holds: &[Hold], mut slowed: Vec<QueryChange>) -> io::Result<Vec<Evidence>> {
    let (series, mut all) = (&words.digest.series, Vec::new());
    slowed.retain(could_be_victim);
    for hold in holds {
        let has_id =
            matches!(hold.holder.kind, HolderKind::Session | HolderKind::Prepared) && hold.holder.dbid == 0;
        let victims =
            Vec::from_iter(slowed.iter().filter(|query| has_id && hold.spans(words, &query.episode.time)));
        let Some(first) = victims.first() else { continue };
        // A transaction is counted once, and may have stayed open since.
        let state = series.sum(&hold.buckets)?.state;
        let Some(count) = state.total(Metric::SubxactOverflows) else { continue };
        let has_bloat = ratio(first.each(|figures| figures.work.blocks())) >= 1.5;
        let by_application = Vec::from_iter(state.by_subject(Metric::SubxactOverflows));
        let application =
            main_key(by_application.into_iter()).cloned().flatten().filter(|name| !name.is_empty());
        let mut evidence = with_victims(hold, Topic::Subtransactions, &victims);
        evidence.text = format!(
            "{}{} had more than 64 subtransactions (savepoints or EXCEPTION blocks), while {}. \
             Together they made readers look up rows' transactions in pg_subtrans{}. {}",
            counted(count, "transaction"),
            application.as_ref().map(|name| format!(" from application {name}")).unwrap_or_default(),
            hold.in_words(words),
            if has_bloat { ", and dead rows could not be removed" } else { "" },
            harm(&victims)?
        );
        if let Some(name) =
            application.filter(|name| Some(&**name) != evidence.culprit.application.as_deref())
        {
            // The pid is the holder's, and so does not go with this application.
            (evidence.culprit.application, evidence.culprit.pid, evidence.pids) =
                (Some(name.to_string()), None, Vec::new());
        }
        all.push(Evidence {
            is_going_on: evidence.is_going_on && first.episode.reaches_end,
            advice: "Keep each transaction to 64 savepoints that write, and shorten the old transaction."
                .into(),
            more: More::rows_of("metrics", "metric IN ('subxact_overflows', 'xmin_age')"),
            ..evidence
        });
    }
    Ok(all)
}
