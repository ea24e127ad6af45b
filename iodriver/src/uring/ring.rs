//! One thread's ring.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, process, thread};

use io_uring::types::{Fixed, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, opcode, squeue};

use super::buffers::{MAX_BUFFER_BYTES, Table};
use super::setup::Features;
use crate::Wait;
use crate::dispatch::{Kind, Outcome, Transfer, Transport};
use crate::sys::{self, errno};

/// Keeps a timeout far from overflowing in the kernel. The dispatcher waits again.
const MAX_SLEEP: Duration = Duration::from_secs(3600);

/// How long a kernel that is short of memory may refuse to take a batch.
const MAX_REFUSALS: u32 = 1000;
const REFUSAL_PAUSE: Duration = Duration::from_millis(1);

pub(crate) struct Ring {
    ring: IoUring,
    depth: u32,
    features: Features,
    table: Option<Arc<Table>>,
    /// The slots in the submission queue, oldest first.
    unsent: VecDeque<usize>,
    in_kernel: usize,
    /// The error that ended the use of this ring. Entering it again would send stale entries.
    broken: Option<i32>,
}

impl Ring {
    pub(super) fn new(
        ring: IoUring,
        depth: u32,
        features: Features,
        table: Option<Arc<Table>>,
    ) -> Self {
        Self {
            ring,
            depth,
            features,
            table,
            unsent: VecDeque::new(),
            in_kernel: 0,
            broken: None,
        }
    }

    fn entry(&self, transfer: &Transfer) -> squeue::Entry {
        let (file, offset) = (Fixed(transfer.device as u32), transfer.offset);
        let read = match transfer.kind {
            Kind::Flush => return opcode::Fsync::new(file).flags(FsyncFlags::DATASYNC).build(),
            kind => kind == Kind::Read,
        };
        let segments = transfer.attempt();
        let buffer = || self.table.as_ref()?.find(segments);
        if let [segment] = segments {
            let (address, bytes) = (
                segment.iov_base.cast(),
                segment.iov_len.min(MAX_BUFFER_BYTES) as u32,
            );
            return match (read, buffer()) {
                (true, Some(buffer)) => opcode::ReadFixed::new(file, address, bytes, buffer)
                    .offset(offset)
                    .build(),
                (false, Some(buffer)) => opcode::WriteFixed::new(file, address, bytes, buffer)
                    .offset(offset)
                    .build(),
                (true, None) => opcode::Read::new(file, address, bytes)
                    .offset(offset)
                    .build(),
                (false, None) => opcode::Write::new(file, address, bytes)
                    .offset(offset)
                    .build(),
            };
        }
        let (list, count) = (segments.as_ptr(), segments.len() as u32);
        // The fixed form refuses an oversized total, where the plain one is merely short.
        let fixed = self.features.vectored_fixed && transfer.bytes <= MAX_BUFFER_BYTES;
        match (read, fixed.then(buffer).flatten()) {
            (true, Some(buffer)) => opcode::ReadvFixed::new(file, list, count, buffer)
                .offset(offset)
                .build(),
            (false, Some(buffer)) => opcode::WritevFixed::new(file, list, count, buffer)
                .offset(offset)
                .build(),
            (true, None) => opcode::Readv::new(file, list, count).offset(offset).build(),
            (false, None) => opcode::Writev::new(file, list, count)
                .offset(offset)
                .build(),
        }
    }

