//! The drivers that can be asked for.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// How requests reach the devices. Written and parsed as its name in lower case.
///
/// ```
/// use nearpage_iodriver::Driver;
///
/// assert_eq!("uring".parse::<Driver>()?, Driver::Uring);
/// # Ok::<(), nearpage_iodriver::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Driver {
    /// `Uring` where the system allows it, and otherwise `Sync`.
    #[default]
    Auto,
    /// io_uring with registered files and buffers.
    Uring,
    /// `preadv` and `pwritev`, for containers that forbid io_uring.
    Sync,
    /// NVMe commands through io_uring, past the block layer, on `/dev/ngXnY`.
    Passthrough,
    /// Our own polled NVMe driver, with no kernel in the path. A device is a PCI address, such as
    /// `0000:01:00.0`, or `0000:01:00.0/2` for a namespace other than the first.
    Vfio,
    /// RAM: see [`MemoryStorage`](crate::MemoryStorage).
    Memory,
}

impl fmt::Display for Driver {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Auto => "auto",
            Self::Uring => "uring",
            Self::Sync => "sync",
            Self::Passthrough => "passthrough",
            Self::Vfio => "vfio",
            Self::Memory => "memory",
        })
    }
}

impl FromStr for Driver {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        [
            Self::Auto,
            Self::Uring,
            Self::Sync,
            Self::Passthrough,
            Self::Vfio,
            Self::Memory,
        ]
        .into_iter()
        .find(|driver| driver.to_string() == name)
        .ok_or_else(|| Error::UnknownDriver { name: name.into() })
    }
}
