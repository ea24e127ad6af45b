//! The table `[baseline]`.

use super::table::Entry;
use super::{Axis, File};
use crate::failure::Result;
use crate::results::Mode;

impl File {
    pub(super) fn read_baseline(&mut self, baseline: &Entry<'_>, names: &[String]) -> Result<()> {
        for entry in baseline.table("[baseline] on a line above, say, workers = 1")? {
            let origin = entry.origin();
            let Some(index) = names.iter().position(|name| name == entry.key) else {
                return Err(origin.unknown("an axis of [vary]", entry.key, names));
            };
            let (axis, items) = (&self.axes[index], entry.items());
            // A list is one value if it is the paths of a stripe.
            let named = match self.find_variant(axis, &entry) {
                Ok(variant) => vec![variant],
                Err(unknown) if items.len() < 2 => return Err(unknown),
                Err(_) => (items.iter().map(|item| self.find_variant(axis, item)))
                    .collect::<Result<_>>()?,
            };
            if named.len() > 1 && self.mode == Mode::Axes {
                return Err(origin.error(
                    "with mode = \"axes\" the baseline is the one cell in the centre\n  \
                     fix: name one value, or remove the mode",
                ));
            }
            (self.axes[index].baseline, self.axes[index].named) = (named[0], named);
        }
        Ok(())
    }

    fn find_variant(&self, axis: &Axis, entry: &Entry<'_>) -> Result<usize> {
        let labels: Vec<_> = axis.variants.iter().map(|it| &it.label).collect();
        let written = entry.texts()?.join(" + ");
        // A path is labelled with less than was written.
        let by_value = || {
            let wanted = self.read_setting(entry).ok()?.values;
            let mut settings = axis.variants.iter().map(|it| it.settings.get(entry.key));
            settings.position(|setting| setting.is_some_and(|it| it.values == wanted))
        };
        let found = (labels.iter().position(|label| **label == written)).or_else(by_value);
        let kind = format!("a value of the axis {:?}", entry.key);
        found.ok_or_else(|| entry.origin().unknown(&kind, &written, &labels))
    }
}
