//! The record of what a storage was given.

use crate::{Driver, Polling};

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
