//! Gives names to what has been collected and to what sessions have sent, and writes it to disk.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use pgrx::pg_sys::{self, TimestampTz};
use serde::Deserialize;
use waitaccum_history::{
    Archive, Event, HoldUp, Keeps, Lasting, LockWait, Mark, MarkKind, ObjectName, Outcome, Row, Shortfall,
    Slow, Sums, cpu, try_collect, try_collect_set, try_push,
};
use waitaccum_ledger::{
    Amount, Cause, Collector, Delta, HistoryKey, Ledger, Queue, SlowStatement, Statement, cores,
};

use super::deltas::Deltas;
use super::dictionary::Dictionary;
use super::disk::Disk;
use super::mailbox::Failure;
use crate::locks::follower::{Change, Follower};
use crate::names::Names;
use crate::pg::settings;
use crate::pg::time::now;
use crate::queues::{EndedWait, Queues, SentMark, SentName};
use crate::slow_event::slow_event;

/// The least time between two requests to sessions to send their texts and names again.
const RESEND_PAUSE: Duration = Duration::from_secs(5);
/// Between two writes of the events in progress, it lets pass this many times as long as one took, within those limits.
const IN_PROGRESS_RATIO: u32 = 100;
const IN_PROGRESS_PAUSE: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(700)];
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
    ledger: Ledger<'static>,
    queues: &'static Queues,
    disk: Disk,
    dictionary: Dictionary,
    /// What [`Collector::take_later_ids`] has given, and is not written yet.
    later_ids: Vec<(u64, u64)>,
    /// What was dropped and has no mark yet: how many of each kind, and since when.
    dropped: BTreeMap<&'static str, (u64, TimestampTz)>,
    lacks_names_or_texts: bool,
    /// Whether rows have been made without their names since a period was last written.
    has_unnamed_rows: bool,
    has_incomplete_parts: bool,
    has_summarised_parts: bool,
    asked_to_resend: Option<Instant>,
    follower: Follower,
    /// While there are files of events in progress, when they are to be written again.
    in_progress_due: Option<Instant>,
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
        self.queues.sent_names.forget_all();
        self.ledger.forget_handles();
    }

    /// Finds the present roots of lock waits. `change_cause` is as [`Collector::change_cause`].
    pub fn look(&mut self, mut change_cause: impl FnMut(usize, (u64, Cause), &dyn Fn() -> bool) -> bool) {
        let (dictionary, mut named) = (&mut self.dictionary, None);
        self.follower.look(Some(&mut |Change { index, from, cause, names, variant }, is_same| {
            if named.replace(cause) != Some(cause) {
                dictionary.add(SentName::Cause(cause, names, variant));
            }
            change_cause(index, (from, cause), is_same)
        }));
    }

    /// Empties the queues, and writes the single events. Call this after [`Self::look`].
    pub fn collect(&mut self, is_asked: bool) {
        // These first, since the names and texts that they need were sent before them.
        let slow = self.take::<Slow, _>(&self.queues.slow);
        let locks = self.take::<LockWait, _>(&self.queues.locks);
        let marks = self.take::<Mark, _>(&self.queues.marks);
        self.collect_names();
        self.write_marks(&marks);
        let names = Names::new(self.ledger);
        self.write_events(messages(&slow), |sent: SlowStatement, (dictionary, _)| {
            let origin = dictionary.origin(sent.origin, sent.dbid);
            Some(slow_event(sent, origin, &names))
        });
        self.write_events(messages(&locks), |ended: EndedWait, (_, follower)| follower.end(ended));
        let dictionary = &self.dictionary;
        let [over, lasting] = self.follower.settle(&|origin, dbid| {
            let sent = dictionary.origin(origin, dbid)?;
            Some((sent.names.tag.clone(), sent.role))
        });
        self.write_events(over.into_iter(), |hold_up, _| Some(hold_up));
        self.write_in_progress(lasting, is_asked);
        self.write_object_names();
        if is_asked {
            self.write_dropped();
        }
        if self.lacks_names_or_texts
            && self.asked_to_resend.is_none_or(|asked| asked.elapsed() >= RESEND_PAUSE)
        {
            self.ask_to_resend();
            (self.lacks_names_or_texts, self.asked_to_resend) = (false, Some(Instant::now()));
        }
    }

    /// For the worker's last moment. The waits that are going on are about to be canceled, unless only the worker stops.
    pub fn shut_down(&mut self) {
        if self.in_progress_due.is_some() {
            self.write_waiting(Outcome::ShutDown);
        }
    }

    /// `unnamed` are the keys that have been collected, and still need their names.
    pub fn after_collecting(&mut self, collector: &mut Collector, unnamed: impl Iterator<Item = HistoryKey>) {
        let dropped_ids = collector.take_later_ids(|ids| self.later_ids.push(ids));
        self.count_dropped("query ids", dropped_ids);
        self.count_dropped("tags", collector.take_overflows());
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
            events.entry(key).or_insert_with(|| self.ledger.named(key, |event| names.of(event)));
        }
        let mut relations = BTreeSet::new();
        for mut subject in deltas.by_subject() {
            let Some(first @ Delta { key, amount, has_cell }) = subject.next() else { continue };
            let (row, is_named) = self.dictionary.row(key, &events[&key.key], amount, self.disk.archive());
            self.has_unnamed_rows |= !is_named;
            relations.extend(row.cause.and_then(|cause| cause.relation));
            match &mut unnamed {
                Some(unnamed) if !is_named => subject.chain([first]).for_each(|delta| unnamed.add(delta)),
                _ => sums.add_alike(
                    &row,
                    subject.map(|delta| (&events[&delta.key.key], delta.amount)),
                    has_cell,
                ),
            }
        }
        relations.into_iter().for_each(|relation| self.dictionary.objects.want(relation.into(), now()));
    }

    /// Adds the row that says how many cores the server had in that time.
    pub fn add_cores(&self, sums: &mut Sums, time: Range<TimestampTz>) {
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
        let shortfall = self.disk.write(|archive| {
            let is_flood = !is_thorough && archive.has_flood_of_texts();
            let most = if is_flood { TEXTS_IN_A_FLOOD } else { usize::MAX };
            let keys = match extent {
                Extent::Whole(sums, last) => {
                    let keys =
                        archive.missing_texts(&[if self.has_incomplete_parts { sums } else { last }], most);
                    archive.periods().append(time.start, time.end, std::mem::take(sums))?;
                    keys
                }
                Extent::SoFar(sums, rest) => {
                    archive.periods().publish_unfinished(time.start, time.end, sums, rest)?;
                    archive.missing_texts(&[sums, rest], most)
                }
                Extent::Part(part) if archive.periods().extend_unfinished(time.start, time.end, part) => {
                    archive.missing_texts(&[part], most)
                }
                Extent::Part(_) => return Ok(Shortfall::default()),
            };
            (is_written, self.has_summarised_parts) = (true, archive.periods().has_summarised_unfinished());
            is_incomplete |= is_flood;
            let later_ids = std::mem::take(&mut self.later_ids);
            let shortfall = keys.and_then(|keys| {
                let mut shortfall = archive.keep_texts(time.end, &keys, &later_ids)?;
                if !is_flood {
                    shortfall.dropped += archive.keep_further_ids(time.end)?;
                }
                Ok(shortfall)
            });
            if is_whole {
                archive.expire_texts();
            }
            // A lack of memory has its own log message.
            shortfall.or_else(|error| {
                if error.kind() == io::ErrorKind::OutOfMemory { Ok(Shortfall::default()) } else { Err(error) }
            })
        });
        is_incomplete |= shortfall.is_none_or(|shortfall| shortfall.has_missing || shortfall.dropped != 0);
        self.has_incomplete_parts = !is_whole && (is_incomplete || is_part && self.has_incomplete_parts);
        // The texts of an unfinished period will be counted when it ends.
        self.note(shortfall.map(|it| Shortfall { dropped: if is_whole { it.dropped } else { 0 }, ..it }));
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

    /// Empties a queue, and returns its messages concatenated.
    fn take<E: Event, const BYTES: usize>(&mut self, queue: &Queue<BYTES>) -> Vec<u8> {
        let (mut all, mut refused) = (Vec::new(), 0);
        let dropped = queue.drain(|message| match all.try_reserve(message.len()) {
            Ok(()) => all.extend_from_slice(message),
            Err(_) => refused += 1,
        });
        self.count_dropped(E::PLURAL, dropped + refused);
        all
    }

    fn collect_names(&mut self) {
        let (Self { queues, dictionary, disk, .. }, mut is_whole) = (&mut *self, true);
        let mut dropped = queues.names.drain(|message| {
            is_whole &= postcard::from_bytes(message).is_ok_and(|sent| dictionary.add(sent))
        });
        if !queues.texts.is_empty() {
            let offer = |archive: &mut Archive| {
                Ok(queues.texts.drain(|message| {
                    is_whole &= postcard::from_bytes(message).is_ok_and(|sent| archive.offer_text(sent))
                }))
            };
            dropped += disk.write(offer).unwrap_or_else(|| queues.texts.drain(|_| {}) + 1);
        }
        self.lacks_names_or_texts |= !is_whole || dropped != 0;
    }

    fn write_marks(&mut self, bytes: &[u8]) {
        for SentMark { kind, mut at, ended_at, detail, userid, death } in messages(bytes) {
            let death = death.and_then(|bytes| postcard::from_bytes(bytes).ok());
            if let (MarkKind::Crash | MarkKind::Shutdown, Some(start), None) = (kind, ended_at, &death) {
                // Without one, this is a new cluster or the copy of another.
                let Some(sign) = self.disk.write(Archive::last_sign_of_life).flatten() else { continue };
                at = at.max(sign).min(start);
            }
            self.mark(&Mark { at, ended_at, kind, detail: detail.map(String::from), userid, death });
        }
    }

    /// Writes the event that `make` gives for each item, and the texts that they need.
    fn write_events<Item, E: Event>(
        &mut self,
        items: impl Iterator<Item = Item>,
        make: impl Fn(Item, (&Dictionary, &mut Follower)) -> Option<E>,
    ) where
        Archive: Keeps<E>,
    {
        let (Self { dictionary, follower, disk, .. }, at) = (&mut *self, now());
        let mut events = items
            .filter_map(|item| {
                make(item, (dictionary, follower))
                    .inspect(|event| event.objects().for_each(|object| dictionary.objects.want(object, at)))
            })
            .peekable();
        if events.peek().is_none() {
            return;
        }
        let (mut dropped, mut keys) = (0, Vec::new());
        let shortfall = disk.write(|archive| {
            for event in events.by_ref() {
                dropped += archive.log(&event).inspect_err(|_| dropped += 1)?;
                event.text_keys().filter(|key| key.id != 0).try_for_each(|key| try_push(&mut keys, key))?;
            }
            archive.keep_texts(at, &keys, &[])
        });
        dropped += events.count() as u64;
        self.count_dropped(E::PLURAL, dropped);
        self.note(shortfall);
    }

    /// Writes the lock waits that are going on and their roots, for readers and so that they survive a crash.
    fn write_in_progress(&mut self, mut roots: Vec<HoldUp>, is_asked: bool) {
        // With history off, their ends would not be heard of.
        let (has_any, start) = (settings::has_history() && self.follower.has_waits(), Instant::now());
        if !self.in_progress_due.map_or(has_any, |due| is_asked || !has_any || start >= due) {
            return;
        }
        roots.retain(|_| has_any);
        roots.sort_unstable_by_key(|root| Reverse(root.micros));
        let is_written = self.write_lasting(&roots) & self.write_waiting(Outcome::Waiting);
        let [least, most] = IN_PROGRESS_PAUSE;
        self.in_progress_due = (has_any || !is_written)
            .then(|| start + (start.elapsed() * IN_PROGRESS_RATIO).clamp(least, most));
    }

    fn write_waiting(&mut self, outcome: Outcome) -> bool {
        let mut waits =
            settings::has_history().then(|| self.follower.going_on().ok()).flatten().unwrap_or_default();
        waits.iter_mut().for_each(|wait| wait.outcome = outcome);
        self.write_lasting(&waits)
    }

    /// With the texts and the names that a reader of them will need. False if that has failed.
    fn write_lasting<E: Lasting>(&mut self, events: &[E]) -> bool
    where
        Archive: Keeps<E>,
    {
        let at = now();
        events.iter().flat_map(Event::objects).for_each(|object| self.dictionary.objects.want(object, at));
        let shortfall = self.disk.write(|archive| {
            archive.set_in_progress(events)?;
            let keys = try_collect_set(events.iter().flat_map(Event::text_keys).filter(|key| key.id != 0))?;
            archive.keep_texts(at, &try_collect(keys)?, &[])
        });
        self.note(shortfall.map(|shortfall| Shortfall { dropped: 0, ..shortfall }));
        shortfall.is_some()
    }

    fn write_object_names(&mut self) {
        if self.dictionary.objects.take_has_forgotten() {
            self.queues.sent_names.forget_all();
        }
        let (names, mut dropped) = (self.dictionary.objects.unwritten(), 0);
        if !names.is_empty() {
            self.disk.write(|archive| {
                while let Some(name) = names.last() {
                    dropped += archive.log(name)?;
                    names.pop();
                }
                Ok(())
            });
            self.count_dropped(ObjectName::PLURAL, dropped);
        }
    }

    fn note(&mut self, shortfall: Option<Shortfall>) {
        self.lacks_names_or_texts |=
            shortfall.is_none_or(|shortfall| shortfall.has_missing) && settings::saves_text();
        self.count_dropped("texts", shortfall.map_or(0, |shortfall| shortfall.dropped));
    }

    fn count_dropped(&mut self, kind: &'static str, count: u64) {
        if count != 0 {
            self.dropped.entry(kind).or_insert_with(|| (0, now())).0 += count;
        }
    }

    /// What cannot be written now is tried again.
    fn write_dropped(&mut self) {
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

/// Takes apart what [`Writer::take`] has given.
fn messages<'a, Sent: Deserialize<'a>>(mut bytes: &'a [u8]) -> impl Iterator<Item = Sent> {
    std::iter::from_fn(move || {
        let sent;
        (sent, bytes) = postcard::take_from_bytes(bytes).ok()?;
        Some(sent)
    })
}
