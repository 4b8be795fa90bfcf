//! The server's run of the step function.

use std::any::Any;

use hecs::{Entity, EntityBuilder, World};
use rustc_hash::FxHashMap;

use super::effect::Effect;
use super::input::InputOps;
use super::lifetimes::SpawnKey;
use super::ops::round;
use super::step::{Side, StepCall};
use crate::error::Error;
use crate::ids::{ConnectionId, Tick};
use crate::observer::Envelope;
use crate::replicated::Replicated;
use crate::rpc::Endpoint;
use crate::schema::NetId;
use crate::server::Server;
use crate::wire::ToClient;

/// Has the server step a replicated entity that has no owner, such as a ball or an empty vehicle.
/// It needs a predicted component too. Its input is the default.
///
/// ```
/// use hecsync::{Replicated, hecs::World, prediction::Stepped};
///
/// World::new().spawn((Replicated::new(), Stepped));
/// ```
#[derive(crate::Replicate, Debug, Default, Clone, Copy, PartialEq, Eq)]
#[replicate(name = "hecsync::Stepped")]
pub struct Stepped;

struct ServerSide<'a> {
    server: &'a mut Server,
    tick: Tick,
    /// That of the entity that is being stepped.
    owner: Option<ConnectionId>,
    /// How many entities each connection has spawned in this tick.
    spawned: FxHashMap<ConnectionId, u32>,
}

impl ServerSide<'_> {
    fn report(&mut self, result: Result<(), Error>) {
        if let Err(error) = result {
            self.server.events.report(None, error);
        }
    }
}

impl Side for ServerSide<'_> {
    fn endpoint(&self) -> &dyn Endpoint {
        self.server
    }

    fn endpoint_mut(&mut self) -> &mut dyn Endpoint {
        self.server
    }

    fn spawn(&mut self, world: &mut World, mut components: EntityBuilder) -> Entity {
        match self.owner {
            Some(owner) => {
                let count = self.spawned.entry(owner).or_default();
                components.add(SpawnKey::new(owner, self.tick, *count));
                *count += 1;
            }
            None => _ = components.add(Stepped),
        }
        let entity = world.spawn(components.add(Replicated::new()).build());
        // An owner that has dropped has no connection to check.
        let owned = self
            .server
            .id(world, entity)
            .map(|id| self.server.entities.edit().set_owner(id, self.owner));
        self.report(owned);
        entity
    }

    fn despawn(&mut self, world: &mut World, entity: Entity) {
        let result = self.server.despawn(world, entity);
        self.report(result);
    }

    fn effect(&mut self, world: &World, effect: Effect) {
        let result = self.server.send_effect(world, &effect);
        self.report(result);
    }

    fn is_simulated(&self, _: Entity) -> bool {
        true
    }
}

/// The entities to step, in order. Some may have no predicted component.
fn candidates(server: &mut Server, world: &World) -> Vec<NetId> {
    let capture = &mut server.entities.capture;
    let marked = Vec::from_iter(&mut world.query::<Entity>().with::<(&Stepped, &Replicated)>());
    let mut ids = Vec::from_iter(
        marked
            .into_iter()
            .filter_map(|entity| capture.ensure_id(world, entity).ok()),
    );
    ids.extend(capture.all_owned());
    ids.sort_unstable();
    ids.dedup();
    ids
}

fn stepped_entity(server: &Server, world: &World, id: NetId) -> Option<Entity> {
    (server.entity(world, id))
        .filter(|&entity| server.protocol.0.prediction.applies_to(world, entity))
}

/// Takes each connection's input for `tick`, and tells it how its inputs arrive.
fn advance_inputs(server: &mut Server, ops: &InputOps, tick: Tick) {
    let serves_clients = server.role.serves_clients();
    let tick_rate = server.tick_rate();
    let mut reports = Vec::new();
    for (link, session) in server.connections.sessions_mut() {
        let id = session.observer.recipient.connection;
        if id == ConnectionId::HOST
            && let Some((lanes, drawn)) = server.host_input.replace(None)
        {
            let ring = session.input_ring(ops, tick_rate);
            ring.accept_local(tick, &lanes, drawn);
        }
        let Some(ring) = &mut session.inputs else {
            continue;
        };
        let claim = ring.advance(ops, tick, tick_rate).unwrap_or_else(|error| {
            server.events.report(Some(id), error);
            None
        });
        let round_trip = serves_clients.then(|| link.sender.round_trip());
        session.sight.set_time(
            tick,
            claim,
            round_trip,
            (tick_rate, server.settings.max_rewind),
        );
        // Of several nodes, those with the client's entities set its pace.
        let is_pacing = serves_clients || server.entities.capture.owned_count(id) > 0;
        reports.extend(
            ring.take_report(tick)
                .filter(|_| is_pacing)
                .map(|report| (id, report)),
        );
    }
    for (id, report) in reports {
        let message = Envelope::control(Some(id), &ToClient::InputReport(report));
        server.post(Envelope {
            reliable: false,
            ..message
        });
    }
}

/// Runs the step function for `tick`.
pub(crate) fn step_world(server: &mut Server, world: &mut World, game: &mut dyn Any, tick: Tick) {
    let (registry, tick_rate) = (server.protocol.0.clone(), server.tick_rate());
    let Some(ops) = &registry.prediction.input else {
        return;
    };
    advance_inputs(server, ops, tick);
    let ids = candidates(server, world);
    let side = &mut ServerSide {
        server,
        tick,
        owner: None,
        spawned: FxHashMap::default(),
    };
    for id in ids {
        let Some(entity) = stepped_entity(side.server, world, id) else {
            continue;
        };
        let owner = side.server.entities.capture.meta(id).owner;
        let ring =
            owner.and_then(|owner| side.server.connections.session(owner).ok()?.inputs.as_ref());
        let input = &ring.map_or_else(|| ops.idle(), |ring| ring.current.clone());
        side.owner = owner;
        let result = (ops.step)(StepCall {
            entity,
            owner,
            tick,
            tick_rate,
            is_replay: false,
            input,
            world,
            game,
            side,
        });
        side.report(result);
    }
}

/// Rounds the stepped entities' predicted components, as their clients do after each tick.
pub(crate) fn round_stepped(server: &mut Server, world: &mut World) {
    if server.protocol.0.prediction.components.is_empty() {
        return;
    }
    let registry = server.protocol.0.clone();
    let is_marked = server.settings.marked
        || registry
            .prediction
            .components
            .iter()
            .any(|&index| registry.ops[index].marked);
    for id in candidates(server, world) {
        if let Some(entity) = stepped_entity(server, world, id) {
            round(&registry, world, entity);
            if is_marked {
                server.mark_entity(entity);
            }
        }
    }
}
