//! What keeps an engine open: the engine itself, and each of its worker threads.

use std::sync::{Arc, Mutex};
use std::thread;

use super::Threads;
use crate::shared::Shared;
use crate::support::nesting::check_outside;
use crate::support::sync::lock;
use crate::{Error, Result};

/// Dropping it closes the engine, unless that has been done.
pub(crate) struct Lifetime {
    pub shared: Arc<Shared>,
    threads: Mutex<Threads>,
}

impl Lifetime {
    pub fn begin(shared: &Arc<Shared>) -> Result<Self> {
        let lifetime = Self {
            shared: Arc::clone(shared),
            threads: Mutex::default(),
        };
        let started = lock(&lifetime.threads).start(shared);
        // A clean close would unmark the emptied relations, of which the caller has not heard.
        started.map_err(|error| shared.volume.fail(error))?;
        Ok(lifetime)
    }

    pub fn close(&self) -> Result<()> {
        let threads = std::mem::take(&mut *lock(&self.threads));
        threads.close(&self.shared)
    }

    /// As [`Self::close`], where there is nobody to tell of a failure.
    pub fn end(&self) {
        if self.shared.is_closing() {
            return;
        }
        // At once, so that this runs only once.
        self.shared.begin_closing();
        let (shared, threads) = (
            Arc::clone(&self.shared),
            std::mem::take(&mut *lock(&self.threads)),
        );
        let finish = move || match threads.close(&shared) {
            Ok(()) | Err(Error::Closed) => {}
            Err(error) => tracing::error!(%error, "cannot close the volume"),
        };
        // Inside a closure this thread may hold a latch that closing would wait for.
        if check_outside().is_ok() {
            finish()
        } else {
            drop(thread::Builder::new().spawn(finish))
        }
    }
}

impl Drop for Lifetime {
    fn drop(&mut self) {
        self.end();
    }
}
