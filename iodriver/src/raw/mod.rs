//! What keeps us off a drive that is somebody else's. Nothing here writes.

mod block;
pub(crate) mod holders;
mod signatures;
mod sysfs;
mod usage;

use std::io;
use std::path::Path;

pub(crate) use self::block::{BlockDevice, open_error};
pub(crate) use self::sysfs::Sysfs;
use crate::dispatch::{Kind, Transfer};
use crate::{BLOCK_BYTES, Blocking, Error, Storage};

/// Fails with the reason if the block device is mounted, swap, held, claimed or locked, or carries
/// a partition table or a signature. A volume that nobody has open passes.
pub(crate) fn check_unused(block_device: &Path) -> Result<(), Error> {
    BlockDevice::check_unused(block_device)
}

/// Fails with the reason if a raw device of `storage` carries a partition table or a signature.
pub(crate) fn check_contents(storage: &dyn Storage) -> Result<(), Error> {
    let mut io = Blocking::new(storage)?;
    for (index, device) in storage.devices().iter().enumerate() {
        if device.is_raw {
            let read = |offset, into: &mut [u8]| io.read(index, offset, into);
            let size = storage.size(index)?;
            signatures::check(&device.name, size - size % BLOCK_BYTES as u64, read)?;
        }
    }
    Ok(())
}

/// [`Storage::allocate`] for a raw device, whose space is all there from the start.
pub(crate) fn check_room(
    device: &str,
    capacity_bytes: u64,
    offset: u64,
    bytes: u64,
) -> Result<(), Error> {
    if bytes == 0 || offset.saturating_add(bytes) <= capacity_bytes {
        return Ok(());
    }
    Err(Error::full(device, bytes, past_the_end(capacity_bytes)))
}

/// Refuses a transfer that passes the end of a raw device.
#[inline]
pub(crate) fn check_bounds(transfer: &Transfer, capacity_bytes: u64) -> io::Result<()> {
    if transfer.offset + transfer.bytes as u64 <= capacity_bytes {
        return Ok(());
    }
    let error = past_the_end(capacity_bytes);
    Err(match transfer.kind {
        Kind::Read => io::Error::new(io::ErrorKind::UnexpectedEof, error),
        _ => error,
    })
}

/// The error of a write that does not fit on a raw device.
#[cold]
fn past_the_end(capacity_bytes: u64) -> io::Error {
    let why = format!("the device ends at byte {capacity_bytes}");
    io::Error::new(io::ErrorKind::StorageFull, why)
}
