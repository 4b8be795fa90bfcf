//! Keeps what a client saw, or a server's whole world, in a file, and plays it back into a world.
//!
//! The format has its own coder and its own version, so a change to the snapshot codec cannot make
//! a file unreadable. `docs/recordings.md` specifies it.

mod changes;
mod coder;
mod error;
mod format;
mod matching;
mod model;
mod playback;
mod recorder;
mod row;
mod slots;
mod table;

pub use error::RecordingError;
pub use playback::{Playback, PlaybackSettings};
pub use recorder::Recorder;
