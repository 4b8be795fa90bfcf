//! A node's copies of its neighbours' entities (M12).

use std::collections::BTreeSet;
use std::fmt;

use hecs::{Component, Entity, EntityBuilder, Query, QueryBorrow, QueryShared, Ref, World};
use rustc_hash::FxHashMap;

use super::exact::ExactReader;
use super::ghost_rows::GhostRows;
use crate::checkpoint::Composition;
use crate::cluster::location::{Directory, Epoch, Location, NodeId};
use crate::error::Error;
use crate::ids::{ConnectionId, Tick};
use crate::protocol::Protocol;
use crate::replicated::Replicated;
use crate::rpc::{Endpoint, OutgoingRpc, RpcKind, RpcSender, Target};
use crate::schema::NetId;
use crate::wire::{Bytes, RpcId, WireFormat};

/// What a node's calls may take until other nodes have handled them.
const MAX_CALL_BYTES: usize = 64 << 20;
/// What each call counts beside its arguments.
const CALL_OVERHEAD: usize = 64;

struct Ghost {
    entity: Entity,
    location: Location,
    tick: Tick,
    /// The last tick of the node that it has left, if that came before its row.
    departed: Option<Tick>,
    composition: Composition,
    owner: Option<ConnectionId>,
    parent: Option<NetId>,
}

/// A read-only world of other nodes' entities near this node's border, with their exact values
/// and their server-only components. Its handles are its own, and mean nothing in the game's world.
///
/// Pass it as the sender of a server RPC to run that on the node that has the entity, with no
/// `sender`. Calls on one entity run once and in order, also while it moves.
///
/// ```
/// use hecsync::hand_over::Ghosts;
/// use hecsync::{Error, Replicate, RpcContext, hecs::Entity, rpcs};
///
/// #[derive(Replicate)]
/// struct Health(u32);
///
/// #[rpcs]
/// impl Health {
///     #[server_rpc]
///     fn heal(ctx: &mut RpcContext, points: u32) {
///         ctx.world.get::<&mut Health>(ctx.entity).unwrap().0 += points;
///     }
/// }
///
/// fn heal_the_weakest(ghosts: &mut Ghosts) -> Result<(), Error> {
///     let weakest = (ghosts.query::<(Entity, &Health)>().iter())
///         .min_by_key(|(_, health)| health.0)
///         .map(|(ghost, _)| ghost);
///     weakest.map_or(Ok(()), |ghost| Health::heal(ghosts, ghost, 5))
/// }
/// ```
pub struct Ghosts {
    protocol: Protocol,
    world: World,
    by_id: FxHashMap<NetId, Ghost>,
    /// Those between two nodes. They stay as they were until the next has had a tick with them.
    in_transit: BTreeSet<NetId>,
    builder: EntityBuilder,
    calls: Vec<(NetId, Location, Vec<u8>)>,
    /// Of those, and of the calls that are kept elsewhere.
    call_bytes: usize,
}

