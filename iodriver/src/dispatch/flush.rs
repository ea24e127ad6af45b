//! No flush of a device succeeds after one has failed.
//!
//! The kernel reports lost writes once, and then calls their pages clean. Nor does anything say
//! that a drive keeps what it failed to flush.

use std::io;
use std::sync::OnceLock;

/// The error of a device's first flush that failed.
#[derive(Debug, Default)]
pub(crate) struct FailedFlush(OnceLock<String>);

impl FailedFlush {
    pub fn record(&self, error: &io::Error) {
        self.0.get_or_init(|| error.to_string());
    }

    /// The result of a flush that the device called a success.
    pub fn check(&self) -> io::Result<()> {
        self.0.get().map_or(Ok(()), |first| {
            let why = format!("an earlier flush failed, so writes may be lost: {first}");
            Err(io::Error::other(why))
        })
    }
}
