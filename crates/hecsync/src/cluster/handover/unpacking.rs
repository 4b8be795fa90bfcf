//! From a parcel into a node's world and server.

use hecs::{Entity, EntityBuilder, World};
use rustc_hash::FxHashMap;

use super::event::HandOverError;
use super::exact::ExactReader;
use super::parcel::{PackedEntity, Parcel, Tie};
use crate::checkpoint::{Attributes, Identity};
use crate::cluster::node::state::NodeState;
use crate::ids::ConnectionId;
use crate::interest::Viewpoint;
use crate::protocol::ComponentChange;
use crate::replicated::Replicated;
use crate::rpc::OutgoingRpc;
use crate::schema::NetId;
use crate::server::Server;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ids {
    Kept,
    New,
}

/// Whether this node has accepted a connection that a parcel names.
pub(super) fn is_connected(server: &Server, (connection, relay): (ConnectionId, u64)) -> bool {
    NodeState::of(&*server.role).relays.process_of(connection) == Some(relay)
        && server.connections.session(connection).is_ok()
}

/// Spawns a parcel's entities, or none. Returns them in its order, and those of them that must
/// despawn, as their owner is gone (M9).
pub(super) fn install(
    server: &mut Server,
    world: &mut World,
    reader: &mut ExactReader<'_>,
    (parcel, ids): (Parcel, Ids),
) -> Result<(Vec<Entity>, Vec<Entity>), HandOverError> {
    let mut read = Vec::new();
    for packed in parcel.entities.0 {
        let mut builder = EntityBuilder::new();
        match reader.read(&packed.exact.0, &mut builder) {
            Ok((_, Identity { id, attributes })) if id == packed.id => {
                read.push((packed, builder, attributes))
            }
            Ok(_) => return Err(HandOverError::Unreadable("it has two ids".into())),
            Err(error) => return Err(HandOverError::Unreadable(error.to_string())),
        }
    }
    let named = parcel.connections.0.into_iter();
    let connected = named.filter(|&named| is_connected(server, named));
    let connected = Vec::from_iter(connected.map(|(connection, _)| connection));
    let (mut entities, mut ownerless, mut new_ids) = (Vec::new(), Vec::new(), FxHashMap::default());
    for (mut packed, mut builder, attributes) in read {
        let entity = world.spawn(builder.build());
        let capture = server.entities.edit();
        let id = match ids {
            Ids::Kept => {
                capture.register_as(entity, packed.id);
                (NodeState::of_mut(&mut *server.role).epochs).set(packed.id, packed.epoch);
                packed.id
            }
            Ids::New => {
                let _ = world.insert_one(entity, Replicated::new());
                capture.ensure_id(world, entity)?
            }
        };
        server.entities.capture.declare(entity);
        new_ids.insert(packed.id, id);
        if let Some(mut attributes) = attributes {
            attributes.parent = attributes.parent.and_then(|old| new_ids.get(&old).copied());
            let has_lost_owner = attributes.owner.take_if(|owner| !connected.contains(owner));
            ownerless.extend(
                has_lost_owner
                    .filter(|_| !attributes.outlives_owner)
                    .map(|_| entity),
            );
            set_attributes(server, world, (id, entity), *attributes);
        }
        packed.ties.0.retain(|tie| connected.contains(&tie.0));
        take_over(server, (id, entity), packed);
        entities.push(entity);
    }
    Ok((entities, ownerless))
}

fn set_attributes(
    server: &mut Server,
    world: &World,
    (id, entity): (NetId, Entity),
    saved: Attributes,
) {
    let prefab = (saved.prefab).and_then(|name| server.protocol.0.description.prefab_index(&name));
    let player =
        (saved.owner).filter(|&owner| saved.player && server.player(world, owner).is_none());
    server.entities.capture.set_owner(id, saved.owner);
    let set = server.entities.capture.attributes_mut(id);
    set.meta.prefab = prefab;
    (set.meta.player, set.meta.persistent) = (player.is_some(), saved.persistent);
    (set.shown, set.outlives_owner) = (saved.shown, saved.outlives_owner);
    set.name = saved.name.filter(|_| saved.player == player.is_some());
    // A parent comes before its children, so there is no cycle.
    let _ = server.entities.set_parent(world, id, saved.parent);
    if let Some(Ok(session)) = player.map(|owner| server.edit_session(owner)) {
        session.set_player(Some((id, entity)));
    }
}

/// Gives the server what the last one kept beside the entity.
fn take_over(server: &mut Server, (id, entity): (NetId, Entity), packed: PackedEntity) {
    let (capture, wire) = (&mut server.entities.capture, &server.protocol.0.wire);
    // Handlers index these states, so one of another shape must not get in.
    let fits = |component: u32, state: &crate::snapshot::State, extra_lanes: usize| {
        wire.get(component as usize).is_some_and(|wire| {
            state.lanes.len() == wire.lanes.len() + extra_lanes && state.blobs.len() == wire.blobs
        })
    };
    let has_owner = capture.meta(id).owner.is_some();
    for mut variable in packed.variables.0 {
        let component = variable.component;
        variable.written.take_if(|_| !has_owner);
        let written = variable.written.iter();
        let values = written
            .clone()
            .flat_map(|written| [&written.agreed, &written.last_write]);
        let values = values.chain([&variable.hooked, &variable.first]).flatten();
        let is_sound = (values.map(|state| (state, 0)))
            .chain(written.map(|w| (&w.assigned, 1)))
            .all(|(state, extra_lanes)| fits(component, state, extra_lanes));
        if is_sound {
            capture.variables.take_over(id, variable);
        }
    }
    let hooks = (packed.hooks.0.into_iter())
        .filter(|hook| fits(hook.component, &hook.old, 0) && fits(hook.component, &hook.new, 0));
    capture
        .variables
        .changes
        .extend(hooks.map(|hook| ComponentChange {
            entity,
            id,
            component: hook.component as usize,
            old: hook.old,
            new: hook.new,
        }));
    (packed.history.0.iter()).for_each(|past| server.histories.import(id, entity, past));
    for pending in packed.calls.0 {
        let call = OutgoingRpc {
            rpc: pending.rpc.0,
            entity,
            target: pending.target,
            arguments: pending.arguments.0,
        };
        server.calls.queue_local(call, capture);
    }
    for (connection, tie) in packed.ties.0 {
        let Ok((_, session)) = server.connections.session_mut(connection) else {
            continue;
        };
        match tie {
            Tie::Hidden | Tie::Shown => {
                session.observer.exceptions.set(id, Some(tie == Tie::Shown))
            }
            Tie::Viewpoint(range) => {
                let mut viewpoints = session.observer.viewpoints.clone();
                viewpoints.retain(|_| session.has_game_viewpoints);
                viewpoints.push(Viewpoint {
                    range,
                    ..Viewpoint::entity(entity)
                });
                session.set_viewpoints(viewpoints, capture);
            }
        }
        server.role.session_changed(connection);
    }
}
