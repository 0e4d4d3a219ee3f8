//! Gives names to what has been collected, and writes it to disk. `events.rs` does so for single events.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::time::Instant;

use foldhash::HashMap;
use pgrx::pg_sys::{self, TimestampTz};
use waitaccum_history::{
    Archive, Event, Mark, MarkKind, MissingTexts, Row, SentText, Shortfall, Sums, cpu, is_shortage,
    measure_name, measured_key,
};
use waitaccum_ledger::{Amount, Collector, Delta, HistoryKey, Ledger, Measure, Statement, cores};

use super::deltas::Deltas;
use super::dictionary::Dictionary;
use super::disk::Disk;
use super::mailbox::Failure;
use crate::locks::follower::Follower;
use crate::names::{Names, wait_type};
use crate::pg::settings;
use crate::pg::time::now;
use crate::queues::Queues;

/// In a flood of texts, only this many are written before the period ends or a reader asks.
const TEXTS_IN_A_FLOOD: usize = 100;

/// How much of a period is written.
pub enum Extent<'a> {
    /// It has ended. The second is the last piece of the first, which no part has had.
    Whole(&'a mut Sums, &'a Sums),
    /// All so far, in two pieces.
    SoFar(&'a mut Sums, &'a mut Sums),
    /// What it has added since it was last written.
    Part(&'a Sums),
}

pub struct Writer {
    pub(super) ledger: Ledger<'static>,
    pub(super) queues: &'static Queues,
    pub(super) disk: Disk,
    pub(super) dictionary: Dictionary,
    /// What [`Collector::take_later_ids`] has given, and is not written yet.
    later_ids: Vec<(u64, u64)>,
    /// What was dropped and has no mark yet: how many of each kind, and since when.
    dropped: BTreeMap<&'static str, (u64, TimestampTz)>,
    pub(super) lacks_names_or_texts: bool,
    /// Whether rows have been made without their names since a period was last written.
    has_unnamed_rows: bool,
    has_incomplete_parts: bool,
    has_summarised_parts: bool,
    pub(super) asked_to_resend: Option<Instant>,
    pub(super) follower: Follower,
    /// While there are files of events in progress, when they are to be written again.
    pub(super) in_progress_due: Option<Instant>,
}

impl Writer {
    pub fn new(ledger: Ledger<'static>, queues: &'static Queues) -> Self {
        let (disk, dictionary, later_ids, dropped) = Default::default();
        Self {
            ledger,
            queues,
            disk,
            dictionary,
            later_ids,
            dropped,
            lacks_names_or_texts: true,
            has_unnamed_rows: false,
            has_incomplete_parts: false,
            has_summarised_parts: false,
            asked_to_resend: None,
            follower: Follower::new(ledger),
            in_progress_due: None,
        }
    }

    /// Shrinks an existing folder to `history_size` at once, even if no period is written.
    pub fn tidy(&mut self) {
        let dropped = settings::history_directory().exists().then(|| self.disk.write(Archive::tidy));
        dropped.flatten().into_iter().flatten().for_each(|(kind, count)| self.count_dropped(kind, count));
    }

    pub fn is_flooded(&self) -> bool {
        self.queues.is_filling() || self.has_too_many_names()
    }

    pub fn has_too_many_names(&self) -> bool {
        self.dictionary.is_crowded()
    }

    pub fn ask_to_resend(&mut self) {
        self.queues.sent_texts.forget_all();
        self.queues.sent_plans.forget_all();
        self.queues.sent_names.forget_all();
        self.ledger.forget_handles();
    }

    /// `unnamed` are the keys that have been collected, and still need their names.
    pub fn after_collecting(&mut self, collector: &mut Collector, unnamed: impl Iterator<Item = HistoryKey>) {
        let dropped_ids = collector.take_later_ids(|ids| self.later_ids.push(ids));
        self.count_dropped("query ids", dropped_ids);
        self.count_dropped("tags", collector.take_overflows());
        self.count_dropped("counts of work", collector.take_dropped_measures());
        if self.dictionary.is_crowded() {
            self.dictionary.sweep(collector.keys_of_cells().chain(unnamed));
            self.ask_to_resend();
        }
        self.collect_names();
    }

