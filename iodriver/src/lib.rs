//! Storage devices and their per-thread I/O queues. This crate knows nothing of pages.
//!
//! A [`Storage`] is the set of devices under one volume. Each thread asks it for a [`Queue`],
//! submits vectored reads, writes and flushes, and polls for their completions. [`Blocking`] is a
//! safe face for the occasional transfer. [`MemoryStorage::simulator`] makes devices that crash.
//!
//! ```
//! use nearpage_iodriver::{Blocking, Driver};
//!
//! let directory = tempfile::tempdir()?;
//! let storage = nearpage_iodriver::open(&[directory.path().join("data")], Driver::Auto)?;
//! storage.lock()?;
//! storage.allocate(0, 0, 1 << 20)?;
//!
//! let mut io = Blocking::new(&*storage)?;
//! io.write(0, 8192, &[7; 4096])?;
//! io.flush(0)?;
//! let mut block = [0; 4096];
//! io.read(0, 8192, &mut block)?;
//! assert_eq!(block, [7; 4096]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Limits
//!
//! - Linux 5.10 or later, with glibc.
//! - Requests are not ordered. A flush covers the writes that completed before it was submitted.
//! - Once a flush of a file has failed, every later one fails too, until the file is opened again.
//!   The kernel tells only one of two overlapping flushes, so a caller must not act on the success
//!   of one while another of the same device is outstanding.
//! - The `sync` and `memory` drivers do their work inside [`Queue::poll`], one request at a time.
//!   So does a flush when completions are polled for.
//! - A queue cannot be used in the child of a `fork`.
//! - The process aborts rather than hand back memory that a device may still write to: if the
//!   kernel refuses to wait for I/O in flight, if a failed drive cannot be stopped, or if a
//!   `tracing` subscriber panics inside [`Queue::poll`].

mod blocking;
mod dispatch;
mod driver;
pub mod drives;
mod error;
mod file;
mod granted;
mod memory;
mod nvme;
mod options;
mod passthrough;
mod polling;
mod queue;
mod raw;
mod storage;
mod sys;
mod uring;
mod vfio;

// The unit tests share the integration tests' helpers, which name this crate.
#[cfg(test)]
extern crate self as nearpage_iodriver;
#[cfg(test)]
#[path = "../tests/support/mod.rs"]
mod support;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use blocking::Blocking;
pub use driver::Driver;
pub use error::Error;
use file::Access;
pub use granted::GrantedIo;
pub use memory::{FaultTarget, MemoryStorage};
pub use options::Options;
pub use polling::Polling;
pub use queue::{Completion, Operation, Queue, Request, Segment, Wait};
pub use storage::{DeviceInfo, Storage};
#[cfg(any(test, feature = "model-controller"))]
#[doc(hidden)]
pub use vfio::model::{ModelDrives, ModelShape};

/// The size and alignment that every device accepts.
const BLOCK_BYTES: usize = 4096;

/// Opens the files and raw devices at `paths` as one volume's, without locking or writing to them.
///
/// If no path holds data (each is missing, empty, or a raw device with no volume), the missing ones
/// are created and their directory is synced, but never in `/dev`. [`Driver::Memory`] ignores the names and gives one empty device for each
/// path, and at least one.
///
/// # Errors
///
/// [`Error::Missing`] if some paths hold data and another does not exist, [`Error::Duplicate`] or
/// [`Error::NotAFile`] for a bad path, and [`Error::UringUnavailable`] if [`Driver::Uring`] cannot
/// be had. [`Error::Refused`] for a raw device that is in use, carries a partition table or another
/// format's signature, or cannot hold a volume. A failed call leaves no new file behind.
pub fn open(paths: &[PathBuf], driver: Driver) -> Result<Arc<dyn Storage>, Error> {
    open_with(paths, &Options::new(driver))
}

/// As [`open`], with every setting.
pub fn open_with(paths: &[PathBuf], options: &Options) -> Result<Arc<dyn Storage>, Error> {
    options.check()?;
    let access = if options.is_read_only {
        Access::ReadOnly
    } else {
        Access::ReadWrite
    };
    let storage: Arc<dyn Storage> = match (options.driver, access) {
        (Driver::Memory, Access::ReadWrite) => Arc::new(MemoryStorage::new(paths.len().max(1))),
        (Driver::Memory, Access::ReadOnly) => {
            let first = paths.first().ok_or(Error::NoPaths)?.display().to_string();
            let why =
                "the memory driver reads no files\n  fix: choose the driver auto, uring or sync";
            let source = io::Error::new(io::ErrorKind::Unsupported, why);
            return Err(Error::io("open", &first, source));
        }
        (Driver::Vfio, _) => Arc::new(vfio::open(paths, options)?),
        _ => Arc::new(file::FileStorage::open(paths, options, access)?),
    };
    // The kernel's drivers have looked already, through the block device.
    if options.driver == Driver::Vfio {
        raw::check_contents(&*storage)?;
    }
    Ok(storage)
}
