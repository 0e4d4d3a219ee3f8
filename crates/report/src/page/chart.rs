//! Active sessions over time, stacked by wait type. The script draws in the same frame.
//!
//! The drawing stretches to any width, so its labels are outside it.

use std::ops::Range;

use maud::{Markup, html};
use waitaccum_history::Mark;

use crate::digest::timeline::{Column, TYPES, type_label};
use crate::units::printable;

const MOST_MARKS: usize = 100;

pub fn chart(
    columns: &[Column],
    extent: &Range<i64>,
    marks: &[Mark],
    format_time: &dyn Fn(i64) -> String,
) -> Markup {
    let cores = columns.iter().map(|column| column.average(column.load.capacity)).fold(0.0, f64::max);
    let highest = columns.iter().map(Column::sessions).fold(0.01, f64::max);
    // A line far above would flatten the rest.
    let highest = if cores <= 4.0 * highest { highest.max(cores * 1.05) } else { highest };
    let step = round_up(highest / 4.0);
    let steps = (highest / step).ceil();
    let x = |time: i64| 100.0 * (time - extent.start) as f64 / (extent.end - extent.start).max(1) as f64;
    let y = |sessions: f64| 100.0 - 100.0 * sessions / (step * steps);
    let decimals = (-step.log10().floor()).max(0.0) as usize;
    let area = |index: usize| -> String {
        let bars = columns.iter().filter(|column| column.micros[index] > 0).map(|column| {
            let [low, high] =
                [index, index + 1].map(|types| y(column.average(column.micros[..types].iter().sum())));
            format!("M{0:.2} {low:.2}V{high:.2}H{1:.2}V{low:.2}Z", x(column.time.start), x(column.time.end))
        });
        bars.collect()
    };
    let used = (0..TYPES.len()).filter(|&index| columns.iter().any(|column| column.micros[index] > 0));
    let marks = marks.iter().filter(|mark| extent.contains(&mark.at));
    let is_minor = |mark: &&Mark| mark.kind.is_routine();
    let marks = marks.clone().filter(|mark| !is_minor(mark)).chain(marks.filter(is_minor)).take(MOST_MARKS);

    html! {
        figure #chart {
            figcaption { "Active sessions" }
            div #plot {
                div #levels {
                    @for level in (0..=steps as u32).map(|line| f64::from(line) * step) {
                        div style=(format!("top:{:.2}%", y(level))) { span { (format!("{level:.decimals$}")) } }
                    }
                    @if cores > 0.0 && y(cores) >= 0.0 {
                        div.cores style=(format!("top:{:.2}%", y(cores))) { span { "cores: " ((cores * 10.0).round() / 10.0) } }
                    }
                }
                svg #areas viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="Active sessions over time" {
                    @for index in used.clone() {
                        path class={ "type" (index) } d=(area(index)) { title { (type_label(index)) } }
                    }
                }
                @for mark in marks {
                    @let detail = printable(mark.detail.as_deref().unwrap_or_default());
                    div.mark.minor[is_minor(&mark)] style=(format!("left:{:.2}%", x(mark.at)))
                        title={ (format_time(mark.at)) " " (mark.kind.name()) " " (detail) } {
                        @if !is_minor(&mark) { span { (mark.kind.name()) } }
                    }
                }
            }
            div #times {
                @for time in [extent.start, extent.start.midpoint(extent.end), extent.end] { span { (format_time(time)) } }
            }
            ul #legend { @for index in used { li { span class={ "swatch type" (index) } {} (type_label(index)) } } }
        }
    }
}

/// The next of 1, 2, 5, 10 and so on.
fn round_up(value: f64) -> f64 {
    let decade = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0]
        .map(|factor| factor * decade)
        .into_iter()
        .find(|&round| round >= value)
        .unwrap_or(10.0 * decade)
}