    /// Sends the submission queue, runs deferred completions and waits, in one system call.
    fn enter(&mut self, wait: Wait) -> io::Result<usize> {
        let (submitter, count) = (self.ring.submitter(), self.unsent.len() as u32);
        let flags = EnterFlags::GETEVENTS;
        // SAFETY: `run` vouched for each entry as it pushed it, and there is no argument.
        let plain =
            |want| unsafe { submitter.enter::<libc::sigset_t>(count, want, flags.bits(), None) };
        let result = match wait {
            Wait::No => plain(0),
            Wait::ForOne => plain(1),
            Wait::AtMost(time) if self.features.timed_enter => {
                let time = Timespec::from(time.min(MAX_SLEEP));
                let argument = SubmitArgs::new().timespec(&time);
                // SAFETY: as above, and the argument is of the type that `EXT_ARG` announces.
                unsafe {
                    submitter.enter(
                        count,
                        1,
                        (flags | EnterFlags::EXT_ARG).bits(),
                        Some(&argument),
                    )
                }
            }
            Wait::AtMost(time) => plain(0).inspect(|&sent| {
                if sent == count as usize {
                    sys::wait_readable(self.ring.as_raw_fd(), time.min(MAX_SLEEP));
                }
            }),
        };
        let sent = self.unsent.len() - self.ring.submission().len();
        self.unsent.drain(..sent);
        self.in_kernel += sent;
        result
    }

    /// Enters until the kernel has taken every entry, so that none waits for a poll that never comes.
    fn send(&mut self, mut wait: Wait) {
        let mut refusals = 0;
        loop {
            let unsent = self.unsent.len();
            let code = self
                .enter(wait)
                .err()
                .and_then(|error| error.raw_os_error());
            match code {
                None
                | Some(libc::EINTR | libc::ETIME | libc::EAGAIN | libc::EBUSY | libc::ENOMEM) => {}
                Some(code) => return self.give_up(code),
            }
            if self.unsent.is_empty() {
                return;
            }
            wait = Wait::No;
            if self.unsent.len() == unsent {
                refusals += 1;
                if refusals >= MAX_REFUSALS && self.in_kernel == self.ring.completion().len() {
                    return self.give_up(code.unwrap_or(libc::EAGAIN));
                }
                thread::sleep(REFUSAL_PAUSE);
            }
        }
    }

    fn give_up(&mut self, code: i32) {
        if self.in_kernel > self.ring.completion().len() {
            // Returning or unwinding would hand back memory that a device may still write to.
            eprintln!(
                "nearpage: cannot wait for I/O in flight: io_uring_enter: {}",
                errno(code)
            );
            process::abort();
        }
        self.broken = Some(code);
    }

    fn harvest(&mut self, outcomes: &mut Vec<Outcome>) {
        let before = outcomes.len();
        outcomes.extend(self.ring.completion().map(|entry| Outcome {
            slot: entry.user_data() as usize,
            result: usize::try_from(entry.result()).map_err(|_| errno(-entry.result())),
        }));
        self.in_kernel -= outcomes.len() - before;
    }
}

impl Transport for Ring {
    fn depth(&self) -> usize {
        self.depth as usize
    }

    unsafe fn run(
        &mut self,
        start: &[usize],
        transfers: &[Transfer],
        wait: Wait,
        outcomes: &mut Vec<Outcome>,
    ) {
        self.unsent.extend(start);
        if self.broken.is_none() {
            for &slot in start {
                let entry = self.entry(&transfers[slot]).user_data(slot as u64);
                // SAFETY: the memory and the segment list are ours until we report the outcome.
                unsafe { self.ring.submission().push(&entry) }
                    .expect("the ring has room for its depth");
            }
            let wait = if self.ring.completion().is_empty() {
                wait
            } else {
                Wait::No
            };
            if wait != Wait::No || !start.is_empty() || self.ring.submission().taskrun() {
                self.send(wait);
            }
        }
        self.harvest(outcomes);
        if let Some(code) = self.broken {
            outcomes.extend(self.unsent.drain(..).map(|slot| Outcome {
                slot,
                result: Err(errno(code)),
            }));
        }
    }
}

impl fmt::Debug for Ring {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Ring"))
            .field("depth", &self.depth)
            .field("features", &self.features)
            .field("in_kernel", &self.in_kernel)
            .finish_non_exhaustive()
    }
}
