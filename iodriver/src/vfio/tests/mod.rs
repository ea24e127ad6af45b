//! The driver against model controllers, which also check each command as it comes.

mod failures;
mod lifetimes;
mod transfers;

use std::sync::Arc;

use nearpage_numa::Arenas;

use super::model::{Faults, ModelDrives, ModelShape};
use crate::support::{BLOCK, pattern};
use crate::{Blocking, Driver, Operation, Options, Queue, Request, Segment, Storage};

fn options() -> Options {
    Options::new(Driver::Vfio)
}

fn open(shape: ModelShape) -> (ModelDrives, Arc<dyn Storage>) {
    let drives = ModelDrives::new(1, shape);
    let storage = drives.open(&options()).unwrap();
    (drives, storage)
}

fn fill(storage: &dyn Storage, device: usize, blocks: usize) -> Vec<u8> {
    let bytes = pattern(device as u64, blocks);
    Blocking::new(storage)
        .unwrap()
        .write(device, 0, &bytes)
        .unwrap();
    bytes
}

fn read(storage: &dyn Storage, blocks: usize) -> Vec<u8> {
    let mut bytes = vec![0xEE; blocks * BLOCK];
    Blocking::new(storage)
        .unwrap()
        .read(0, 0, &mut bytes)
        .unwrap();
    bytes
}

/// Submits a read of the first drive into the same offset of `pool`.
///
/// # Safety
///
/// As for [`Queue::submit`].
#[allow(unsafe_code)]
unsafe fn read_into(queue: &mut dyn Queue, pool: &Arenas, offset: usize, bytes: usize) {
    let address = pool.base().as_ptr().wrapping_add(offset);
    let (offset, into) = (offset as u64, &[Segment { address, bytes }]);
    // SAFETY: passed on to the caller.
    unsafe { queue.submit(Request::new(0, 0, Operation::Read { offset, into })) }
}
