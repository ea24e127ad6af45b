//! What the latch is built from. The model checker's test supplies its own version of this file.

pub(super) use std::hint::spin_loop;
pub(super) use std::sync::atomic::{AtomicU64, fence};
use std::sync::{Condvar, Mutex};

/// About as long as a change holds a page.
pub(super) const SPINS: u32 = 64;

/// Where threads that wait for the latch at `address` sleep. Latches share these.
pub(super) fn parking_spot(address: usize) -> &'static (Mutex<()>, Condvar) {
    static SPOTS: [(Mutex<()>, Condvar); 509] = [const { (Mutex::new(()), Condvar::new()) }; 509];
    &SPOTS[address / 16 % SPOTS.len()]
}
