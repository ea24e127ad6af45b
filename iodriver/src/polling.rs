//! Which halves of an I/O are polled for.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// Trades CPU time for latency, under the `uring` and `passthrough` drivers. Opening fails if what
/// is asked for cannot be had. Written and parsed as `off`, `io`, `sq` or `both`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Polling {
    /// A system call submits, and an interrupt completes.
    #[default]
    Off,
    /// IOPOLL: the waiting thread asks the drive for completions. It needs the drive's poll queues.
    Completions,
    /// SQPOLL: a kernel thread picks up submissions, so that they take no system call.
    Submissions,
    /// That kernel thread also asks the drive for completions.
    Both,
}

impl Polling {
    pub(crate) fn has_completions(self) -> bool {
        matches!(self, Self::Completions | Self::Both)
    }

    pub(crate) fn has_submissions(self) -> bool {
        matches!(self, Self::Submissions | Self::Both)
    }
}

impl fmt::Display for Polling {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Off => "off",
            Self::Completions => "io",
            Self::Submissions => "sq",
            Self::Both => "both",
        })
    }
}

impl FromStr for Polling {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        [Self::Off, Self::Completions, Self::Submissions, Self::Both]
            .into_iter()
            .find(|polling| polling.to_string() == name)
            .ok_or_else(|| Error::UnknownPolling { name: name.into() })
    }
}
