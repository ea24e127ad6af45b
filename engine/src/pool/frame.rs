//! The bytes of frames, and who may touch them.
//!
//! 1. Anyone may load a frame's words at any time, atomically. The result means something only
//!    if the page's version is the same before and after.
//! 2. The holder of an exclusive latch stores atomically, to match. [`Words`] does both.
//! 3. The holder of either latch may have a plain `&[u8]`, while nobody stores.
//! 4. A frame taken from a freelist is private until it is published, and may belong to a device.
//! 5. A frame that is being written to a device takes no stores. Whoever claims that write completes the header
//!    first, under a shared latch, which is why other holders of that latch see only the payload.
#![allow(unsafe_code)]

use std::hint::assert_unchecked;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::{AtomicU64, fence};

use nearpage_iodriver::Segment;
use nearpage_numa::{Arena, Arenas};

use super::{PageEntry, Priority, Words};
use crate::page::HEADER_BYTES;

/// Every payload has this many. The compiler is told so, and then checks no load from a page's first lines.
const MIN_PAYLOAD_WORDS: usize = 32;

/// A page-sized piece of the arenas, counted from their base. Only the pool makes these, and only
/// inside an arena. Frame 0 always exists, so a zeroed page table entry names a valid frame.
///
/// An id from another engine's pool could lie outside this one. So a worker checks that a relation
/// belongs to its engine before it follows one of its entries: see `RelationState::is_open_in`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FrameId(pub(super) u32);

impl FrameId {
    pub fn is_followed_by(self, next: Self) -> bool {
        self.0 + 1 == next.0
    }
}

#[derive(Clone)]
pub(crate) struct Frames {
    base: NonNull<u8>,
    page_shift: u32,
    payload_words: usize,
    arenas: Arc<Arenas>,
}

// SAFETY: `base` points into `arenas`, which is `Send` and `Sync`, and the rules above govern it.
unsafe impl Send for Frames {}
// SAFETY: as above.
unsafe impl Sync for Frames {}

impl Frames {
    pub fn new(arenas: Arenas, page_size: usize, payload_size: usize) -> Self {
        assert!(page_size.is_power_of_two() && payload_size.is_multiple_of(8));
        assert!(HEADER_BYTES + payload_size <= page_size && arenas.arenas()[0].offset() == 0);
        assert!(payload_size / 8 >= MIN_PAYLOAD_WORDS);
        let page_shift = page_size.ilog2();
        Self {
            base: arenas.base(),
            page_shift,
            payload_words: payload_size / 8,
            arenas: Arc::new(arenas),
        }
    }

    pub fn arenas(&self) -> &Arc<Arenas> {
        &self.arenas
    }

    /// Each arena's memory, for other uses before any frame holds a page. A frame may hold anything while it is free.
    pub fn lend(&mut self) -> Vec<&mut [u8]> {
        let arenas = Arc::get_mut(&mut self.arenas).expect("the frames are not shared yet");
        let memory_of = |arena: &Arena| {
            let start = arenas.base().as_ptr().wrapping_add(arena.offset());
            // SAFETY: an arena is mapped and initialised, and overlaps no other. Threads and drivers reach it only
            // through a share of `arenas`, of which we have the only one, borrowed for as long as the result.
            unsafe { std::slice::from_raw_parts_mut(start, arena.bytes()) }
        };
        arenas.arenas().iter().map(memory_of).collect()
    }

    #[inline]
    pub fn page_size(&self) -> usize {
        1 << self.page_shift
    }

    #[inline]
    pub fn payload_size(&self) -> usize {
        8 * self.payload_words
    }

    #[inline]
    fn address(&self, frame: FrameId) -> *mut u8 {
        debug_assert!((frame.0 as usize) << self.page_shift < self.arenas.span_bytes());
        self.base
            .as_ptr()
            .wrapping_add((frame.0 as usize) << self.page_shift)
    }

    /// `count` frames from `first` on, for a device to read or fill.
    pub fn segment(&self, first: FrameId, count: usize) -> Segment {
        Segment {
            address: self.address(first),
            bytes: count << self.page_shift,
        }
    }

