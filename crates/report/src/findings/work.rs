//! Why there was more work, or why it went more slowly: the cores, the storage, a statement or a tenant.

use std::io;

use serde_json::json;

use super::comparison::{Comparison, Leader, Pool, filter, mean_wait};
use super::verdict::Verdict;
use crate::digest::keys::{Facet, Id, Tally};
use crate::digest::profile::Part;
use crate::document::Kind;
use crate::units::{average, count, duration, event_label};

/// So many executions a second show that the server has others to serve.
const IN_USE: f64 = 5.0;
/// In microseconds, for when there is no calm to compare with.
const SLOW_READ: u64 = 2000;

fn is_work(part: Part) -> bool {
    Pool::Work.holds(part)
}

/// The processors, in average processes.
pub struct Cores {
    all: f64,
    used: f64,
    queue: [f64; 2],
}

impl Cores {
    pub fn of(incident: &Comparison) -> Self {
        let (during, calm) = (incident.during, incident.calm.map(|calm| calm.load).unwrap_or_default());
        Self {
            all: during.sessions(during.load.capacity),
            used: during.sessions(during.load.on_core),
            queue: incident.rates([during.load.on_run_queue, calm.on_run_queue]),
        }
    }

    /// By how much the run queue grew, if the cores were too few. That time hides in all other pools.
    pub fn shortage(&self) -> Option<f64> {
        let [queue, usual] = self.queue;
        let is_long = queue >= self.all.max(2.0) || queue >= 1.0 && queue >= 3.0 * self.used;
        (is_long && queue >= 1.5 * usual).then_some(queue - usual)
    }

    /// Whether others on the machine took them.
    fn were_taken(&self) -> bool {
        self.used < 0.5 * self.all
    }
}

/// `None` if the server only had more of the usual to do, and coped.
pub fn work(incident: &Comparison) -> io::Result<Option<Verdict>> {
    let (cores, statement) = (Cores::of(incident), incident.culprit(Pool::Work, Facet::Query)?);
    let is_short = cores.shortage().is_some();
    let is_severe = is_short && (cores.queue[0] >= 2.0 * cores.all.max(2.0) || cores.were_taken());
    let tenant = flooder(incident, Facet::Tag)?;
    if let Some(statement) = statement.as_ref().filter(|_| !is_severe)
        && (tenant.is_none() || statement.usual_share < 0.1)
        && let Some(verdict) = heavy_io(incident, statement.key)?
    {
        return Ok(Some(verdict));
    }
    if is_short {
        return match tenant {
            Some(tenant) => {
                flood(incident, Facet::Tag, &tenant, statement, ", so that the cores ran short").map(Some)
            }
            None => shortage(incident, &cores, statement).map(Some),
        };
    }
    let Some(main) = incident.main_event(is_work)? else { return Ok(None) };
    let (event, is_main) = (event_label(main.key), |part: Part| is_work(part) && part.event() == main.key);
    let sums = incident.sums(is_main);
    let [mean, usual] = sums.map(mean_wait);
    let usual = usual.filter(|_| !incident.is_new(sums.map(|sum| sum.waits)));
    let is_slower = mean.zip(usual).is_some_and(|(mean, usual)| mean >= 3 * usual);
    let kind = match main.key.kind.as_str() {
        _ if ["BufferCleanup", "CopyFromRead", "CopyToWrite"].contains(&main.key.name.as_str()) => {
            Kind::Other
        }
        "IO" => Kind::Io,
        "LWLock" | "Buffer" => Kind::LwLock,
        "None" => Kind::Load,
        _ => Kind::Other,
    };
    let waited = || -> io::Result<Option<Verdict>> {
        let mut text = format!(
            "{} waited for {}, {} each time{}",
            incident.size(is_main),
            if kind == Kind::Io { format!("the storage in {event}") } else { event.clone() },
            duration(mean.unwrap_or(0)),
            incident.usually(usual.map(duration))
        );
        if let Some(statement) = &statement {
            text += &format!(
                ". Most of that was{} in {}",
                incident.origin(Pool::Work)?,
                incident.words.excerpt_of(statement.key)?
            );
        }
        Ok(Some(Verdict::new(kind, text + ".", &event, filter("event", json!(event)))))
    };
    let is_storage = kind == Kind::Io && (is_slower || incident.calm.is_none() && mean >= Some(SLOW_READ));
    if (kind == Kind::LwLock || is_storage) && main.share >= 0.5 {
        return waited();
    }
    let [_, usual_rate] = incident.rates(incident.sums(|_| true).map(|sum| sum.executions));
    let least = if usual_rate * 1e6 >= IN_USE { (cores.all / 4.0).max(1.5) } else { cores.all.max(2.0) };
    let is_felt = incident.growth(is_work) >= least;
    if incident.calm.is_none() {
        return Ok(None);
    }
    if let Some(statement) = &statement
        && let Some(verdict) = slower_statement(incident, statement.key, kind)?
    {
        return Ok(Some(verdict));
    }
    if !is_felt {
        return Ok(None);
    }
    if is_slower {
        return waited();
    }
    for (facet, origin) in
        [(Facet::Tag, tenant), (Facet::Application, flooder(incident, Facet::Application)?)]
    {
        if let Some(origin) = origin {
            return flood(incident, facet, &origin, statement, "").map(Some);
        }
    }
    if let Some(statement) = flooder(incident, Facet::Query)? {
        return flood(incident, Facet::Query, &statement, None, "").map(Some);
    }
    let [mean, usual] = incident.sums(is_work).map(|sum| sum.micros as f64 / sum.executions.max(1) as f64);
    if mean < 2.0 * usual {
        return Ok(None);
    }
    if kind != Kind::Load {
        return waited();
    }
    let text = format!(
        "statements ran {} times as long as usual, and no single one stands out. They kept {}.",
        average(mean / usual.max(1.0)),
        incident.busy(is_work)
    );
    Ok(Some(Verdict::new(Kind::Other, text, "all", String::new())))
}

