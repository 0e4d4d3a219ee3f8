//! Messages from any process to one reader, in a ring buffer. Nobody waits: what does not fit is dropped, and counted.
//!
//! A writer takes its bytes by moving `tail`, fills them, and sets the first one last. The reader stops at a
//! message whose first byte is not set, and clears what it has read before it moves `head`.

use postcard::ser_flavors::{Flavor, Size};
use serde::Serialize;

use crate::sync::{Acquire, Array, AtomicU8, AtomicU64, Relaxed, Release, RetryBudget};

/// Before each message: one byte that says that it is complete, and three for its length.
const HEADER_BYTES: u64 = 4;

#[derive(Default)]
#[repr(align(128))]
pub struct Queue<const BYTES: usize> {
    head: AtomicU64,
    tail: AtomicU64,
    dropped: AtomicU64,
    /// One more than the `head` at which the reader last gave up on a writer.
    stuck: AtomicU64,
    /// For the mean weight: the sum and the count of the weights that came while the buffer was at least half empty.
    weights: [AtomicU64; 2],
    bytes: Array<AtomicU8, BYTES>,
}

struct Writer<'a, const BYTES: usize> {
    queue: &'a Queue<BYTES>,
    position: u64,
}

impl<const BYTES: usize> Flavor for Writer<'_, BYTES> {
    type Output = ();

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.queue.at(self.position).store(byte, Relaxed);
        self.position += 1;
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

impl<const BYTES: usize> Queue<BYTES> {
    /// Takes no lock and allocates nothing. False if it was dropped.
    pub fn push(&self, message: &impl Serialize) -> bool {
        let length = postcard::serialize_with_flavor(message, Size::default()).unwrap_or(BYTES) as u64;
        let take = |tail: u64| {
            let end = tail + HEADER_BYTES + length;
            (end.saturating_sub(self.head.load(Acquire)) <= BYTES as u64).then_some(end)
        };
        let Ok(start) = self.tail.fetch_update(Relaxed, Relaxed, take) else { return self.drop_one() };
        _ = postcard::serialize_with_flavor(message, Writer { queue: self, position: start + HEADER_BYTES });
        (1..HEADER_BYTES)
            .zip(length.to_le_bytes())
            .for_each(|(at, byte)| self.at(start + at).store(byte, Relaxed));
        self.at(start).store(1, Release);
        true
    }

    /// Like [`Self::push`], but once the buffer is half full it takes only messages of twice the mean weight, and four
    /// times as much again whenever the free room halves. So a flood leaves room for the messages that stand out from it.
    pub fn push_weighted(&self, message: &impl Serialize, weight: u64) -> bool {
        let [sum, count] = &self.weights;
        match (BYTES / self.room().max(1)).ilog2() {
            0 => {
                sum.fetch_add(weight, Relaxed);
                count.fetch_add(1, Relaxed);
            }
            halvings if weight >> (2 * halvings - 1) <= sum.load(Relaxed) / count.load(Relaxed).max(1) => {
                return self.drop_one();
            }
            _ => {}
        }
        self.push(message)
    }

    /// For a writer that has seen that its message would not fit.
    pub fn drop_one(&self) -> bool {
        self.dropped.fetch_add(1, Relaxed);
        false
    }

    pub fn room(&self) -> usize {
        let head = self.head.load(Acquire);
        BYTES.saturating_sub(self.tail.load(Relaxed).saturating_sub(head) as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.room() == BYTES
    }

    pub fn is_half_full(&self) -> bool {
        self.room() < BYTES / 2
    }

    pub fn is_filling(&self) -> bool {
        self.room() < BYTES - BYTES / 16
    }

    /// For one reader only. Passes each message in postcard's encoding, and gives the number that were dropped.
    pub fn drain(&self, mut visit: impl FnMut(&[u8])) -> u64 {
        let (mut head, tail, mut message) = (self.head.load(Relaxed), self.tail.load(Relaxed), Vec::new());
        let mut retries = RetryBudget::new();
        self.weights.iter().for_each(|word| word.store(0, Relaxed));
        while head < tail && self.is_whole(head, &mut retries) {
            let take = |position: u64| {
                let byte = self.at(position).load(Relaxed);
                self.at(position).store(0, Relaxed);
                byte
            };
            let [_, low, middle, high] = [0, 1, 2, 3].map(|at| take(head + at));
            let end = head + HEADER_BYTES + u64::from(u32::from_le_bytes([low, middle, high, 0]));
            message.clear();
            message.extend((head + HEADER_BYTES..end).map(take));
            head = end;
            self.head.store(head, Release);
            visit(&message);
        }
        self.dropped.swap(0, Relaxed)
    }

    /// Whether the message at `head` is complete. Its writer may be descheduled, so this waits for it, but only at the first call.
    fn is_whole(&self, head: u64, retries: &mut RetryBudget) -> bool {
        let check = || (self.at(head).load(Acquire) != 0).then_some(());
        let waited = || (self.stuck.swap(head + 1, Relaxed) != head + 1).then(|| retries.retry(check))?;
        check().or_else(waited).is_some()
    }

    fn at(&self, position: u64) -> &AtomicU8 {
        &self.bytes[position as usize % BYTES]
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn each_message_arrives_whole_and_in_its_writers_order_or_is_counted() {
        let queue = Queue::<512>::default();
        let (mut last, mut received, mut dropped) = ([0; 3], 0, 0);
        let mut drain = || {
            dropped += queue.drain(|bytes| {
                let (writer, number, filling): (usize, u32, Vec<u8>) = postcard::from_bytes(bytes).unwrap();
                assert!(number > last[writer] && filling == vec![number as u8; number as usize % 40]);
                (last[writer], received) = (number, received + 1);
            });
        };
        std::thread::scope(|scope| {
            let write = |writer: usize| {
                let message = |number: u32| (writer, number, vec![number as u8; number as usize % 40]);
                (1..=20_000).for_each(|number| _ = queue.push(&message(number)));
            };
            let writers = [0, 1, 2].map(|writer| scope.spawn(move || write(writer)));
            while !writers.iter().all(|writer| writer.is_finished()) {
                drain();
            }
        });
        drain();
        assert!(received > 0 && received + dropped == 60_000, "{received} and {dropped}");
    }

    #[test]
    fn a_flood_leaves_room_for_what_is_heavier() {
        let queue = Queue::<4096>::default();
        let weights = (0..10_000).map(|turn| if turn % 1000 == 999 { 5000 } else { 10 + turn % 3 });
        weights.for_each(|weight: u64| _ = queue.push_weighted(&weight, weight));
        let mut kept = Vec::new();
        let dropped = queue.drain(|bytes| kept.push(postcard::from_bytes::<u64>(bytes).unwrap()));
        assert_eq!(kept.iter().filter(|&&weight| weight == 5000).count(), 10);
        assert_eq!(dropped + kept.len() as u64, 10_000);
    }
}
