//! What a node and a relay tell each other, reliably and in order.

use super::region::Region;
use crate::bits::{BitReader, BitWriter};
use crate::capture::{Point, ZoneKey};
use crate::error::DisconnectReason;
use crate::ids::ConnectionId;
use crate::rpc::Target;
use crate::schema::NetId;
use crate::scope::Scope;
use crate::server::frame::Occasion;
use crate::wire::{Bytes, Pace, RpcId, Wire, wire_enum, wire_struct};

/// A list that is limited only by the size of its message.
#[derive(Debug, Clone)]
pub(super) struct Many<T>(pub Vec<T>);

impl<T: Wire> Wire for Many<T> {
    fn write(&self, out: &mut BitWriter) {
        for item in &self.0 {
            out.flag(true);
            item.write(out);
        }
        out.flag(false);
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        let next = || (input.flag() && !input.failed()).then(|| T::read(input));
        Self(std::iter::from_fn(next).collect())
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn write(&self, out: &mut BitWriter) {
        self.0.write(out);
        self.1.write(out);
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        (A::read(input), B::read(input))
    }
}

impl Wire for Point {
    fn write(&self, out: &mut BitWriter) {
        self.iter().for_each(|coordinate| coordinate.write(out));
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        std::array::from_fn(|_| f64::read(input))
    }
}

impl Wire for DisconnectReason {
    fn write(&self, out: &mut BitWriter) {
        let (code, text) = self.to_wire();
        out.put(code.into(), 8);
        Bytes(text.into()).write(out);
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        let (code, text) = (input.get(8) as u8, Bytes::read(input));
        Self::from_wire(code, &String::from_utf8_lossy(&text.0)).unwrap_or_else(|| {
            input.fail();
            Self::Left
        })
    }
}

impl Wire for Scope {
    fn write(&self, out: &mut BitWriter) {
        self.team.write(out);
        self.match_id.write(out);
        (self.rooms.as_ref())
            .map(|rooms| Many(rooms.to_vec()))
            .write(out);
        self.own_range().write(out);
        self.every.write(out);
        self.weight().to_bits().write(out);
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        let mut scope = Self::new();
        (scope.team, scope.match_id) = Wire::read(input);
        if let Some(Many(rooms)) = Wire::read(input) {
            scope = scope.rooms(rooms);
        }
        if let Some(range) = Wire::read(input) {
            scope = scope.range(range);
        }
        scope
            .every(Wire::read(input))
            .priority(f32::from_bits(Wire::read(input)))
    }
}

/// A cluster has no scenes.
impl Wire for ZoneKey {
    fn write(&self, out: &mut BitWriter) {
        self.scope.write(out);
        (self.shown, self.located).write(out);
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        let (scope, (shown, located)) = Wire::read(input);
        Self {
            scope,
            scene: None,
            shown,
            located,
        }
    }
}

wire_enum!(Occasion { Tick, 1 => Idle, 2 => Flush, });

/// What a viewpoint looks from.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Eye {
    Everywhere,
    At(Point),
    /// An entity that the connection owns, and its relay therefore has.
    Owned(NetId),
    /// Any other entity, as far as interest needs it.
    Proxy {
        point: Option<Point>,
        scope: Scope,
    },
}
wire_enum!(Eye { Everywhere, 1 => At(point), 2 => Owned(id), 3 => Proxy { point, scope }, });

/// Viewpoints, each with its range.
pub(super) type Eyes = Vec<(Eye, Option<f64>)>;

/// All that a node's game has set on a connection that it accepted.
#[derive(Debug, Clone)]
pub(super) struct Standing {
    pub connection: ConnectionId,
    pub ready: bool,
    pub budget: Option<Option<u32>>,
    pub eyes: Many<(Eye, Option<f64>)>,
    pub manual: Many<(NetId, bool)>,
}
wire_struct!(Standing {
    connection,
    ready,
    budget,
    eyes,
    manual
});

/// An encoded message for one client, or for all.
#[derive(Debug, Clone)]
pub(super) struct Post {
    pub to: Option<ConnectionId>,
    /// Spectators get none of the game's own.
    pub game: bool,
    pub reliable: bool,
    pub bytes: Bytes,
}
wire_struct!(Post {
    to,
    game,
    reliable,
    bytes
});

#[derive(Debug, Clone)]
pub(super) struct Rpc {
    pub id: NetId,
    pub rpc: RpcId,
    pub target: Target,
    pub sender: Option<ConnectionId>,
    pub hidden_from: Many<Option<ConnectionId>>,
    pub arguments: Bytes,
}
wire_struct!(Rpc {
    id,
    rpc,
    target,
    sender,
    hidden_from,
    arguments
});

/// Ends a frame.
#[derive(Debug, Clone)]
pub(super) struct FrameEnd {
    pub frame: u64,
    pub tick: u64,
    pub occasion: Occasion,
    /// The relay's regions that were published in this frame, and whether as key frames.
    pub regions: Many<(Region, bool)>,
}
wire_struct!(FrameEnd {
    frame,
    tick,
    occasion,
    regions
});

#[derive(Debug, Clone)]
pub(super) enum ToRelay {
    /// Nothing follows but key frames of the last tick.
    Stopped,
    /// The first message.
    Introduce {
        charter: Bytes,
        pace: Pace,
        players: bool,
    },
    Standing(Standing),
    Post(Post),
    /// These two belong to the frame that ends next.
    Rpc(Rpc),
    Farewell(Bytes),
    Frame(FrameEnd),
    End {
        connection: ConnectionId,
        reason: DisconnectReason,
        flush: bool,
    },
    /// How many of the relay's messages the game has been through.
    Handled(u64),
}
/// The number of [`ToRelay::Frame`] in the list below.
pub(super) const FRAME_TAG: u64 = 6;
wire_enum!(ToRelay {
    Stopped, 1 => Introduce { charter, pace, players }, 2 => Standing(standing), 3 => Post(post),
    4 => Rpc(rpc), 5 => Farewell(row), 6 => Frame(end), 7 => End { connection, reason, flush },
    8 => Handled(count),
});

#[derive(Debug, Clone)]
pub(super) enum ToNode {
    /// The relay has all that a stopped node had to give.
    Done,
    /// The regions to publish from now on. New ones start with a key frame.
    Watch(Many<Region>),
    /// Asks for a key frame.
    Resync(Region),
    Open {
        connection: ConnectionId,
        hello: Bytes,
    },
    Message {
        connection: ConnectionId,
        bytes: Bytes,
    },
    Close {
        connection: ConnectionId,
        reason: DisconnectReason,
    },
    /// The frames that the relay has been through, and its observers' largest backlog.
    Progress { frames: u64, backlog_bytes: u64 },
    /// The node does not fit the world.
    Refuse(Bytes),
}
wire_enum!(ToNode {
    Done, 1 => Watch(regions), 2 => Resync(region), 3 => Open { connection, hello },
    4 => Message { connection, bytes }, 5 => Close { connection, reason },
    6 => Progress { frames, backlog_bytes }, 7 => Refuse(why),
});
