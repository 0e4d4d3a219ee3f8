//! Rules for a kind of wait that grew, and for single lock waits.
//!
//! The waits of a pool are examined if they grew notably, by half as much again as the executions did, and by half a
//! session or half of the server's growth. With no calm to compare, they must be at least one session and half of all.

mod client;
mod commit;
mod commit_rate;
mod comparison;
mod deadlock;
mod internal_lock;
mod other;
pub mod pile_up;
mod queue;
mod storage;

use std::io;

use self::comparison::Comparison;
use super::evidence::{Evidence, is_notable};
use crate::digest::episodes::Episode;
use crate::digest::pools::Pool;
use crate::digest::signals::dominates;
use crate::words::Words;

pub fn evidence(words: &Words) -> io::Result<Vec<Evidence>> {
    let (digest, mut all) = (words.digest, pile_up::evidence(words)?);
    all.extend(deadlock::evidence(words)?);
    for incident in &digest.incidents {
        let (during, calm) = (incident.during.view(&digest.names), incident.calm.view(&digest.names));
        let calm = Some(calm).filter(|calm| calm.covered > 0);
        all.extend(examine(&Comparison {
            words,
            pool: incident.pool,
            episode: &incident.episode,
            during,
            calm,
            callers: &incident.callers,
        })?);
    }
    let episode = &Episode::of_window(&digest.series);
    for pool in Pool::ALL
        .into_iter()
        .filter(|&pool| dominates(&digest.series, digest.series.usual(|it| it.sessions_in(pool))))
    {
        if !digest.incidents.iter().any(|incident| incident.pool == pool && incident.episode.is_like(episode))
        {
            all.extend(examine(&Comparison {
                words,
                pool,
                episode,
                during: digest.whole(),
                calm: None,
                callers: &Default::default(),
            })?);
        }
    }
    Ok(all)
}

fn examine(incident: &Comparison) -> io::Result<Vec<Evidence>> {
    let [during, calm] = incident.sessions(incident.is_in_pool());
    let [executions, usual] = incident.rates(incident.sums(|_| true).map(|sum| sum.executions));
    let is_large = match incident.calm {
        None => dominates(&incident.words.digest.series, during),
        Some(_) => {
            during >= 1.5 * calm * if usual > 0.0 { (executions / usual).max(1.0) } else { 1.0 }
                && during - calm >= (incident.growth(|part| part.is_active()) / 2.0).min(0.5)
        }
    };
    if !is_large || !is_notable(incident.words, incident.episode, during - calm) {
        return Ok(Vec::new());
    }
    Ok(Vec::from_iter(match incident.pool {
        Pool::Locks => return queue::evidence(incident),
        Pool::Commits => {
            commit::evidence(incident)?.map_or_else(|| commit_rate::evidence(incident), |it| Ok(Some(it)))?
        }
        Pool::Clients => client::evidence(incident)?,
        Pool::Storage => storage::evidence(incident)?,
        Pool::InternalLocks => internal_lock::evidence(incident)?,
        Pool::OtherWaits => other::of_waits(incident)?,
        Pool::Running => other::of_running(incident),
    }))
}
