//! Sizes and durations as people write them.

use std::time::Duration;

const SIZE_UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const SECOND_NS: u64 = 1_000_000_000;
const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);

/// Reads a size above zero such as `4096`, `64MiB`, `1.5G` or `4 gb`.
///
/// Every unit is a power of 1,024 however it is spelled, so that `4kb` is a valid page size.
pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    let nonsense = || "expected a size such as 4096, 64MiB, 1.5G or '4 gb'".to_owned();
    let (number, unit) = Decimal::split(text).ok_or_else(nonsense)?;
    let power = match unit.as_str() {
        "" | "b" | "byte" | "bytes" => 0,
        "k" | "kb" | "ki" | "kib" => 1,
        "m" | "mb" | "mi" | "mib" => 2,
        "g" | "gb" | "gi" | "gib" => 3,
        "t" | "tb" | "ti" | "tib" => 4,
        "p" | "pb" | "pi" | "pib" => 5,
        _ => return Err(nonsense()),
    };
    if power == 0 && !number.fraction.is_empty() {
        return Err("a size without a unit is in bytes and must be whole; try 1.5GiB".to_owned());
    }
    match number.times(1 << (10 * power)) {
        Some(0) => Err("the size must be above zero".to_owned()),
        Some(bytes) if bytes < 1 << 63 => Ok(bytes),
        _ => Err("the size is too large: it must be below 8192PiB".to_owned()),
    }
}

/// Reads a duration such as `500ms`, `5s`, `2m` or `1.5h`. A bare number is in seconds.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let nonsense = || "expected a duration such as 500ms, 5s, 2m or 1h".to_owned();
    let (number, unit) = Decimal::split(text).ok_or_else(nonsense)?;
    let unit_ns = match unit.as_str() {
        "ms" => SECOND_NS / 1000,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => SECOND_NS,
        "m" | "min" | "mins" | "minute" | "minutes" => 60 * SECOND_NS,
        "h" | "hour" | "hours" => 3600 * SECOND_NS,
        _ => return Err(nonsense()),
    };
    number
        .times(unit_ns)
        .map(Duration::from_nanos)
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| "the duration is too long: the limit is 30 days".to_owned())
}

/// Writes a number of bytes with the largest unit that fits and at most one decimal.
pub(crate) fn format_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() as usize / 10).min(SIZE_UNITS.len() - 1);
    let number = format!("{:.1}", bytes as f64 / (1u64 << (10 * power)) as f64);
    format!("{} {}", number.trim_end_matches(".0"), SIZE_UNITS[power])
}

/// A time, as exactly as a person would say it.
pub(crate) fn format_seconds(seconds: f64) -> String {
    let (whole, minutes) = (seconds.round() as u64, (seconds / 60.0).round() as u64);
    match whole {
        ..10 => format!(
            "{} s",
            format!("{:.1}", seconds.abs()).trim_end_matches(".0")
        ),
        10..120 => format!("{whole} s"),
        _ if minutes < 120 => format!("{minutes} min"),
        _ => format!("{} h {} min", minutes / 60, minutes % 60),
    }
}

/// The digits on both sides of a decimal point, kept as text because floats round large sizes.
struct Decimal<'a> {
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Decimal<'a> {
    /// Cuts `text` into a number and a lower-case unit.
    fn split(text: &'a str) -> Option<(Self, String)> {
        let text = text.trim();
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = &text[..text.len() - unit.len()];
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.len() + fraction.len() == 0 || fraction.contains('.') {
            return None;
        }
        let fraction = fraction[..fraction.len().min(18)].trim_end_matches('0');
        Some((Self { whole, fraction }, unit.trim().to_ascii_lowercase()))
    }

    /// The product rounded down, unless it overflows.
    fn times(&self, unit: u64) -> Option<u64> {
        let digits: u128 = format!("0{}{}", self.whole, self.fraction).parse().ok()?;
        let scale = 10u128.pow(self.fraction.len() as u32);
        (digits.checked_mul(unit.into())? / scale).try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size_is_binary() {
        for (text, bytes) in [
            ("4096", 4096),
            ("4kb", 4096),
            ("64MiB", 64 << 20),
            ("1.5G", 3 << 29),
            (" 4 gb ", 4 << 30),
            (".5 TiB", 1 << 39),
            ("9007199254740993", (1 << 53) + 1),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn bad_sizes_are_refused_with_their_cause() {
        for (text, cause) in [
            ("0", "above zero"),
            ("0.0001K", "above zero"),
            ("8192P", "too large"),
            ("999999999999999999999999999999999999999999G", "too large"),
            ("1.5", "whole"),
        ] {
            assert!(parse_size(text).unwrap_err().contains(cause), "{text}");
        }
        for text in ["", ".", "G", "-1G", "1,5G", "1.2.3G", "1e9", "NaN", "４G"] {
            assert!(parse_size(text).unwrap_err().contains("such as"), "{text}");
        }
    }

    #[test]
    fn durations_take_units_and_fractions() {
        for (text, ms) in [("0", 0), ("250ms", 250), ("1.5 s", 1500), ("2m", 120_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)));
        }
        for text in ["", "-1s", "5x", "1m30s", "inf", "721h", "99999999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_written_with_the_largest_unit_that_fits() {
        let written = [0, 1000, 10 << 10, 3 << 29, u64::MAX].map(format_size);
        assert_eq!(written, ["0 B", "1000 B", "10 KiB", "1.5 GiB", "16384 PiB"]);
    }
}
