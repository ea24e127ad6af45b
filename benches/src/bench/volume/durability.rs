//! What a workload that writes asks of the log.

use std::fmt::{self, Display, Formatter};

use nearpage::{Commit, Engine, Worker};

/// Whether changes are logged, and who waits for them. It displays as `--durability` spells it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// The relations are unlogged.
    Off,
    /// Changes are logged, and only the end of the run waits for them.
    Async,
    /// Each operation waits for its commit.
    #[default]
    Sync,
}

impl Display for Durability {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Off => "off",
            Self::Async => "async",
            Self::Sync => "sync",
        })
    }
}

impl Durability {
    pub(crate) const ALL: [Self; 3] = [Self::Off, Self::Async, Self::Sync];

    pub(crate) fn is_logged(self) -> bool {
        self != Self::Off
    }

    /// Ends an operation.
    #[inline]
    pub(crate) fn wait(self, worker: &Worker, commit: Commit) -> nearpage::Result<()> {
        match self {
            Self::Sync => worker.wait_durable(commit),
            Self::Off | Self::Async => Ok(()),
        }
    }

    /// As [`Self::wait`], letting the worker's other tasks join the flush.
    #[inline]
    pub(crate) async fn wait_async(self, worker: &Worker, commit: Commit) -> nearpage::Result<()> {
        match self {
            Self::Sync => worker.wait_durable_async(commit).await,
            Self::Off | Self::Async => Ok(()),
        }
    }

    /// Ends a pass, by waiting for what its operations did not wait for.
    pub(crate) fn catch_up(self, engine: &Engine) -> nearpage::Result<()> {
        match self {
            Self::Async => engine.sync(),
            Self::Off | Self::Sync => Ok(()),
        }
    }
}
