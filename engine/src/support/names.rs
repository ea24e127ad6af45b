//! Settings that are written as words.

use std::fmt::Display;

use crate::{Error, Result};

/// The one of `options` that `text` names, whatever its case, dashes and underscores.
pub(crate) fn choose<T: Copy + Display>(
    setting: &'static str,
    text: &str,
    options: &[T],
) -> Result<T> {
    let plain = |name: &str| name.trim().to_ascii_lowercase().replace(['-', '_'], "");
    options
        .iter()
        .copied()
        .find(|option| plain(&option.to_string()) == plain(text))
        .ok_or_else(|| {
            let names: Vec<String> = options.iter().map(T::to_string).collect();
            Error::setting(
                setting,
                format!("{text:?} is not one of {}", names.join(", ")),
            )
        })
}
