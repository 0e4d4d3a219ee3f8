use std::ops::Range;

use crate::digest::timeline::{ByType, Load, Timeline, type_index};
use crate::page::chart::chart;

const SECOND: i64 = 1_000_000;

/// In each period, that many sessions wait for locks and one runs.
fn timeline(periods: impl IntoIterator<Item = (Range<i64>, u64)>) -> Timeline {
    let mut timeline = Timeline::default();
    for (seconds, blocked) in periods {
        let (mut micros, length) = (ByType::default(), ((seconds.end - seconds.start) * SECOND) as u64);
        (micros[type_index("None")], micros[type_index("Lock")]) = (length, blocked * length);
        timeline.add(
            seconds.start * SECOND..seconds.end * SECOND,
            micros,
            Load { capacity: 2 * length, ..Load::default() },
        );
    }
    timeline
}

#[test]
fn a_long_history_fits_in_few_columns_and_loses_no_time() {
    let timeline = timeline((0..50_000).map(|period| (period * 10..period * 10 + 10, period as u64 % 5)));
    assert!((1200..=2000).contains(&timeline.columns.len()), "{}", timeline.columns.len());
    assert!(timeline.columns.windows(2).all(|pair| pair[0].time.end == pair[1].time.start));
    let total = |kind| timeline.columns.iter().map(|column| column.micros[type_index(kind)]).sum::<u64>();
    let length = 500_000 * SECOND as u64;
    assert_eq!([timeline.covered, total("None"), total("Lock")], [length, length, 2 * length]);
    assert_eq!((timeline.periods, timeline.gap_count, timeline.overlaps), (50_000, 0, false));
}

#[test]
fn gaps_do_not_dilute_the_sessions_of_a_column() {
    let timeline = timeline((0..5000).map(|period| (period * 10..period * 10 + 1, 3)));
    assert!(timeline.columns.len() < 5000 && timeline.columns.iter().all(|column| column.sessions() == 4.0));
}

#[test]
fn the_five_longest_gaps_are_kept_in_order_and_all_are_counted() {
    let timeline = timeline([0, 8, 10, 20, 23, 30, 35, 44].map(|start| (start..start + 1, 0)));
    let gaps: Vec<_> = timeline.gaps.iter().map(|gap| gap.start / SECOND..gap.end / SECOND).collect();
    assert_eq!((gaps, timeline.gap_count), (vec![1..8, 11..20, 24..30, 31..35, 36..44], 7));
}

#[test]
fn a_clock_that_was_set_back_is_an_overlap_and_no_gap() {
    let timeline = timeline([(100..110, 0), (50..60, 0), (60..70, 0)]);
    assert_eq!((timeline.overlaps, timeline.gap_count), (true, 0));
    assert_eq!((timeline.extent, timeline.covered), (Some(50 * SECOND..110 * SECOND), 30 * SECOND as u64));
}

#[test]
fn the_chart_stacks_sessions_to_scale() {
    let timeline = timeline([(0..10, 0), (10..40, 3)]);
    let figure = chart(&timeline.columns, &(0..40 * SECOND), &[], &|time| time.to_string()).into_string();
    let figure = roxmltree::Document::parse(&figure).unwrap();
    let areas: Vec<_> = figure.descendants().filter_map(|node| node.attribute("d")).collect();
    // Of 100 units across and down, a second has 2.5 and a session 25.
    assert_eq!(
        areas,
        [
            "M0.00 100.00V75.00H25.00V100.00ZM25.00 100.00V75.00H100.00V100.00Z",
            "M25.00 75.00V0.00H100.00V75.00Z"
        ]
    );
    let cores = figure.descendants().find(|node| node.attribute("class") == Some("cores")).unwrap();
    assert_eq!(cores.attribute("style"), Some("top:50.00%"));
}
