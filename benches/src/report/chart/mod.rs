//! Draws a chart as SVG. It knows nothing of sweeps.
//!
//! From the top: the title, the plot, the labels of x, the legend and the notes. Only the plot has
//! a fixed height, so text that wraps makes the figure taller and never covers data.

mod along;
mod canvas;
mod forest;
mod marks;
mod scale;
#[cfg(test)]
mod tests;
mod text;

pub(super) use self::along::Along;
use self::canvas::{Anchor, Canvas, FAINT, Font, INK};
pub(super) use self::forest::{Forest, Grove, Tree};
pub(super) use self::marks::STYLES;
use self::marks::{Frame, Style};
use self::scale::Scale;
use super::metric::Unit;

const MARGIN: f64 = 12.0;
/// The room for a sample of a series' line in the legend.
const SAMPLE: f64 = 27.0;

#[derive(Clone, Debug)]
pub(super) struct Chart {
    pub title: String,
    pub subtitle: String,
    pub x_title: String,
    pub along: Along,
    pub y_title: String,
    pub unit: Unit,
    /// Otherwise it is so only if the marks span too much for an axis from zero.
    pub prefers_logarithm: bool,
    /// A dashed line across the plot.
    pub level: Option<f64>,
    pub series: Vec<Series>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Series {
    /// Without one it is not in the legend.
    pub label: String,
    /// Chooses the colour and the marker.
    pub style: usize,
    /// From left to right. A line joins them, unless x is a set of names, and breaks at a `None`.
    pub marks: Vec<Option<Mark>>,
    /// Faint lines behind the marks.
    pub traces: Vec<Vec<(f64, f64)>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Mark {
    pub x: f64,
    pub y: f64,
    pub interval: Option<(f64, f64)>,
    /// Each run's value, and whether it is drawn hollow.
    pub runs: Vec<(f64, bool)>,
}

impl Chart {
    /// An `svg` element, which also makes a file.
    pub fn draw(&self, width: f64) -> String {
        let mut canvas = Canvas::new(width);
        let whole = (MARGIN, width - 2.0 * MARGIN);
        let mut y = canvas.paragraph(&self.title, Font::TITLE, whole, MARGIN, 3);
        y = canvas.paragraph(&self.subtitle, Font::NOTE, whole, y + 2.0, 4);

        let scale = Scale::of(self);
        let widths = (scale.ticks.iter()).map(|(_, label)| text::width(label, Font::TICK.size));
        let left = MARGIN + 26.0 + widths.fold(0.0, f64::max);
        let frame = Frame {
            left,
            right: width - MARGIN - 4.0,
            top: y + 16.0,
            bottom: y + 16.0 + (width * 0.45).max(230.0),
        };
        self.draw_y_axis(&mut canvas, &frame, &scale);
        y = self.along.draw(&mut canvas, &frame, &self.x_title);
        marks::draw(&mut canvas, &frame, &scale, self);

        y = self.draw_legend(&mut canvas, whole, y + 8.0);
        for note in &self.notes {
            y = canvas.paragraph(note, Font::NOTE, whole, y + 3.0, 6);
        }
        canvas.finish(&format!("{}. {}", self.title, self.subtitle), y + MARGIN)
    }

    fn draw_y_axis(&self, canvas: &mut Canvas, frame: &Frame, scale: &Scale) {
        let across = |value| {
            let y = frame.y(scale.place(value));
            canvas::line(&[(frame.left, y), (frame.right, y)])
        };
        let grid = scale.ticks.iter().map(|(value, _)| across(*value));
        canvas.stroke(grid.collect(), FAINT, 1.0, &[]);
        for (value, label) in &scale.ticks {
            let at = (frame.left - 6.0, frame.y(scale.place(*value)) + 4.0);
            canvas.text(label, Font::TICK, at, Anchor::End, 0);
        }
        if let Some(level) = self.level {
            canvas.stroke(across(level), INK, 1.0, &[("stroke-dasharray", "5 4")]);
        }
        let corner = (frame.left, frame.bottom);
        let axes = [(frame.left, frame.top), corner, (frame.right, frame.bottom)];
        canvas.stroke(canvas::line(&axes), INK, 1.0, &[]);

        let kind = if scale.is_log { " (log scale)" } else { "" };
        let title = text::titled(
            &self.y_title,
            kind,
            Font::LABEL.size,
            frame.bottom - frame.top + 30.0,
        );
        let at = (MARGIN + 10.0, frame.top.midpoint(frame.bottom));
        canvas.text(&title, Font::LABEL, at, Anchor::Middle, -90);
    }

    /// Entries flow like words, and one that is wider than the figure wraps. Returns where it ends.
    fn draw_legend(&self, canvas: &mut Canvas, (left, room): (f64, f64), top: f64) -> f64 {
        let (mut used, mut y, mut bottom) = (0.0, top, top);
        for series in self.series.iter().filter(|it| !it.label.is_empty()) {
            let width = (SAMPLE + text::width(&series.label, Font::LABEL.size)).min(room);
            if used + width > room {
                (used, y) = (0.0, bottom);
            }
            let (x, has_line) = (left + used, self.along.is_ordered());
            Style::new(series.style).draw_sample(canvas, (x + 11.0, y + 9.0), has_line);
            let space = (x + SAMPLE, width - SAMPLE);
            bottom = canvas.paragraph(&series.label, Font::LABEL, space, y, 3) + 3.0;
            used += width + 10.0;
        }
        bottom
    }
}
