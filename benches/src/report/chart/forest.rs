//! A forest plot: a row for each ratio, with its interval, on one logarithmic axis.

use super::canvas::{Anchor, Canvas, FAINT, Font, INK, line};
use super::marks::Style;
use super::scale::Scale;
use super::{MARGIN, text};
use crate::report::metric::Unit;

/// For a ratio in digits.
const NUMBER_WIDTH: f64 = 54.0;
const INDENT: f64 = 10.0;
const ROW_GAP: f64 = 3.0;
/// The most of the width that the labels get.
const LABEL_SHARE: f64 = 0.48;

#[derive(Debug)]
pub(in crate::report) struct Forest {
    pub title: String,
    pub groves: Vec<Grove>,
    pub notes: Vec<String>,
}

/// Rows under one heading.
#[derive(Debug)]
pub(in crate::report) struct Grove {
    pub title: String,
    pub trees: Vec<Tree>,
}

/// One row. Its numbers are above zero.
#[derive(Debug)]
pub(in crate::report) struct Tree {
    pub label: String,
    pub ratio: f64,
    pub interval: Option<(f64, f64)>,
}

/// The axis, between its edges in pixels.
struct Axis {
    scale: Scale,
    left: f64,
    right: f64,
}

impl Axis {
    fn x(&self, ratio: f64) -> f64 {
        self.left + self.scale.place(ratio) * (self.right - self.left)
    }

    fn draw_grid(&self, canvas: &mut Canvas, top: f64, bottom: f64) {
        let down = |ratio| line(&[(self.x(ratio), top), (self.x(ratio), bottom)]);
        let grid = self.scale.ticks.iter().map(|(ratio, _)| down(*ratio));
        canvas.stroke(grid.collect(), FAINT, 1.0, &[]);
        canvas.stroke(down(1.0), INK, 1.0, &[("stroke-dasharray", "4 2")]);
    }

    /// Leaves out the labels that would run into their neighbours.
    fn draw_labels(&self, canvas: &mut Canvas, y: f64) {
        let mut ticks: Vec<_> = self.scale.ticks.iter().collect();
        ticks.sort_by(|a, b| a.0.ln().abs().total_cmp(&b.0.ln().abs()));
        let mut taken: Vec<(f64, f64)> = Vec::new();
        for (ratio, label) in ticks {
            let (x, half) = (self.x(*ratio), text::width(label, Font::TICK.size) / 2.0);
            if taken.iter().all(|it| (it.0 - x).abs() > it.1 + half) {
                canvas.text(label, Font::TICK, (x, y), Anchor::Middle, 0);
                taken.push((x, half));
            }
        }
    }
}

impl Forest {
    /// An `svg` element, which also makes a file.
    pub fn draw(&self, width: f64) -> String {
        let mut canvas = Canvas::new(width);
        let whole = (MARGIN, width - 2.0 * MARGIN);
        let trees = || self.groves.iter().flat_map(|grove| &grove.trees);
        let widest = trees().map(|tree| text::width(&tree.label, Font::TICK.size));
        let label_room = widest.fold(0.0, f64::max).min(width * LABEL_SHARE);
        let ends = trees()
            .flat_map(|tree| <[_; 2]>::from(tree.interval.unwrap_or((tree.ratio, tree.ratio))));
        let (least, most) = ends.fold((1f64, 1f64), |(a, b), end| (a.min(end), b.max(end)));
        let axis = Axis {
            scale: Scale::new(least, most, true, Unit::Ratio),
            left: MARGIN + INDENT + label_room + 8.0,
            right: width - MARGIN - NUMBER_WIDTH,
        };

        let mut y = canvas.paragraph(&self.title, Font::TITLE, whole, MARGIN, 3) + 16.0;
        axis.draw_labels(&mut canvas, y);
        for grove in &self.groves {
            y = canvas.paragraph(&grove.title, Font::HEADING, whole, y + 4.0, 3) + 1.0;
            for tree in &grove.trees {
                let space = (MARGIN + INDENT, label_room);
                let bottom = canvas.paragraph(&tree.label, Font::TICK, space, y, 3) + ROW_GAP;
                axis.draw_grid(&mut canvas, y, bottom);
                tree.draw(&mut canvas, &axis, y.midpoint(bottom));
                y = bottom;
            }
        }
        axis.draw_labels(&mut canvas, y + 14.0);
        let middle = (axis.left.midpoint(axis.right), y + 30.0);
        canvas.text("ratio (log scale)", Font::LABEL, middle, Anchor::Middle, 0);
        y += 36.0;
        for note in &self.notes {
            y = canvas.paragraph(note, Font::NOTE, whole, y + 3.0, 6);
        }
        canvas.finish(&self.title, y + MARGIN)
    }
}

impl Tree {
    /// A loss has another colour and marker than a gain.
    fn draw(&self, canvas: &mut Canvas, axis: &Axis, y: f64) {
        let style = Style::new(usize::from(self.ratio < 1.0));
        if let Some((low, high)) = self.interval {
            let bar = line(&[(axis.x(low), y), (axis.x(high), y)]);
            canvas.stroke(bar, style.colour, 1.6, &[]);
        }
        style.draw_sample(canvas, (axis.x(self.ratio), y), false);
        let (number, at) = (
            Unit::Ratio.write(self.ratio),
            (canvas.width - MARGIN, y + 4.0),
        );
        canvas.text(&number, Font::TICK, at, Anchor::End, 0);
    }
}