/// One that has most of the growth, and far more of it than is its usual part.
fn flooder(incident: &Comparison, facet: Facet) -> io::Result<Option<Leader<Id>>> {
    let culprit = incident.culprit(Pool::Work, facet)?.filter(|_| incident.calm.is_some());
    let is_new = |id| {
        let sums = incident.of(facet).sums(|part| is_work(part) && part.id(facet) == id);
        incident.is_new(sums.map(|sum| sum.micros))
    };
    Ok(culprit
        .filter(|leader| leader.share >= leader.usual_share + if is_new(leader.key) { 0.05 } else { 0.3 }))
}

fn flood(
    incident: &Comparison,
    facet: Facet,
    origin: &Leader<Id>,
    statement: Option<Leader<Id>>,
    outcome: &str,
) -> io::Result<Verdict> {
    let incident = incident.of(facet);
    let is_its = |part: Part| part.is_active() && part.id(facet) == origin.key;
    let rates = incident.rates(incident.sums(is_its).map(|sum| sum.executions)).map(|rate| rate * 1e6);
    let [rate, usual] =
        rates.map(|rate| if rate < 10.0 { average(rate) } else { count(rate.round() as u64) });
    let (size, by) =
        (incident.busy(is_its), if facet == Facet::Query { "by => 'application', " } else { "" });
    let mut text = if facet == Facet::Query {
        let (origin, excerpt) = (incident.origin(Pool::Work)?, incident.words.excerpt_of(origin.key)?);
        format!(
            "one statement{origin} kept {size}, in {rate} executions a second (usually {usual}). It was {excerpt}"
        )
    } else {
        let who = format!("{} {}", facet.dimension().name(), incident.words.label(facet, origin.key)?);
        format!("{who} kept {size} with {rate} statements a second (usually {usual}){outcome}")
    };
    if let Some(statement) = statement {
        text += &format!(". Most of that was {}", incident.words.excerpt_of(statement.key)?);
    }
    Ok(Verdict::new(
        Kind::Load,
        text + ".",
        origin.key,
        format!("{by}{}", incident.filter(facet, origin.key)),
    ))
}

