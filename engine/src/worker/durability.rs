//! Waiting for commits to be durable.

use std::task::Waker;

use super::{WakerId, Worker, check_outside};
use crate::log::Reservation;
use crate::{Commit, Result};

impl Worker {
    /// Returns once a commit, of any worker, will survive a power loss. All who wait at the same
    /// time share one flush.
    ///
    /// After an error nobody knows whether it will, and the engine takes no more logged changes.
    pub fn wait_durable(&self, commit: Commit) -> Result<()> {
        check_outside()?;
        let epoch = self.shared.log.epoch_of(commit)?;
        self.with_lane(|lane| lane.make_durable(epoch))
    }

    /// As [`Self::wait_durable`], letting other tasks run and join the flush.
    ///
    /// Under an executor other than [`Self::run_all`] the log's thread calls the waker, which must
    /// not block, and gets [`Error::Nested`](crate::Error::Nested) from any call to the engine.
    pub async fn wait_durable_async(&self, commit: Commit) -> Result<()> {
        let (log, volume) = (&self.shared.log, &self.shared.volume);
        let epoch = log.epoch_of(commit)?;
        let enlist = |waker: &Waker| {
            if WakerId::of(waker) == self.polling.get() {
                self.committers.borrow_mut().push((epoch, waker.clone()));
            } else {
                log.wake_after(epoch, waker);
            }
        };
        log.awaited(volume, epoch, enlist).await
    }

    /// A ticket that covers every commit so far, of any worker. A read can see a commit that is not
    /// yet durable, so wait for this before you pass on what was read, or why a change gave up.
    pub fn latest_commit(&self) -> Commit {
        self.shared.log.ticket(self.shared.log.newest())
    }

    /// Wakes the tasks whose wait is over, and returns the epoch that the rest need.
    pub(super) fn settle_committers(&self) -> Option<u64> {
        let mut committers = self.committers.borrow_mut();
        let (log, volume) = (&self.shared.log, &self.shared.volume);
        let is_over = |(epoch, _): &mut (u64, Waker)| log.outcome(volume, *epoch).is_some();
        (committers.extract_if(.., is_over)).for_each(|(_, waker)| waker.wake());
        committers.iter().map(|&(epoch, _)| epoch).min()
    }

    #[cold]
    pub(crate) fn reserve_log(&self, bytes: usize) -> Result<Reservation<'_>> {
        self.shared
            .reserve_log(bytes, Some(&mut self.lane.borrow_mut().port))
    }
}
