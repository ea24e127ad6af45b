//! A fault in a profile, and the name that was probably meant.

/// Why a text is not a profile.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}\n  fix: {fix}")]
#[non_exhaustive]
pub struct Error {
    /// Where the fault is, counted from 1.
    pub line: usize,
    /// What is wrong.
    pub cause: String,
    /// What to write instead.
    pub fix: String,
}

impl Error {
    pub(crate) fn at(
        text: &str,
        offset: usize,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            line: line_at(text, offset),
            cause: cause.into(),
            fix: fix.into(),
        }
    }
}

pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    1 + text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count()
}

/// The one of `names` that `word` most resembles, whatever its case.
///
/// It is for the `nearpage` command alone, and not a stable interface.
#[doc(hidden)]
pub fn nearest<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = excerpt(word).to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        // The first weighs slips of the finger, the second a word that was cut short.
        strsim::normalized_damerau_levenshtein(&word, &name) + strsim::jaro_winkler(&word, &name)
    };
    names
        .into_iter()
        .min_by(|a, b| likeness(b).total_cmp(&likeness(a)))
}

/// The fix for a `word` that is not among `names`.
pub(crate) fn suggest(word: &str, names: &[&str]) -> String {
    let nearest = nearest(word, names.iter().copied()).unwrap_or_default();
    format!(
        "did you mean {nearest:?}? The choices are {}",
        names.join(", ")
    )
}

/// As much of a user's word as a message can use.
pub(crate) fn excerpt(word: &str) -> String {
    word.chars().take(64).collect()
}
