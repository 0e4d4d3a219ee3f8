//! Which time the periods cover, and the active time by wait type along it, in bounded memory.

use std::ops::{AddAssign, Range};

use waitaccum_history::cpu::{Cpu, POSTMASTER};

/// The wait types that the chart tells apart. Any other counts as the last.
pub const TYPES: [&str; 9] = ["None", "IO", "Lock", "LWLock", "IPC", "Client", "Timeout", "Buffer", "Other"];
const MOST_COLUMNS: usize = 2000;
const MOST_GAPS: usize = 5;

pub type ByType = [u64; TYPES.len()];

pub fn type_index(kind: &str) -> usize {
    // Its name before PostgreSQL 19.
    let kind = if kind == "BufferPin" { "Buffer" } else { kind };
    TYPES.iter().position(|&known| known == kind).unwrap_or(TYPES.len() - 1)
}

pub fn type_label(index: usize) -> &'static str {
    if index == 0 { "CPU" } else { TYPES[index] }
}

/// The processors' time, in microseconds.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub on_core: u64,
    pub on_run_queue: u64,
    /// The part of `on_core` that the postmaster had, which mostly goes into starting processes.
    pub postmaster: u64,
    /// What the cores could have done. It is 0 if the time was not recorded.
    pub capacity: u64,
}

impl Load {
    /// By what factor waiting for a core has stretched running time.
    pub fn stretch(self) -> f64 {
        1.0 + self.on_run_queue as f64 / self.on_core.max(1) as f64
    }
}

impl From<&Cpu<'_>> for Load {
    fn from(cpu: &Cpu) -> Self {
        Self {
            on_core: cpu.by_kind.values().map(|times| times.on_core).sum(),
            on_run_queue: cpu.by_kind.values().filter_map(|times| times.on_run_queue).sum(),
            postmaster: cpu.by_kind.get(POSTMASTER).map_or(0, |times| times.on_core),
            capacity: cpu.core_micros,
        }
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.on_core += other.on_core;
        self.on_run_queue += other.on_run_queue;
        self.postmaster += other.postmaster;
        self.capacity += other.capacity;
    }
}

#[derive(Clone)]
pub struct Column {
    pub time: Range<i64>,
    /// Less than `time` if there are gaps in it.
    pub covered: u64,
    pub micros: ByType,
    pub load: Load,
}

impl Column {
    /// `columns` must not be empty.
    pub fn joined(columns: &[Self]) -> Self {
        let mut all = Vec::new();
        columns.iter().for_each(|column| place(&mut all, i64::MAX, column.clone()));
        all.remove(0)
    }

    pub fn sessions(&self) -> f64 {
        self.average(self.micros.iter().sum())
    }

    pub fn average(&self, micros: u64) -> f64 {
        micros as f64 / self.covered.max(1) as f64
    }
}

#[derive(Default)]
pub struct Timeline {
    pub columns: Vec<Column>,
    /// A period joins the last column while that stays within this.
    width: i64,
    pub extent: Option<Range<i64>>,
    pub covered: u64,
    /// The parts of that in which no wait was timed, and in which the kernel did not tell of the run queue.
    pub untimed: u64,
    pub without_run_queue: u64,
    pub periods: u64,
    /// The longest, in order of time.
    pub gaps: Vec<Range<i64>>,
    pub gap_count: u64,
    /// Whether the wall clock was set back.
    pub overlaps: bool,
}

impl Timeline {
    pub fn add(&mut self, time: Range<i64>, micros: ByType, load: Load) {
        let covered = time.end.abs_diff(time.start);
        let extent = self.extent.get_or_insert(time.start..time.start);
        self.overlaps |= time.start < extent.end;
        if time.start > extent.end {
            self.gap_count += 1;
            self.gaps.push(extent.end..time.start);
            let shortest = (0..self.gaps.len()).min_by_key(|&gap| self.gaps[gap].end - self.gaps[gap].start);
            if let Some(shortest) = shortest.filter(|_| self.gaps.len() > MOST_GAPS) {
                self.gaps.remove(shortest);
            }
        }
        *extent = extent.start.min(time.start)..extent.end.max(time.end);
        self.covered += covered;
        self.periods += 1;

        place(&mut self.columns, self.width, Column { time, covered, micros, load });
        self.width = thin(&mut self.columns, self.width, MOST_COLUMNS);
    }

    pub fn at_most(&self, count: usize) -> Vec<Column> {
        let mut columns = self.columns.clone();
        thin(&mut columns, self.width, count);
        columns
    }
}

/// Joins columns until there are no more than `count`, and gives the width that this took.
fn thin(columns: &mut Vec<Column>, mut width: i64, count: usize) -> i64 {
    while columns.len() > count {
        width = width.saturating_add(width / 2).max(1000);
        std::mem::take(columns).into_iter().for_each(|column| place(columns, width, column));
    }
    width
}

fn place(columns: &mut Vec<Column>, width: i64, column: Column) {
    let together = |last: &Column| last.time.start.min(column.time.start)..last.time.end.max(column.time.end);
    match columns.last_mut().filter(|last| together(last).end - together(last).start <= width) {
        Some(last) => {
            last.time = together(last);
            last.covered += column.covered;
            last.load += column.load;
            last.micros.iter_mut().zip(column.micros).for_each(|(sum, micros)| *sum += micros);
        }
        None => columns.push(column),
    }
}
