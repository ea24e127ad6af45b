//! The replacement policy: S3-FIFO (Yang and others, SOSP 2023), with its ghost queue replaced
//! by a note in each evicted entry of when it left.
//!
//! A page starts on probation. It moves to the main queue if it is used twice more there, or is
//! missed again soon after it was evicted. In the main queue each use buys another lap.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU64};

use crossbeam_utils::CachePadded;

use super::{Entry, FrameId};

/// Probation is served first while it holds more than this share of a node's frames.
const PROBATION_SHARE: usize = 10;
const USES_FOR_MAIN: u8 = 2;
/// An era ends each time this share of the pool has been evicted from probation.
const ERAS_PER_POOL: u64 = 64;
/// An evicted page is remembered until 90% of a pool has followed it.
const ERAS_REMEMBERED: u16 = 58;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Queue {
    Probation,
    Main,
}

impl Queue {
    pub fn other(self) -> Self {
        if self == Self::Main {
            Self::Probation
        } else {
            Self::Main
        }
    }

    /// Ages a page at the head of this queue. Returns where it goes next, or `None` for a victim.
    pub fn reprieve(self, entry: &Entry) -> Option<Self> {
        let uses = entry.uses();
        if !self.keeps(uses) {
            return entry.spare().then_some(self);
        }
        entry.set_uses(if self == Self::Main { uses - 1 } else { 0 });
        Some(Self::Main)
    }

    pub fn keeps(self, uses: u8) -> bool {
        uses >= if self == Self::Main { 1 } else { USES_FOR_MAIN }
    }
}

/// One node's tickets. Its lock is held only to move a batch in or out.
pub(super) struct Queues {
    probation: VecDeque<FrameId>,
    main: VecDeque<FrameId>,
    probation_limit: usize,
}

impl Queues {
    pub fn new(frames: usize) -> Self {
        // At full size from the start, so that no miss pays for copying a queue.
        Self {
            probation: VecDeque::with_capacity(frames),
            main: VecDeque::with_capacity(frames),
            probation_limit: frames / PROBATION_SHARE,
        }
    }

    fn queue(&mut self, queue: Queue) -> &mut VecDeque<FrameId> {
        if queue == Queue::Main {
            &mut self.main
        } else {
            &mut self.probation
        }
    }

    pub fn extend(&mut self, queue: Queue, frames: impl Iterator<Item = FrameId>) {
        self.queue(queue).extend(frames);
    }

    /// Draws up to `count` tickets from one queue: `preferred`, or else the one that is due.
    pub fn draw(
        &mut self,
        count: usize,
        preferred: Option<Queue>,
        into: &mut Vec<FrameId>,
    ) -> Queue {
        let overfull = self.probation.len() > self.probation_limit;
        let mut queue = preferred.unwrap_or(if overfull {
            Queue::Probation
        } else {
            Queue::Main
        });
        if self.queue(queue).is_empty() {
            queue = queue.other();
        }
        let tickets = self.queue(queue);
        into.extend(tickets.drain(..count.min(tickets.len())));
        queue
    }
}

/// Time, measured in evictions. Misses read `era`, which changes rarely.
pub(crate) struct Clock {
    evicted: CachePadded<AtomicU64>,
    era: CachePadded<AtomicU16>,
    frames: u64,
}

impl Clock {
    pub(super) fn new(frames: usize) -> Self {
        Self {
            evicted: CachePadded::default(),
            era: AtomicU16::new(1).into(),
            frames: frames as u64,
        }
    }

    /// Counts a batch of evictions from probation.
    pub fn advance(&self, pages: usize) {
        let evicted = self.evicted.fetch_add(pages as u64, Relaxed) + pages as u64;
        // Eras wrap and skip 0, so one page in a thousand that left long ago looks recent.
        let era = (evicted * ERAS_PER_POOL / self.frames % u64::from(u16::MAX)) as u16 + 1;
        if era != self.era.load(Relaxed) {
            self.era.store(era, Relaxed);
        }
    }

    pub fn note_eviction(&self, entry: &Entry, from: Option<Queue>) {
        entry.set_left_in(if from == Some(Queue::Probation) {
            self.era.load(Relaxed)
        } else {
            0
        });
    }

    /// Where a page that was just missed starts.
    pub fn queue_for(&self, entry: &Entry) -> Queue {
        let left_in = entry.left_in();
        let recent = left_in != 0 && self.era.load(Relaxed).wrapping_sub(left_in) < ERAS_REMEMBERED;
        if recent {
            Queue::Main
        } else {
            Queue::Probation
        }
    }
}
