//! One queue's way to one drive.

use std::sync::{Arc, Mutex, TryLockError};
use std::time::Duration;
use std::{hint, io, thread};

use nearpage_numa::NodeId;

use super::controller::{Controller, Seat};
use super::kernel::coarse_time;
use super::pair::{Done, Member, Pair};
use crate::lock;
use crate::nvme::Command;

/// No healthy drive takes this long, so the core is better given to others.
const SPIN_TIME: Duration = Duration::from_secs(1);
const NAP: Duration = Duration::from_millis(1);
/// A pair's holder that takes longer than this has lost its CPU, and may need ours.
const LOCK_SPINS: u32 = 1000;

/// It must not be dropped while it has a command running.
#[derive(Debug)]
pub(super) struct Link {
    pair: Arc<Mutex<Pair>>,
    member: Member,
    /// Commands that were sent, and not yet given back by `exchange`.
    pub unreaped: usize,
    pub is_shared: bool,
    controller: Arc<Controller>,
}

impl Link {
    pub fn new(controller: &Arc<Controller>, node: Option<NodeId>) -> io::Result<Self> {
        let Seat {
            pair,
            member,
            is_shared,
        } = controller.seat(node)?;
        Ok(Self {
            pair,
            member,
            unreaped: 0,
            is_shared,
            controller: controller.clone(),
        })
    }

    /// Appends what has completed, and sends what `next` gives while there is room.
    ///
    /// After an error the drive has stopped: the commands that are not in `done` have failed, and
    /// their memory is free.
    #[inline]
    pub fn exchange(
        &mut self,
        done: &mut Vec<Done>,
        next: impl FnMut() -> Option<(Command, u32)>,
    ) -> io::Result<()> {
        let mut pair = (0..LOCK_SPINS)
            .find_map(|_| match self.pair.try_lock() {
                Ok(pair) => Some(pair),
                Err(TryLockError::Poisoned(pair)) => Some(pair.into_inner()),
                Err(TryLockError::WouldBlock) => {
                    hint::spin_loop();
                    None
                }
            })
            .unwrap_or_else(|| lock(&self.pair));
        // Under the lock, which a stop holds.
        self.controller.check().inspect_err(|_| self.unreaped = 0)?;

        let (before, now) = (done.len(), coarse_time());
        let mut health = pair.reap(self.member, done);
        if health.is_ok() && pair.is_tick_due(now) {
            health = match self.controller.registers.trouble() {
                Some(trouble) => Err(trouble.into()),
                None => pair.tick(now),
            };
        }
        if let Err(why) = health {
            drop(pair);
            self.unreaped = 0;
            return Err(self.controller.stop(why));
        }
        self.unreaped -= done.len() - before;
        self.unreaped += pair.send(self.member, self.unreaped, next);
        Ok(())
    }

    /// Runs one command on a link that has no other.
    pub fn run(&mut self, command: Command) -> io::Result<()> {
        let (mut unsent, mut done, mut patience) =
            (Some((command, 0)), Vec::new(), Patience::default());
        loop {
            self.exchange(&mut done, || unsent.take())?;
            match done.first() {
                Some(done) => return done.status.result(),
                None => patience.pause(),
            }
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        lock(&self.pair).leave(self.member);
    }
}

/// The pauses between fruitless polls.
#[derive(Default)]
pub(super) struct Patience {
    since: Option<Duration>,
}

impl Patience {
    pub fn pause(&mut self) {
        let now = coarse_time();
        if now - *self.since.get_or_insert(now) < SPIN_TIME {
            hint::spin_loop();
        } else {
            thread::sleep(NAP);
        }
    }
}