fn shortage(incident: &Comparison, cores: &Cores, statement: Option<Leader<Id>>) -> io::Result<Verdict> {
    let mut text = format!(
        "the server was short of CPU, and {} processes{} queued for {}",
        average(cores.queue[0]),
        incident.usually(incident.calm.map(|_| average(cores.queue[1]))),
        match average(cores.all).trim_end_matches(".0") {
            "1" => "1 core".into(),
            all => format!("{all} cores"),
        }
    );
    let has_culprit = flooder(incident, Facet::Application)?.or(flooder(incident, Facet::Query)?).is_some();
    if cores.were_taken() && !has_culprit {
        text += &format!(". It got only {}: other programs took the rest", average(cores.used));
    // What a filter leaves may be only victims.
    } else if incident.words.digest.request.filter.0.is_empty() {
        let origin = incident.origin(Pool::Work)?;
        match statement {
            Some(statement) => {
                text += &format!(
                    ". Most of the work was{origin} in {}",
                    incident.words.excerpt_of(statement.key)?
                )
            }
            None if !origin.is_empty() => text += &format!(". Most of the work was{origin}"),
            None => {}
        }
    }
    Ok(Verdict::new(Kind::Cpu, text + ".", cores.were_taken(), String::new()))
}

/// Reading from the kernel's cache and spilling take little time in waits, so their number tells.
fn heavy_io(incident: &Comparison, statement: Id) -> io::Result<Option<Verdict>> {
    let incident = incident.of(Facet::Query);
    let is_its = |part: Part| is_work(part) && part.id(Facet::Query) == statement;
    let is_spill =
        |part: Part| part.event().name.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("BufFile"));
    let is_read = |part: Part| {
        ["DataFileRead", "AioIoCompletion", "BufferIO"]
            .iter()
            .any(|name| part.event().name.eq_ignore_ascii_case(name))
    };
    let [all, usual] = incident.sums(is_its);
    let is_rare = usual.executions < 3 || incident.is_new([all.executions, usual.executions]);
    let each = |sum: Tally, all: Tally| sum.waits / all.executions.max(1);
    let kinds = [
        (is_spill as fn(Part) -> bool, "spilled to temporary files"),
        (is_read, "read from outside shared_buffers"),
    ];
    let candidates = kinds.into_iter().filter_map(|(is_kind, verb)| {
        let [sum, usual_sum] = incident.sums(|part| is_its(part) && is_kind(part));
        let is_much = each(sum, all) >= 1000 || each(sum, all) >= 100 && sum.micros * 10 >= all.micros;
        let is_new = is_rare
            || each(sum, all) >= 2 * each(usual_sum, usual)
            || sum.micros * 2 >= all.micros && mean_wait(sum) < mean_wait(usual_sum).map(|mean| 3 * mean);
        (is_much && is_new).then_some((sum, usual_sum, verb))
    });
    let Some((sum, usual_sum, verb)) = candidates.max_by_key(|&(sum, ..)| sum) else { return Ok(None) };
    let text = format!(
        "a statement{} {verb} {} times in each execution{}, and kept {}. It was {}.",
        incident.origin(Pool::Work)?,
        count(each(sum, all)),
        incident.usually((!is_rare).then(|| count(each(usual_sum, usual)))),
        incident.busy(is_its),
        incident.words.excerpt_of(statement)?
    );
    let arguments = format!("by => 'event', {}", incident.filter(Facet::Query, statement));
    Ok(Some(Verdict::new(Kind::Io, text, statement, arguments)))
}

fn slower_statement(incident: &Comparison, statement: Id, kind: Kind) -> io::Result<Option<Verdict>> {
    let incident = incident.of(Facet::Query);
    let is_its = |part: Part| is_work(part) && part.id(Facet::Query) == statement;
    let sums = incident.sums(is_its);
    let [mean, usual] = sums.map(|sum| sum.micros / sum.executions.max(1));
    let [rate, usual_rate] = incident.rates(sums.map(|sum| sum.executions));
    if sums[1].executions < 3 || mean < 2 * usual.max(1) || rate > 2.0 * usual_rate {
        return Ok(None);
    }
    let grew = incident.main_event(is_its)?.map(|leader| leader.key).filter(|event| event.kind != "None");
    let text = format!(
        "a statement{} got {} times slower, from {} to {}, in {}, and kept {}. It was {}.",
        incident.origin(Pool::Work)?,
        average(mean as f64 / usual.max(1) as f64),
        duration(usual),
        duration(mean),
        grew.map_or("CPU".into(), event_label),
        incident.busy(is_its),
        incident.words.excerpt_of(statement)?
    );
    let arguments = format!("by => 'event', {}", incident.filter(Facet::Query, statement));
    Ok(Some(Verdict::new(kind, text, statement, arguments)))
}
