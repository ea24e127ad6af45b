//! Messages for the terminal.

use std::fmt::Display;
use std::io::{self, Write};

use indicatif::HumanCount;

/// Escapes control characters other than the line feed, so that a path or a line of a trace
/// cannot drive the terminal.
pub(crate) fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// As [`inert`], and escapes the line feed too.
pub(crate) fn one_line(text: &str) -> String {
    inert(text).replace('\n', "\\n")
}

/// A count and its noun, such as `1,024 pages`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", HumanCount(count))
}

/// Writes `label: message` to stderr. If that is closed, there is nobody left to tell.
pub(crate) fn tell(label: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{label}: {}", inert(&message.to_string()));
}
