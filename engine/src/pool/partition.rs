//! One core's freelist. Its lock is shared only with a cleaner and the odd borrower.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::replacement::Queue;
use super::{BATCH, FrameId};
use crate::support::sync::lock;

pub(super) struct Lists {
    free: Vec<FrameId>,
    /// The part of this partition's arena that has never held a page.
    untouched: Range<u32>,
    /// New tickets, which join their node's queues a batch at a time.
    pub tickets: Vec<(FrameId, Queue)>,
    /// Frames taken since the cleaner last asked.
    pub demand: usize,
}

impl Lists {
    pub fn pop(&mut self) -> Option<FrameId> {
        self.free
            .pop()
            .or_else(|| self.untouched.next().map(FrameId))
    }

    pub fn next_free(&self) -> Option<FrameId> {
        self.free.last().copied()
    }

    fn free_frames(&self) -> usize {
        self.free.len() + self.untouched.len()
    }
}

pub(crate) struct Partition {
    pub domain: usize,
    lists: Mutex<Lists>,
    free_frames: AtomicUsize,
    /// How many free frames the cleaner aims to keep here.
    level: AtomicUsize,
    /// How many more frames may be held by reads that nobody is waiting for.
    read_quota: AtomicUsize,
}

impl Partition {
    pub(super) fn new(domain: usize, frames: Range<u32>, level: usize, read_quota: usize) -> Self {
        Self {
            domain,
            free_frames: frames.len().into(),
            lists: Mutex::new(Lists {
                free: vec![],
                untouched: frames,
                tickets: vec![],
                demand: 0,
            }),
            level: level.into(),
            read_quota: read_quota.into(),
        }
    }

    pub(super) fn with_lists<T>(&self, work: impl FnOnce(&mut Lists) -> T) -> T {
        let mut lists = lock(&self.lists);
        let result = work(&mut lists);
        self.free_frames.store(lists.free_frames(), Relaxed);
        result
    }

    /// Adds frames whose descriptors are already marked free.
    pub fn put(&self, frames: &[FrameId]) {
        if !frames.is_empty() {
            self.with_lists(|lists| lists.free.extend(frames.iter().rev()));
        }
    }

    pub fn free_frames(&self) -> usize {
        self.free_frames.load(Relaxed)
    }

    pub fn level(&self) -> usize {
        self.level.load(Relaxed)
    }

    pub fn set_level(&self, level: usize) {
        if level != self.level() {
            self.level.store(level, Relaxed);
        }
    }

    /// A quarter of the level is gone: the rest covers the time that a cleaner takes to wake.
    pub fn is_low(&self) -> bool {
        self.free_frames() * 4 <= self.level() * 3
    }

    /// How many frames a neighbour may borrow: half, so that borrowing stays rare. Once the pool has
    /// filled, none of a list that is running out, or workers would pass the last frames around.
    pub fn spare(&self, pool_has_filled: bool) -> usize {
        match self.free_frames() {
            free if pool_has_filled && free < self.level().min(BATCH) => 0,
            free => free.div_ceil(2),
        }
    }

    pub fn take_demand(&self) -> usize {
        self.with_lists(|lists| std::mem::take(&mut lists.demand))
    }

    /// Grants as much of `wanted` as is left.
    pub fn take_read_quota(&self, wanted: usize) -> usize {
        self.read_quota
            .fetch_update(SeqCst, Relaxed, |left| {
                (left > 0).then(|| left - left.min(wanted))
            })
            .map_or(0, |left| left.min(wanted))
    }

    pub fn return_read_quota(&self, frames: usize) {
        self.read_quota.fetch_add(frames, Relaxed);
    }
}

#[test]
fn a_list_that_is_running_out_lends_only_until_the_pool_has_filled() {
    let spare = |free, level| {
        let partition = Partition::new(0, 0..free as u32, level, 0);
        [false, true].map(|has_filled| partition.spare(has_filled))
    };
    assert_eq!(spare(1, 8), [1, 0]);
    assert_eq!(spare(7, 8), [4, 0]);
    assert_eq!(spare(8, 8), [4, 4]);
    assert_eq!(spare(BATCH, 8 * BATCH), [BATCH / 2; 2]);
}
