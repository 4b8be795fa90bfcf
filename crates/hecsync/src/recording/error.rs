//! What can go wrong with a recording.

use std::io;

/// Why a recording could not be written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordingError {
    /// Reading or writing failed, as on a full disk.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The input does not start as a recording does.
    #[error("not a hecsync recording")]
    NotARecording,
    /// The file has a format that this library does not know.
    #[error("the recording has format {0}, which needs a newer hecsync")]
    UnknownVersion(u16),
    /// The file ends before its header does, so it holds no tick.
    #[error("the recording is cut short within its header")]
    HeaderCutShort,
    /// A part of the file is not what was written.
    #[error("the recording is damaged at byte {offset}{}: {cause}", place(*.after_tick))]
    Damaged {
        /// Where the damaged record starts.
        offset: u64,
        /// The last tick before it, if one was read.
        after_tick: Option<u64>,
        /// What is wrong.
        cause: String,
    },
    /// A recorded component cannot be read as the given protocol's. This names the field.
    #[error("the protocol differs from the recording's: {0}")]
    ProtocolMismatch(String),
    /// The world needs more memory than [`PlaybackSettings`](crate::PlaybackSettings) allows, or
    /// one tick takes more than the 1 GiB that a record can hold.
    #[error("the recorded world is larger than the memory limit")]
    TooLarge,
    /// The tick is before one that is already recorded.
    #[error("tick {tick} cannot be recorded after tick {last}")]
    OutOfOrder {
        /// That tick.
        tick: u64,
        /// The last recorded tick.
        last: u64,
    },
}

fn place(after_tick: Option<u64>) -> String {
    after_tick.map_or(String::new(), |tick| format!(", after tick {tick}"))
}

/// A failure within one record, whose place the caller knows.
#[derive(Debug)]
pub(super) enum Fault {
    Malformed(&'static str),
    TooLarge,
}

impl Fault {
    pub fn at(self, offset: u64, after_tick: Option<u64>) -> RecordingError {
        match self {
            Self::Malformed(cause) => RecordingError::Damaged {
                offset,
                after_tick,
                cause: cause.into(),
            },
            Self::TooLarge => RecordingError::TooLarge,
        }
    }
}