    #[inline]
    fn words(&self, frame: FrameId, skip: usize, count: usize) -> Words<'_> {
        let start = self.address(frame).wrapping_add(skip).cast::<AtomicU64>();
        // SAFETY: all callers stay inside the frame, which is mapped and aligned, and atomics may
        // be shared. A device may fill the frame meanwhile; rule 1 discards what is then seen.
        unsafe {
            assert_unchecked(!start.is_null());
            Words(std::slice::from_raw_parts(start, count))
        }
    }

    #[inline]
    pub fn payload(&self, frame: FrameId) -> Words<'_> {
        let count = self.payload_words;
        // SAFETY: `new` has checked the least, and a payload lies in memory.
        unsafe { assert_unchecked(count >= MIN_PAYLOAD_WORDS && count <= isize::MAX as usize / 8) };
        self.words(frame, HEADER_BYTES, count)
    }

    #[inline]
    pub fn header(&self, frame: FrameId) -> Words<'_> {
        self.words(frame, 0, HEADER_BYTES / 8)
    }

    /// Starts to fetch a header that a commit will need, so that its cache miss overlaps another.
    #[inline]
    pub fn prefetch_header(&self, frame: FrameId) {
        prefetch_line(self.address(frame).cast());
    }

    /// Zeroes a private frame, header and all.
    pub fn clear(&self, frame: FrameId) {
        // Another thread may have evicted the last page. A late reader that sees a zero must also
        // see that eviction.
        fence(Release);
        self.words(frame, 0, self.page_size() / 8).clear();
    }

    /// Replaces all that a private frame holds.
    pub fn overwrite(&self, frame: FrameId, page: &[u8]) {
        // As in `clear`.
        fence(Release);
        self.words(frame, 0, self.page_size() / 8).overwrite(page);
    }

    /// Fills a private frame with a page that the caller has latched exclusively.
    pub(super) fn copy_latched(&self, entry: &PageEntry, to: FrameId) {
        assert!(entry.latch.load().is_exclusive() && entry.frame() != to);
        // As in `clear`.
        fence(Release);
        // SAFETY: only the holder of the latch stores to the page.
        self.words(to, 0, self.page_size() / 8)
            .overwrite(unsafe { self.page(entry.frame()) });
    }

    /// # Safety
    /// Nobody stores to the frame, and no device fills it, while the result lives.
    #[inline]
    pub unsafe fn page(&self, frame: FrameId) -> &[u8] {
        // SAFETY: the frame is mapped, and the caller rules out stores.
        unsafe { std::slice::from_raw_parts(self.address(frame), self.page_size()) }
    }

    /// # Safety
    /// As for [`Self::page`], but the header may change.
    #[inline]
    pub unsafe fn payload_bytes(&self, frame: FrameId) -> &[u8] {
        // SAFETY: passed on to the caller.
        unsafe {
            std::slice::from_raw_parts(self.address(frame).add(HEADER_BYTES), self.payload_size())
        }
    }

    /// Latches a resident page of this pool for reading.
    #[inline]
    pub fn try_share<'a>(
        &'a self,
        entry: &'a PageEntry,
        priority: Priority,
    ) -> Option<SharedPage<'a>> {
        entry.latch.try_share(priority).then(|| SharedPage {
            frames: self,
            entry,
        })
    }

    /// Claims the write of a dirty page of this pool, and latches it.
    pub(super) fn try_begin_write<'a>(&'a self, entry: &'a PageEntry) -> Option<ClaimedPage<'a>> {
        entry.latch.try_begin_write().then(|| {
            ClaimedPage(SharedPage {
                frames: self,
                entry,
            })
        })
    }
}

/// A shared latch on a resident page.
pub(crate) struct SharedPage<'a> {
    frames: &'a Frames,
    entry: &'a PageEntry,
}

impl SharedPage<'_> {
    #[inline]
    pub fn payload(&self) -> &[u8] {
        // SAFETY: the shared latch keeps writers and eviction away until `self` is dropped.
        unsafe { self.frames.payload_bytes(self.entry.frame()) }
    }
}

impl Drop for SharedPage<'_> {
    #[inline]
    fn drop(&mut self) {
        self.entry.latch.unshare();
    }
}

/// A shared latch on a page, together with the claim on its one write in flight.
pub(crate) struct ClaimedPage<'a>(SharedPage<'a>);

impl ClaimedPage<'_> {
    /// Stores the header that `header_of` makes from the whole page, and releases the latch.
    pub fn seal(self, header_of: impl FnOnce(&[u8]) -> [u8; HEADER_BYTES]) -> FrameId {
        let (frames, frame) = (self.0.frames, self.0.entry.frame());
        // SAFETY: the latch keeps writers and eviction away, and the claim keeps others from the header.
        let header = header_of(unsafe { frames.page(frame) });
        frames.header(frame).copy_from(0, &header);
        frame
    }
}

/// Does nothing on processors other than x86-64.
#[inline(always)]
pub(crate) fn prefetch_line(_address: *const i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it accesses nothing.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address);
    }
}

/// As [`prefetch_line`], and takes the line from other cores, so that a store need not.
#[inline(always)]
pub(crate) fn prefetch_for_store<T>(_place: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it accesses nothing, and processors without it take it for a no-op.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _place, options(nostack, preserves_flags, readonly));
    }
}
