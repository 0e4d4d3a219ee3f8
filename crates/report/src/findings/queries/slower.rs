//! A query got slower, and its figures show only where the time went.
//!
//! It is at least twice as slow as in the calm, or four times if that cost less than half a session, and it stands out
//! from the server's growth. The event that grew the most is named, and its part of the growth is the share. If that is
//! running time, it must have doubled even after allowing for a lack of CPU.

use std::io;

use waitaccum_ledger::EventName;

use super::change::{QueryChange, is_own};
use super::explanation::{Depth, Explanation};
use super::roots::Roots;
use crate::advice::remedy;
use crate::digest::pools::{Pool, is_read};
use crate::document::Kind;
use crate::findings::evidence::Topic;
use crate::findings::pairs::ratio;
use crate::units::{amount, event_label};

pub fn explain(change: &QueryChange) -> io::Result<Option<Explanation>> {
    let (factor, least) = (ratio(change.means()), if change.loss(is_own) >= 0.5 { 2.0 } else { 4.0 });
    let Some((main, loss)) = change.main_event(|is_wanted| change.loss(is_wanted)) else { return Ok(None) };
    let (pool, time) =
        (Pool::of(main).unwrap_or(Pool::Running), change.time_of_each(|it| it.event == main.event));
    let is_only_queued = pool == Pool::Running && ratio(time) < 2.0 * change.stretch();
    if !change.is_slower() || factor < least || !change.stands_out() || is_only_queued {
        return Ok(None);
    }
    let mut explanation = change.slowdown(Topic::Slower(pool), Depth::Place, loss);
    let (place, what) = match pool {
        Pool::Running => ("in CPU time".into(), "running".into()),
        _ => (format!("by waiting for {}", event_label(&main.event)), "that wait".to_owned()),
    };
    if explanation.share < 0.9 {
        explanation.figures += &format!(" Of that, {what} took {}.", change.durations(time));
    }
    if is_read(&main.event) {
        let read =
            change.sizes(change.each(|figures| figures.work.read_blocks), "from outside shared_buffers");
        explanation.figures += &format!(" It read {read}.");
    }
    let roots = if pool == Pool::Locks { Roots::of(change)? } else { Roots::default() };
    Ok(Some(Explanation {
        kind: kind_of(pool),
        predicate: format!("got {} times slower, {place}", amount(factor)),
        figures: explanation.figures + &roots.sentence,
        advice: advice_for(&main.event),
        relation: roots.relation,
        root_query: roots.query,
        ..explanation
    }))
}

pub fn kind_of(pool: Pool) -> Kind {
    match pool {
        Pool::Running => Kind::Load,
        Pool::Storage => Kind::Io,
        Pool::InternalLocks => Kind::LwLock,
        Pool::Locks => Kind::Blocking,
        Pool::OtherWaits => Kind::Other,
        Pool::Commits => Kind::Commit,
        Pool::Clients => Kind::Client,
    }
}

pub fn advice_for(event: &EventName) -> String {
    match event.kind.as_str() {
        "None" => "Run EXPLAIN (ANALYZE, BUFFERS) on the query, and check its \
         parameters, the size of its values, and the functions, triggers and constraints that it runs."
            .into(),
        "Lock" => "Shorten the transactions that hold those locks, or have them lock fewer rows.".into(),
        _ if is_read(event) => "Check what else has filled shared_buffers, and the storage's latency.".into(),
        _ => remedy(event),
    }
}