    /// Whether the unfinished period on disk lacks names or texts that writing it anew might give it.
    pub fn has_incomplete_parts(&self) -> bool {
        self.has_incomplete_parts
    }

    /// Whether its first part has left out rows, to which a later part may have added under their own keys.
    pub fn has_summarised_parts(&self) -> bool {
        self.has_summarised_parts
    }

    pub fn take_failure(&mut self) -> Option<Failure> {
        self.disk.take_failure()
    }

    pub fn take_memory_shortage(&mut self) -> bool {
        self.disk.take_memory_shortage()
    }

    /// Gives deltas their names, and adds them to `sums`. Those that lack any go to `unnamed` instead, if that is given.
    pub fn add_rows(&mut self, sums: &mut Sums, deltas: &Deltas, mut unnamed: Option<&mut Deltas>) {
        let (names, mut events) = (Names::new(self.ledger), HashMap::default());
        for key in deltas.events() {
            let name =
                |event| Measure::of(key).map_or_else(|| names.of(event), |it| measure_name(it, wait_type));
            events.entry(key).or_insert_with(|| (self.ledger.named(key, name), key.is_by_plan()));
        }
        let (mut relations, mut adder) = (BTreeSet::new(), sums.adder());
        for mut subject in deltas.by_subject() {
            let Some(first @ Delta { key, amount, has_cell }) = subject.next() else { continue };
            let (row, is_named) = self.dictionary.row(key, &events[&key.key].0, amount, self.disk.archive());
            self.has_unnamed_rows |= !is_named;
            relations.extend(row.cause.and_then(|cause| cause.relation));
            let all = [first].into_iter().chain(subject);
            match &mut unnamed {
                Some(unnamed) if !is_named => all.for_each(|delta| unnamed.add(delta)),
                _ => {
                    let named = all.map(|delta| (&events[&delta.key.key], delta.amount));
                    adder.add_alike(
                        &row,
                        named.map(|((key, has_plan), amount)| (key, *has_plan, amount)),
                        has_cell,
                    );
                }
            }
        }
        relations.into_iter().for_each(|relation| self.dictionary.objects.want(relation.into(), now()));
    }

    /// Adds the rows that say that measures were recorded in that time, and how many cores the server had.
    pub fn add_coverage(&self, sums: &mut Sums, time: Range<TimestampTz>) {
        sums.add(&Row::plain(
            Statement::NONE,
            &measured_key(),
            Amount { calls: 0, time: time.end.abs_diff(time.start) },
        ));
        // SAFETY: a plain variable, read on the process's only thread.
        if let Some(cores) = cores(unsafe { pg_sys::PostmasterPid } as u32) {
            let time = (cores * (time.end - time.start) as f64).round() as u64;
            sums.add(&Row::plain(Statement::NONE, &cpu::cores_key(), Amount { calls: 0, time }));
        }
    }

    /// Returns false if the rows were not written. Unless `is_thorough` is set, it may leave texts for later.
    pub fn write_period(&mut self, time: Range<TimestampTz>, extent: Extent, is_thorough: bool) -> bool {
        let (is_whole, is_part) = (matches!(extent, Extent::Whole(..)), matches!(extent, Extent::Part(_)));
        let (mut is_written, mut is_incomplete) = (false, std::mem::take(&mut self.has_unnamed_rows));
        self.lacks_names_or_texts |= is_incomplete;
        let shortfalls = self.disk.write(|archive| {
            let missing = match extent {
                Extent::Whole(sums, last) => {
                    let missing =
                        archive.missing_texts(&[if self.has_incomplete_parts { sums } else { last }]);
                    archive.periods().append(time.start, time.end, std::mem::take(sums))?;
                    missing
                }
                Extent::SoFar(sums, rest) => {
                    archive.periods().publish_unfinished(time.start, time.end, sums, rest)?;
                    archive.missing_texts(&[sums, rest])
                }
                Extent::Part(part) if archive.periods().extend_unfinished(time.start, time.end, part) => {
                    archive.missing_texts(&[part])
                }
                Extent::Part(_) => return Ok(Default::default()),
            };
            (is_written, self.has_summarised_parts) = (true, archive.periods().has_summarised_unfinished());
            let is_flood = !is_thorough && archive.has_flood_of_texts();
            is_incomplete |= is_flood;
            let later_ids = std::mem::take(&mut self.later_ids);
            let kept = missing.and_then(|missing| keep(archive, time.end, missing, &later_ids, is_flood));
            if is_whole {
                archive.expire_texts();
            }
            // A lack of memory has its own log message.
            kept.or_else(|error| if is_shortage(&error) { Ok(Default::default()) } else { Err(error) })
        });
        for (index, kind) in ["texts", "plans"].into_iter().enumerate() {
            let shortfall = shortfalls.map(|both| both[index]);
            is_incomplete |= shortfall.is_none_or(|it| it.has_missing || it.dropped != 0);
            // Those of an unfinished period will be counted when it ends.
            self.note(
                kind,
                shortfall.map(|it| Shortfall { dropped: if is_whole { it.dropped } else { 0 }, ..it }),
            );
        }
        self.has_incomplete_parts = !is_whole && (is_incomplete || is_part && self.has_incomplete_parts);
        if is_whole {
            // They would pile up while nothing can be written.
            self.later_ids.clear();
            self.write_dropped();
        }
        is_written
    }

