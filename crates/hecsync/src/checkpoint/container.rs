//! The bytes around a checkpoint's body: its mark, format, length and checksum.

use std::fmt;

use xxhash_rust::xxh64::xxh64;

use super::error::CheckpointError;

const MAGIC: [u8; 8] = *b"\x89HECSCKP";
const VERSION: u16 = 1;
/// The mark, the format, the file's length, the tick and the count of unsaved types.
const HEAD_BYTES: usize = 34;
const CHECKSUM_BYTES: usize = 8;

/// A server's world at one tick, with exact values, ids and all that the server has set on its
/// entities. It borrows nothing, so another thread can write it.
///
/// ```
/// use hecsync::{Checkpoint, Protocol, Replicate, Replicated, Server, ServerSettings, hecs::World};
///
/// #[derive(Replicate)]
/// struct Height(#[replicate(step = 0.5)] f64);
///
/// let protocol = Protocol::builder().component::<Height>().build()?;
/// let (mut server, mut world) = (Server::new(protocol.clone(), ServerSettings::default()), World::new());
/// let tree = world.spawn((Replicated::new(), Height(1.2345)));
/// let id = server.id(&world, tree)?;
/// let bytes = server.checkpoint(&world)?.into_bytes(); // or `save` it to a file
///
/// let (mut server, mut world) = (Server::new(protocol, ServerSettings::default()), World::new());
/// server.restore(&mut world, &Checkpoint::from_bytes(bytes)?)?;
/// assert_eq!(server.entity(&world, id), Some(tree));
/// assert_eq!(world.get::<&Height>(tree)?.0, 1.2345);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Checkpoint(Vec<u8>);

/// The `u64` at `offset`, if the bytes reach that far.
fn number_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

impl Checkpoint {
    pub(super) fn new(tick: u64, unsaved_types: usize, body: &[u8]) -> Self {
        let len = HEAD_BYTES + body.len() + CHECKSUM_BYTES;
        let mut bytes = Vec::with_capacity(len);
        bytes.extend(MAGIC.into_iter().chain(VERSION.to_le_bytes()));
        bytes.extend(
            [len as u64, tick, unsaved_types as u64]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
        bytes.extend_from_slice(body);
        bytes.extend(xxh64(&bytes, 0).to_le_bytes());
        Self(bytes)
    }

    /// Checks the format, the length and the checksum.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, CheckpointError> {
        let damaged = |cause: String| Err(CheckpointError::Damaged(cause));
        if bytes
            .iter()
            .zip(MAGIC)
            .any(|(&ours, theirs)| ours != theirs)
        {
            return Err(CheckpointError::NotACheckpoint);
        }
        let version = bytes.get(MAGIC.len()..).and_then(<[u8]>::first_chunk);
        if let Some(other) = version
            .map(|&bytes| u16::from_le_bytes(bytes))
            .filter(|&v| v != VERSION)
        {
            return Err(CheckpointError::UnknownVersion(other));
        }
        let (found, least) = (bytes.len(), HEAD_BYTES + CHECKSUM_BYTES);
        match number_at(&bytes, MAGIC.len() + 2) {
            Some(len) if len > found as u64 => {
                return damaged(format!("it is cut short at {found} of {len} bytes"));
            }
            Some(len) if len < found as u64 => {
                return damaged(format!("it has {found} bytes and should have {len}"));
            }
            _ if found < least => return damaged(format!("it is cut short at {found} bytes")),
            _ => {}
        }
        let end = found - CHECKSUM_BYTES;
        if number_at(&bytes, end) != Some(xxh64(&bytes[..end], 0)) {
            return damaged("its checksum is wrong".into());
        }
        Ok(Self(bytes))
    }

    /// What a file of it holds.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The same, without a copy.
    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    /// The number of the server's last tick.
    pub fn tick(&self) -> u64 {
        number_at(&self.0, HEAD_BYTES - 16).unwrap_or(0)
    }

    /// How many of the world's component types it lacks, as they were registered neither as
    /// components nor as [server-only](crate::ProtocolBuilder::server_only).
    pub fn unsaved_type_count(&self) -> u64 {
        number_at(&self.0, HEAD_BYTES - 8).unwrap_or(0)
    }

    pub(super) fn body(&self) -> &[u8] {
        &self.0[HEAD_BYTES..self.0.len() - CHECKSUM_BYTES]
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Checkpoint"))
            .field("tick", &self.tick())
            .field("bytes", &self.0.len())
            .finish_non_exhaustive()
    }
}
