//! The bulk strategies' rings. A ring owns no frame: it remembers pages, and evicts them a little
//! later unless someone else has used them. So a loader that stops holds nothing back.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::lane::Lane;
use crate::relation::Pinned;
use crate::shared::Shared;

/// A bulk reader may come back to this many of its latest pages.
const MAX_TRAIL_PAGES: usize = 32;
/// A loader runs this many large writes ahead of the device.
const WRITE_RING_CHUNKS: u64 = 16;
/// Logged pages wait for their group too, which gets a third of the ring, and each costs a flush.
const LOGGED_RING_CHUNKS: u64 = 28;
/// A loader waits this long for a cleaner's write, and then leaves the pages to the pool.
const CLEANER_PATIENCE: Duration = Duration::from_millis(100);

/// The pages that a worker has lately read for a bulk strategy.
#[derive(Default)]
pub(crate) struct Trail(VecDeque<(Pinned, u64)>);

impl Trail {
    pub fn push(&mut self, shared: &Shared, lane: &Lane, relation: Pinned, page: u64) {
        self.0.push_back((relation, page));
        let kept = (shared.pool.frame_count() / 64).clamp(1, MAX_TRAIL_PAGES);
        if self.0.len() >= 2 * kept {
            let old = &self.0.make_contiguous()[..kept];
            for run in old.chunk_by(|a, b| a.0.serial == b.0.serial) {
                lane.recycle(&run[0].0, run.iter().map(|&(_, page)| page), 0);
            }
            self.0.drain(..kept);
        }
    }
}

/// How many pages a loader writes at a time. A power of two, so that none straddles an extent.
pub(crate) fn chunk_pages(lane: &Lane) -> u64 {
    1 << lane.batch_pages().ilog2()
}

/// Called for the first page of each chunk that is loaded. Concurrent loaders interleave their
/// pages, so the ring is a stretch of the relation: the chunk before the last, which all of them
/// have left, goes to a cleaner, and the oldest gives up its frames.
pub(crate) fn write_behind(
    shared: &Shared,
    lane: &mut Lane,
    partition: usize,
    relation: &Pinned,
    page: u64,
) {
    let chunk = chunk_pages(lane);
    let back = |chunks: u64| {
        page.checked_sub(chunks * chunk)
            .map(|start| start..start + chunk)
    };
    let mut inboxes = shared.inboxes_of(partition);
    if let (Some(filled), count @ 1..) = (back(2), inboxes.len())
        && let Some(inbox) = inboxes.nth((page / chunk) as usize % count)
    {
        inbox.write_behind(relation.slot, filled);
    }
    let ring = if relation.is_logged() {
        LOGGED_RING_CHUNKS
    } else {
        WRITE_RING_CHUNKS
    };
    let Some(oldest) = back(ring) else {
        return;
    };
    let left = lane.write_range(relation, oldest.clone());
    // The pages of a failed write stay dirty, and whoever needs them written will be told.
    let _ = lane.drain_writes();
    let deadline = Instant::now() + CLEANER_PATIENCE;
    for entry in left.into_iter().filter_map(|page| relation.entry(page)) {
        entry
            .latch
            .wait_until(Some(deadline), |word| !word.is_writing());
    }
    lane.recycle(relation, oldest, 0);
}
