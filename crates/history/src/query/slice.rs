//! Groups the rows of a window by one dimension. Memory use depends on the number of groups, not on the window's
//! length.

use std::cmp::Reverse;
use std::io;
use std::rc::Rc;

use foldhash::HashMap;
use waitaccum_ledger::Amount;

use crate::format::v2::{Name, StatementId};
use crate::model::dimension::Dimension::*;
use crate::model::dimension::{Dimension, Filter, Value};
use crate::model::row::{Row, Subject};
use crate::model::text_key::HeaviestTexts;
use crate::periods::segment::Segment;
use crate::support::memory::{try_collect, try_push};

/// What grouping needs from the server: privileges, encodings and late query ids.
pub trait Reader {
    /// Whether the reading role may see that role's rows. It is called for every row, and may raise the server's
    /// errors.
    fn sees(&mut self, userid: u32) -> bool;
    fn decode(&mut self, encoding: u8, bytes: &[u8]) -> Rc<str>;
    /// The query id that the execution with this [`Subject::pending`] got later.
    fn later_id(&mut self, pending: u64) -> Option<u64>;

    fn name<const N: usize>(&mut self, name: &Name<N>) -> Value {
        Value::Name(self.decode(name.encoding, &name.bytes))
    }
}

#[derive(Default)]
pub struct Group {
    pub micros: u64,
    /// The number of executions, or of waits if [`Dimension::is_for_waits`].
    pub count: u64,
    /// By `type:name`.
    pub waits: Vec<(Rc<str>, Amount)>,
}

pub struct Slice {
    by: Dimension,
    filter: Filter,
    /// The total length of the periods that were added, in microseconds.
    pub covered: u64,
    pub(crate) groups: HashMap<Option<Value>, Group>,
    pub texts: HeaviestTexts,
    events: HashMap<String, Rc<str>>,
}

/// The result of filtering and grouping one item of a segment's lists. It is computed once for all rows that share the
/// item.
#[derive(Clone)]
struct ItemResult {
    /// Whether the item passes the conditions on statements (index 0), and those on waits (index 1).
    is_admitted: [bool; 2],
    /// The item's group, or `None` if its list does not determine the dimension `by`.
    group: Option<Option<Value>>,
}

impl Slice {
    pub fn new(by: Dimension, filter: Filter) -> Self {
        Self {
            by,
            filter,
            covered: 0,
            groups: HashMap::default(),
            texts: HeaviestTexts::default(),
            events: HashMap::default(),
        }
    }

    pub fn add(&mut self, segment: &Segment, reader: &mut impl Reader) -> io::Result<()> {
        self.covered +=
            segment.periods.iter().map(|period| period.span.end.abs_diff(period.span.start)).sum::<u64>();
        let is_named = |is_wanted: fn(Dimension) -> bool| is_wanted(self.by) || self.filter.names(is_wanted);
        let has_idle = is_named(|dimension| matches!(dimension, Phase | BackendType));
        let is_for_locks = is_named(Dimension::is_for_locks);
        // By top-level statement, only top-level executions are counted, unless the filter selects a statement.
        let counts_nested = self.by != TopStatement || self.filter.names(|dimension| dimension == Statement);
        let mut results = segment.for_each_item::<ItemResult>()?;
        let mut events = try_collect(segment.names.iter().map(|_| None))?;

        for (number, amount) in segment.sums(&segment.periods)? {
            let (mut row, key) = (segment.row(number, amount), segment.keys[number]);
            let is_wanted =
                row.key.phase.is_active() || has_idle && row.key.phase != waitaccum_ledger::Phase::Untracked;
            if !is_wanted || !reader.sees(row.subject.statement.userid) {
                continue;
            }
            let (mut group, mut is_admitted) = (None, [true, !is_for_locks || row.key.event.kind == "Lock"]);
            let mut items = segment.items(number);
            if row.subject.caller != 0 && !reader.sees(row.subject.caller) {
                // Hide the application and the tag, as if they had been folded.
                (row.origin, items[2]) = (None, 0);
            }
            for (list, index) in items.into_iter().enumerate() {
                let result = results[list][index]
                    .get_or_insert_with(|| self.evaluate(Segment::DIMENSIONS[list], &row, reader));
                is_admitted = [0, 1].map(|kind| is_admitted[kind] && result.is_admitted[kind]);
                group = group.or_else(|| result.group.clone());
            }
            let counts = match self.by.is_for_waits() {
                true => is_admitted[1] && !row.subject.is_resumed,
                false => row.counts_executions() && (counts_nested || !row.subject.statement.nested),
            };
            if !is_admitted[0] || !(is_admitted[1] || counts) {
                continue;
            }
            if let Some(Some(Value::Statement(id))) = group {
                self.texts
                    .add(row.text_key(self.by, id.number()), if is_admitted[1] { amount.time } else { 0 })?;
            }
            self.groups.try_reserve(1)?;
            let group = self.groups.entry(group.flatten()).or_default();
            group.count += if counts { amount.calls } else { 0 };
            if is_admitted[1] {
                let event = events[key.name].get_or_insert_with(|| {
                    let label = format!("{}:{}", row.key.event.kind, row.key.event.name);
                    self.events.entry(label).or_insert_with_key(|label| label.as_str().into()).clone()
                });
                group.add(event, amount)?;
            }
        }
        Ok(())
    }

