//! Finds the stretches of a timeline in which far more sessions were busy than usual.

use std::ops::Range;

use super::timeline::{Column, TYPES};

/// Less than this many sessions more than usual is no trouble.
pub const LEAST_GROWTH: f64 = 0.5;
/// One that lasts this long, in microseconds, may be a busy day with trouble of its own.
const LONG: i64 = 15 * 60_000_000;
const DEEPEST: usize = 4;
/// So many calm columns may lie within one stretch.
const BRIDGED: usize = 2;

/// The least time that must be lost, in microseconds, to be worth a word in a window of which history covers so many.
pub fn least_loss(covered: u64) -> f64 {
    (covered as f64 / 50.0).clamp(1e6, 60e6)
}

pub struct Stretch {
    pub time: Range<i64>,
    /// In microseconds.
    pub lost: f64,
    /// The index of the one that it stands out from, which comes earlier.
    pub within: Option<usize>,
}

pub fn stretches(columns: &[Column]) -> Vec<Stretch> {
    let (least, mut found) = (least_loss(columns.iter().map(|column| column.covered).sum()), Vec::new());
    for (outer, lost) in above_usual(columns, least) {
        let within = Some(found.len());
        found.push(Stretch { time: time_of(outer), lost, within: None });
        let mut plateaus = vec![(outer, 0)];
        while let Some((plateau, depth)) = plateaus.pop() {
            let Range { start, end } = time_of(plateau);
            for (inner, lost) in
                above_usual(if end - start >= LONG && depth < DEEPEST { plateau } else { &[] }, least)
            {
                match inner.len() * 4 <= plateau.len() {
                    true => found.push(Stretch { time: time_of(inner), lost, within }),
                    false => plateaus.push((inner, depth + 1)),
                }
            }
        }
    }
    found
}

fn time_of(columns: &[Column]) -> Range<i64> {
    columns[0].time.start..columns[columns.len() - 1].time.end
}

/// Each with the time that it lost, which is no less than `least`.
fn above_usual(columns: &[Column], least: f64) -> Vec<(&[Column], f64)> {
    let usual: [f64; TYPES.len()] =
        std::array::from_fn(|index| usual(columns, |column| column.average(column.micros[index])));
    let all_usual: f64 = usual.iter().sum();
    let excess = |column: &Column| -> f64 {
        let growths =
            usual.iter().zip(column.micros).map(|(usual, micros)| (usual, column.average(micros) - usual));
        let (mut all, mut large) = (0.0, 0.0);
        for (usual, growth) in growths {
            all += growth;
            large += if growth >= LEAST_GROWTH.max(usual / 2.0).max(all_usual / 10.0) { growth } else { 0.0 };
        }
        if all >= LEAST_GROWTH.max(all_usual / 2.0) { all.max(large) } else { large }
    };

    let mut found: Vec<(Range<usize>, f64)> = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        let lost = excess(column) * column.covered as f64;
        match found.last_mut() {
            _ if lost == 0.0 => {}
            Some((run, sum))
                if index - run.end <= BRIDGED && column.time.start >= columns[run.end - 1].time.end =>
            {
                (run.end, *sum) = (index + 1, *sum + lost)
            }
            _ => found.push((index..index + 1, lost)),
        }
    }
    found.into_iter().filter(|&(_, lost)| lost >= least).map(|(run, lost)| (&columns[run], lost)).collect()
}

/// What a quarter of the time stays below. A median would take trouble that lasts for the calm.
fn usual(columns: &[Column], value: impl Fn(&Column) -> f64) -> f64 {
    let mut values: Vec<(f64, u64)> = columns.iter().map(|column| (value(column), column.covered)).collect();
    values.sort_by(|one, other| one.0.total_cmp(&other.0));
    let mut rest = values.iter().map(|&(_, covered)| covered).sum::<u64>() / 4;
    let is_reached = |(_, covered): &(f64, u64)| rest.checked_sub(*covered).map(|less| rest = less).is_none();
    values.into_iter().find(is_reached).map_or(0.0, |(value, _)| value)
}
