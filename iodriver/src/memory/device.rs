//! One RAM device: its length, and the limits on it.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use super::ram::{MAX_BYTES, Ram};
use crate::lock;
use crate::sys::errno;

/// Left for the rest of the process and the system.
const HEADROOM_BYTES: u64 = 128 << 20;

/// One for all devices, so that two of them cannot both count on the same free memory.
static RESIZING: Mutex<()> = Mutex::new(());

fn resizing() -> MutexGuard<'static, ()> {
    lock(&RESIZING)
}

#[derive(Debug)]
pub(super) struct MemoryDevice {
    /// Mapped up to the largest size there has been, so a transfer may race with a truncation.
    pub ram: Ram,
    size: AtomicU64,
    capacity: AtomicU64,
}

impl MemoryDevice {
    pub fn new() -> Self {
        Self {
            ram: Ram::default(),
            size: AtomicU64::new(0),
            capacity: AtomicU64::new(MAX_BYTES),
        }
    }

    pub fn set_capacity(&self, bytes: u64) {
        self.capacity.store(bytes.min(MAX_BYTES), Ordering::Relaxed);
    }

    pub fn size(&self) -> u64 {
        self.size.load(Ordering::Acquire)
    }

    pub fn allocate(&self, offset: u64, bytes: u64) -> io::Result<()> {
        let _resizing = resizing();
        self.reserve(offset..offset.saturating_add(bytes))
    }

    pub fn deallocate(&self, offset: u64, bytes: u64) {
        let size = self.size();
        self.ram
            .discard(offset.min(size)..offset.saturating_add(bytes).min(size));
    }

    pub fn truncate(&self, bytes: u64) -> io::Result<()> {
        let _resizing = resizing();
        let size = self.size();
        if bytes > size {
            return self.reserve(size..bytes);
        }
        self.size.store(bytes, Ordering::Release);
        self.ram.discard(bytes..size);
        Ok(())
    }

    fn reserve(&self, range: Range<u64>) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        if range.end > self.size().max(self.capacity.load(Ordering::Relaxed)) {
            return Err(errno(libc::ENOSPC));
        }
        let needed = range.end - range.start + HEADROOM_BYTES;
        if nearpage_numa::available_memory_bytes().is_some_and(|available| needed > available) {
            return Err(errno(libc::ENOMEM));
        }
        self.ram.map(range.end)?;
        self.ram.populate(range.clone());
        self.size.fetch_max(range.end, Ordering::Release);
        Ok(())
    }
}
