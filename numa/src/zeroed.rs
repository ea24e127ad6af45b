//! Memory for big tables that are filled sparsely.

use std::ptr::NonNull;

use crate::{
    Error,
    arena::HUGE_2M,
    sys::mapping::{Advice, Reservation},
};

/// Anonymous memory that reads as zeros and costs nothing until it is written. Unmapped on drop.
///
/// Its size is not checked against free memory, since most of it is expected to stay untouched. A
/// child made by `fork` does not inherit it, so a device may write to it while another thread forks.
///
/// ```
/// let table = nearpage_numa::ZeroedMemory::new(1 << 30, false)?;
/// // SAFETY: the byte is inside, and nobody else has the table.
/// assert_eq!(unsafe { table.as_ptr().add(12_345).read() }, 0);
/// # Ok::<(), nearpage_numa::Error>(())
/// ```
#[derive(Debug)]
pub struct ZeroedMemory(Reservation);

impl ZeroedMemory {
    /// Maps `bytes`, aligned to a page. With `huge` it is aligned to 2 MiB and asks for transparent
    /// hugepages; without, it declines them, so that one written byte costs one small page.
    pub fn new(bytes: usize, huge: bool) -> Result<Self, Error> {
        let (alignment, advice) = match huge {
            true => (HUGE_2M, Advice::Huge),
            false => (1, Advice::NotHuge),
        };
        let mut reservation =
            Reservation::new(bytes, alignment, true).map_err(Error::map(bytes))?;
        reservation.open(&(0..bytes)).map_err(Error::map(bytes))?;
        // A kernel without transparent hugepages refuses both hints, and the memory is as good.
        let _ = reservation.advise(&(0..bytes), advice);
        // Only a sandbox refuses this, and there an arena says so.
        let _ = reservation.advise(&(0..bytes), Advice::DontFork);
        Ok(Self(reservation))
    }

    /// The first byte. It is valid for reads and writes of the whole size while `self` lives.
    pub fn as_ptr(&self) -> NonNull<u8> {
        self.0.base()
    }
}
