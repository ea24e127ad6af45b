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

/// A line of a CSV file's cell, with an apostrophe in front if a spreadsheet would run it.
pub(crate) fn no_formula(line: String) -> String {
    const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    match line.trim_start().starts_with(FORMULA) {
        true => format!("'{line}"),
        false => line,
    }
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

/// The nearest of the valid names, and the others if they are few.
pub(crate) fn suggest<S: AsRef<str>>(word: &str, valid: &[S]) -> String {
    const MOST_LISTED: usize = 16;
    let names: Vec<&str> = valid.iter().map(AsRef::as_ref).collect();
    // No valid name is so long that the rest of a word could matter.
    let word: String = word.to_lowercase().chars().take(200).collect();
    let Some(nearest) = nearpage_profiles::nearest(&word, names.iter().copied()) else {
        return "remove it".to_owned();
    };
    // One slip of the hand can be as near to a second name.
    let is_one_off =
        |name: &&&str| **name != nearest && strsim::damerau_levenshtein(&word, name) == 1;
    let second = names
        .iter()
        .find(is_one_off)
        .map(|name| format!(" or {name:?}"));
    let all = (2..=MOST_LISTED)
        .contains(&names.len())
        .then(|| format!(", of {}", names.join(", ")));
    let (second, all) = (second.unwrap_or_default(), all.unwrap_or_default());
    one_line(&format!("the nearest is {nearest:?}{second}{all}"))
}
