//! Names for connections and components.

use std::fmt;

/// A connection to a server. Numbers count from 1 and are not reused; 0 is a host's own client.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub(crate) u32);

impl ConnectionId {
    /// The connection of a host's own client.
    pub const HOST: Self = Self(0);

    /// The connection's number.
    pub const fn to_bits(self) -> u32 {
        self.0
    }

    /// The connection with this number.
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }
}

impl fmt::Display for ConnectionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A component of a [`Protocol`](crate::Protocol).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ComponentId(pub(crate) u16);

impl ComponentId {
    /// The component's place in [`Protocol::components`](crate::Protocol::components).
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}
