//! How much memory a recovery takes beside the pool.

use super::Analysis;
use crate::budget::free_bytes;

/// It may take this much for records, however small the pool is.
const MIN_SHARE_BYTES: u64 = 32 << 20;
/// That, and what its fewest threads take.
const MIN_BYTES: u64 = 3 * MIN_SHARE_BYTES;

/// What it may take of the memory that is free now, once for records and again for its threads.
pub(crate) fn share_bytes(pool_bytes: u64) -> u64 {
    (pool_bytes / 2).min(free_bytes() / 3).max(MIN_SHARE_BYTES)
}

/// Whether it would still fit once `taken_bytes` more are in use, if its threads hold epochs of `epoch_bytes` in all.
pub(crate) fn fits_beside(taken_bytes: u64, epoch_bytes: u64) -> bool {
    free_bytes().saturating_sub(taken_bytes) >= MIN_BYTES + 2 * epoch_bytes
}

/// Gives the kernel what a pass has freed. glibc would keep tens of megabytes for threads that have ended, and a pool
/// that fitted in its container before the crash would then be refused.
#[cfg_attr(target_env = "gnu", expect(unsafe_code))]
pub(super) fn release_heap(analysis: &Analysis) {
    if analysis.log_blocks() == 0 {
        return;
    }
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer, is thread-safe, and releases only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
