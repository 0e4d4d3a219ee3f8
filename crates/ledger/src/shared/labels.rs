//! Short texts in shared memory: types of process, and names of events that not every process knows.
//!
//! Background workers can go by ever new names, so their labels are *evictable*: once there are [`MOST_EVICTABLE`], a new one
//! replaces the least recently used. A label includes a count of how often its position was reused, so a reader can tell
//! that it has been replaced, or is *stale*. All other labels are *permanent*.

use crate::model::{LABEL_INDEX_BITS, Label};
use crate::sync::{AcqRel, Acquire, Array, AtomicU32, AtomicU64, Relaxed, Release, fence, sized};

const LABELS: usize = sized(2048, 2);
const MOST_EVICTABLE: usize = sized(1024, 1);
const WORDS: usize = sized(16, 1);
const GENERATIONS: u32 = 1 << 16;

impl Label {
    const GENERIC_TEXT: &str = "background worker";
    const CLIENT_TEXT: &str = "client backend";

    fn new(index: usize, state: u64) -> Self {
        Self(((state >> 32) as u32 % GENERATIONS) << LABEL_INDEX_BITS | (index as u32 + 1))
    }

    fn index(self) -> usize {
        (self.0 as usize % (1 << LABEL_INDEX_BITS)).wrapping_sub(1)
    }
}

/// The low half of a position's state. A greater value says when an evictable label was last asked for.
const BEING_WRITTEN: u32 = 0;
const FREE: u32 = 1;
const PERMANENT: u32 = 2;

/// Lock-free, and allocates only to read a text. Two processes may add one text at once, so readers merge by text.
#[derive(Default)]
pub(crate) struct Labels {
    used: AtomicU32,
    requests: AtomicU32,
    /// Kept apart from the texts, so that a search touches few pages.
    checksums: Array<AtomicU32, LABELS>,
    /// The high half counts how often the position was reused. The low half is one of the states above.
    states: Array<AtomicU64, LABELS>,
    texts: Array<Array<AtomicU64, WORDS>, LABELS>,
}

/// A label's text, cut off at 128 bytes.
pub(crate) struct Text([u64; WORDS]);

impl Text {
    pub fn new(text: &[u8]) -> Self {
        let mut words = [0; WORDS];
        for (word, chunk) in words.iter_mut().zip(text.chunks(8)) {
            *word = chunk.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        }
        Self(words)
    }

    fn checksum(&self) -> u32 {
        self.0.iter().fold(0, |sum: u32, word| sum.rotate_left(7) ^ (word ^ word >> 29) as u32)
    }
}

impl Labels {
    /// Finds the label for a text, and marks it as recently used. Once it is asked for as permanent, it stays permanent.
    pub fn find(&self, text: &Text, is_permanent: bool) -> Option<Label> {
        if text.0 == Text::new(Label::CLIENT_TEXT.as_bytes()).0 {
            return Some(Label::CLIENT);
        }
        let checksum = text.checksum();
        let candidates = self.in_use().filter(|&index| self.checksums[index].load(Relaxed) == checksum);
        candidates.into_iter().find_map(|index| {
            let state = self.states[index].load(Acquire);
            let words = self.texts[index].iter().map(|word| word.load(Relaxed));
            (state as u32 >= PERMANENT && words.eq(text.0)).then_some(())?;
            let renewed = state >> 32 << 32 | u64::from(self.status(is_permanent));
            let renew = |now: u64| (now >> 32 == state >> 32 && now as u32 > PERMANENT).then_some(renewed);
            let (Ok(now) | Err(now)) = self.states[index].fetch_update(AcqRel, Acquire, renew);
            (now >> 32 == state >> 32).then(|| Label::new(index, state))
        })
    }

    /// Evictable labels may take only three quarters of the positions, so that permanent ones find room.
    pub fn add(&self, text: &Text, is_permanent: bool) -> Label {
        let reserve =
            |state: u64| (state as u32 == FREE).then_some(state >> 32 << 32 | u64::from(BEING_WRITTEN));
        let freed = self.in_use().find_map(|index| {
            Some((index, reserve(self.states[index].fetch_update(AcqRel, Relaxed, reserve).ok()?)?))
        });
        let most = if is_permanent { LABELS } else { LABELS * 3 / 4 } as u32;
        let fresh = || self.used.fetch_update(Relaxed, Relaxed, |used| (used < most).then_some(used + 1));
        match freed.or_else(|| Some((fresh().ok()? as usize, 0))) {
            Some((index, state)) => self.write(index, state, text, is_permanent),
            None if is_permanent => Label::NONE,
            None => Label::GENERIC,
        }
    }

    /// Makes the oldest evictable labels that are not `in_use` stale, until there is room for another.
    pub fn trim(&self, in_use: impl Fn(Label) -> bool, mut forget: impl FnMut(Label)) {
        let evictable = || {
            let states = self.in_use().map(|index| (index, self.states[index].load(Acquire)));
            states.filter(|&(_, state)| state as u32 > PERMANENT)
        };
        let is_permanent = |&index: &usize| self.states[index].load(Relaxed) as u32 == PERMANENT;
        let mut after = 0;
        let most =
            MOST_EVICTABLE.min((LABELS * 5 / 8).saturating_sub(self.in_use().filter(is_permanent).count()));
        while evictable().count() >= most {
            let younger = evictable().filter(|&(_, state)| state as u32 > after);
            let Some((index, state)) = younger.min_by_key(|&(_, state)| state as u32) else { return };
            let (stale, next) = (Label::new(index, state), ((state >> 32) + 1) << 32 | u64::from(FREE));
            if !in_use(stale) && self.states[index].compare_exchange(state, next, AcqRel, Relaxed).is_ok() {
                forget(stale);
            }
            after = state as u32;
        }
    }

    /// The label itself, or [`Label::GENERIC`] if it is stale.
    pub fn resolve(&self, label: Label) -> Label {
        match self.states.get(label.index()) {
            Some(state) if Label::new(label.index(), state.load(Acquire)) != label => Label::GENERIC,
            _ => label,
        }
    }

    pub fn is_evictable(&self, label: Label) -> bool {
        self.states.get(label.index()).is_some_and(|state| state.load(Relaxed) as u32 != PERMANENT)
    }

    pub fn text(&self, label: Label) -> Option<String> {
        let read =
            |words: &Array<AtomicU64, WORDS>| words.each_ref().map(|word| word.load(Relaxed).to_le_bytes());
        let words = self.texts.get(label.index()).map(read);
        fence(Acquire);
        match self.resolve(label) {
            Label::GENERIC => return Some(Label::GENERIC_TEXT.into()),
            Label::CLIENT => return Some(Label::CLIENT_TEXT.into()),
            _ => {}
        }
        let bytes = words.as_ref()?.as_flattened().split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(bytes).into_owned())
    }

    fn write(&self, index: usize, state: u64, text: &Text, is_permanent: bool) -> Label {
        fence(Release);
        self.texts[index].iter().zip(text.0).for_each(|(stored, word)| stored.store(word, Relaxed));
        self.checksums[index].store(text.checksum(), Relaxed);
        self.states[index].store(state | u64::from(self.status(is_permanent)), Release);
        Label::new(index, state)
    }

    fn status(&self, is_permanent: bool) -> u32 {
        if is_permanent { PERMANENT } else { self.requests.fetch_add(1, Relaxed).wrapping_add(3).max(3) }
    }

    fn in_use(&self) -> std::ops::Range<usize> {
        0..(self.used.load(Relaxed) as usize).min(LABELS)
    }
}
