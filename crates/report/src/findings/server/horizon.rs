//! Something held back the xmin horizon, so that dead rows piled up.
//!
//! A *victim* is a query that got twice as slow with the same plan and no more rows, and by running or reading. The holder was there, for the
//! victim's database, from before that began and for most of it. And either another query was updating or deleting in one of the victim's tables, or the victim
//! recovered when the holder went. Without a victim, a holder is a finding once it is a million transactions and an hour old.

use std::io;
use std::ops::Range;

use waitaccum_history::{Holder, HolderKind};

use crate::digest::keys::Facet;
use crate::digest::pools::Pool;
use crate::digest::signals::Subject;
use crate::document::{Culprit, Kind};
use crate::findings::evidence::{Evidence, More, Topic, cost, length, overlap};
use crate::findings::links::slack;
use crate::findings::queries::change::{QueryChange, difference, is_in, is_own, is_work, ratio};
use crate::findings::queries::has_flipped;
use crate::findings::sql_words::names_after;
use crate::units::{amount, counted};
use crate::words::Words;

const OLD_TRANSACTIONS: u64 = 1_000_000;
const OLD_MICROS: f64 = 3600e6;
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
            && self.time.start <= time.start.saturating_add(slack(&words.digest.series))
            && 2.0 * overlap(&self.time, time) as f64 >= length(time)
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
                "Shorten that application's transactions, or limit them with idle_in_transaction_session_timeout and statement_timeout."
            }
            HolderKind::Prepared => {
                "Commit or roll back what pg_prepared_xacts still lists, and check the transaction manager."
            }
            HolderKind::Slot | HolderKind::CatalogSlot => {
                "Drop the slot if nobody uses it, or else find the long query or the stall on its consumer."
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

/// The queries that got slower with the same plan and no more rows, the one that lost the most first.
pub fn slowed<'a>(words: &'a Words<'a>) -> io::Result<Vec<QueryChange<'a>>> {
    let mut all = Vec::new();
    for change in &words.digest.changes {
        let Subject::Value(Facet::Query, id) = change.subject else { continue };
        let query = QueryChange::new(words, change, id)?;
        let [rows, usual] = query.each(|figures| figures.work.rows);
        if query.has_baseline() && query.is_slower() && rows <= 2.0 * usual.max(1.0) && !has_flipped(&query) {
            all.push(query);
        }
    }
    all.sort_by(|one, other| lost(other).total_cmp(&lost(one)));
    Ok(all)
}

pub fn lost(victim: &QueryChange) -> f64 {
    victim.loss(is_own) * length(&victim.episode.time)
}

/// The evidence of a hold, for the time of its victims.
pub fn with_victims(hold: &Hold, topic: Topic, victims: &[&QueryChange]) -> Evidence {
    let times = victims.iter().map(|victim| victim.episode.time.clone());
    let time =
        times.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end)).unwrap_or_default();
    let mut queries = Vec::from_iter(victims.iter().map(|victim| victim.id));
    queries.dedup();
    let distinct = || queries.iter().filter_map(|&id| victims.iter().find(|victim| victim.id == id));
    Evidence {
        running: distinct().map(|victim| victim.loss(is_in(Pool::Running))).sum(),
        queries: queries.clone(),
        ..hold.evidence(topic, time, distinct().map(|victim| lost(victim)).sum())
    }
}

/// Sentences on the first of them.
pub fn harm(victims: &[&QueryChange]) -> io::Result<String> {
    let first = victims[0];
    let mut others = Vec::from_iter(victims.iter().map(|victim| victim.id).filter(|&id| id != first.id));
    others.dedup();
    let blocks = first.each(|figures| figures.work.blocks());
    Ok(format!(
        "A query{} got {} times slower: {}. One execution took {}{}. {}{}",
        first.culprit()?.origin(),
        amount(ratio(first.means())),
        first.statement()?,
        first.durations(first.means()),
        if ratio(blocks) >= 1.5 {
            format!(", and touched {}", first.sizes(blocks, "of data"))
        } else {
            String::new()
        },
        cost(first.episode, first.loss(is_own)),
        match others.len() {
            0 => String::new(),
            1 => " One other query got slower too.".into(),
            count => format!(" {count} other queries got slower too."),
        }
    ))
}

pub fn evidence(words: &Words) -> io::Result<Vec<Evidence>> {
    let (slowed, mut all) = (slowed(words)?, Vec::new());
    for hold in holds(words) {
        let (mut victims, mut table) = (Vec::new(), None);
        for query in slowed.iter().filter(|query| could_be_victim(words, &hold, query)) {
            let has_recovered = !query.episode.reaches_end
                && hold.buckets.end < words.digest.series.buckets.len()
                && hold.time.end.abs_diff(query.episode.time.end) <= slack(&words.digest.series) as u64;
            let churned = churned_table(words, &hold, query)?;
            victims.extend((churned.is_some() || has_recovered).then_some(query));
            table = table.or(churned);
        }
        let cause = hold.in_words(words);
        if !victims.is_empty() {
            let mut evidence = with_victims(&hold, Topic::Horizon, &victims);
            let place = table.as_ref().map(|table| format!(" in {table}")).unwrap_or_default();
            evidence.text =
                format!("{cause}, so that dead rows{place} could not be removed. {}", harm(&victims)?);
            evidence.culprit.relation = table;
            all.push(evidence);
        } else if hold.holder.age >= OLD_TRANSACTIONS && length(&hold.time) >= OLD_MICROS {
            let series = &words.digest.series;
            let time = series.time(&(hold.buckets.start.max(series.first)..hold.buckets.end));
            let text = format!(
                "{cause}, so that vacuum could not remove dead rows. No query is known to have got slower."
            );
            all.push(Evidence { text, ..hold.evidence(Topic::Horizon, time, 0.0) });
        }
    }
    Ok(all)
}

fn could_be_victim(words: &Words, hold: &Hold, query: &QueryChange) -> bool {
    let blocks = query.each(|figures| figures.work.blocks());
    // Versions of a row in one block take time and no more blocks. So does waiting for a core.
    let has_more_work = ratio(blocks) >= 1.5 && difference(blocks) >= 1.0
        || ratio(query.time_of_each(is_in(Pool::Running))) >= 2.0 * query.stretch() && query.is_gradual();
    hold.spans(words, &query.episode.time)
        && hold.time.start < query.episode.time.end - 4 * query.means()[0] as i64
        && (hold.holder.dbid == 0 || Some(hold.holder.dbid) == query.database())
        && query.share(query.loss(is_work)) >= 0.5
        && has_more_work
}

/// One of the query's tables in which some query was updating or deleting during the hold.
fn churned_table(words: &Words, hold: &Hold, query: &QueryChange) -> io::Result<Option<String>> {
    let (tables, series) = (query.relations()?, &words.digest.series);
    for track in series.tracks_of(Facet::Query).filter(|track| track.sum(&hold.buckets).executions > 0) {
        let Some(writer) = words.query_of(Some(track.id))? else { continue };
        let text =
            writer.text.to_lowercase().replace("delete from", "delete").replace("merge into", "delete");
        let mut written = names_after(&text, &["update", "delete"]);
        written.extend(if text.contains("do update") { names_after(&text, &["into"]) } else { Vec::new() });
        if let Some(table) = written.into_iter().find(|table| tables.contains(table)) {
            return Ok(Some(table));
        }
    }
    Ok(None)
}
