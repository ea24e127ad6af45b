//! Errors that name the operation, the device, the cause and the fix.

use std::io;

/// A failure to open, size or use a device. The message includes the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Some devices hold data and this one does not exist.
    #[error(
        "cannot open {device}: it does not exist, but the volume's other devices hold data\n  \
         fix: restore the file, or correct its path"
    )]
    #[non_exhaustive]
    Missing {
        /// The path that does not exist.
        device: String,
    },
    /// A path does not exist, and the [`Options`](crate::Options) forbid creating it.
    #[error("cannot open {device}: it does not exist\n  fix: correct its path")]
    #[non_exhaustive]
    NotFound {
        /// The path.
        device: String,
    },
    /// Someone else holds the device's lock.
    #[error(
        "cannot lock {device}: it is in use by another process, or already open in this one\n  \
         fix: close it there first"
    )]
    #[non_exhaustive]
    Locked {
        /// The device in use.
        device: String,
    },
    /// There is no space.
    #[error("cannot find {bytes} bytes of space for {device}: {cause}\n  fix: {}", space_fix(.cause))]
    #[non_exhaustive]
    Full {
        /// The device that could not grow.
        device: String,
        /// How much was asked for.
        bytes: u64,
        /// Which limit was met.
        cause: io::Error,
    },
    /// The system refused or failed an operation.
    #[error("cannot {operation} {device}: {cause}{}", hint(.cause))]
    #[non_exhaustive]
    Io {
        /// What was being done, as a verb.
        operation: &'static str,
        /// What it was done to.
        device: String,
        /// The cause.
        cause: io::Error,
    },
    /// A path leads to what is somebody else's, is of no use to this driver, or was named already.
    /// Nothing was written to it.
    #[error("cannot use {device}: {reason}\n  fix: {fix}")]
    #[non_exhaustive]
    Refused {
        /// The device.
        device: String,
        /// Why, such as "it is in use as swap".
        reason: String,
        /// What to do about it.
        fix: String,
    },
    /// The [`Polling`](crate::Polling) that was asked for cannot be had.
    #[error("cannot poll: {reason}\n  fix: {fix}\n   or: turn polling off")]
    #[non_exhaustive]
    PollingUnavailable {
        /// Why.
        reason: String,
        /// What to do about it.
        fix: String,
    },
    /// A string names no kind of polling.
    #[error("there is no polling named {name:?}\n  fix: choose off, io, sq or both")]
    #[non_exhaustive]
    UnknownPolling {
        /// The string.
        name: String,
    },
    /// The list of paths is empty.
    #[error("cannot open a volume without a path\n  fix: name a file, or use the memory driver")]
    NoPaths,
    /// A device index is out of range.
    #[error("there is no device {index}: the volume has {devices}")]
    #[non_exhaustive]
    NoSuchDevice {
        /// The index given.
        index: usize,
        /// How many devices there are.
        devices: usize,
    },
    /// [`Driver::Uring`](crate::Driver::Uring) was asked for and cannot be had.
    #[error(
        "cannot set up io_uring: {cause}\n  fix: {}\n   or: choose the driver auto or sync",
        uring_fix(.cause)
    )]
    #[non_exhaustive]
    UringUnavailable {
        /// The kernel's answer.
        cause: io::Error,
    },
    /// A string names no driver.
    #[error(
        "there is no driver named {name:?}\n  fix: choose auto, uring, sync, passthrough, vfio or memory"
    )]
    #[non_exhaustive]
    UnknownDriver {
        /// The string.
        name: String,
    },
}

impl Error {
    /// Makes an [`Io`](Self::Io). `operation` is a verb, such as "truncate".
    pub fn io(operation: &'static str, device: &str, cause: io::Error) -> Self {
        Self::Io {
            operation,
            device: device.into(),
            cause,
        }
    }

    /// Makes a [`Full`](Self::Full), for a device that could not take `bytes` more.
    pub fn full(device: &str, bytes: u64, cause: io::Error) -> Self {
        let device = device.into();
        Self::Full {
            device,
            bytes,
            cause,
        }
    }

    /// Makes a [`Locked`](Self::Locked).
    pub fn locked(device: &str) -> Self {
        let device = device.into();
        Self::Locked { device }
    }

    pub(crate) fn refused(device: &str, reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::Refused {
            device: device.into(),
            reason: reason.into(),
            fix: fix.into(),
        }
    }

    pub(crate) fn duplicate(device: &str, first: &str) -> Self {
        let reason = format!("it is the same file or device as {first}");
        Self::refused(device, reason, "name each only once")
    }

    pub(crate) fn polling(reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::PollingUnavailable {
            reason: reason.into(),
            fix: fix.into(),
        }
    }

    /// For an operation that takes `bytes` of space, and so may find the device full.
    pub(crate) fn growing(
        operation: &'static str,
        device: &str,
        bytes: u64,
        cause: io::Error,
    ) -> Self {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match cause.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::full(device, bytes, cause),
            _ => Self::io(operation, device, cause),
        }
    }
}

pub(crate) fn device_at<T>(devices: &[T], index: usize) -> Result<&T, Error> {
    devices.get(index).ok_or(Error::NoSuchDevice {
        index,
        devices: devices.len(),
    })
}

fn space_fix(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EDQUOT) => "raise the disk quota, or delete files that count against it",
        Some(libc::EFBIG) => "raise `ulimit -f`, or use a filesystem that allows larger files",
        Some(libc::ENOMEM) => "free some memory, or keep the data in a file",
        None if cause.kind() == io::ErrorKind::StorageFull => "use a larger device",
        _ => "free some space, or use a larger device",
    }
}

fn hint(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EMFILE) => "\n  fix: raise `ulimit -n`",
        Some(libc::ENFILE) => "\n  fix: raise the sysctl fs.file-max",
        Some(libc::ENOENT) => "\n  fix: create its directory first",
        Some(libc::EACCES) => {
            "\n  fix: give this user read and write access to it and its directory"
        }
        Some(libc::EROFS) => "\n  fix: use a filesystem that is mounted for writing",
        _ => "",
    }
}

pub(crate) fn uring_fix(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::ENOMEM) => "raise `ulimit -l`, which rings count against",
        Some(libc::EPERM | libc::EACCES) => {
            "allow the io_uring calls in the seccomp profile, and set the sysctl kernel.io_uring_disabled to 0"
        }
        _ => "use Linux 5.10 or later, built with io_uring and not filtering its calls",
    }
}

#[test]
fn a_cause_is_in_the_message_and_not_again_in_the_chain() {
    let cause = || io::Error::other("the cause");
    for error in [
        Error::io("read", "db", cause()),
        Error::full("db", 1, cause()),
        Error::UringUnavailable { cause: cause() },
    ] {
        assert!(error.to_string().contains("the cause"));
        assert!(std::error::Error::source(&error).is_none());
    }
}
