//! The kernel threads of SQPOLL. Each takes a core while it has work, so queues share them.

use std::io;
use std::sync::{Arc, Mutex, Weak};

use io_uring::IoUring;

use crate::lock;

/// One thread submits for this many queues, and the next queue gets a new one.
const QUEUES_PER_THREAD: usize = 16;
/// A thread that finds nothing to do for this long sleeps, until a system call wakes it.
pub(super) const IDLE_MS: u32 = 10;

/// An idle ring whose thread others attach to. The thread ends with the last of them.
pub(super) type Poller = Arc<IoUring>;

#[derive(Debug, Default)]
pub(super) struct Pollers(Mutex<Vec<Weak<IoUring>>>);

impl Pollers {
    /// A place at a thread, which is taken for as long as the value lives.
    pub fn seat(&self) -> io::Result<Poller> {
        let mut pollers = lock(&self.0);
        pollers.retain(|poller| poller.strong_count() > 0);
        let with_room = (pollers.iter())
            .filter(|poller| poller.strong_count() < QUEUES_PER_THREAD)
            .find_map(Weak::upgrade);
        if let Some(poller) = with_room {
            return Ok(poller);
        }
        let poller = Arc::new(IoUring::builder().setup_sqpoll(IDLE_MS).build(1)?);
        pollers.push(Arc::downgrade(&poller));
        Ok(poller)
    }
}
