//! The data inside the plot: lines, intervals, markers and a dot for each run.

use super::canvas::{Canvas, line, tenths};
use super::scale::Scale;
use super::{Chart, Mark};

/// How many series can be told apart.
pub(in crate::report) const STYLES: usize = 8;

/// The palette of Okabe and Ito, with grey for its yellow, which is too pale on white.
const COLOURS: [&str; STYLES] = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000", "#888",
];
/// Paths relative to their centre.
const MARKERS: [&str; STYLES] = [
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0z",
    "m-3.6-3.6h7.2v7.2h-7.2z",
    "m0-5.2l4.8 8.4h-9.6z",
    "m0-5.2l5.2 5.2-5.2 5.2-5.2-5.2z",
    "m0 5.2l4.8-8.4h-9.6z",
    "m-1.7-5h3.4v3.3h3.3v3.4h-3.3v3.3h-3.4v-3.3h-3.3v-3.4h3.3z",
    "m5.2 0l-8.4 4.8v-9.6z",
    "m-4.2-4.2h8.4l-2.8 4.2 2.8 4.2h-8.4l2.8-4.2z",
];
const RING: &str = "m-2.2 0a2.2 2.2 0 1 0 4.4 0a2.2 2.2 0 1 0-4.4 0";
/// A line with more marks than this gets a marker only on some of them.
const MOST_MARKERS: usize = 12;

/// The plot's edges in pixels.
#[derive(Debug)]
pub(super) struct Frame {
    pub left: f64,
    pub right: f64,
    pub top: f64,
    pub bottom: f64,
}

impl Frame {
    pub fn x(&self, share: f64) -> f64 {
        self.left + share * (self.right - self.left)
    }

    pub fn y(&self, share: f64) -> f64 {
        self.bottom - share * (self.bottom - self.top)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Style {
    pub colour: &'static str,
    marker: &'static str,
}

impl Style {
    pub fn new(index: usize) -> Self {
        let (colour, marker) = (COLOURS[index % STYLES], MARKERS[index % STYLES]);
        Self { colour, marker }
    }

    /// For the legend.
    pub fn draw_sample(self, canvas: &mut Canvas, (x, y): (f64, f64), has_line: bool) {
        if has_line {
            canvas.stroke(line(&[(x - 11.0, y), (x + 11.0, y)]), self.colour, 1.6, &[]);
        }
        self.draw_markers(canvas, [(x, y)].into_iter());
    }

    fn draw_markers(self, canvas: &mut Canvas, points: impl Iterator<Item = (f64, f64)>) {
        let data = points.map(|point| shape(point, self.marker)).collect();
        canvas.stroke(data, "#fff", 0.7, &[("fill", self.colour)]);
    }
}

fn shape((x, y): (f64, f64), outline: &str) -> String {
    format!("M{} {}{outline}", tenths(x), tenths(y))
}

pub(super) fn draw(canvas: &mut Canvas, frame: &Frame, scale: &Scale, chart: &Chart) {
    let point = |x, y| (frame.x(chart.along.place(x)), frame.y(scale.place(y)));
    for series in &chart.series {
        let trace = |trace: &Vec<(f64, f64)>| {
            line(&trace.iter().map(|&(x, y)| point(x, y)).collect::<Vec<_>>())
        };
        let (data, style) = (series.traces.iter().map(trace), Style::new(series.style));
        canvas.stroke(data.collect(), style.colour, 0.8, &[("opacity", ".35")]);
    }

    // Series stand a little apart, or their intervals and runs would hide each other.
    let mut marks = (chart.series.iter()).flat_map(|series| series.marks.iter().flatten());
    let has_spread = marks.any(|mark| mark.interval.is_some() || !mark.runs.is_empty());
    let count = chart.series.len() as f64;
    let slot = chart.along.slot() * (frame.right - frame.left);
    let step = match chart.along.is_ordered() {
        true if has_spread => (slot / count).min(28.0),
        true => 0.0,
        false => (slot / count).min(40.0),
    };
    for (index, series) in chart.series.iter().enumerate() {
        let shift = (index as f64 - (count - 1.0) / 2.0) * step;
        let at = |mark: &Mark, y| {
            let (x, y) = point(mark.x, y);
            (x + shift, y)
        };
        let style = Style::new(series.style);
        if chart.along.is_ordered() {
            let joined = series.marks.split(Option::is_none).map(|stretch| {
                let points = stretch.iter().flatten().map(|mark| at(mark, mark.y));
                line(&points.collect::<Vec<_>>())
            });
            canvas.stroke(joined.collect(), style.colour, 1.6, &[]);
        }
        let marks: Vec<_> = series.marks.iter().flatten().collect();
        draw_spread(canvas, style, &marks, (step * 0.5).min(16.0), at);
        let stride = match has_spread || !chart.along.is_ordered() {
            true => 1,
            false => marks.len().div_ceil(MOST_MARKERS).max(1),
        };
        let marked = marks.iter().skip(index % stride).step_by(stride);
        style.draw_markers(canvas, marked.map(|mark| at(mark, mark.y)));
    }
}

/// The intervals, and the runs from left to right by their rounds, so that a drift shows.
fn draw_spread(
    canvas: &mut Canvas,
    style: Style,
    marks: &[&Mark],
    half_width: f64,
    at: impl Fn(&Mark, f64) -> (f64, f64),
) {
    let (mut bars, mut dots, mut rings) = (String::new(), String::new(), String::new());
    for mark in marks {
        if let Some((low, high)) = mark.interval {
            let ends = [at(mark, low), at(mark, high)];
            bars += &line(&ends);
            bars.extend(ends.map(|end| shape(end, "m-3 0h6")));
        }
        for (index, &(value, is_hollow)) in mark.runs.iter().enumerate() {
            let (x, y) = at(mark, value);
            let offset = (2 * index + 1) as f64 / mark.runs.len() as f64 - 1.0;
            let point = (x + offset * half_width, y);
            match is_hollow {
                true => rings += &shape(point, RING),
                false => dots += &shape(point, "h.1"),
            }
        }
    }
    canvas.stroke(bars, style.colour, 1.1, &[]);
    let round = [("stroke-linecap", "round"), ("opacity", ".6")];
    canvas.stroke(dots, style.colour, 3.6, &round);
    canvas.stroke(rings, style.colour, 0.9, &[]);
}
