//! Cleaners keep freelists stocked and write behind bulk loaders. They sleep when nobody asks.

mod levels;

use std::time::Duration;

use nearpage_iodriver::{Polling, Wait};

use self::levels::Levels;
use crate::lane::Lane;
use crate::pool::BATCH;
use crate::shared::Shared;

/// The pause after a failed write.
const BACKOFF: Duration = Duration::from_millis(10);

/// Waking a sleeper is a system call, which polled I/O is meant to do without. So there a cleaner
/// that had work within the last second or so only naps, and looks for more by itself.
const NAP: Duration = Duration::from_micros(100);
const MAX_NAPS: u32 = 8000;

pub(crate) fn run(shared: &Shared, index: usize, mut lane: Lane) {
    let (inbox, partitions) = (
        &shared.inboxes[index],
        shared.plan.cleaners[index].partitions.clone(),
    );
    let mut levels = Levels::new(&shared.pool, partitions.clone());
    let is_polled = shared.volume.storage.granted().polling != Polling::Off;
    let mut naps_left = 0;
    while !shared.is_closing() {
        levels.follow_demand(&shared.pool);
        let mut has_worked = false;
        for partition in partitions.clone() {
            has_worked |= refill(shared, &mut lane, partition);
        }
        if let Some((slot, pages)) = inbox.next_request() {
            // If the slot has changed hands, this merely writes some other pages early.
            lane.pin_slot(slot)
                .map(|relation| lane.write_range(&relation, pages));
            has_worked = true;
        }
        if has_worked && is_polled {
            naps_left = MAX_NAPS;
        }

        if lane.has_failed_write() {
            // The pages are dirty again. A worker that needs their frames, or a flush, will be told.
            let _ = lane
                .drain_writes()
                .inspect_err(|error| tracing::warn!(%error, "a cleaner's write failed"));
            std::thread::sleep(BACKOFF);
            inbox.bell.sleep(None);
        } else if lane.is_writing() {
            lane.poll(if has_worked { Wait::No } else { Wait::ForOne });
        } else if !has_worked {
            lane.tidy();
            if naps_left > 0 {
                naps_left -= 1;
                std::thread::sleep(NAP);
            } else {
                inbox.bell.sleep(None);
            }
        }
    }
}

/// Takes one step towards a partition's level. False if there is none worth taking.
fn refill(shared: &Shared, lane: &mut Lane, index: usize) -> bool {
    let (pool, partition) = (&shared.pool, &shared.pool.partitions[index]);
    let level = partition.level();
    let missing = level.saturating_sub(partition.free_frames() + lane.promised_to(index));
    // Chasing single frames would keep the cleaner awake, and its lines bouncing.
    if missing <= level / 8 {
        return false;
    }
    let wanted = missing.min(4 * BATCH);
    pool.borrow_surplus(index, wanted) > 0
        || (pool.domains_from(pool.domain_to_evict(partition.domain)))
            .any(|domain| lane.evict(domain, index, wanted) > 0)
}