    /// Heaviest first.
    pub fn ranked(&self) -> io::Result<Vec<(&Option<Value>, &Group)>> {
        let mut ranked = try_collect(self.groups.iter().filter(|(_, group)| !group.waits.is_empty()))?;
        ranked.sort_unstable_by_key(|&(key, group)| (Reverse((group.micros, group.count)), key));
        Ok(ranked)
    }

    /// `micros` as an average number of sessions over the window. `None` if history has no period in the window.
    pub fn sessions(&self, micros: u64) -> Option<f64> {
        (self.covered != 0).then(|| micros as f64 / self.covered as f64)
    }

    fn evaluate(&self, dimensions: &[Dimension], row: &Row, reader: &mut impl Reader) -> ItemResult {
        let is_admitted = self.filter.admits_row(dimensions, row, reader);
        ItemResult { is_admitted, group: dimensions.contains(&self.by).then(|| self.by.of(row, reader)) }
    }
}

impl Group {
    fn add(&mut self, event: &Rc<str>, amount: Amount) -> io::Result<()> {
        self.micros += amount.time;
        match self.waits.iter_mut().find(|(known, _)| Rc::ptr_eq(known, event)) {
            Some((_, sum)) => *sum += amount,
            None => try_push(&mut self.waits, (event.clone(), amount))?,
        }
        Ok(())
    }
}

impl Filter {
    /// Whether the conditions on `dimensions` hold: those on statements, and those on waits.
    pub fn admits_row(&self, dimensions: &[Dimension], row: &Row, reader: &mut impl Reader) -> [bool; 2] {
        let mut is_admitted = [true; 2];
        for &dimension in dimensions {
            // An execution counts whichever of its waits and phases are asked for.
            let kind = usize::from(dimension.is_for_waits() || dimension == Phase);
            is_admitted[kind] &= self.admits(dimension, || dimension.of(row, reader));
        }
        is_admitted
    }
}

impl Dimension {
    /// The row's value in this dimension. `None` is the remainder.
    pub fn of(self, row: &Row, reader: &mut impl Reader) -> Option<Value> {
        let Subject { statement, text, pending, .. } = row.subject;
        let word = |word: &str| Value::Name(word.into());
        let blocker = row.cause.and_then(|cause| cause.blocker.as_ref());
        Some(match self {
            Statement | TopStatement | User | Database if row.is_remainder() => return None,
            Statement | TopStatement => {
                let mut own =
                    || if pending == 0 { statement.queryid } else { reader.later_id(pending).unwrap_or(0) };
                // A nested statement that never got an id is part of the one that the client sent.
                let inner = (!statement.nested || self == Statement).then(&mut own).filter(|&id| id != 0);
                Value::Statement(StatementId::new(inner.unwrap_or(statement.top_queryid), text))
            }
            User => Value::Oid(statement.userid),
            Database => Value::Oid(statement.dbid),
            Event => word(&format!("{}:{}", row.key.event.kind, row.key.event.name)),
            EventType => word(&row.key.event.kind),
            Phase => word(row.key.phase.name()),
            BackendType => word(&row.key.process_type),
            Application => reader.name(&row.origin?.application),
            Tag => reader.name(&row.origin?.tag),
            Blocker => Value::Statement(blocker.filter(|blocker| reader.sees(blocker.userid))?.statement),
            BlockerApplication => {
                let blocker = blocker.filter(|blocker| reader.sees(blocker.userid))?;
                reader.name(&blocker.application)
            }
            Relation => Value::Relation(row.cause?.relation?),
        })
    }
}
