//! Compares each item of a list with the one before it, and makes a cut for each run that is long enough.

use super::cuts::{Cut, Cuts};
use super::shape::{Form, Item};

/// What joins the items of a list.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Joint {
    /// Commas in something of a fixed length: a row, or the arguments of a function.
    #[default]
    Fields,
    /// Commas in a select list. A result with more columns is another query.
    Columns,
    /// Commas after `IN`, `ARRAY` or `VALUES`.
    List,
    Or,
    When,
}

impl Joint {
    fn ellipsis(self) -> &'static [u8] {
        match self {
            Self::Fields | Self::Columns | Self::List => b", ...",
            Self::Or => b" OR ...",
            Self::When => b" WHEN ...",
        }
    }

    fn shortest_run(self) -> u32 {
        match self {
            Self::Fields => 11,
            Self::Columns => u32::MAX,
            _ => 2,
        }
    }

    /// From this length on, a longer run has the same shape. So rows are alike whatever the lengths of their arrays.
    fn longest_shape(self) -> u32 {
        if self == Self::List { 1 } else { self.shortest_run() }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Runs {
    pub joint: Joint,
    /// The item that is being read.
    pub item: Item,
    /// All that came before that item. The size and types of the present run are added when it ends.
    whole: Item,
    /// The items of the list so far.
    items: u32,
    /// How many of the last items have had one shape. Among fields, a run also needs the same types, and may be shorter.
    repeats: u32,
    run_start: usize,
    run_length: u32,
    /// The first of the run's largest items. One with `'x'::date` is preferred to one with `NULL` in that place.
    kept: Item,
}

impl Runs {
    pub fn new(joint: Joint) -> Self {
        Self { joint, ..Self::default() }
    }

    pub fn end_item(&mut self, cuts: &mut Cuts) {
        let item = core::mem::take(&mut self.item);
        if item.is_empty() {
            return self.end_run();
        }
        let is_repeat = self.run_length > 0 && item.shape == self.kept.shape;
        self.repeats = if is_repeat { self.repeats + 1 } else { 1 };
        if self.repeats <= self.joint.longest_shape() {
            if self.items > 0 {
                let is_comma = !matches!(self.joint, Joint::Or | Joint::When);
                let form = if is_comma { self.whole.form.before_comma() } else { Form::Other };
                self.whole = Item { form, ..self.whole.separated(self.joint as u8) };
            }
            self.whole.append(Item { types: 0, size: 0, ..item });
        }
        (self.whole.end, self.items) = (item.end, self.items + 1);

        if !is_repeat || self.joint == Joint::Fields && item.types != self.kept.types {
            self.end_run();
            (self.run_start, self.kept) = (item.start, item);
        } else if item.size > self.kept.size {
            self.kept = item;
        }
        self.run_length += 1;
        if self.is_shortened() {
            cuts.add(self.cut(item.end));
        }
    }

    /// Call this after the last item has ended.
    pub fn end_list(&mut self, cuts: &mut Cuts) {
        if self.joint == Joint::List && (self.items, self.run_length) == (1, 1) {
            cuts.add(self.cut(self.kept.end));
        }
        self.end_run();
        self.items = 0;
    }

    pub fn begin_list(&mut self, keyword: Item, joint: Joint) {
        self.whole.append(keyword);
        self.joint = joint;
    }

    /// All the lists that have ended, as one item.
    pub fn take_whole(&mut self) -> Item {
        core::mem::take(&mut self.whole)
    }

    /// Extends the present run to the end of the text, if it is long enough to be shortened.
    pub fn drop_all_that_follows(&self, cuts: &mut Cuts) -> bool {
        self.is_shortened().then(|| cuts.add(self.cut(u32::MAX as usize))).is_some()
    }

    fn end_run(&mut self) {
        let written = if self.is_shortened() { 1 } else { self.run_length };
        self.whole.size = self.whole.size.saturating_add(self.kept.size.saturating_mul(written));
        self.whole.types = self.whole.types.wrapping_add(self.kept.types.wrapping_mul(written.into()));
        self.run_length = 0;
    }

    fn is_shortened(&self) -> bool {
        self.run_length >= self.joint.shortest_run()
            && (self.joint != Joint::Fields || self.kept.has_constant)
    }

    fn cut(&self, end: usize) -> Cut {
        Cut::new(self.run_start..end, self.kept.start..self.kept.end, self.joint.ellipsis())
    }
}
