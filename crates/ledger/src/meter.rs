//! Turns totals into what was added since the last look.
//!
//! The meter marks how much of each total it has reported. When a statement is named,
//! its marks move along, so that it is reported once, in the period in which it passed.
//!
//! Eviction moves amounts without saying which. So each key's growth in the summary is what
//! gets shared out: to its statements first, and the rest to its evicted rows.
//!
//! Without memory for its marks, it reports each key's growth whole, under no statement.

use foldhash::{HashMap, HashMapExt};

use crate::amount::Amount;
use crate::epoch::Epoch;
use crate::key::{Cause, Detail, Key, Origin, Phase, Statement, mix};
use crate::labels::Label;
use crate::ledger::Ledger;
use crate::read_statements::{Cut, StatementRow};
use crate::read_unnamed::Unnamed;
use crate::shares::{Part, Row, Shares};

/// What history tells apart, beside the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Item {
    pub statement: Statement,
    pub cause: Cause,
    /// For an execution that has no id yet, a number by which [`Meter::take_names`] may give that later. Or else 0.
    pub pending: u64,
}

impl Item {
    /// What could not be told apart at all.
    pub const REMAINDER: Self = Self::new(Statement::NONE, (Origin::FOLDED, Cause::NONE));

    const fn new(statement: Statement, (origin, cause): Detail) -> Self {
        Self { statement: Statement { origin, ..statement }, cause, pending: 0 }
    }
}

#[derive(Clone, Copy, Default)]
struct Mark {
    reported: Amount,
    /// The part of `reported` that was still running, and so not in the row.
    running: Amount,
    /// Tells a row from an evicted one with its key; 0 until the row has been seen.
    created: u64,
    /// During a look: its row is as it was, and so is not in the list.
    is_unchanged: bool,
}

struct UnnamedMarks {
    serial: u64,
    pending: u64,
    reported: HashMap<(Key, Cause), Amount>,
}

#[derive(Default)]
pub struct Meter {
    epoch: Epoch,
    reported: HashMap<Key, Amount>,
    /// No statement stands for the sum of evicted rows.
    rows: HashMap<(Option<Statement>, Key), Mark>,
    shares: Shares,
    /// By slot.
    unnamed: HashMap<usize, UnnamedMarks>,
    names: Vec<(u64, u64)>,
    has_looked: bool,
    /// What the breakdown lost just before the last look may have reached its row only after it.
    had_overflow: bool,
    /// There was no memory for `rows` at the last look.
    has_lost_marks: bool,
}

