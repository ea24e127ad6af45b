//! System calls behind safe faces. All of the crate's `unsafe` is below this module.

pub(crate) mod mapping;
mod mask;
pub(crate) mod task;

use std::io;

/// Turns the -1 of a failed call into its `errno`.
fn check(result: impl Into<i64>) -> io::Result<()> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
