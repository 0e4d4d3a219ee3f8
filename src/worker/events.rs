//! The writer's part for single events: those that sessions have sent, and the lock waits that are going on.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use serde::Deserialize;
use waitaccum_history::{
    Archive, Event, HoldUp, Keeps, Lasting, LockWait, Mark, MarkKind, ObjectName, Outcome, Shortfall, Slow,
    try_collect, try_collect_set, try_push,
};
use waitaccum_ledger::{Cause, Queue, SlowStatement};

use super::dictionary::Dictionary;
use super::writer::Writer;
use crate::locks::follower::{Change, Follower};
use crate::names::Names;
use crate::pg::settings;
use crate::pg::time::now;
use crate::queues::{EndedWait, SentMark, SentName};
use crate::slow_event::slow_event;

/// The least time between two requests to sessions to send their texts and names again.
const RESEND_PAUSE: Duration = Duration::from_secs(5);
/// Between two writes of the events in progress, it lets pass this many times as long as one took, within those limits.
const IN_PROGRESS_RATIO: u32 = 100;
const IN_PROGRESS_PAUSE: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(700)];

impl Writer {
    /// Finds the present roots of lock waits. `change_cause` is as `Collector::change_cause`.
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

    fn write_marks(&mut self, bytes: &[u8]) {
        for SentMark { kind, mut at, ended_at, detail, userid, death, alteration } in messages(bytes) {
            let death = death.and_then(|bytes| postcard::from_bytes(bytes).ok());
            if let (MarkKind::Crash | MarkKind::Shutdown, Some(start), None) = (kind, ended_at, &death) {
                // Without one, this is a new cluster or the copy of another.
                let Some(sign) = self.disk.write(Archive::last_sign_of_life).flatten() else { continue };
                at = at.max(sign).min(start);
            }
            let alteration = alteration.and_then(|bytes| postcard::from_bytes(bytes).ok());
            self.mark(&Mark {
                at,
                ended_at,
                kind,
                detail: detail.map(String::from),
                userid,
                death,
                alteration,
            });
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
        self.note("texts", shortfall);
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
        self.note("texts", shortfall.map(|shortfall| Shortfall { dropped: 0, ..shortfall }));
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
}

/// Takes apart what [`Writer::take`] has given.
fn messages<'a, Sent: Deserialize<'a>>(mut bytes: &'a [u8]) -> impl Iterator<Item = Sent> {
    std::iter::from_fn(move || {
        let sent;
        (sent, bytes) = postcard::take_from_bytes(bytes).ok()?;
        Some(sent)
    })
}