impl Meter {
    /// Passes on everything added since the last call or the last reset. A key may come more than once.
    /// False if statements could not be told apart, for want of memory.
    pub fn advance(&mut self, ledger: &Ledger, mut add: impl FnMut(Item, Key, Amount)) -> bool {
        let (epoch, mut parts) = (ledger.epoch(), Vec::new());
        // Rows first: a statement that they include is then sure to be seen as named.
        let rows = self.changed_rows(ledger, epoch, &mut parts);
        let unnamed: Vec<_> =
            ledger.unnamed().filter(|(_, named, open)| named.is_some() || open.is_some()).collect();
        let totals: HashMap<Key, Amount> = ledger.totals().into_iter().collect();
        if self.epoch != ledger.epoch() {
            (self.epoch, self.has_lost_marks) = (ledger.epoch(), false);
            (self.reported, self.rows, self.shares) = Default::default();
            self.unnamed.values_mut().for_each(|marks| marks.reported.clear());
        }
        if self.epoch != epoch {
            return true;
        }

        self.follow_forgotten_kinds(&totals);
        self.report_whole(&totals, Key::is_cpu, &mut add);
        // What was restored from a file is in no breakdown.
        let overflow = ledger.header.breakdown.take_overflow();
        let has_lost = overflow
            | std::mem::replace(&mut self.had_overflow, overflow)
            | !std::mem::replace(&mut self.has_looked, true);
        let rows = rows.ok().filter(|rows| {
            self.follow_evictions(rows);
            let held: usize = self.unnamed.values().map(|marks| marks.reported.len()).sum();
            let fresh = rows.iter().filter(|row| !self.rows.contains_key(&(row.statement, row.key))).count();
            self.rows.try_reserve(fresh + held).is_ok() && {
                let moved =
                    unnamed.iter().flat_map(|&(slot, named, _)| self.follow_naming(slot, named)).collect();
                self.shares.take_in(ledger, parts, moved, has_lost).is_ok()
            }
        });
        let had_lost_marks = std::mem::replace(&mut self.has_lost_marks, rows.is_none());
        if self.has_lost_marks || had_lost_marks {
            self.report_whole(&totals, |key| key.phase != Phase::Untracked, &mut add);
            self.shares.waive(ledger);
        }
        let Some(rows) = rows else {
            (self.rows, self.unnamed, self.shares) = Default::default();
            return false;
        };
        // `pass_on` says how much of the growth it has.
        let mut report =
            |key: Key, mark: &mut Amount, total: Amount, pass_on: &mut dyn FnMut(Amount) -> Amount| {
                if had_lost_marks {
                    return *mark = total;
                }
                let reported = self.reported.entry(key).or_default();
                let left = totals.get(&key).map_or(Amount::default(), |total| total.beyond(*reported));
                let growth = total.beyond(*mark).up_to(left);
                let growth = if growth.is_zero() { growth } else { pass_on(growth) };
                *mark += growth;
                *reported += growth;
            };
        for (slot, _, open) in unnamed {
            let Some(Unnamed { serial, statement, amounts }) = open else { continue };
            let fresh = || UnnamedMarks { serial, pending: unique_number(slot), reported: HashMap::new() };
            let marks = self.unnamed.entry(slot).or_insert_with(fresh);
            if marks.serial != serial {
                *marks = fresh();
            }
            for ((key, cause), total) in amounts {
                let item = Item::new(statement.in_row(key.phase), (statement.origin, cause));
                let pending = if key.phase.is_active() { marks.pending } else { 0 };
                report(key, marks.reported.entry((key, cause)).or_default(), total, &mut |growth| {
                    add(Item { pending, ..item }, key, growth);
                    growth
                });
            }
        }
        for StatementRow { statement, key, amount, running, created, .. } in rows {
            let mark = self.rows.entry((statement, key)).or_default();
            (mark.running, mark.created) = (running, created);
            report(key, &mut mark.reported, amount, &mut |growth| match statement {
                Some(statement) => {
                    self.shares.share_out(ledger, (statement, key), growth, |detail, amount| {
                        add(Item::new(statement, detail), key, amount)
                    })
                }
                None => {
                    add(Item::REMAINDER, key, growth);
                    growth
                }
            });
        }
        !had_lost_marks
    }

    /// The same for the processors' times alone.
    pub fn advance_cpu(&mut self, ledger: &Ledger, add: impl FnMut(Item, Key, Amount)) {
        let totals = ledger.totals().into_iter().collect();
        if self.epoch == ledger.epoch() {
            self.follow_forgotten_kinds(&totals);
            self.report_whole(&totals, Key::is_cpu, add);
        }
    }

    /// What the last look has not passed on of a key's total.
    pub fn unreported(&self, key: Key, total: Amount) -> Amount {
        total.beyond(self.reported.get(&key).copied().unwrap_or_default())
    }

    /// Whether the last look left growth for the next, since it could not tell whose that is.
    pub fn is_holding_back(&self) -> bool {
        self.shares.is_holding_back()
    }

    /// The query id that each [`Item::pending`] has got since the last call.
    pub fn take_names(&mut self) -> Vec<(u64, u64)> {
        std::mem::take(&mut self.names)
    }

    /// Those that were in use at the last look, whether or not they grew.
    pub fn items(&self) -> impl Iterator<Item = Item> {
        self.shares.details().map(|(statement, detail)| Item::new(statement, detail))
    }

    /// One for each key, in order. Most rows are as they were at the last look, and sorting those would be most of its cost.
    fn changed_rows(
        &mut self,
        ledger: &Ledger,
        epoch: Epoch,
        parts: &mut Vec<Part>,
    ) -> Result<Vec<StatementRow>, Cut> {
        let has_marks = self.epoch == epoch;
        let mut rows = ledger.list_rows(Some(parts), |row| {
            let mark =
                self.rows.get_mut(&(row.statement, row.key)).filter(|_| has_marks && row.statement.is_some());
            let same = mark.filter(|mark| {
                !mark.is_unchanged
                    && (mark.reported, mark.running, mark.created) == (row.amount, row.running, row.created)
            });
            same.map(|mark| mark.is_unchanged = true).is_none()
        })?;
        // A key that came twice needs both its rows.
        for index in 0..rows.len() {
            let row = rows[index];
            if let Some(mark) = self.rows.get_mut(&(row.statement, row.key))
                && std::mem::take(&mut mark.is_unchanged)
            {
                rows.try_reserve(1)?;
                rows.push(StatementRow {
                    amount: mark.reported,
                    running: mark.running,
                    created: mark.created,
                    ..row
                });
            }
        }
        Ok(sorted(rows))
    }

