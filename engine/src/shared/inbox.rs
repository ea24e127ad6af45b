//! How workers ask a cleaner for frames and for writes.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use crate::support::sync::{Bell, lock};

/// A cleaner that is this far behind drops further requests, and their senders do the writing.
const MAX_REQUESTS: usize = 64;

/// Pages of the relation in a slot, to be written now.
type WriteBehind = (u32, Range<u64>);

#[derive(Default)]
pub(crate) struct Inbox {
    pub bell: Bell,
    requests: Mutex<VecDeque<WriteBehind>>,
}

impl Inbox {
    pub fn write_behind(&self, slot: u32, pages: Range<u64>) {
        let mut requests = lock(&self.requests);
        if requests.len() < MAX_REQUESTS {
            requests.push_back((slot, pages));
        }
        drop(requests);
        self.bell.ring();
    }

    pub fn next_request(&self) -> Option<WriteBehind> {
        lock(&self.requests).pop_front()
    }
}
