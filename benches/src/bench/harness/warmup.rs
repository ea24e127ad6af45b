//! What precedes the measured window, and when it has lasted long enough.

use std::str::FromStr;
use std::time::Duration;

use super::level::{SLICES, is_level};
use crate::terminal::units::parse_duration;

/// An automatic warm-up lasts at most this many windows.
const MOST_WINDOWS: u32 = 3;
/// Stands in for the window of a run that is not timed.
const NOMINAL_WINDOW: Duration = Duration::from_secs(5);
/// Half of a window is judged, so it may show half of a window's trend.
const JUDGED_STEPS: usize = SLICES / 2;
const TOLERANCE: f64 = 0.05;
const SHORTEST_STEP: Duration = Duration::from_millis(1);

/// A pool is full at this share of its frames, since the engine keeps some free.
const FULL_PERCENT: u64 = 95;
/// A pool that is not full is warm when it reads one page for this many accesses.
const ACCESSES_PER_READ: u64 = 100;
/// Fewer accesses than this do not tell.
const TELLING_ACCESSES: u64 = 2000;

/// How long passes run before any is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Warmup {
    /// For this long.
    Fixed(Duration),
    /// Until throughput is level: from half as long as the window to three times as long.
    Auto,
}

impl Warmup {
    /// No warm-up.
    pub const NONE: Self = Self::Fixed(Duration::ZERO);

    /// The longest that it lasts before this window.
    pub fn longest(self, window: Option<Duration>) -> Duration {
        match self {
            Self::Fixed(length) => length,
            Self::Auto => window.unwrap_or(NOMINAL_WINDOW) * MOST_WINDOWS,
        }
    }
}

impl FromStr for Warmup {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        let length = parse_duration(text).map_err(|error| format!("{error}, or auto"));
        length.map(Self::Fixed)
    }
}

/// How the pool gets its pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Start {
    /// As the workload prepares it, off the clock.
    #[default]
    Prepared,
    /// It is emptied, and the workload's preparation is timed.
    Prewarmed,
    /// It is emptied, and operations run until their misses have warmed it.
    Cold,
}

/// Watches a warm-up's throughput.
#[derive(Debug)]
pub(super) struct Plateau {
    pub step: Duration,
    /// The time and the operations at the end of the latest step.
    latest: (Duration, u64),
    rates: Vec<f64>,
}

impl Plateau {
    pub fn new(window: Option<Duration>) -> Self {
        Self {
            step: (window.unwrap_or(NOMINAL_WINDOW) / SLICES as u32).max(SHORTEST_STEP),
            latest: (Duration::ZERO, 0),
            rates: Vec::new(),
        }
    }

    /// Takes the operations so far.
    pub fn is_reached(&mut self, elapsed: Duration, operations: u64) -> bool {
        let length = elapsed.saturating_sub(self.latest.0);
        if length < self.step {
            return false;
        }
        let rate = (operations - self.latest.1) as f64 / length.as_secs_f64();
        self.rates.push(rate);
        self.latest = (elapsed, operations);
        let start = self.rates.len().checked_sub(JUDGED_STEPS);
        // A stall is level too, but no state to start from.
        rate > 0.0 && start.is_some_and(|start| is_level(&self.rates[start..], TOLERANCE, 0.0))
    }
}

/// Watches an empty pool fill. One of its two conditions comes true for any workload.
#[derive(Debug)]
pub(super) struct Filling {
    frames: u64,
    /// The accesses and the pages read when it was last judged.
    latest: (u64, u64),
}

impl Filling {
    /// How often to look, which is the resolution of the time to warm.
    pub const PERIOD: Duration = Duration::from_millis(5);

    pub fn new(frames: u64) -> Self {
        Self {
            frames,
            latest: (0, 0),
        }
    }

    /// Takes the totals since the pool was empty.
    pub fn is_warm(&mut self, accesses: u64, pages_read: u64) -> bool {
        if pages_read * 100 >= self.frames * FULL_PERCENT {
            return true;
        }
        let (new_accesses, new_pages) = (accesses - self.latest.0, pages_read - self.latest.1);
        if new_accesses < TELLING_ACCESSES {
            return false;
        }
        self.latest = (accesses, pages_read);
        new_pages * ACCESSES_PER_READ <= new_accesses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When a warm-up for a window of 2.4 s ends, in tenths of a second, given each tenth's count.
    fn end_of(operations: impl Fn(u64) -> u64) -> Option<u64> {
        let (mut plateau, mut total) = (Plateau::new(Some(Duration::from_millis(2400))), 0);
        (1..=72).find(|&tenth| {
            total += operations(tenth);
            plateau.is_reached(Duration::from_millis(tenth * 100), total)
        })
    }

    #[test]
    fn a_warm_up_ends_once_the_climb_is_over() {
        assert_eq!(end_of(|tenth| 1000 + tenth % 3 * 20), Some(12));
        let end = end_of(|tenth| 1000 * tenth.min(30)).unwrap();
        assert!((31..=42).contains(&end), "{end}");
    }

    #[test]
    fn a_warm_up_that_keeps_climbing_or_stalls_runs_to_its_cap() {
        assert_eq!(end_of(|tenth| 1000 * tenth), None);
        assert_eq!(end_of(|_| 0), None);
        let window = Some(Duration::from_secs(2));
        assert_eq!(Warmup::Auto.longest(window), Duration::from_secs(6));
    }

    #[test]
    fn a_pool_is_warm_when_it_is_full_or_its_misses_have_died_down() {
        let mut outgrown = Filling::new(10_000);
        assert!(!outgrown.is_warm(9000, 9000));
        assert!(outgrown.is_warm(9500, 9500));

        let mut ample = Filling::new(10_000);
        assert!(!ample.is_warm(5000, 3000));
        assert!(!ample.is_warm(5010, 3000), "ten hits prove nothing");
        assert!(!ample.is_warm(10_000, 3100));
        assert!(ample.is_warm(15_000, 3140));
    }
}
