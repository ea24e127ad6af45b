//! The `sync` driver: one blocking system call for each attempt.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use super::device::FileDevice;
use crate::Wait;
use crate::dispatch::{Kind, Outcome, Transfer, Transport};

#[derive(Debug)]
pub(super) struct SyncTransport {
    files: Arc<[FileDevice]>,
    depth: u32,
}

impl SyncTransport {
    pub fn new(files: Arc<[FileDevice]>, depth: u32) -> Self {
        Self { files, depth }
    }
}

impl Transport for SyncTransport {
    fn depth(&self) -> usize {
        self.depth as usize
    }

    unsafe fn run(
        &mut self,
        start: &[usize],
        transfers: &[Transfer],
        _: Wait,
        outcomes: &mut Vec<Outcome>,
    ) {
        for &slot in start {
            let transfer = &transfers[slot];
            let descriptor = self.files[transfer.device].file.as_raw_fd();
            let (list, count) = (transfer.attempt().as_ptr(), transfer.attempt().len() as i32);
            let offset = transfer.offset as libc::off_t;
            // SAFETY: `files` keeps the descriptor open, and the segments are ours until we report.
            let moved = unsafe {
                match transfer.kind {
                    Kind::Read => libc::preadv(descriptor, list, count, offset),
                    Kind::Write => libc::pwritev(descriptor, list, count, offset),
                    Kind::Flush => libc::fdatasync(descriptor) as isize,
                }
            };
            let result = usize::try_from(moved).map_err(|_| io::Error::last_os_error());
            outcomes.push(Outcome { slot, result });
        }
    }
}
