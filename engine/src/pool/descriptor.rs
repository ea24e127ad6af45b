//! What replacement knows of a frame.
//!
//! A frame has at most one ticket, which is in a replacement queue, on its way there, or in an
//! evictor's hand. Truncate and the rings free a frame without looking for its ticket. The evictor
//! that draws it throws it away, or, if the frame is in use again, sends it to the back.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use super::replacement::Queue;

const TICKET: u8 = 1;
const IN_USE: u8 = 1 << 1;
/// Taken again under a ticket that an earlier page left behind.
const REUSED: u8 = 1 << 2;
const REUSED_FOR_MAIN: u8 = 1 << 3;
/// Free because a worker evicted its page.
const BY_WORKER: u8 = 1 << 4;

/// Who made a frame free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Worker,
    /// A cleaner evicted its page, or no page had to go.
    Other,
}

impl Source {
    fn bits(self) -> u8 {
        if self == Self::Worker { BY_WORKER } else { 0 }
    }
}

/// What a ticket turns out to be worth.
pub(crate) enum Ticket {
    Void,
    Outdated(Queue),
    /// The page that the frame held when it was last published. Its entry has the last word.
    For {
        slot: u32,
        page: u64,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Descriptor {
    page: AtomicU64,
    slot: AtomicU32,
    state: AtomicU8,
}

#[allow(unsafe_code)]
// SAFETY: it holds only atomic integers.
unsafe impl crate::support::segmented::Zeroable for Descriptor {}

impl Descriptor {
    /// Marks a free frame as in use. Returns who freed it, and whether it needs a new ticket.
    pub(super) fn take(&self, queue: Queue) -> (Source, bool) {
        let reused = if queue == Queue::Main {
            REUSED | REUSED_FOR_MAIN
        } else {
            REUSED
        };
        let step = |old: u8| Some(TICKET | IN_USE | if old & TICKET == 0 { 0 } else { reused });
        let (Ok(old) | Err(old)) = self.state.fetch_update(AcqRel, Acquire, step);
        (
            if old & BY_WORKER == 0 {
                Source::Other
            } else {
                Source::Worker
            },
            old & TICKET == 0,
        )
    }

    pub fn assign(&self, slot: u32, page: u64) {
        self.slot.store(slot, Relaxed);
        self.page.store(page, Relaxed);
    }

    /// The slot and page of a frame in use. They may be stale, so they are good only for a hint.
    pub fn guess(&self) -> Option<(u32, u64)> {
        (self.state.load(Relaxed) & IN_USE != 0)
            .then(|| (self.slot.load(Relaxed), self.page.load(Relaxed)))
    }

    /// For the owner of a frame whose ticket is elsewhere.
    pub fn free(&self, source: Source) {
        let _ = self
            .state
            .fetch_update(AcqRel, Acquire, |old| Some(old & TICKET | source.bits()));
    }

    /// For the owner of both frame and ticket.
    pub fn free_with_ticket(&self, source: Source) {
        self.state.store(source.bits(), Release);
    }

    /// For the holder of the ticket.
    pub fn redeem(&self) -> Ticket {
        let step = |old: u8| match old & (IN_USE | REUSED) {
            IN_USE => None,
            0 => Some(old & !TICKET),
            _ => Some(TICKET | IN_USE),
        };
        match self.state.fetch_update(AcqRel, Acquire, step) {
            Err(_) => Ticket::For {
                slot: self.slot.load(Relaxed),
                page: self.page.load(Relaxed),
            },
            Ok(old) if old & IN_USE == 0 => Ticket::Void,
            Ok(old) if old & REUSED_FOR_MAIN == 0 => Ticket::Outdated(Queue::Probation),
            Ok(_) => Ticket::Outdated(Queue::Main),
        }
    }
}
