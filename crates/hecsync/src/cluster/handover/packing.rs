//! From a node's world and server into parcels.

use std::collections::BTreeSet;

use hecs::{Entity, EntityBuilder, World};
use rustc_hash::FxHashMap;

use super::event::HandOverError;
use super::exact::{ExactReader, ExactWriter};
use super::parcel::{PackedEntity, PendingCall, PendingHook, Tie};
use crate::cluster::messages::Many;
use crate::cluster::node::state::NodeState;
use crate::error::Error;
use crate::ids::ConnectionId;
use crate::interest::Origin;
use crate::protocol::Registry;
use crate::schema::NetId;
use crate::server::Server;
use crate::wire::{Bytes, RpcId};

pub(super) struct Packer<'a> {
    pub writer: ExactWriter<'a>,
    pub reader: ExactReader<'a>,
    builder: EntityBuilder,
}

impl<'a> Packer<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        Self {
            writer: ExactWriter::new(registry),
            reader: ExactReader::new(registry),
            builder: EntityBuilder::new(),
        }
    }

    /// Copies an entity and all below it. It changes nothing, so that it may fail.
    pub fn pack(
        &mut self,
        server: &Server,
        world: &World,
        root: NetId,
    ) -> Result<Vec<PackedEntity>, HandOverError> {
        let capture = &server.entities.capture;
        if (capture.meta(root).parent).is_some_and(|id| capture.entity(world, id).is_some()) {
            return Err(HandOverError::HasParent);
        }
        let family = server.entities.parents.family((world, capture), root);
        (family
            .into_iter()
            .map(|id| self.pack_entity(server, world, id)))
        .collect()
    }

    fn pack_entity(
        &mut self,
        server: &Server,
        world: &World,
        id: NetId,
    ) -> Result<PackedEntity, HandOverError> {
        let capture = &server.entities.capture;
        let entity = capture.entity(world, id).ok_or(Error::UnknownEntity(id))?;
        let mut exact = Vec::new();
        if capture.meta(id).global {
            return Err(HandOverError::IsGlobal);
        } else if !self
            .writer
            .write((world, &server.entities), entity, &mut exact)
        {
            return Err(HandOverError::Unregistered(entity));
        } else if exact.len() > super::MAX_ENTITY_BYTES {
            return Err(Error::EntityTooLarge {
                entity,
                size: exact.len(),
            }
            .into());
        }
        // What the other node could not read is refused here, while the entity still exists.
        let read = self.reader.read(&exact, &mut self.builder);
        read.map_err(|error| HandOverError::Unreadable(error.to_string()))?;
        Ok(PackedEntity {
            id,
            epoch: NodeState::of(&*server.role).epochs.of(id).next(),
            exact: Bytes(exact),
            owner: capture.meta(id).owner,
            ties: Many::default(),
            variables: capture.variables.of(id).collect(),
            history: Many(server.histories.export(entity)),
            hooks: Many::default(),
            calls: Many::default(),
        })
    }
}

/// Moves into packed entities what waits for them, and what is set between them and connections.
/// It must follow a frame, which finds the connections that have any such thing.
pub(super) fn detach<'p>(
    server: &mut Server,
    world: &World,
    packed: impl Iterator<Item = &'p mut PackedEntity>,
) {
    let mut by_id = FxHashMap::from_iter(packed.map(|packed| (packed.id, packed)));
    let ids = FxHashMap::from_iter(
        by_id
            .keys()
            .filter_map(|&id| Some((server.entity(world, id)?, id))),
    );
    server.entities.capture.variables.changes.retain(|change| {
        let packed = by_id.get_mut(&change.id);
        let hook = || PendingHook {
            component: change.component as u32,
            old: change.old.clone(),
            new: change.new.clone(),
        };
        packed.map(|packed| packed.hooks.0.push(hook())).is_none()
    });
    for call in server.calls.take_local(|entity| ids.contains_key(&entity)) {
        if let Some(packed) = by_id.get_mut(&ids[&call.entity]) {
            packed.calls.0.push(PendingCall {
                rpc: RpcId(call.rpc),
                target: call.target,
                arguments: Bytes(call.arguments),
            });
        }
    }
    for connection in NodeState::of(&*server.role).sessions.tied() {
        let ties = untie(server, connection, |id| by_id.contains_key(&id), &ids);
        for (id, tie) in ties {
            by_id
                .entry(id)
                .and_modify(|packed| packed.ties.0.push((connection, tie)));
        }
    }
}

/// Takes from a connection what it has for the entities that leave. `ids` has those by handle.
fn untie(
    server: &mut Server,
    connection: ConnectionId,
    leaves: impl Fn(NetId) -> bool,
    ids: &FxHashMap<Entity, NetId>,
) -> Vec<(NetId, Tie)> {
    let (capture, mut ties) = (&server.entities.capture, Vec::new());
    let Ok((_, session)) = server.connections.session_mut(connection) else {
        return ties;
    };
    let mut viewpoints = session.observer.viewpoints.clone();
    viewpoints.retain(|viewpoint| match viewpoint.origin {
        Origin::Entity(entity) if let Some(&id) = ids.get(&entity) => {
            ties.push((id, Tie::Viewpoint(viewpoint.range)));
            false
        }
        _ => true,
    });
    if !ties.is_empty() {
        session.set_viewpoints(viewpoints, capture);
    }
    let exceptions = &mut session.observer.exceptions;
    for (id, is_shown) in exceptions.overrides(capture) {
        if leaves(id) {
            exceptions.set(id, None);
            ties.push((id, if is_shown { Tie::Shown } else { Tie::Hidden }));
        }
    }
    if !ties.is_empty() {
        server.role.session_changed(connection);
    }
    ties
}

/// The connections that packed entities name, each with its relay's process.
pub(super) fn connections(server: &Server, packed: &[PackedEntity]) -> Many<(ConnectionId, u64)> {
    let relays = &NodeState::of(&*server.role).relays;
    let named = (packed.iter())
        .flat_map(|packed| packed.ties.0.iter().map(|tie| tie.0).chain(packed.owner));
    let with_relay = |connection| Some((connection, relays.process_of(connection)?));
    BTreeSet::from_iter(named)
        .into_iter()
        .filter_map(with_relay)
        .collect()
}

/// Takes an entity out of the world and the server, with no word of a despawn to anyone. Returns
/// the handle that it had.
pub(super) fn remove(server: &mut Server, world: &mut World, id: NetId) -> Option<Entity> {
    let entity = server.entity(world, id)?;
    let meta = server.entities.capture.meta(id);
    if let Some(owner) = meta.owner.filter(|_| meta.player)
        && let Ok(session) = server.edit_session(owner)
    {
        session.set_player(None);
        NodeState::of_mut(&mut *server.role)
            .relays
            .note_player_left(owner);
    }
    server.entities.edit().forget(id);
    server.entities.parents.forget(id);
    NodeState::of_mut(&mut *server.role).epochs.remove(id);
    world.despawn(entity).ok().map(|()| entity)
}
