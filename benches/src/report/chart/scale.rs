//! The y axis: from zero, or logarithmic and called so.

use super::Chart;
use crate::report::metric::Unit;

/// Marks that span more than this factor would be squashed against zero.
const WIDEST_LINEAR: f64 = 50.0;
const MOST_STEPS: f64 = 6.0;

#[derive(Debug)]
pub(super) struct Scale {
    pub is_log: bool,
    /// The first and the last are the ends of the axis.
    pub ticks: Vec<(f64, String)>,
}

impl Scale {
    pub fn of(chart: &Chart) -> Self {
        let marks = || (chart.series.iter()).flat_map(|series| series.marks.iter().flatten());
        let mut all: Vec<_> = chart.level.into_iter().collect();
        all.extend(marks().map(|mark| mark.y));
        let (least_mark, most_mark) = span(&all);
        for mark in marks() {
            all.extend(mark.runs.iter().map(|run| run.0));
            all.extend(mark.interval.iter().flat_map(|&(low, high)| [low, high]));
        }
        let traces = chart.series.iter().flat_map(|series| &series.traces);
        all.extend(traces.flatten().map(|point| point.1));
        let (least, most) = span(&all);
        let wants_log = chart.prefers_logarithm || most_mark > least_mark * WIDEST_LINEAR;
        Self::new(least, most, wants_log && least > 0.0, chart.unit)
    }

    pub fn new(least: f64, most: f64, is_log: bool, unit: Unit) -> Self {
        let values = match is_log {
            true => log_ticks(least, most, unit),
            false => linear_ticks(least.min(0.0), most.max(0.0), unit),
        };
        let labelled = |value| (value, unit.write_round(value));
        let ticks = values.into_iter().map(labelled).collect();
        Self { is_log, ticks }
    }

    /// From 0 at the bottom to 1 at the top.
    pub fn place(&self, value: f64) -> f64 {
        let ends = [self.ticks[0].0, self.ticks[self.ticks.len() - 1].0];
        share(value, ends, self.is_log)
    }
}

/// How far `value` is from the first end to the second.
pub(super) fn share(value: f64, [low, high]: [f64; 2], is_log: bool) -> f64 {
    match is_log {
        _ if low == high => 0.5,
        true => (value.ln() - low.ln()) / (high.ln() - low.ln()),
        false => (value - low) / (high - low),
    }
}

fn span(values: &[f64]) -> (f64, f64) {
    let extreme = |pick| values.iter().copied().reduce(pick).unwrap_or(0.0);
    (extreme(f64::min as fn(_, _) -> _), extreme(f64::max))
}

/// The least of 1, 2, 5, 10, 20... that is at least `least`.
pub(super) fn round_step(least: f64) -> f64 {
    let decade = 10f64.powf(least.log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * decade);
    steps.find(|&step| step >= least).unwrap_or(10.0 * decade)
}

fn linear_ticks(least: f64, most: f64, unit: Unit) -> Vec<f64> {
    let most = if most - least < 1e-300 { 1.0 } else { most };
    let rough = most / MOST_STEPS - least / MOST_STEPS;
    let step = match unit.is_binary() {
        true => rough.log2().ceil().exp2(),
        false => round_step(rough),
    };
    let steps = (least / step).floor() as i32..=(most / step).ceil() as i32;
    steps.map(|count| f64::from(count) * step).collect()
}

fn log_ticks(least: f64, most: f64, unit: Unit) -> Vec<f64> {
    let base: f64 = if unit.is_binary() { 2.0 } else { 10.0 };
    let first = least.log(base).floor() as i32;
    let last = (most.log(base).ceil() as i32).max(first + 1);
    if unit.is_binary() || most / least > 300.0 {
        let stride = (f64::from(last - first) / (MOST_STEPS + 2.0)).ceil() as usize;
        let powers = (first..last + stride as i32).step_by(stride);
        return powers.map(|power| base.powi(power)).collect();
    }
    let decade = |power| [1.0, 2.0, 5.0].map(|factor| factor * base.powi(power));
    let ticks: Vec<_> = (first - 1..=last).flat_map(decade).collect();
    let start = ticks.iter().rposition(|&tick| tick <= least).unwrap_or(0);
    let end = ticks.partition_point(|&tick| tick < most).max(start + 1);
    ticks.into_iter().take(end + 1).skip(start).collect()
}
