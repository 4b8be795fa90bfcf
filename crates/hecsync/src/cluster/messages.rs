//! What a node and a relay tell each other, reliably and in order.

use super::region::Region;
use crate::bits::{BitReader, BitWriter};
use crate::capture::{Point, ZoneKey};
use crate::error::DisconnectReason;
use crate::ids::{ConnectionId, FrameNumber, Tick};
use crate::observer::{Envelope, FrameKind};
use crate::rpc::Target;
use crate::schema::NetId;
use crate::scope::Scope;
use crate::wire::{Bytes, RpcId, TickSchedule, WireFormat, wire_enum, wire_struct};

/// A list that is limited only by the size of its message.
#[derive(Debug, Clone)]
pub(super) struct Many<T>(pub Vec<T>);

impl<T: WireFormat> WireFormat for Many<T> {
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

impl WireFormat for DisconnectReason {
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

impl WireFormat for Scope {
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
        (scope.team, scope.match_id) = WireFormat::read(input);
        if let Some(Many(rooms)) = WireFormat::read(input) {
            scope = scope.rooms(rooms);
        }
        if let Some(range) = WireFormat::read(input) {
            scope = scope.range(range);
        }
        scope
            .every(WireFormat::read(input))
            .priority(f32::from_bits(WireFormat::read(input)))
    }
}

/// A cluster has no scenes.
impl WireFormat for ZoneKey {
    fn write(&self, out: &mut BitWriter) {
        self.scope.write(out);
        (self.shown, self.located).write(out);
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        let (scope, (shown, located)) = WireFormat::read(input);
        Self {
            scope,
            scene: None,
            shown,
            located,
            follows_root: false,
        }
    }
}

wire_enum!(FrameKind { Tick, 1 => Idle, 2 => Flush, });

/// What a viewpoint looks from.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum RemoteViewpoint {
    Everywhere,
    At(Point),
    /// An entity that the connection owns, and its relay therefore has.
    Owned(NetId),
    /// Any other entity, as far as interest needs it.
    Proxy(Option<Point>, Scope),
}
wire_enum!(RemoteViewpoint { Everywhere, 1 => At(point), 2 => Owned(id), 3 => Proxy(point, scope), });

/// Viewpoints, each with its range.
pub(super) type RemoteViewpoints = Vec<(RemoteViewpoint, Option<f64>)>;

/// All that a node's game has set on a connection that it accepted.
#[derive(Debug, Clone)]
pub(super) struct SessionUpdate {
    pub connection: ConnectionId,
    pub ready: bool,
    pub budget: Option<Option<u32>>,
    pub viewpoints: Many<(RemoteViewpoint, Option<f64>)>,
    pub overrides: Many<(NetId, bool)>,
}
wire_struct!(SessionUpdate: connection, ready, budget, viewpoints, overrides);

wire_struct!(Envelope: to, from_game, reliable, names, bytes);

#[derive(Debug, Clone)]
pub(super) struct Rpc {
    pub id: NetId,
    pub rpc: RpcId,
    pub target: Target,
    pub sender: Option<ConnectionId>,
    pub hidden_from: Many<Option<ConnectionId>>,
    pub arguments: Bytes,
}
wire_struct!(Rpc: id, rpc, target, sender, hidden_from, arguments);

/// Ends a frame.
#[derive(Debug, Clone)]
pub(super) struct FrameEnd {
    pub frame: FrameNumber,
    pub tick: Tick,
    pub kind: FrameKind,
    /// The relay's regions that were published in this frame, and whether as key frames.
    pub regions: Many<(Region, bool)>,
}
wire_struct!(FrameEnd: frame, tick, kind, regions);

#[derive(Debug, Clone)]
pub(super) enum ToRelay {
    /// Nothing follows but key frames of the last tick.
    Stopped,
    /// The first message: the node's `WorldConfig`, its schedule, and whether it gives out players.
    Join(Bytes, TickSchedule, bool),
    Session(SessionUpdate),
    Message(Envelope),
    /// These two belong to the frame that ends next.
    Rpc(Rpc),
    FinalState(Bytes),
    Frame(FrameEnd),
    /// With whether the connection's reliable messages go first.
    End(ConnectionId, DisconnectReason, bool),
    /// How many of the relay's messages the game has handled.
    Handled(u64),
}
/// The number of [`ToRelay::Frame`] in the list below.
pub(super) const FRAME_TAG: u64 = 6;
wire_enum!(ToRelay {
    Stopped, 1 => Join(config, schedule, players), 2 => Session(update), 3 => Message(message),
    4 => Rpc(rpc), 5 => FinalState(row), 6 => Frame(end), 7 => End(connection, reason, flush),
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
    /// A new client, and its hello.
    Open(ConnectionId, Bytes),
    Message(ConnectionId, Bytes),
    Close(ConnectionId, DisconnectReason),
    /// The frames that the relay has handled, and its observers' largest backlog in bytes.
    Progress(u64, u64),
    /// Why the node does not fit the world.
    Refuse(Bytes),
}
wire_enum!(ToNode {
    Done, 1 => Watch(regions), 2 => Resync(region), 3 => Open(connection, hello),
    4 => Message(connection, bytes), 5 => Close(connection, reason),
    6 => Progress(frames, backlog_bytes), 7 => Refuse(why),
});
