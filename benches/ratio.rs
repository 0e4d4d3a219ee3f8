//! Paired measurements, and the table that reports them.

/// One measurement from each round.
pub struct Series(pub Vec<f64>);

/// Runs every contender once a round, in changing orders, so that drift and leftovers hit all alike.
pub fn interleave<const N: usize>(rounds: usize, mut measure: impl FnMut(usize) -> f64) -> [Series; N] {
    let mut series = std::array::from_fn(|_| Series(Vec::new()));
    for round in 0..rounds {
        for contender in
            (0..N).map(|turn| (round + if (round / N).is_multiple_of(2) { turn } else { N - turn }) % N)
        {
            series[contender].0.push(measure(contender));
        }
    }
    series
}

impl Series {
    pub fn minus(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours - theirs).collect())
    }

    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect())
    }

    pub fn median(&self) -> f64 {
        let sorted = self.sorted();
        sorted[sorted.len() / 2].midpoint(sorted[(sorted.len() - 1) / 2])
    }

    /// The sign test's 95% interval for the median, which assumes nothing of the noise's shape.
    pub fn interval(&self) -> (f64, f64) {
        let sorted = self.sorted();
        let count = sorted.len() as f64;
        let outside = ((count - 1.96 * count.sqrt()) / 2.0 - 0.5).max(0.0) as usize;
        (sorted[outside], sorted[sorted.len() - 1 - outside])
    }

    /// Of the median, from that interval.
    pub fn standard_error(&self) -> f64 {
        let (low, high) = self.interval();
        (high - low) / (2.0 * 1.96)
    }

    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    None,
    AtMost(f64),
    AtLeast(f64),
}

pub fn report(measure: &str, ratios: &Series, target: Target, medians: &str) {
    let (median, (low, high)) = (ratios.median(), ratios.interval());
    let verdict = |is_met: bool| if is_met { "yes" } else { "no" };
    let (target, met) = match target {
        Target::None => (String::new(), ""),
        Target::AtMost(limit) => (format!("≤ {limit}"), verdict(median <= limit)),
        Target::AtLeast(limit) => (format!("≥ {limit}"), verdict(median >= limit)),
    };
    let interval = if ratios.0.len() > 1 { format!("{low:.3} to {high:.3}") } else { String::new() };
    println!("| {measure} | {median:.3} | {interval} | {target} | {met} | {medians} |");
}