impl Ghosts {
    /// Queries them. Only shared borrows compile.
    pub fn query<Q: Query + QueryShared>(&self) -> QueryBorrow<'_, Q> {
        self.world.query()
    }

    /// A ghost's component.
    pub fn get<T: Component>(&self, ghost: Entity) -> Option<Ref<'_, T>> {
        self.world.get::<&T>(ghost).ok()
    }

    /// The ghost with this id.
    pub fn entity(&self, id: NetId) -> Option<Entity> {
        self.by_id.get(&id).map(|ghost| ghost.entity)
    }

    /// A ghost's network id.
    pub fn id(&self, ghost: Entity) -> Option<NetId> {
        Replicated::id_of(&self.world, ghost)
    }

    /// The tick that a ghost's values are from. It is the node's own last one, unless the
    /// neighbour is behind.
    pub fn tick(&self, ghost: Entity) -> Option<u64> {
        Some(self.find(ghost)?.tick.0)
    }

    /// The node that has the entity, or that it is on its way to.
    pub fn node(&self, ghost: Entity) -> Option<u16> {
        Some(self.find(ghost)?.location.destination())
    }

    /// The connection that owns the entity.
    pub fn owner(&self, ghost: Entity) -> Option<ConnectionId> {
        self.find(ghost)?.owner
    }

    /// The ghost of its parent. Children are ghosts whenever their root is.
    pub fn parent(&self, ghost: Entity) -> Option<Entity> {
        self.entity(self.find(ghost)?.parent?)
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    fn find(&self, ghost: Entity) -> Option<&Ghost> {
        self.by_id.get(&self.id(ghost)?)
    }

    pub(in crate::cluster) fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            world: World::new(),
            by_id: FxHashMap::default(),
            in_transit: BTreeSet::new(),
            builder: EntityBuilder::new(),
            calls: Vec::new(),
            call_bytes: 0,
        }
    }

    /// Follows a neighbour from its rows `before` to those of `tick`. `place` says where a row's
    /// entity is by now, or nothing if it must have no ghost.
    pub(super) fn update(
        &mut self,
        reader: &mut ExactReader<'_>,
        (node, tick): (NodeId, Tick),
        [before, rows]: [&GhostRows; 2],
        place: impl Fn(NetId, Location) -> Option<Location>,
    ) {
        for (row, bytes) in rows.iter() {
            match self.by_id.get_mut(&row.id) {
                Some(ghost) if ghost.location.epoch > row.epoch => {}
                Some(ghost) if ghost.location.epoch == row.epoch && !row.is_changed => {
                    ghost.tick = tick
                }
                _ => {
                    if let Some(location) = place(row.id, Location::at(node, row.epoch)) {
                        self.write(reader, (row.id, bytes), location, tick);
                    }
                }
            }
        }
        for (row, _) in before.iter().filter(|(row, _)| rows.find(row.id).is_none()) {
            // One that has left for another node stays, unless its last tick took it out of the band.
            let has_left_band = |ghost: &Ghost| {
                ghost.location.epoch == row.epoch
                    && (ghost.location.to.is_none() || ghost.departed == Some(tick))
            };
            if self.by_id.get(&row.id).is_some_and(has_left_band) {
                self.remove(row.id);
            }
        }
    }

    pub(super) fn write(
        &mut self,
        reader: &mut ExactReader<'_>,
        (id, bytes): (NetId, &[u8]),
        location: Location,
        tick: Tick,
    ) {
        let read = reader.read(bytes, &mut self.builder).ok();
        let Some((composition, identity)) = read.filter(|(_, identity)| identity.id == id) else {
            return self.remove(id);
        };
        let components = self.builder.build();
        let entity = match self.by_id.get(&id) {
            Some(known) if known.composition == composition => {
                let _ = self.world.insert(known.entity, components);
                known.entity
            }
            Some(known) => {
                self.world.spawn_at(known.entity, components);
                known.entity
            }
            None => self.world.spawn(components),
        };
        let (owner, parent) = identity
            .attributes
            .map_or((None, None), |set| (set.owner, set.parent));
        self.by_id.insert(
            id,
            Ghost {
                entity,
                location,
                tick,
                departed: None,
                composition,
                owner,
                parent,
            },
        );
        match location.to {
            Some(_) => self.in_transit.insert(id),
            None => self.in_transit.remove(&id),
        };
    }

    pub(super) fn note_departure(&mut self, id: NetId, location: Location, tick: Tick) {
        if let Some(ghost) = self
            .by_id
            .get_mut(&id)
            .filter(|ghost| ghost.location.epoch == location.epoch)
        {
            (ghost.location, ghost.departed) = (location, Some(tick));
            self.in_transit.insert(id);
        }
    }

    /// Drops those in transit that have `arrived` outside the band, or will not be heard of again.
    pub(super) fn drop_passed(&mut self, arrived: &Directory, is_heard: impl Fn(NodeId) -> bool) {
        let has_passed = |&id: &NetId| {
            let location = self.by_id[&id].location;
            arrived
                .get(id)
                .is_some_and(|now| now.epoch > location.epoch)
                || !location.nodes().all(&is_heard)
        };
        let passed = Vec::from_iter(self.in_transit.iter().copied().filter(has_passed));
        passed.into_iter().for_each(|id| self.remove(id));
    }

    pub(super) fn drop_node(&mut self, node: NodeId) {
        let theirs = self
            .by_id
            .iter()
            .filter(|(_, ghost)| ghost.location.node == node);
        Vec::from_iter(theirs.map(|(&id, _)| id))
            .into_iter()
            .for_each(|id| self.remove(id));
    }

    pub(super) fn remove(&mut self, id: NetId) {
        if let Some(ghost) = self.by_id.remove(&id) {
            self.in_transit.remove(&id);
            let _ = self.world.despawn(ghost.entity);
        }
    }

    pub(super) fn epoch(&self, id: NetId) -> Option<Epoch> {
        self.by_id.get(&id).map(|ghost| ghost.location.epoch)
    }

    /// The calls that the game has made, each with where its entity was then.
    pub(super) fn take_calls(&mut self) -> Vec<(NetId, Location, Vec<u8>)> {
        std::mem::take(&mut self.calls)
    }

    /// Says how much the calls take that were taken, and are not yet handled.
    pub(super) fn set_kept_bytes(&mut self, bytes: usize) {
        let queued = self.calls.iter().map(|call| call.2.len() + CALL_OVERHEAD);
        self.call_bytes = bytes + queued.sum::<usize>();
    }
}

impl Endpoint for Ghosts {
    fn queue_rpc(&mut self, call: OutgoingRpc) -> Result<(), Error> {
        let (info, _) = self.protocol.0.rpc(call.rpc)?;
        if info.kind != RpcKind::Server && call.target != Some(Target::Server) {
            return Err(Error::WrongSide(info.name().into()));
        }
        call.check_size(true)?;
        let found = self.id(call.entity).zip(self.find(call.entity));
        let (id, ghost) = found.ok_or(Error::NotReplicated(call.entity))?;
        let location = ghost.location;
        let bytes = (RpcId(call.rpc), Bytes(call.arguments)).encode();
        if self.call_bytes + bytes.len() > MAX_CALL_BYTES {
            return Err(Error::QueueFull);
        }
        self.call_bytes += bytes.len() + CALL_OVERHEAD;
        self.calls.push((id, location, bytes));
        Ok(())
    }
}

impl RpcSender for Ghosts {
    fn endpoint(&mut self) -> &mut dyn Endpoint {
        self
    }
}

impl fmt::Debug for Ghosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Ghosts").field("len", &self.len())).finish_non_exhaustive()
    }
}
