//! A thread's queue, with transfers that return when they are done.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use nearpage_iodriver::{Completion, Operation, Queue, Request, Segment, Storage, Wait};

use super::{Place, Span};
use crate::{Error, Result};

/// Set in the tag of the port's own requests, with the device below it.
const OWN_TAG: u64 = 1 << 62;
/// A longer transfer is cut up, and its pieces overlap.
const MAX_REQUEST_BYTES: usize = 1 << 20;

pub(crate) struct Port {
    pub queue: Box<dyn Queue>,
    /// Completions of the requests that were submitted to `queue` directly.
    pub completed: VecDeque<Completion>,
    reaped: Vec<Completion>,
    storage: Arc<dyn Storage>,
}

/// A driver that panics may still own borrowed memory, which unwinding would free.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        std::process::abort();
    }
}

impl Port {
    pub fn new(storage: &Arc<dyn Storage>, depth: u32) -> Result<Self> {
        Ok(Self {
            queue: storage.queue(depth)?,
            completed: VecDeque::new(),
            reaped: Vec::new(),
            storage: Arc::clone(storage),
        })
    }

    /// For the volume's records and the log, which need no depth.
    pub fn shallow(storage: &Arc<dyn Storage>) -> Result<Self> {
        Self::new(storage, 8)
    }

    pub fn poll(&mut self, wait: Wait) {
        self.queue.poll(wait, &mut self.reaped);
        self.completed.extend(self.reaped.drain(..));
    }

    /// Fills each part from its place. `operation` names the work in an error.
    pub fn read<'a>(
        &mut self,
        operation: &'static str,
        parts: impl IntoIterator<Item = (Place, &'a mut [u8])>,
    ) -> Result<()> {
        let parts = (parts.into_iter()).map(|(place, into)| (place, into.as_mut_ptr(), into.len()));
        // SAFETY: the memory is borrowed mutably for the whole call.
        unsafe {
            self.transfer(operation, parts, |offset, into| Operation::Read {
                offset,
                into,
            })
        }
    }

    /// Fills consecutive parts of `into` from `spans`.
    pub fn read_spans(
        &mut self,
        operation: &'static str,
        spans: &[Span],
        mut into: &mut [u8],
    ) -> Result<()> {
        let parts = (spans.iter())
            .map_while(|span| Some((span.place, into.split_off_mut(..span.bytes as usize)?)));
        self.read(operation, parts)
    }

    pub fn write<'a>(
        &mut self,
        operation: &'static str,
        parts: impl IntoIterator<Item = (Place, &'a [u8])>,
    ) -> Result<()> {
        let parts =
            (parts.into_iter()).map(|(place, from)| (place, from.as_ptr().cast_mut(), from.len()));
        // SAFETY: the memory is borrowed for the whole call, and a write only reads it.
        unsafe {
            self.transfer(operation, parts, |offset, from| Operation::Write {
                offset,
                from,
            })
        }
    }

    /// Stores consecutive parts of `from` in `spans`.
    pub fn write_spans(
        &mut self,
        operation: &'static str,
        spans: &[Span],
        mut from: &[u8],
    ) -> Result<()> {
        let parts = (spans.iter())
            .map_while(|span| Some((span.place, from.split_off(..span.bytes as usize)?)));
        self.write(operation, parts)
    }

    pub(super) fn flush(&mut self, device: usize) -> Result<()> {
        // The next transfer would take a flush that was left in flight for its own completion.
        let guard = AbortOnPanic;
        // SAFETY: a flush names no memory.
        unsafe { self.submit(device, Operation::Flush) };
        let result = self.reap("flush", 1);
        std::mem::forget(guard);
        result
    }

    /// # Safety
    /// The parts stay valid for what `request` does with them until this returns.
    unsafe fn transfer(
        &mut self,
        operation: &'static str,
        parts: impl Iterator<Item = (Place, *mut u8, usize)>,
        request: fn(u64, &[Segment]) -> Operation<'_>,
    ) -> Result<()> {
        let (guard, mut count) = (AbortOnPanic, 0);
        for (place, address, bytes) in parts {
            for skip in (0..bytes).step_by(MAX_REQUEST_BYTES) {
                let piece = [Segment {
                    address: address.wrapping_add(skip),
                    bytes: MAX_REQUEST_BYTES.min(bytes - skip),
                }];
                // SAFETY: every request is reaped below, or the process ends.
                unsafe { self.submit(place.device, request(place.offset + skip as u64, &piece)) };
                count += 1;
            }
        }
        let result = self.reap(operation, count);
        std::mem::forget(guard);
        result
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn submit(&mut self, device: usize, operation: Operation<'_>) {
        let request = Request::new(OWN_TAG | device as u64, device, operation);
        // SAFETY: passed on to the caller.
        unsafe { self.queue.submit(request) }
    }

    fn reap(&mut self, operation: &'static str, mut count: usize) -> Result<()> {
        let mut outcome = Ok(());
        while count > 0 {
            self.queue.poll(Wait::ForOne, &mut self.reaped);
            for completion in self.reaped.drain(..) {
                if completion.tag & OWN_TAG == 0 {
                    self.completed.push_back(completion);
                    continue;
                }
                count -= 1;
                if let (Ok(()), Err(cause)) = (&outcome, completion.result) {
                    let device = &self.storage.devices()[(completion.tag & !OWN_TAG) as usize];
                    outcome = Err(Error::io(operation, &device.name, cause));
                }
            }
        }
        outcome
    }
}
