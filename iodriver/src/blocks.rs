//! Memory for transfers outside a pool.
#![allow(unsafe_code)]

use std::alloc::{Layout, handle_alloc_error};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, slice};

use nearpage_numa::ZeroedMemory;

use crate::BLOCK_BYTES;

/// Whole blocks of 4 KiB, aligned for any device. There are none at first.
///
/// They are not on the heap, where a direct read can be lost if another thread forks. A forked child
/// does not inherit them. As with a `Vec`, the process aborts if there is no memory.
///
/// ```
/// use nearpage_iodriver::Blocks;
///
/// let mut blocks = Blocks::of(b"label");
/// assert_eq!((blocks.len(), &blocks[..6]), (4096, &b"label\0"[..]));
/// assert_eq!(blocks.first(5000).len(), 8192);
/// ```
#[derive(Default)]
pub struct Blocks {
    memory: Option<ZeroedMemory>,
    /// The size of `memory`. What lies past `bytes` has never been written.
    capacity: usize,
    bytes: usize,
}

impl Blocks {
    /// A copy, padded with zeros to whole blocks.
    pub fn of(bytes: &[u8]) -> Self {
        let mut blocks = Self::default();
        blocks.first(bytes.len())[..bytes.len()].copy_from_slice(bytes);
        blocks
    }

    /// The blocks that hold the first `bytes` bytes. Those that are missing are added as zeros, which
    /// may move the others.
    pub fn first(&mut self, bytes: usize) -> &mut [u8] {
        if bytes > self.capacity {
            self.move_to(bytes.max(2 * self.capacity));
        }
        let bytes = bytes.next_multiple_of(BLOCK_BYTES);
        self.bytes = self.bytes.max(bytes);
        &mut self[..bytes]
    }

    #[cold]
    fn move_to(&mut self, capacity: usize) {
        let layout = Layout::from_size_align(capacity, BLOCK_BYTES).expect("capacity overflow");
        let capacity = layout.pad_to_align().size();
        let memory = ZeroedMemory::new(capacity, false);
        let mut larger = Self {
            memory: Some(memory.unwrap_or_else(|_| handle_alloc_error(layout))),
            capacity,
            bytes: self.bytes,
        };
        larger.copy_from_slice(self);
        *self = larger;
    }

    fn start(&self) -> *mut u8 {
        let start = self.memory.as_ref().map(ZeroedMemory::as_ptr);
        start.unwrap_or(NonNull::dangling()).as_ptr()
    }
}

impl Deref for Blocks {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `bytes` is at most the capacity, a multiple of a block. That much is mapped, starts
        // as zeros and is ours alone.
        unsafe { slice::from_raw_parts(self.start(), self.bytes) }
    }
}

impl DerefMut for Blocks {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { slice::from_raw_parts_mut(self.start(), self.bytes) }
    }
}

impl fmt::Debug for Blocks {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Blocks"))
            .field("bytes", &self.bytes)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_keeps_the_bytes_and_the_alignment_and_adds_zeros() {
        let (mut blocks, mut model) = (Blocks::default(), Vec::new());
        assert!(blocks.first(0).is_empty());
        for (round, bytes) in (1..).zip([1, 4097, 10, 8193, 12_289, 1 << 20, 4096]) {
            let whole = usize::next_multiple_of(bytes, BLOCK_BYTES);
            model.resize(whole.max(model.len()), 0);
            assert!(blocks.first(bytes) == &model[..whole]);
            assert!(blocks[..] == model[..]);
            assert!(blocks.as_ptr().addr().is_multiple_of(BLOCK_BYTES));
            blocks[..bytes].fill(round);
            model[..bytes].fill(round);
        }
    }

    #[test]
    fn a_forked_child_shares_no_page_of_them() {
        let blocks = Blocks::of(b"label");
        let is_mapped = || {
            // SAFETY: this only asks about the address.
            unsafe { libc::msync(blocks.start().cast(), BLOCK_BYTES, libc::MS_ASYNC) == 0 }
        };
        let mut status = -1;
        // SAFETY: the child makes two system calls, and touches nothing.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(is_mapped().into()),
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        assert_eq!((is_mapped(), status), (true, 0));
    }
}