    /// Passes on those keys' growth under no statement.
    fn report_whole(
        &mut self,
        totals: &HashMap<Key, Amount>,
        is_wanted: fn(Key) -> bool,
        mut add: impl FnMut(Item, Key, Amount),
    ) {
        for (&key, total) in totals.iter().filter(|&(&key, _)| is_wanted(key)) {
            let reported = self.reported.entry(key).or_default();
            let growth = total.beyond(*reported);
            *reported += growth;
            if !growth.is_zero() {
                add(Item::REMAINDER, key, growth);
            }
        }
    }

    /// Moves the marks of a statement that has been named to its rows, and lists them.
    fn follow_naming(&mut self, slot: usize, named: Option<(u64, Statement)>) -> Vec<(Row, Detail, Amount)> {
        let is_known =
            |&(serial, _): &(u64, _)| self.unnamed.get(&slot).is_some_and(|marks| marks.serial == serial);
        let Some((_, statement)) = named.filter(is_known) else { return Vec::new() };
        let marks = self.unnamed.remove(&slot).expect("it is known");
        self.names.extend((statement.queryid != 0).then_some((marks.pending, statement.queryid)));
        let moved = marks.reported.into_iter().map(|((key, cause), amount)| {
            let row = statement.in_row(key.phase);
            self.rows.entry((Some(row), key)).or_default().reported += amount;
            ((row, key), (statement.origin, cause), amount)
        });
        moved.collect()
    }

    /// What a kind of process has lost, the forgotten ones have gained.
    fn follow_forgotten_kinds(&mut self, totals: &HashMap<Key, Amount>) {
        let mut moved: Vec<(Key, Amount)> = Vec::new();
        self.reported.retain(|key, reported| {
            let (total, heir) = (totals.get(key), Key { process_type: Label::FORGOTTEN, ..*key });
            let lost = reported.beyond(total.copied().unwrap_or_default());
            if heir != *key && !lost.is_zero() && totals.contains_key(&heir) {
                *reported = reported.beyond(lost);
                moved.push((heir, lost));
            }
            !reported.is_zero()
        });
        moved.into_iter().for_each(|(heir, lost)| *self.reported.entry(heir).or_default() += lost);
    }

    fn follow_evictions(&mut self, rows: &[StatementRow]) {
        self.rows.retain(|row_key, mark| {
            if std::mem::take(&mut mark.is_unchanged) {
                return true;
            }
            let row =
                rows.binary_search_by_key(&order(row_key.0, row_key.1), |row| order(row.statement, row.key));
            let row = row.ok().map(|position| &rows[position]);
            let is_same = row.is_some_and(|row| mark.created == 0 || mark.created == row.created);
            if let (false, Some(statement)) = (is_same, row_key.0) {
                self.shares.forget((statement, row_key.1));
                // A wait that outlives its row goes on in the next one.
                let goes_on = row.is_some_and(|row| row.amount.time >= mark.running.time);
                mark.reported = if goes_on { mark.running } else { Amount::default() };
            }
            row.is_some() || row_key.0.is_none() && self.reported.contains_key(&row_key.1)
        });
    }
}

/// Never 0, and not the same after a restart.
fn unique_number(slot: usize) -> u64 {
    let nanos = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    (mix(nanos) ^ mix(slot as u64).rotate_left(32)).max(1)
}

/// Evicted rows come last.
fn order(statement: Option<Statement>, key: Key) -> impl Ord {
    (statement.is_none(), statement, key)
}

/// One for each key.
fn sorted(mut rows: Vec<StatementRow>) -> Vec<StatementRow> {
    rows.sort_unstable_by_key(|row| (order(row.statement, row.key), row.created));
    rows.dedup_by(|later, kept| {
        let is_same = (later.statement, later.key) == (kept.statement, kept.key);
        if is_same {
            kept.amount += later.amount;
        }
        is_same
    });
    rows
}
