//! What a node and a relay tell each other, reliably and in order.

use super::location::{Epoch, Move, NodeId};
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
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Many<T>(pub Vec<T>);

impl<T> Default for Many<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> FromIterator<T> for Many<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(Vec::from_iter(items))
    }
}

impl<T: WireFormat> Many<T> {
    pub fn write_all(items: &[T], out: &mut BitWriter) {
        for item in items {
            out.flag(true);
            item.write(out);
        }
        out.flag(false);
    }
}

impl<T: WireFormat> WireFormat for Many<T> {
    fn write(&self, out: &mut BitWriter) {
        Self::write_all(&self.0, out);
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
    Owned,
    /// Any other entity, as far as interest needs it.
    Proxy(Option<Point>, Scope),
}
wire_enum!(RemoteViewpoint { Everywhere, 1 => At(point), 2 => Owned, 3 => Proxy(point, scope), });

#[derive(Debug, Clone, PartialEq)]
pub(super) struct SentViewpoint {
    pub from: RemoteViewpoint,
    pub range: Option<f64>,
    /// The replicated entity that it follows.
    pub entity: Option<(NetId, Epoch)>,
}
wire_struct!(SentViewpoint: from, range, entity);

/// Visibility by hand. It holds for the entity's states of one epoch.
#[derive(Debug, Clone, Copy)]
pub(super) struct Override {
    pub id: NetId,
    pub epoch: Epoch,
    pub is_shown: bool,
}
wire_struct!(Override: id, epoch, is_shown);

/// All that a node's game has set on a connection that it accepted.
#[derive(Debug, Clone)]
pub(super) struct SessionUpdate {
    pub connection: ConnectionId,
    pub ready: bool,
    pub budget: Option<Option<u32>>,
    pub viewpoints: Many<SentViewpoint>,
    pub overrides: Many<Override>,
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
pub(super) struct Join {
    pub process: u64,
    /// The node's `WorldConfig`.
    pub config: Bytes,
    pub schedule: TickSchedule,
    /// Whether it gives out players.
    pub has_players: bool,
}
wire_struct!(Join: process, config, schedule, has_players);

#[derive(Debug, Clone)]
pub(super) enum ToRelay {
    /// Nothing follows but key frames of the last tick.
    Stopped,
    /// The first message.
    Join(Join),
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
    /// With the frames of other nodes whose calls must run before any later ones of this node.
    Moves(Many<Move>, Many<(NodeId, FrameNumber)>),
    /// The row of an entity that departs, in case the frame that had it is lost.
    LastState(Bytes),
    /// A region's frame that cannot go to the region's subject.
    Region(Region, FrameNumber, Bytes),
}
/// The number of [`ToRelay::Frame`] in the list below.
pub(super) const FRAME_TAG: u64 = 6;
wire_enum!(ToRelay {
    Stopped, 1 => Join(join), 2 => Session(update), 3 => Message(message),
    4 => Rpc(rpc), 5 => FinalState(row), 6 => Frame(end), 7 => End(connection, reason, flush),
    8 => Handled(count), 9 => Moves(moves, after), 10 => LastState(row),
    11 => Region(region, frame, bytes),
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
    /// A message about one entity, for the node that has it in this epoch.
    Call(ConnectionId, (NetId, Epoch), Bytes),
}
wire_enum!(ToNode {
    Done, 1 => Watch(regions), 2 => Resync(region), 3 => Open(connection, hello),
    4 => Message(connection, bytes), 5 => Close(connection, reason),
    6 => Progress(frames, backlog_bytes), 7 => Refuse(why), 8 => Call(connection, entity, bytes),
});
