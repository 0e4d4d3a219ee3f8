//! Transactions deadlocked.
//!
//! Any deadlock is a finding, and all of the window's are one. It gives their number, and the statements and
//! applications of all sides for the three most frequent kinds. Their waits count in no other finding.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use waitaccum_history::{Event, LockWait, Name, TextKey};

use crate::digest::deadlocks::Deadlock;
use crate::document::Kind;
use crate::findings::evidence::{Evidence, More, Topic};
use crate::units::counted;
use crate::words::Words;

const MOST_KINDS: usize = 3;

/// A side's application, and the statement in which it was waiting.
type Side<'a> = (Option<&'a Name>, Option<TextKey>);

pub fn evidence(words: &Words) -> io::Result<Option<Evidence>> {
    let all = &words.digest.deadlocks.all;
    let (Some(start), Some(last)) = (all.iter().map(|deadlock| deadlock.victim.started_at).min(), all.last())
    else {
        return Ok(None);
    };
    words.fetch(all.iter().flat_map(sides).filter_map(|(_, statement)| statement))?;
    let mut counts: BTreeMap<String, u64> = BTreeMap::new();
    for deadlock in all {
        let mut told =
            sides(deadlock).into_iter().map(|one| side(words, one)).collect::<io::Result<Vec<_>>>()?;
        // Which of them is the victim is a matter of timing.
        told.sort();
        if let others @ 1.. = usize::from(deadlock.victim.deadlock_sides).saturating_sub(told.len()) {
            told.push(counted(others as u64, "other transaction"));
        }
        *counts.entry(told.join(" and ")).or_default() += 1;
    }
    let mut kinds = Vec::from_iter(counts);
    kinds.sort_by_key(|&(_, count)| Reverse(count));
    let between = match &kinds[..] {
        [(sides, _)] => format!(" between {sides}"),
        _ => format!(
            ": {}",
            Vec::from_iter(
                kinds.iter().take(MOST_KINDS).map(|(sides, count)| format!("{count} between {sides}"))
            )
            .join("; ")
        ),
    };
    let victim = words.name(&last.victim.application);
    let is_only_victim = !victim.is_empty()
        && all.iter().all(|deadlock| deadlock.victim.application == last.victim.application);
    let error = if is_only_victim { format!(" The error went to {victim}.") } else { String::new() };
    let time = start..last.victim.times().1;
    let lost = words.digest.deadlocks.micros_within(&time) as f64;
    Ok(Some(Evidence {
        text: format!("{}{between}.{error}", counted(all.len() as u64, "deadlock")),
        advice: "Make those transactions take their locks in the same order.".into(),
        more: More::rows_of("blocking", "outcome = 'deadlock'"),
        ..Evidence::new(Topic::Deadlocks, Kind::Blocking, time, lost)
    }))
}

fn sides<'a>(Deadlock { victim, partner, others }: &Deadlock<'a>) -> Vec<Side<'a>> {
    let of_wait = |wait: &'a LockWait| (Some(&wait.application), Some(wait.text_key()));
    // If the sides were counted, the partner was described when the deadlock was found, and so in the statement that
    // waited.
    let of_partner = partner.map(|root| {
        (root.application.as_ref(), root.text_keys(victim.dbid).last().filter(|_| victim.deadlock_sides != 0))
    });
    let unrecorded = others.is_empty().then(|| of_partner.unwrap_or_default());
    [*victim].into_iter().chain(others.iter().copied()).map(of_wait).chain(unrecorded).collect()
}

fn side(words: &Words, (application, statement): Side) -> io::Result<String> {
    let statement = statement.map_or(Ok("a statement that is not known".into()), |key| words.excerpt(key))?;
    Ok(match application.map(|name| words.name(name)).filter(|name| !name.is_empty()) {
        Some(application) => format!("{statement} from {application}"),
        None => statement,
    })
}
