//! What the game's step function is given, on either end.

use std::any::Any;
use std::fmt;

use hecs::{Component, DynamicBundle, Entity, EntityBuilder, World};

use super::effect::Effect;
use super::input::{InputStatus, Presses, TickInput};
use crate::client::Client;
use crate::error::Error;
use crate::ids::{ConnectionId, Tick};
use crate::interpolation::Interpolate;
use crate::rewind::Rewind;
use crate::rpc::{Endpoint, RpcSender, game_as};
use crate::schema::{NetId, Replicate};
use crate::server::Server;

/// What differs between a step on the server and one on a client.
pub(super) trait Side {
    fn endpoint(&self) -> &dyn Endpoint;
    fn endpoint_mut(&mut self) -> &mut dyn Endpoint;
    fn spawn(&mut self, world: &mut World, components: EntityBuilder) -> Entity;
    fn despawn(&mut self, world: &mut World, entity: Entity);
    fn effect(&mut self, world: &World, effect: Effect);
    fn is_simulated(&self, entity: Entity) -> bool;
}

/// A step whose input and game state have not been given their types yet.
pub(crate) struct StepCall<'a> {
    pub(super) entity: Entity,
    pub(super) owner: Option<ConnectionId>,
    pub(super) tick: Tick,
    pub(super) tick_rate: f64,
    pub(super) is_replay: bool,
    pub(super) input: &'a TickInput,
    pub(super) world: &'a mut World,
    pub(super) game: &'a mut dyn Any,
    pub(super) side: &'a mut dyn Side,
}

impl StepCall<'_> {
    pub(super) fn run<I: Replicate, G: Any>(
        self,
        step: &impl Fn(&mut Step<'_, I, G>),
    ) -> Result<(), Error> {
        let read = |lanes: &Vec<u32>| I::read(lanes, &[]);
        step(&mut Step {
            entity: self.entity,
            owner: self.owner,
            tick: self.tick.0,
            seconds: 1.0 / self.tick_rate,
            input: &read(&self.input.lanes)?,
            status: self.input.status,
            is_replay: self.is_replay,
            world: self.world,
            game: game_as(self.game)?,
            previous: self.input.previous.as_ref().map(read).transpose()?,
            side: self.side,
        });
        Ok(())
    }
}

/// One tick of one entity. The [module](super) has an example.
///
/// Entities are stepped in the order of their network ids. On a client, write only to the predicted
/// and [rollback](crate::ProtocolBuilder::rollback) components of entities that
/// [are simulated](Self::is_simulated): nothing else is restored before a replay.
///
/// RPCs can be sent through it. In a replay they are dropped.
#[non_exhaustive]
pub struct Step<'a, I, G = ()> {
    /// The entity to step.
    pub entity: Entity,
    /// Its owner, whose input this is. A client has only its own input, so what it predicts
    /// without owning it gets the default.
    pub owner: Option<ConnectionId>,
    /// The tick whose state this step makes.
    pub tick: u64,
    /// The length of a tick.
    pub seconds: f64,
    /// The owner's input for the tick.
    pub input: &'a I,
    /// Whether that input came, or what stands in for it.
    pub status: InputStatus,
    /// Whether this client has run the tick before. It is never so on the server.
    pub is_replay: bool,
    /// This peer's world.
    pub world: &'a mut World,
    /// The game's own state.
    pub game: &'a mut G,
    previous: Option<I>,
    side: &'a mut dyn Side,
}

impl<I, G> Step<'_, I, G> {
    /// How often a button was pressed since the last input that was used.
    pub fn presses(&self, button: impl Fn(&I) -> Presses) -> u8 {
        (self.previous.as_ref()).map_or(0, |previous| {
            button(self.input).0.wrapping_sub(button(previous).0)
        })
    }

    /// Spawns a replicated entity with this one's owner. It is first stepped in the next tick.
    ///
    /// The owner's client has it at once, and the server's entity later takes over that handle.
    /// Other clients get it only from the server.
    pub fn spawn(&mut self, components: impl DynamicBundle) -> Entity {
        let mut builder = EntityBuilder::new();
        builder.add_bundle(components);
        self.side.spawn(self.world, builder)
    }

    /// Despawns a replicated entity. A client only takes its components out of the world, and
    /// puts them back if the server does not agree.
    pub fn despawn(&mut self, entity: Entity) {
        self.side.despawn(self.world, entity);
    }

    /// Raises an [`Effect`] once on each client that sees `entity`, and at once on one that
    /// predicts this step. A type that is not registered is reported.
    pub fn effect<E: Replicate>(&mut self, entity: Entity, effect: E) {
        let effect = Effect::new(entity, (self.tick, effect));
        self.side.effect(self.world, effect);
    }

    /// Whether this peer steps an entity and may write to it. The server may write to all.
    pub fn is_simulated(&self, entity: Entity) -> bool {
        self.side.is_simulated(entity)
    }

    /// The entity with a network id, on either end.
    pub fn entity_by_id(&self, id: NetId) -> Option<Entity> {
        match self.downcast::<Server>() {
            Some(server) => server.entity(self.world, id),
            None => self.downcast::<Client>()?.entity(id),
        }
    }

    /// The server and its world, if this runs there. That is the place for what clients must not
    /// predict.
    pub fn server(&mut self) -> Option<(&mut Server, &mut World)> {
        Some((
            (self.side.endpoint_mut() as &mut dyn Any).downcast_mut()?,
            self.world,
        ))
    }

    /// On the server, what the owner saw of `T` when it made this input. See [`Server::rewind`].
    ///
    /// # Panics
    ///
    /// If `T` is not [rewound](crate::ComponentSettings::rewound).
    pub fn rewind<T: Interpolate + Component>(&self) -> Option<Rewind<'_, T>> {
        match self.downcast::<Server>()?.rewind(self.world, self.owner?) {
            Err(error @ (Error::NotRegistered(_) | Error::MissingSetting { .. })) => {
                panic!("{error}")
            }
            result => result.ok(),
        }
    }

    fn downcast<T: Any>(&self) -> Option<&T> {
        (self.side.endpoint() as &dyn Any).downcast_ref()
    }
}

impl<I, G> RpcSender for Step<'_, I, G> {
    fn endpoint(&mut self) -> &mut dyn Endpoint {
        self.side.endpoint_mut()
    }
}

impl<I, G> fmt::Debug for Step<'_, I, G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Step");
        fields
            .field("entity", &self.entity)
            .field("tick", &self.tick)
            .finish_non_exhaustive()
    }
}
