//! Messages for the terminal.

use std::fmt::Display;
use std::io::{self, Write};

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

/// Writes `label: message` to stderr. If that is closed, there is nobody left to tell.
pub(crate) fn tell(label: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{label}: {}", inert(&message.to_string()));
}
