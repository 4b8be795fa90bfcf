//! How a benchmark can fail to run.

/// Why a benchmark gave no figures. Unequal copies are in
/// [`Report::failure`](super::Report::failure) instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting makes no sense.
    #[error("{0}")]
    Settings(String),
    /// The threads could not be started.
    #[error("cannot start the threads: {0}")]
    Threads(#[from] rayon::ThreadPoolBuildError),
    /// The server refused a call of the scenario's.
    #[error("the server refused a call: {0}")]
    Call(#[source] hecsync::Error),
    /// An observer never got the world, or was disconnected.
    #[error("observer {observer} {reason}")]
    Observer {
        /// Its number, from 0.
        observer: usize,
        /// What happened to it.
        reason: String,
    },
}
