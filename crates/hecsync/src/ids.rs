//! Names for connections, components, frames, ticks and datagrams.

use std::fmt;
use std::ops::{Add, Sub};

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

/// A number that counts up. Adding a `u64` steps it, and subtracting another gives their distance.
macro_rules! counter {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(pub u64);

        impl Add<u64> for $name {
            type Output = Self;

            #[inline(always)]
            fn add(self, steps: u64) -> Self {
                Self(self.0 + steps)
            }
        }

        impl Sub for $name {
            type Output = u64;

            #[inline(always)]
            fn sub(self, earlier: Self) -> u64 {
                self.0 - earlier.0
            }
        }
    };
}

counter! {
    /// One pass of the server over its observers. Frames count from 1 and never go back.
    FrameNumber
}
counter! {
    /// One step of the game, as the game numbers it. Each tick runs as one frame.
    Tick
}
counter! {
    /// One datagram in one direction of a link.
    PacketSeq
}

impl FrameNumber {
    /// Before every frame.
    pub const NONE: Self = Self(0);
}

/// A frame, and the tick that it belongs to.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timestamp {
    pub frame: FrameNumber,
    pub tick: Tick,
}

impl Timestamp {
    /// The tick minus the frame, wrapping.
    pub fn tick_offset(self) -> u64 {
        self.tick.0.wrapping_sub(self.frame.0)
    }
}

/// A tick with a fraction, in 256ths, which wraps. A float would lose those on a large tick.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct FineTick(pub u64);

impl FineTick {
    pub const PER_TICK: f64 = 256.0;

    /// `ticks` after `origin`.
    pub fn new(origin: u64, ticks: f64) -> Self {
        Self((origin << 8).wrapping_add_signed((ticks * Self::PER_TICK).round() as i64))
    }

    /// How many ticks it is before `tick`.
    pub fn before(self, tick: Tick) -> f64 {
        (tick.0 << 8).wrapping_sub(self.0) as i64 as f64 / Self::PER_TICK
    }
}

impl Tick {
    /// The ticks since `earlier`, within bounds that leave room to add to it.
    pub fn since(self, earlier: Self) -> i64 {
        const LIMIT: i64 = 1 << 50;
        (self.0.wrapping_sub(earlier.0) as i64).clamp(-LIMIT, LIMIT)
    }

    pub fn offset(self, ticks: i64) -> Self {
        Self(self.0.wrapping_add_signed(ticks))
    }
}
