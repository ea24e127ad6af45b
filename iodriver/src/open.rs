//! From paths and options to the storage of a driver.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::access::Access;
use crate::{Driver, Error, MemoryStorage, Options, Storage, file, raw, vfio};

/// Opens the files and raw devices at `paths` as one volume's, without locking or writing to them.
///
/// If no path holds data (each is missing, empty, or a raw device with no volume), the missing ones
/// are created and their directory is synced, but never in `/dev`. [`Driver::Memory`] ignores the
/// names and gives one empty device for each path, and at least one.
///
/// # Errors
///
/// [`Error::Missing`] if some paths hold data and another does not exist, and
/// [`Error::UringUnavailable`] if [`Driver::Uring`] cannot be had. [`Error::Refused`] for a path that
/// is named twice or leads to neither a file nor a drive, and for a raw device that is in use, carries
/// a partition table or another format's signature, or cannot hold a volume. A failed call leaves no
/// new file behind.
pub fn open(paths: &[PathBuf], driver: Driver) -> Result<Arc<dyn Storage>, Error> {
    open_with(paths, &Options::new(driver))
}

/// As [`open`], with every setting.
pub fn open_with(paths: &[PathBuf], options: &Options) -> Result<Arc<dyn Storage>, Error> {
    options.check()?;
    let storage: Arc<dyn Storage> = match (options.driver, options.access) {
        (Driver::Memory, Access::ReadWrite) => Arc::new(MemoryStorage::new(paths.len().max(1))),
        (Driver::Memory, Access::ReadOnly) => {
            let first = paths.first().ok_or(Error::NoPaths)?.display().to_string();
            let why =
                "the memory driver reads no files\n  fix: choose the driver auto, uring or sync";
            let cause = io::Error::new(io::ErrorKind::Unsupported, why);
            return Err(Error::io("open", &first, cause));
        }
        (Driver::Vfio, _) => Arc::new(vfio::open(paths, options)?),
        _ => Arc::new(file::FileStorage::open(paths, options)?),
    };
    // The kernel's drivers have looked already, through the block device.
    if options.driver == Driver::Vfio {
        raw::check_contents(&*storage)?;
    }
    Ok(storage)
}
