//! The record of what a storage was given.

use std::fmt;
use std::sync::Mutex;

use crate::{Driver, Polling, lock};

/// What a [`Storage`](crate::Storage) really runs on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GrantedIo {
    /// The driver in use, never [`Driver::Auto`].
    pub driver: Driver,
    /// What is polled for.
    pub polling: Polling,
    /// Whether every device bypasses the kernel's page cache.
    pub direct: bool,
    /// Whether queues made from now on use registered memory.
    pub registered_buffers: bool,
    /// A sentence for each step down: what was wanted, what was granted and why.
    pub fallbacks: Vec<String>,
}

impl GrantedIo {
    /// For a storage that works as `driver` does, and claims no polling, no direct I/O and no
    /// registered memory.
    pub fn new(driver: Driver) -> Self {
        Self {
            driver,
            polling: Polling::Off,
            direct: false,
            registered_buffers: false,
            fallbacks: Vec::new(),
        }
    }
}

/// The steps down of one storage, each kept and logged once.
#[derive(Debug, Default)]
pub(crate) struct Fallbacks(Mutex<Vec<String>>);

impl Fallbacks {
    pub fn report(&self, wanted: &str, granted: &str, why: impl fmt::Display) {
        let sentence = format!("wanted {wanted}, granted {granted}: {why}");
        let mut sentences = lock(&self.0);
        if !sentences.contains(&sentence) {
            sentences.push(sentence.clone());
            // A subscriber may ask what was granted.
            drop(sentences);
            tracing::warn!("{sentence}");
        }
    }

    pub fn list(&self) -> Vec<String> {
        lock(&self.0).clone()
    }
}
