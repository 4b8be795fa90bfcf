//! The parts into which a node splits its world, and how connections are numbered.

use std::fmt;

use crate::bits::{BitReader, BitWriter, unzigzag, zigzag};
use crate::ids::ConnectionId;
use crate::wire::WireFormat;

/// A connection's id is its relay's number, followed by this many bits.
pub(super) const CONNECTION_BITS: u32 = 22;
/// Relays are numbered from 1 to this.
pub const MAX_RELAY: u16 = 1022;

pub(super) fn relay_of(connection: ConnectionId) -> u16 {
    (connection.0 >> CONNECTION_BITS) as u16
}

/// A set of entities with a stream of its own. An entity can be in several.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Region {
    /// The whole world, for a relay that needs most of it.
    Everything,
    /// What can be seen from anywhere, or from far.
    Global,
    /// What a relay's connections own, or are shown by hand.
    Private(u16),
    /// A square of the plane.
    Cell(i32, i32),
}

/// As a token of a subject.
impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everything => f.write_str("all"),
            Self::Global => f.write_str("global"),
            Self::Private(relay) => write!(f, "relay_{relay}"),
            Self::Cell(x, y) => write!(f, "{x}_{y}"),
        }
    }
}

impl WireFormat for Region {
    fn write(&self, out: &mut BitWriter) {
        match *self {
            Self::Everything => out.put(0, 2),
            Self::Global => out.put(1, 2),
            Self::Private(relay) => out.put(2 | u64::from(relay) << 2, 18),
            Self::Cell(x, y) => {
                out.put(3, 2);
                zigzag(x).write(out);
                zigzag(y).write(out);
            }
        }
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        match input.get(2) {
            0 => Self::Everything,
            1 => Self::Global,
            2 => Self::Private(input.get(16) as u16),
            _ => Self::Cell(
                unzigzag(WireFormat::read(input)),
                unzigzag(WireFormat::read(input)),
            ),
        }
    }
}

/// The cells, by the length of their side.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Grid(pub f64);

impl Grid {
    /// The outermost cells reach to infinity.
    pub fn cell(self, coordinate: f64) -> i32 {
        (coordinate / self.0).floor() as i32
    }

    /// How far beyond its observers' sight a relay watches, so that a cell is there in time.
    pub fn lookahead(self) -> f64 {
        self.0 / 4.0
    }
}
