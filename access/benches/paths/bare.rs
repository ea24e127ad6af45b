//! Pages in a plain array, which the baselines use, and the clock that includes every thread.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nearpage_numa::{ArenaRequest, Arenas, Backing, Binding};

use crate::Result;
use crate::scene::{HEADER_BYTES, PAGE_BYTES, fill_payload};

pub type Page = [u8; PAGE_BYTES];

#[derive(Debug)]
pub struct Array {
    arenas: Arenas,
    pages: usize,
}

impl Array {
    /// Pages that hold what those of a loaded relation do.
    pub fn new(pages: u32, backing: Backing) -> Result<Self> {
        let pages = pages as usize;
        let request = ArenaRequest::new(pages * PAGE_BYTES, Binding::Anywhere);
        let arenas = Arenas::map(&[request], backing).map_err(|error| {
            format!("cannot give the baseline its array of {backing} pages: {error}")
        })?;
        let mut array = Self { arenas, pages };
        for (number, page) in (0..).zip(array.pages()) {
            fill_payload(number, &mut page[HEADER_BYTES..]);
        }
        Ok(array)
    }

    pub fn pages(&mut self) -> &mut [Page] {
        // SAFETY: the only arena starts at the base, is zeroed and this long, and is ours alone.
        unsafe { std::slice::from_raw_parts_mut(self.arenas.base().as_ptr().cast(), self.pages) }
    }
}

/// As large as the engine's.
#[repr(C)]
pub struct Entry {
    pub version: AtomicU64,
    pub frame: AtomicU64,
}

/// A translation table in which each page has the frame of its own number.
pub struct Table(Array);

impl Table {
    pub fn new(pages: u32, backing: Backing) -> Result<Self> {
        let bytes = pages as usize * size_of::<Entry>();
        let table = Self(Array::new(bytes.div_ceil(PAGE_BYTES) as u32, backing)?);
        for (frame, entry) in (0..).zip(table.entries()) {
            entry.frame.store(frame, Relaxed);
        }
        Ok(table)
    }

    pub fn entries(&self) -> &[Entry] {
        let count = self.0.pages * PAGE_BYTES / size_of::<Entry>();
        // SAFETY: the arena is aligned and this long, any bytes are an entry, and nobody else has it.
        unsafe { std::slice::from_raw_parts(self.0.arenas.base().as_ptr().cast(), count) }
    }
}

impl fmt::Display for Array {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backing = self.arenas.arenas()[0].backing();
        let percent = 100.0 * self.arenas.hugepage_share();
        write!(formatter, "{backing} ({percent:.0}% on hugepages)")
    }
}

/// The CPU time of all threads, in the kernel too.
pub fn process_time() -> Duration {
    let mut time = libc::timespec::default();
    // SAFETY: the pointer is to a timespec of ours.
    let status = unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    assert_eq!(status, 0, "Linux always has this clock");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
