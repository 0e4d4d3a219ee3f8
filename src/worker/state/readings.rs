//! Metrics that have been observed, and are not in the period's rows yet.

use foldhash::{HashMap, HashSet};
use waitaccum_history::{Metric, Name, NamedOrigin, Row};
use waitaccum_ledger::{Amount, NamedKey, Statement};

/// Of the applications that connect in one period, this many are told apart. So are as many holders of the horizon and
/// standbys.
const MOST_NAMES: usize = 200;

#[derive(Default)]
pub struct Readings {
    /// By metric, subject and database.
    amounts: HashMap<(Metric, Option<Name>, u32), Amount>,
    cpu: Vec<(NamedKey, Amount)>,
    /// The subjects that the period has, of sums and of greatest values.
    names: HashSet<Name>,
    peak_names: HashSet<Name>,
    /// Each metric's greatest value that has its subject.
    peaks: HashMap<Metric, u64>,
}

impl Readings {
    /// Adds to a sum. The calls keep its row even if `value` is 0.
    pub fn add(&mut self, metric: Metric, subject: &[u8], value: u64) {
        let has_room = self.names.len() < MOST_NAMES;
        let name = admit(&mut self.names, subject, has_room);
        *self.amounts.entry((metric, name, 0)).or_default() += Amount { calls: 1, time: value };
    }

    /// For a metric of which the greatest is kept.
    pub fn raise(&mut self, metric: Metric, subject: &[u8], value: u64) {
        self.raise_in(0, metric, subject, Amount::greatest(value));
    }

    /// Beyond the limit, a value still keeps its subject if it exceeds all named ones by an eighth. So a flood of names
    /// hides no real holder, and that can happen only a few hundred times.
    pub fn raise_in(&mut self, dbid: u32, metric: Metric, subject: &[u8], amount: Amount) {
        let peak = self.peaks.entry(metric).or_default();
        let has_room = self.peak_names.len() < MOST_NAMES || amount.time.saturating_sub(*peak) > *peak / 8;
        let name = admit(&mut self.peak_names, subject, has_room);
        if name.is_some() {
            *peak = amount.time.max(*peak);
        }
        *self.amounts.entry((metric, name, dbid)).or_default() += amount;
    }

    pub fn add_cpu(&mut self, key: NamedKey, micros: u64) {
        self.cpu.push((key, Amount { calls: 1, time: micros }));
    }

    pub fn take(&mut self, mut visit: impl FnMut(&Row)) {
        for ((metric, subject, dbid), amount) in self.amounts.drain() {
            let origin = subject.map(|application| NamedOrigin { application, tag: Name::EMPTY });
            let statement = Statement { dbid, ..Statement::NONE };
            visit(&Row { origin: origin.as_ref(), ..Row::plain(statement, &metric.key(), amount) });
        }
        self.cpu.drain(..).for_each(|(key, amount)| visit(&Row::plain(Statement::NONE, &key, amount)));
    }
}

/// `None` if the subject is not among `names` and finds no room there. The empty subject takes none.
fn admit(names: &mut HashSet<Name>, subject: &[u8], has_room: bool) -> Option<Name> {
    let name = name(subject);
    if has_room && !subject.is_empty() {
        names.insert(name.clone());
    }
    (subject.is_empty() || names.contains(&name)).then_some(name)
}

/// The server allows only ASCII in the names of applications and of slots.
fn name(bytes: &[u8]) -> Name {
    let bytes = bytes.iter().map(|&byte| if byte.is_ascii() { byte } else { b'?' });
    Name { encoding: 0, bytes: bytes.take(Name::<63>::EMPTY.bytes.capacity()).collect() }
}
