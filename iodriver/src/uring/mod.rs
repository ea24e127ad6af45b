//! The `uring` driver: makes one ring for each queue.

mod buffers;
mod ring;
mod setup;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nearpage_numa::Arenas;

use crate::driver::Fallbacks;
use buffers::Registration;
use ring::Ring;
use setup::{Features, Mode, outwait_teardown};

#[derive(Debug)]
pub(crate) struct Uring {
    features: Features,
    registration: Mutex<Option<Arc<Registration>>>,
    fallbacks: Arc<Fallbacks>,
}

impl Uring {
    /// Fails if this process cannot use io_uring at all.
    pub fn probe(fallbacks: Arc<Fallbacks>) -> io::Result<Self> {
        Ok(Self::new(
            Features::detect(|mode| mode.build(1))?,
            fallbacks,
        ))
    }

    fn new(features: Features, fallbacks: Arc<Fallbacks>) -> Self {
        if features.mode != Mode::Deferred {
            fallbacks.report(
                Mode::Deferred.describe(),
                features.mode.describe(),
                "that needs Linux 6.1",
            );
        }
        Self {
            features,
            registration: Mutex::new(None),
            fallbacks,
        }
    }

    fn registration(&self) -> MutexGuard<'_, Option<Arc<Registration>>> {
        self.registration
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn register(&self, memory: Arc<Arenas>) {
        let mut registration = self.registration();
        let mut all = registration
            .as_ref()
            .map_or(Vec::new(), |earlier| earlier.table().memory().to_vec());
        if all.iter().any(|earlier| Arc::ptr_eq(earlier, &memory)) {
            return;
        }
        all.push(memory);
        match Registration::new(all) {
            Ok(new) => *registration = Some(Arc::new(new)),
            Err(why) => {
                drop(registration);
                self.fallbacks
                    .report("registered buffers", "pinning at each transfer", why);
            }
        }
    }

    pub fn has_registered_buffers(&self) -> bool {
        self.registration().is_some()
    }

    pub fn forget_buffers(&self) {
        *self.registration() = None;
    }

    /// Makes a ring for the calling thread. A caller with no alternative is `patient`.
    pub fn ring(&self, depth: u32, files: &[RawFd], patient: bool) -> io::Result<Ring> {
        let build = || self.features.mode.build(depth);
        let ring = if patient {
            outwait_teardown(build)
        } else {
            build()
        }?;
        ring.submitter().register_files(files)?;
        let registration = self.registration().clone();
        let table = registration.and_then(|registration| {
            let report = |error: &io::Error| {
                self.fallbacks
                    .report("registered buffers for every queue", "some without", error);
            };
            registration.install(&ring).inspect_err(report).ok()
        });
        Ok(Ring::new(ring, depth, self.features, table))
    }
}
