//! Many executions failed with one error.
//!
//! There are at least 20, at five times the rate of the calm, and the query that has the most failed in 5% of its
//! executions. With no calm to compare, it must be a fifth of its executions, even with no more than twice the usual rate,
//! and an error that comes from load and not from the data: a conflict, a timeout or a lack of resources. Deadlocks have a
//! rule of their own, and errors in a transaction that has failed already are left out.

use std::io;

use super::change::{QueryChange, is_in, is_own};
use super::roots::Roots;
use crate::digest::Change;
use crate::digest::figures::main_key;
use crate::digest::keys::Facet;
use crate::digest::pools::Pool;
use crate::document::{Culprit, Kind};
use crate::findings::evidence::{Evidence, More, Topic, filter_by, length};
use crate::findings::pairs::{ratio, with_unit};
use crate::units::{amount, count, counted, percent};
use crate::words::Words;

const SETTINGS: [&str; 3] = ["_timeout", "transaction_isolation", "temp_file_limit"];

/// The start of a SQLSTATE, its name, and what to do.
#[rustfmt::skip]
const KNOWN: [(&str, &str, &str); 12] = [
    ("40001", "a serialization failure", "Make those transactions touch fewer of the same rows, and pause before each retry."),
    ("55P03", "a lock timeout, or NOWAIT", "Shorten the transactions that hold those locks, and pause before each retry."),
    ("57014", "canceled, mostly by statement_timeout", "Find out why the query got slow before you raise statement_timeout."),
    ("23505", "a unique violation", "Find out why the application sends duplicates, or use ON CONFLICT."),
    ("23", "a violated constraint", "Compare the application's last change with the table's constraints."),
    ("22", "bad data", "Compare the application's last change with the table's types."),
    ("42501", "a lack of privileges", "Check the grants of the application's role."),
    ("42", "a wrong name or syntax", "Compare the application's last change with the schema."),
    ("53", "a lack of resources", "Check the free disk space, the memory and temp_file_limit."),
    ("25006", "a write in a read-only transaction", "Check whether the application is connected to a standby."),
    ("P0", "raised by a function", "Read the function's message in the server's log."),
    ("", "an error", "Read its message in the server's log."),
];

pub fn evidence(words: &Words, change: &Change, sqlstate: [u8; 5]) -> io::Result<Option<Evidence>> {
    let (code, episode) = (String::from_utf8_lossy(&sqlstate), &change.episode);
    let main = change.during.iter().map(|(&id, figures)| (figures.errors_of(sqlstate), id)).max();
    let Some((its_count @ 1.., id)) = main.filter(|_| !["40P01", "25P02"].contains(&&*code)) else {
        return Ok(None);
    };
    let query = QueryChange::new(words, change, id)?;
    let (all, figures) = (query.server[0].errors_of(sqlstate), query.figures[0]);
    let rates = query.server.each_ref().map(|server| server.per_second(server.errors_of(sqlstate)));
    let part = (its_count as f64 / figures.executions.max(1) as f64).min(1.0);
    let is_storm = match episode.calm.is_empty() {
        true => {
            let usual = words.digest.series.usual(|bucket| bucket.per_second(bucket.errors_of(sqlstate)));
            let steady_part = part * (2.0 * usual / rates[0]).min(1.0);
            steady_part >= 0.2 && ["40", "53", "55", "57"].iter().any(|class| code.starts_with(class))
        }
        false => part >= 0.05 && ratio(rates) >= 5.0,
    };
    let Some(&(_, name, advice)) =
        KNOWN.iter().find(|(start, ..)| code.starts_with(start)).filter(|_| is_storm)
    else {
        return Ok(None);
    };
    let has_most_locks =
        2.0 * query.sessions(is_in(Pool::Locks))[0] >= query.server[0].sessions_in(Pool::Locks);
    let topic = match &*code {
        "40001" => Topic::Conflicts,
        "55P03" if has_most_locks => Topic::Conflicts,
        "55P03" | "57014" => Topic::Timeouts,
        _ => Topic::OtherErrors,
    };
    let by_application =
        figures.errors.iter().filter(|((its, _), _)| *its == sqlstate).map(|(&(_, id), &count)| (id, count));
    let application = main_key(by_application).and_then(|id| words.named(id));
    let Roots { sentence: of_roots, relation, .. } = Roots::of(&query)?;
    let culprit = Culprit { application, relation, tag: None, pid: None, ..query.culprit()? };
    let failures = format!("{} failed with SQLSTATE {code} ({name})", counted(all, "execution"));
    let which = match its_count == all {
        true => format!("All were of one query{}", culprit.origin()),
        false => format!("Of those, {} were of one query{}", count(its_count), culprit.origin()),
    };
    let rate = [1e6 * all as f64 / length(&episode.time), rates[1]].map(amount);
    // The executions are also those of the periods around the storm.
    let share = if part < 1.0 { format!("at least {}", percent(part)) } else { "all".into() };
    let sessions = part * query.sessions(is_own)[0];
    Ok(Some(Evidence {
        least_weight: length(&episode.time),
        identity: code.to_string(),
        text: format!(
            "{failures}, which is {}. {which}, and made {share} of its executions: {}.{}{of_roots}",
            with_unit(episode, rate, "a second"),
            query.statement()?,
            query.just_before(&SETTINGS, false)?
        ),
        as_harm: format!("Meanwhile {failures}."),
        advice: advice.into(),
        culprit,
        queries: vec![id],
        more: More::of("queries", filter_by(words, Facet::Query, id)),
        ..Evidence::of(topic, Kind::Errors, words, episode, sessions)
    }))
}
