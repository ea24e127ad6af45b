//! Whether a device may be changed.

use std::io;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    ReadWrite,
    ReadOnly,
}

impl Access {
    /// The kernel would refuse too, but with an `EBADF` or `EINVAL` that explains nothing.
    #[inline]
    pub fn check_writable(self) -> io::Result<()> {
        match self {
            Self::ReadWrite => Ok(()),
            Self::ReadOnly => Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "it was opened read-only",
            )),
        }
    }
}
