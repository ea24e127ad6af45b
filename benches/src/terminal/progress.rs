//! Progress bars on stderr, drawn only when that is a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar of `length` steps, which clears itself when dropped.
pub(crate) fn bar(label: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:<12} [{bar:40}] {percent:>3}%  {msg}")
        .expect("the template is valid")
        .progress_chars("=> ");
    let bar = ProgressBar::new(length)
        .with_style(style)
        .with_prefix(label)
        .with_finish(ProgressFinish::AndClear);
    bar.tick();
    bar
}

/// A line above the bars that follow.
pub(crate) fn announce(line: impl Display) {
    let mut stderr = io::stderr();
    if stderr.is_terminal() {
        let _ = writeln!(stderr, "{line}");
    }
}
