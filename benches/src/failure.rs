//! Why a command ended without a result.

/// The result of anything in this crate that can fail.
pub type Result<T> = std::result::Result<T, Failure>;

/// Why a run ended without a result. The message names the cause, and a fix where there is one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// The options ask for something that cannot be. The command exits with 2.
    #[error("{0}")]
    Usage(String),
    /// The options make sense, but the run did not succeed. The command exits with 1.
    #[error("{0}")]
    Run(String),
    /// A signal asked the command to stop.
    #[error("interrupted")]
    Interrupted,
}

impl From<nearpage::Error> for Failure {
    #[cold]
    fn from(error: nearpage::Error) -> Self {
        match error {
            nearpage::Error::InvalidSetting { .. } => Self::Usage(error.to_string()),
            _ => Self::Run(error.to_string()),
        }
    }
}
