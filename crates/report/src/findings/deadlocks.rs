//! Deadlocks: how many there were, and between whom.

use std::collections::BTreeMap;
use std::io;

use waitaccum_history::{Event, Name, TextKey};

use super::verdict::Verdict;
use crate::digest::deadlocks::Deadlock;
use crate::document::Kind;
use crate::units::counted;
use crate::words::Words;

const MOST_PAIRS: usize = 3;

/// A side's application, and the statement in which it was waiting.
type Side<'a> = (Option<&'a Name>, Option<TextKey>);

/// One finding for all of them.
pub fn deadlocks(words: &Words) -> io::Result<Option<Verdict>> {
    let all = &words.digest.deadlocks.all;
    let (Some(start), Some(last)) = (all.iter().map(|deadlock| deadlock.victim.started_at).min(), all.last())
    else {
        return Ok(None);
    };
    words.fetch(all.iter().flat_map(sides).filter_map(|(_, statement)| statement))?;
    let mut counts: BTreeMap<[String; 2], u64> = BTreeMap::new();
    for [victim, partner] in all.iter().map(sides) {
        let mut pair = [side(words, victim)?, side(words, partner)?];
        // Which of the two is the victim is a matter of timing.
        pair.sort();
        *counts.entry(pair).or_default() += 1;
    }
    let mut pairs = Vec::from_iter(counts);
    pairs.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let told = pairs.iter().take(MOST_PAIRS).map(|([one, other], count)| match pairs.len() {
        1 => format!(" between {one} and {other}"),
        _ => format!("; {count} between {one} and {other}"),
    });
    let text = counted(all.len() as u64, "deadlock")
        + &told.collect::<String>().replacen(';', ":", (pairs.len() > 1).into());
    Ok(Some(Verdict {
        kind: Kind::Blocking,
        text: format!("{text}. Each ended one of its two transactions with an error."),
        culprit: "deadlocks".into(),
        function: ("pg_waitaccum_blocking", String::new()),
        condition: Some("outcome = 'deadlock'"),
        time: Some(start..last.victim.times().1),
    }))
}

fn sides<'a>(Deadlock { victim, partner, partners_wait }: &Deadlock<'a>) -> [Side<'a>; 2] {
    let other = match (partners_wait, partner) {
        (Some(wait), _) => (Some(&wait.application), Some(wait.text_key())),
        // One that has its lock was described when the deadlock was found, and so in the statement that waited.
        (None, Some(root)) => {
            (root.application.as_ref(), root.text_keys(victim.dbid).last().filter(|_| root.lock.is_some()))
        }
        (None, None) => (None, None),
    };
    [(Some(&victim.application), Some(victim.text_key())), other]
}

fn side(words: &Words, (application, statement): Side) -> io::Result<String> {
    let statement = statement.map_or(Ok("a statement that is not known".into()), |key| words.excerpt(key))?;
    Ok(match application.map(|name| words.name(name)).filter(|name| !name.is_empty()) {
        Some(application) => format!("{statement} from {application}"),
        None => statement,
    })
}