    pub fn mark(&mut self, mark: &Mark) {
        let dropped = self.disk.write(|archive| archive.log_mark(mark));
        self.count_dropped(Mark::PLURAL, dropped.unwrap_or(1));
    }

    pub(super) fn collect_names(&mut self) {
        let (Self { queues, dictionary, disk, .. }, mut is_whole) = (&mut *self, true);
        let mut dropped = queues.names.drain(|message| {
            is_whole &= postcard::from_bytes(message).is_ok_and(|sent| dictionary.add(sent))
        });
        let offers: [fn(&mut Archive, SentText) -> bool; 2] = [Archive::offer_text, Archive::offer_plan];
        for (queue, offer) in
            [&queues.texts, &queues.plans].into_iter().zip(offers).filter(|(it, _)| !it.is_empty())
        {
            let offer_all = |archive: &mut Archive| {
                Ok(queue.drain(|message| {
                    is_whole &= postcard::from_bytes(message).is_ok_and(|sent| offer(archive, sent))
                }))
            };
            dropped += disk.write(offer_all).unwrap_or_else(|| queue.drain(|_| {}) + 1);
        }
        self.lacks_names_or_texts |= !is_whole || dropped != 0;
    }

    pub(super) fn note(&mut self, kind: &'static str, shortfall: Option<Shortfall>) {
        self.lacks_names_or_texts |=
            shortfall.is_none_or(|shortfall| shortfall.has_missing) && settings::saves_text();
        self.count_dropped(kind, shortfall.map_or(0, |shortfall| shortfall.dropped));
    }

    pub(super) fn count_dropped(&mut self, kind: &'static str, count: u64) {
        if count != 0 {
            self.dropped.entry(kind).or_insert_with(|| (0, now())).0 += count;
        }
    }

    /// What cannot be written now is tried again.
    pub(super) fn write_dropped(&mut self) {
        for (kind, (count, since)) in std::mem::take(&mut self.dropped) {
            let detail = Some(format!("{count} {kind}"));
            let mark = Mark { ended_at: Some(now()), detail, ..Mark::new(MarkKind::Dropped, since) };
            match self.disk.write(|archive| archive.log(&mark)) {
                Some(thinned) => self.count_dropped(Mark::PLURAL, thinned),
                None => self.dropped.entry(kind).or_insert((0, since)).0 += count,
            }
        }
    }
}

/// Writes texts whose rows have been written. Returns what is lacking of statements, and of plans.
fn keep(
    archive: &mut Archive,
    at: TimestampTz,
    MissingTexts { mut statements, plans }: MissingTexts,
    later_ids: &[(u64, u64)],
    is_flood: bool,
) -> io::Result<[Shortfall; 2]> {
    if is_flood {
        statements.truncate(TEXTS_IN_A_FLOOD);
    }
    let mut of_statements = archive.keep_texts(at, &statements, later_ids)?;
    if !is_flood {
        of_statements.dropped += archive.keep_further_ids(at)?;
    }
    Ok([of_statements, archive.keep_plans(at, &plans)?])
}
