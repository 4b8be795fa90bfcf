//! What can go wrong with a checkpoint.

use std::io;
use std::path::PathBuf;

use crate::error::Error;
use crate::schema::DecodeError;

/// Why a checkpoint could not be made, written, read or restored.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CheckpointError {
    /// Reading or writing the file failed.
    #[error("checkpoint {}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The input does not start as a checkpoint does.
    #[error("not a hecsync checkpoint")]
    NotACheckpoint,
    /// The file has a format that this library does not know.
    #[error("the checkpoint has format {0}, which needs a newer hecsync")]
    UnknownVersion(u16),
    /// The file is not what was written. This says how.
    #[error("the checkpoint is damaged: {0}")]
    Damaged(String),
    /// A component cannot be stored, or cannot be read as the program's. This names the field.
    #[error("the checkpoint does not fit the program: {0}")]
    Mismatch(String),
    /// The world has entities, or the server has ticked, given out ids or accepted a connection.
    #[error("a checkpoint is restored into an empty world and a new server")]
    NotEmpty,
    /// The server has stopped, or its role rules this out.
    #[error(transparent)]
    Server(#[from] Error),
}

impl From<DecodeError> for CheckpointError {
    fn from(error: DecodeError) -> Self {
        Self::Damaged(error.cause().into())
    }
}
