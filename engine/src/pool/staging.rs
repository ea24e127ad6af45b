//! Where pages are copied to be written, so that their writers never wait for a device.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex};

use nearpage_iodriver::Segment;

use super::streaming::copy_past_caches;
use super::{FrameId, Frames};
use crate::page::HEADER_BYTES;
use crate::support::sync::{lock, wait};

/// One node's staging area, cut into at most 64 equal units.
pub(crate) struct Staging {
    frames: Frames,
    first: u32,
    unit_pages: usize,
    units: u32,
    state: Mutex<State>,
    returned: Condvar,
}

struct State {
    free_units: u64,
    waiters: usize,
}

fn mask(first: u32, count: u32) -> u64 {
    (((1u128 << count) - 1) << first) as u64
}

impl Staging {
    /// The pages to set aside of an arena of `arena_pages`: a 64th, in whole units.
    pub(super) fn pages_for(arena_pages: usize, page_size: usize) -> usize {
        let pages = (arena_pages / 64).clamp(4, (32 << 20) / page_size);
        if pages < 64 { pages } else { pages / 64 * 64 }
    }

    pub(super) fn new(frames: Frames, pages: Range<u32>) -> Self {
        let units = pages.len().min(64) as u32;
        Self {
            frames,
            first: pages.start,
            unit_pages: pages.len() / units as usize,
            units,
            state: Mutex::new(State {
                free_units: mask(0, units),
                waiters: 0,
            }),
            returned: Condvar::new(),
        }
    }

    /// The largest lease, so that several writes overlap.
    pub fn batch_pages(&self) -> usize {
        (self.units as usize / 4 * self.unit_pages).min((1 << 20) / self.frames.page_size())
    }

    /// Leases room for up to `pages` pages. A cleaner never gets the first quarter, so a stalled
    /// one cannot stop workers. Whoever holds a lease is about to return it, so waiting is safe.
    pub fn lease(
        self: &Arc<Self>,
        pages: usize,
        is_cleaner: bool,
        may_wait: bool,
    ) -> Option<Lease> {
        let wanted = pages.min(self.batch_pages()).div_ceil(self.unit_pages) as u32;
        let allowed = if is_cleaner {
            !mask(0, self.units / 4)
        } else {
            u64::MAX
        };
        let mut state = lock(&self.state);
        while state.free_units & allowed == 0 {
            if !may_wait {
                return None;
            }
            state.waiters += 1;
            state = wait(&self.returned, state);
            state.waiters -= 1;
        }
        let free = state.free_units & allowed;
        let first = free.trailing_zeros();
        let count = (free >> first).trailing_ones().min(wanted);
        state.free_units &= !mask(first, count);
        Some(Lease {
            staging: Arc::clone(self),
            first,
            count,
            filled: 0,
        })
    }
}

/// Consecutive staging pages, filled from the front, each once.
pub(crate) struct Lease {
    staging: Arc<Staging>,
    first: u32,
    count: u32,
    filled: usize,
}

impl Lease {
    pub fn is_full(&self) -> bool {
        self.filled == self.count as usize * self.staging.unit_pages
    }

    pub fn segment(&self, pages: Range<usize>) -> Segment {
        let index = self.first as usize * self.staging.unit_pages + pages.start;
        self.staging
            .frames
            .segment(FrameId(self.staging.first + index as u32), pages.len())
    }

    /// Fills the next page with a copy of `from` that has another header.
    pub fn fill_next(&mut self, header: &[u8; HEADER_BYTES], from: &[u8]) {
        assert!(!self.is_full());
        let page = self.segment(self.filled..self.filled + 1);
        self.filled += 1;
        // SAFETY: the lease owns these pages, no entry ever names them, and this one has not been
        // handed out before, so no write in flight covers it.
        let to = unsafe { std::slice::from_raw_parts_mut(page.address, page.bytes) };
        let mut first_line = [0; 64];
        first_line[..HEADER_BYTES].copy_from_slice(header);
        first_line[HEADER_BYTES..].copy_from_slice(&from[HEADER_BYTES..64]);
        copy_past_caches(to, &first_line, &from[64..]);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = lock(&self.staging.state);
        state.free_units |= mask(self.first, self.count);
        if state.waiters > 0 {
            self.staging.returned.notify_all();
        }
    }
}
