//! Metrics that have been observed, and are not in the period's rows yet.

use foldhash::{HashMap, HashSet};
use waitaccum_history::{Metric, Name, NamedOrigin, Row};
use waitaccum_ledger::{Amount, NamedKey, Statement};

/// Of the applications that connect in one period, this many are told apart.
const MOST_NAMES: usize = 200;

#[derive(Default)]
pub struct Readings {
    /// By metric, subject and database.
    amounts: HashMap<(Metric, Option<Name>, u32), Amount>,
    cpu: Vec<(NamedKey, Amount)>,
    names: HashSet<Name>,
}

impl Readings {
    /// Adds to a sum. The calls keep its row even if `value` is 0.
    pub fn add(&mut self, metric: Metric, subject: &[u8], value: u64) {
        let name = name(subject);
        let has_room = subject.is_empty() || self.names.contains(&name) || self.names.len() < MOST_NAMES;
        self.names.extend(has_room.then(|| name.clone()));
        *self.amounts.entry((metric, has_room.then_some(name), 0)).or_default() +=
            Amount { calls: 1, time: value };
    }

    /// For a metric of which the greatest is kept.
    pub fn raise(&mut self, metric: Metric, subject: &[u8], value: u64) {
        self.raise_in(0, metric, subject, Amount::greatest(value));
    }

    /// One look has few such subjects, so they need no limit.
    pub fn raise_in(&mut self, dbid: u32, metric: Metric, subject: &[u8], amount: Amount) {
        *self.amounts.entry((metric, Some(name(subject)), dbid)).or_default() += amount;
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

/// The server allows only ASCII in the names of applications and of slots.
fn name(bytes: &[u8]) -> Name {
    let bytes = bytes.iter().map(|&byte| if byte.is_ascii() { byte } else { b'?' });
    Name { encoding: 0, bytes: bytes.take(Name::<63>::EMPTY.bytes.capacity()).collect() }
}
