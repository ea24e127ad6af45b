//! How a checkpoint gives way to commits.
//!
//! The log's writes queue behind a checkpoint's, and its flush waits for them too. So while others
//! commit, a checkpoint writes a few pages at a time and rests in between. It stops doing so when it
//! falls behind the log's growth or the clock, or when anyone needs the space.

use std::time::{Duration, Instant};

use crate::lane::{Lane, Pace};
use crate::shared::Shared;

/// Pages between two rests.
const GENTLE_PAGES: usize = 16;
/// A rest lasts this many times as long as the work before it.
const REST_FACTOR: u32 = 3;
/// Bounds the delay for someone who starts to wait during a rest.
const MAX_REST: Duration = Duration::from_millis(10);
/// Nobody is committing if no epoch has had records for this long.
const QUIET: Duration = Duration::from_millis(20);
/// Time is an allowance as log space is, so a trickle of commits does not drag a checkpoint out.
const ALLOWANCE: Duration = Duration::from_secs(60);

/// Whether a checkpoint that has passed `done` of its pages may dawdle, when `used` of its
/// allowance is gone. It aims to end by the time half is gone.
fn is_ahead(done: f64, used: f64) -> bool {
    used < (1.0 + 7.0 * done) / 16.0
}

pub(super) struct GivingWay<'a> {
    shared: &'a Shared,
    began: Instant,
    /// The log space that was left then, which is its allowance.
    room_at_start: u64,
    /// The newest epoch when we last looked, and when it was last seen to change.
    newest: (u64, Option<Instant>),
    is_gentle: bool,
    /// When the last rest ended, and the pages sent since.
    spell: (Instant, usize),
}

impl<'a> GivingWay<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self {
            shared,
            began: Instant::now(),
            room_at_start: shared.log.room_blocks(),
            newest: (shared.log.newest(), None),
            is_gentle: false,
            spell: (Instant::now(), 0),
        }
    }

    fn others_commit(&mut self) -> bool {
        let newest = self.shared.log.newest();
        if newest != self.newest.0 {
            self.newest = (newest, Some(Instant::now()));
        }
        self.newest.1.is_some_and(|seen| seen.elapsed() < QUIET)
    }

    fn has_time(&self, done: f64) -> bool {
        let shared = self.shared;
        let left = shared.log.room_blocks() as f64 / self.room_at_start.max(1) as f64;
        let used = (1.0 - left).max(self.began.elapsed().div_duration_f64(ALLOWANCE));
        is_ahead(done, used) && !shared.checkpoints.is_urgent() && !shared.is_closing()
    }
}

impl Pace for GivingWay<'_> {
    fn before_batch(&mut self, lane: &mut Lane, done: f64) -> usize {
        if self.is_gentle && self.spell.1 >= GENTLE_PAGES {
            // Whoever waits for one of these pages must not wait for the rest too.
            lane.reap_writes();
            std::thread::sleep((self.spell.0.elapsed() * REST_FACTOR).min(MAX_REST));
        }
        if !self.is_gentle || self.spell.1 >= GENTLE_PAGES {
            self.is_gentle = self.others_commit() && self.has_time(done);
            self.spell = (Instant::now(), 0);
        }
        if self.is_gentle {
            GENTLE_PAGES - self.spell.1
        } else {
            usize::MAX
        }
    }

    fn note_sent(&mut self, pages: usize) {
        self.spell.1 += pages;
    }
}

#[cfg(test)]
mod tests {
    use super::is_ahead;

    #[test]
    fn a_checkpoint_hurries_before_half_of_its_allowance_is_gone() {
        assert!(is_ahead(0.0, 0.0) && is_ahead(0.5, 0.25) && is_ahead(1.0, 0.49));
        assert!(!is_ahead(0.0, 0.07) && !is_ahead(0.5, 0.3) && !is_ahead(1.0, 0.5));
    }
}
