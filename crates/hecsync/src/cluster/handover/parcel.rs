//! An entity and all below it, with all that a node keeps for them (M4).

use std::fmt;

use crate::bits::{BitReader, BitWriter};
use crate::capture::{Variable, Written};
use crate::cluster::location::{Epoch, NodeId};
use crate::cluster::messages::Many;
use crate::ids::{ConnectionId, FrameNumber, Tick};
use crate::rewind::PastValue;
use crate::rpc::Target;
use crate::schema::{Blob, NetId};
use crate::snapshot::State;
use crate::wire::{Bytes, RpcId, WireFormat, wire_enum, wire_struct};

/// An entity and its children, as they left their node. `Node::spawn_parcel` makes new entities
/// of it.
pub struct Parcel {
    pub(super) from: NodeId,
    /// The last that had the entities.
    pub(super) tick: Tick,
    pub(super) frame: FrameNumber,
    /// Each after its parent.
    pub(super) entities: Many<PackedEntity>,
    /// The connections that it names, each with the process of its relay, which gives out the
    /// same ids again after a restart.
    pub(super) connections: Many<(ConnectionId, u64)>,
}
wire_struct!(Parcel: from, tick, frame, entities, connections);

impl Parcel {
    /// The ids that its entities had. The first is the root's.
    pub fn ids(&self) -> impl Iterator<Item = NetId> {
        self.entities.0.iter().map(|entity| entity.id)
    }

    /// The last tick for which they were simulated.
    pub fn tick(&self) -> u64 {
        self.tick.0
    }

    /// What tells it from every other parcel.
    pub(super) fn key(&self) -> Option<(NetId, Epoch)> {
        (self.entities.0.first()).map(|root| (root.id, root.epoch))
    }
}

impl fmt::Debug for Parcel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Parcel"))
            .field("ids", &Vec::from_iter(self.ids()))
            .field("tick", &self.tick())
            .finish_non_exhaustive()
    }
}

pub(super) struct PackedEntity {
    pub id: NetId,
    /// The one that begins with its arrival.
    pub epoch: Epoch,
    pub exact: Bytes,
    pub owner: Option<ConnectionId>,
    pub ties: Many<(ConnectionId, Tie)>,
    pub variables: Many<Variable>,
    pub history: Many<PastValue>,
    pub hooks: Many<PendingHook>,
    pub calls: Many<PendingCall>,
}
wire_struct!(PackedEntity: id, epoch, exact, owner, ties, variables, history, hooks, calls);

/// What the game has set between a connection and an entity.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Tie {
    Hidden,
    Shown,
    /// With its range.
    Viewpoint(Option<f64>),
}
wire_enum!(Tie { Hidden, 1 => Shown, 2 => Viewpoint(range), });

/// A change of the last tick whose hook has yet to run.
pub(super) struct PendingHook {
    pub component: u32,
    pub old: State,
    pub new: State,
}
wire_struct!(PendingHook: component, old, new);

/// A call that the node had made to itself.
pub(super) struct PendingCall {
    pub rpc: RpcId,
    pub target: Option<Target>,
    pub arguments: Bytes,
}
wire_struct!(PendingCall: rpc, target, arguments);

wire_struct!(Variable: component, hooked, written, first);
wire_struct!(Written: assigned, agreed, last_write, time);
wire_struct!(PastValue: history, tick, parent, state);

impl WireFormat for State {
    fn write(&self, out: &mut BitWriter) {
        Many::write_all(&self.lanes, out);
        Many::write_all(&self.blobs, out);
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        let (Many(lanes), Many(blobs)) = WireFormat::read(input);
        Self { lanes, blobs }
    }
}

impl WireFormat for Blob {
    fn write(&self, out: &mut BitWriter) {
        self.encode(None, out);
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        (Self::decode(None, input).inspect_err(|_| input.fail())).unwrap_or_default()
    }
}
