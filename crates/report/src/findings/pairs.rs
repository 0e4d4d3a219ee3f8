//! A figure in an episode, and the same figure in its calm.

use crate::digest::episodes::Episode;

pub fn ratio([during, calm]: [f64; 2]) -> f64 {
    if during == 0.0 { 0.0 } else { during / calm }
}

pub fn difference([during, calm]: [f64; 2]) -> f64 {
    during - calm
}

/// Such as `6.80 ms (before: 98 us)`.
pub fn beside(episode: &Episode, [during, calm]: [String; 2]) -> String {
    match (episode.calm.is_empty(), episode.is_after_calm()) {
        (true, _) => during,
        (_, true) => format!("{during} (before: {calm})"),
        (_, false) => format!("{during} (afterwards: {calm})"),
    }
}

/// Such as `2,000 rows (before: 10)`.
pub fn with_unit(episode: &Episode, [during, calm]: [String; 2], unit: &str) -> String {
    beside(episode, [format!("{during} {unit}"), calm])
}
