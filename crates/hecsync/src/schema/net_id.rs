//! The name of an entity on the network.

use std::fmt;

/// Names one entity on every machine. Use it in components and RPC arguments to refer to
/// another entity, as a `hecs::Entity` has meaning in one world only.
///
/// ```
/// let id = hecsync::NetId::from_bits(3 << 48 | 17);
/// assert_eq!((id.node(), id.to_string().as_str()), (3, "3:17"));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NetId(pub(crate) u64);

impl NetId {
    /// The inverse of [`to_bits`](Self::to_bits).
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The id as a number.
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The server that made the id: its top 16 bits. The entity may have moved to another since.
    pub const fn node(self) -> u16 {
        (self.0 >> 48) as u16
    }
}

impl fmt::Display for NetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.node() {
            0 => write!(f, "{}", self.0),
            node => write!(f, "{node}:{}", self.0 << 16 >> 16),
        }
    }
}
