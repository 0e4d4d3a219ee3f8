//! One tag or application sent far more statements, while the others did not.
//!
//! If it ran in the calm, the rule is that of `rate.rs`. If it is new, its time must take as much of the server as that
//! of a new query must. Otherwise it is only the cause of a symptom. The query that has most of its growth is named.

use std::io;

use foldhash::HashMap;

use super::change::QueryChange;
use super::newcomer::is_felt;
use super::rate::Rise;
use crate::digest::Change;
use crate::digest::figures::{Figures, main_key};
use crate::digest::keys::{Facet, Id, Tally};
use crate::digest::series::Track;
use crate::document::{Culprit, Kind};
use crate::findings::evidence::{Evidence, More, Topic, filter_by, is_notable};
use crate::findings::onset::{Bearing, just_before};
use crate::findings::pairs::{difference, ratio, with_unit};
use crate::units::{amount, average};
use crate::words::Words;

pub fn evidence(words: &Words, change: &Change, facet: Facet, id: Id) -> io::Result<Option<Evidence>> {
    let (series, episode) = (&words.digest.series, &change.episode);
    let (Some(name), Some(track)) = (words.named(id), series.track(facet, id)) else {
        return Ok(None);
    };
    let server = episode.sums(series)?;
    let usages = [track.sum(&episode.core), track.sum(&episode.calm)];
    let rates = |amount: fn(&_) -> u64| [0, 1].map(|at| server[at].rate(amount(&usages[at])));
    let (busy, executions) =
        (rates(|usage| usage.micros), rates(|usage| usage.executions).map(|rate| rate * 1e6));
    let (sessions, running) = (difference(busy), difference(rates(|usage| usage.running_micros)));
    let is_new = usages[1].executions < 3 || track.starts_at_end_of(&episode.calm);
    let (is_flood, others) = match Rise::of(words, episode, (facet, id))? {
        _ if !episode.has_long_calm(series) => return Ok(None),
        Some(rise) if !is_new => (rise.is_flood, format!(", while the others {}", rise.others_in_words())),
        _ if is_new && ratio(busy) >= 10.0 && is_notable(words, episode, sessions) => {
            (is_felt(&server, difference(rates(|usage| usage.work_micros))), String::new())
        }
        _ => return Ok(None),
    };
    let by_origin: fn(&Figures) -> &HashMap<Id, Tally> =
        if facet == Facet::Tag { |figures| &figures.tags } else { |figures| &figures.applications };
    let growth = |query: &Id| {
        let micros = |figures: &Figures| by_origin(figures).get(&id).map_or(0, |sum| sum.micros);
        server[0].rate(micros(&change.during[query])) - server[1].rate(micros(&change.calm[query]))
    };
    let query = main_key(change.during.keys().map(|query| (*query, (1e9 * growth(query)) as u64)));
    let query = query
        .filter(|query| 2.0 * growth(query) >= sessions)
        .map(|it| QueryChange::new(words, change, it))
        .transpose()?;
    let mut culprit = query.as_ref().map(QueryChange::culprit).transpose()?.unwrap_or_default();
    if query.is_none() && facet == Facet::Tag {
        let growth = |it: &Track| {
            server[0].rate(it.sum(&episode.core).micros) - server[1].rate(it.sum(&episode.calm).micros)
        };
        let application =
            series.tracks_of(Facet::Application).find(|it| (0.8..1.25).contains(&(growth(it) / sessions)));
        culprit.application = application.and_then(|it| words.named(it.id));
    }
    *(if facet == Facet::Tag { &mut culprit.tag } else { &mut culprit.application }) = Some(name.clone());
    let noun = facet.dimension().name();
    Ok(Some(Evidence {
        running,
        needs_symptom: !is_flood,
        identity: format!("{noun} {name}"),
        text: format!(
            "{noun} {name} sent {}{others}.{} Its statements kept {}.{}",
            with_unit(episode, executions.map(amount), "statements a second"),
            just_before(words, episode, &Bearing::default()),
            with_unit(episode, busy.map(average), "sessions busy"),
            query
                .as_ref()
                .map(QueryChange::statement)
                .transpose()?
                .map(|it| format!(" Most of that was {it}."))
                .unwrap_or_default()
        ),
        advice: format!("Find out what {name} was doing, and limit its rate or its connections."),
        culprit: Culprit { pid: None, ..culprit },
        queries: query.iter().map(|query| query.id).collect(),
        more: More::of("top", format!("by => 'query', {}", filter_by(words, facet, id))),
        ..Evidence::of(Topic::Flood(facet), Kind::Load, words, episode, sessions)
    }))
}
