//! Memory for transfers outside a pool.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::{fmt, slice};

use nearpage_numa::ZeroedMemory;

use crate::BLOCK_BYTES;

/// Whole blocks of 4 KiB, aligned for any device. There are none at first.
///
/// A direct read into the heap can be lost if another thread forks, so they have a mapping of their own,
/// which a child does not inherit. They are on the heap only if the process can have no more mappings.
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
    /// What lies past `bytes` has never been written.
    memory: Memory,
    bytes: usize,
}

#[derive(Clone)]
#[repr(C, align(4096))]
struct Block([u8; BLOCK_BYTES]);

enum Memory {
    /// With its size.
    Mapped(ZeroedMemory, usize),
    Heap(Vec<Block>),
}

impl Default for Memory {
    fn default() -> Self {
        Self::Heap(Vec::new())
    }
}

impl Memory {
    fn zeroed(bytes: usize) -> Self {
        match ZeroedMemory::new(bytes, false) {
            Ok(memory) => Self::Mapped(memory, bytes),
            // A checkpoint must not fail for it.
            Err(_) => Self::Heap(vec![Block([0; BLOCK_BYTES]); bytes / BLOCK_BYTES]),
        }
    }

    fn bytes(&self) -> &[u8] {
        let (start, bytes) = match self {
            Self::Mapped(memory, bytes) => (memory.as_ptr().as_ptr().cast_const(), *bytes),
            Self::Heap(blocks) => (blocks.as_ptr().cast(), blocks.len() * BLOCK_BYTES),
        };
        // SAFETY: either kind is ours alone and starts as zeros, and a block has no padding.
        unsafe { slice::from_raw_parts(start, bytes) }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        let (start, bytes) = match self {
            Self::Mapped(memory, bytes) => (memory.as_ptr().as_ptr(), *bytes),
            Self::Heap(blocks) => (blocks.as_mut_ptr().cast(), blocks.len() * BLOCK_BYTES),
        };
        // SAFETY: as above.
        unsafe { slice::from_raw_parts_mut(start, bytes) }
    }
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
        let bytes = bytes.checked_next_multiple_of(BLOCK_BYTES);
        let (bytes, capacity) = (bytes.expect("capacity overflow"), self.memory.bytes().len());
        if bytes > capacity {
            let mut larger = Memory::zeroed(bytes.max(2 * capacity));
            larger.bytes_mut()[..self.bytes].copy_from_slice(self);
            self.memory = larger;
        }
        self.bytes = self.bytes.max(bytes);
        &mut self[..bytes]
    }
}

impl Deref for Blocks {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory.bytes()[..self.bytes]
    }
}

impl DerefMut for Blocks {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory.bytes_mut()[..self.bytes]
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
    use crate::support::sandbox::{deny_from, in_child};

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
    fn they_serve_a_process_that_can_have_no_more_mappings() {
        in_child(|| {
            // The heap's own mappings lack this flag, or can do without.
            deny_from(libc::SYS_mmap, 3, libc::MAP_NORESERVE as u32, libc::ENOMEM);
            let mut blocks = Blocks::of(b"label");
            assert!(matches!(blocks.memory, Memory::Heap(_)));
            assert_eq!(&blocks.first(BLOCK_BYTES + 1)[..6], b"label\0");
            assert!(blocks.as_ptr().addr().is_multiple_of(BLOCK_BYTES));
        });
    }

    #[test]
    fn a_forked_child_shares_no_page_of_them() {
        let blocks = Blocks::of(b"label");
        let is_mapped = || {
            // SAFETY: this only asks about the address.
            unsafe {
                libc::msync(
                    blocks.as_ptr().cast_mut().cast(),
                    BLOCK_BYTES,
                    libc::MS_ASYNC,
                ) == 0
            }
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
