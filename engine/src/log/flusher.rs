//! The log's own thread. It writes epochs that nobody is waiting for, and those that are wanted by
//! someone who cannot lead. It sleeps while nothing is committed.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::Log;
use crate::Result;
use crate::support::nesting::{Inside, check_outside};
use crate::support::sync::{Bell, lock};
use crate::volume::{Port, Volume};

/// How long records may lie in a buffer before a write of them begins, unless one is running.
const TICK: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Flusher {
    pub bell: Bell,
    /// The highest epoch that someone wants now.
    requested: AtomicU64,
    /// It has stopped its clock.
    is_idle: AtomicBool,
    /// Tasks of executors other than ours, with the epochs that they wait for.
    wakers: Mutex<Vec<(u64, Waker)>>,
}

impl Log {
    /// Has `epoch` written without delay.
    pub fn request(&self, epoch: u64) {
        let requested = &self.flusher.requested;
        if requested.load(SeqCst) < epoch && requested.fetch_max(epoch, SeqCst) < epoch {
            self.flusher.bell.ring();
        }
    }

    /// Called for a buffer's first record of an epoch.
    pub(super) fn note_records(&self, epoch: u64) {
        if self.newest.load(SeqCst) < epoch {
            self.newest.fetch_max(epoch, SeqCst);
            if self.flusher.is_idle.load(SeqCst) {
                self.flusher.bell.ring();
            }
        }
    }

    /// The caller looks at the epoch's outcome afterwards, in case it has just come.
    pub fn wake_after(&self, epoch: u64, waker: &Waker) {
        // Cloning is user code, so it comes before the lock.
        let waker = waker.clone();
        lock(&self.flusher.wakers).push((epoch, waker));
        self.request(epoch);
        self.flusher.bell.ring();
    }

    /// The outcome of `epoch`. Until there is one, `enlist` must see that its waker is woken then.
    pub async fn awaited(
        &self,
        volume: &Volume,
        epoch: u64,
        enlist: impl Fn(&Waker),
    ) -> Result<()> {
        poll_fn(|context| {
            check_outside()?;
            if self.outcome(volume, epoch).is_none() {
                enlist(context.waker());
            }
            (self.outcome(volume, epoch)).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    fn wake_tasks(&self, volume: &Volume) {
        let is_due = |(epoch, _): &mut (u64, Waker)| self.outcome(volume, *epoch).is_some();
        let due: Vec<(u64, Waker)> = lock(&self.flusher.wakers).extract_if(.., is_due).collect();
        // A waker that called the engine could wait for this very thread.
        let _inside = Inside::enter();
        for (_, waker) in due {
            // A waker is user code, and its panic is not the log's.
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
    }

    /// Runs until the volume fails or is closed.
    pub fn run_flusher(&self, volume: &Volume, port: &mut Port) {
        let flusher = &*self.flusher;
        let (mut ticked, mut next_tick) = (0, Instant::now());
        while volume.check().is_ok() {
            let (now, newest) = (Instant::now(), self.newest());
            let mut wanted = flusher.requested.load(SeqCst);
            let is_quiet = now >= next_tick && newest == ticked;
            if now >= next_tick {
                (wanted, ticked, next_tick) = (wanted.max(newest), newest, now + TICK);
            }
            if let Err(error) = self.lead(volume, port, wanted) {
                tracing::debug!(%error, "the log has stopped");
                break;
            }
            self.wake_tasks(volume);
            if is_quiet {
                flusher.is_idle.store(true, SeqCst);
                if self.newest() == ticked {
                    flusher.bell.sleep(None);
                }
                flusher.is_idle.store(false, SeqCst);
                next_tick = Instant::now() + TICK;
            } else {
                (flusher.bell).sleep(Some(next_tick.saturating_duration_since(Instant::now())));
            }
        }
        self.wake_waiters();
        self.wake_tasks(volume);
    }
}
