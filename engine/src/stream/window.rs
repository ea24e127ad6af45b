//! How far to read ahead.

use crate::shared::Shared;

const MAX_BYTES: usize = 8 << 20;
/// `Normal` reads ahead from this many consecutive pages on.
pub(super) const RUN_PAGES: u32 = 3;

/// A distance that doubles while pages miss and shrinks while they hit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    distance: usize,
}

impl Window {
    pub const CLOSED: Self = Self { distance: 2 };

    /// How many pages to add when `ahead` are already on their way. None until an eighth of the
    /// window is free: in the largest window that is one read of the largest size.
    pub fn room(self, ahead: usize) -> usize {
        let step = (self.distance / 8).max(1);
        self.distance.saturating_sub(ahead) / step * step
    }

    pub fn adapt(&mut self, shared: &Shared, passed: usize, missed: usize) {
        self.distance = if missed > 0 {
            (self.distance * 2).min(Self::limit(shared))
        } else {
            self.distance
                .saturating_sub(passed)
                .max(Self::CLOSED.distance)
        };
    }

    /// All workers' windows together fit in probation, or pages would leave before their turn.
    fn limit(shared: &Shared) -> usize {
        let share = shared.pool.frame_count() / 12 / shared.seating.workers().max(1);
        1 << share
            .clamp(2, MAX_BYTES / shared.pool.frames.page_size())
            .ilog2()
    }
}
