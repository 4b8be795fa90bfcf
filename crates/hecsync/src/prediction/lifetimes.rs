//! The spawns and despawns that a client has predicted, until the server has had its say.

use hecs::{Entity, EntityBuilder, World};
use rustc_hash::FxHashMap;

use super::predictor::Predicted;
use crate::ids::{ConnectionId, Tick};
use crate::replicated::Replicated;
use crate::stash::Stash;

/// Which predicted spawn an entity is. Its owner alone is sent it.
#[derive(crate::Replicate, Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[replicate(name = "hecsync::SpawnKey")]
pub(crate) struct SpawnKey {
    connection: u32,
    /// The low bits are enough for the second in which it can match.
    tick: u16,
    /// Counts the connection's spawns of that tick.
    #[replicate(bits = 4)]
    ordinal: u32,
}

impl SpawnKey {
    pub(super) fn new(connection: ConnectionId, tick: Tick, ordinal: u32) -> Self {
        Self {
            connection: connection.0,
            tick: tick.0 as u16,
            ordinal,
        }
    }

    /// If it is this connection's: how many ticks before `tick` it spawned.
    pub(super) fn age(self, connection: ConnectionId, tick: Tick) -> Option<i64> {
        (self.connection == connection.0).then(|| (tick.0 as u16).wrapping_sub(self.tick).into())
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Spawn {
    pub entity: Entity,
    pub tick: i64,
}

#[derive(Default)]
pub(super) struct Lifetimes {
    /// They stay a while after their entities, so that a replay does not bring those back.
    pub spawns: FxHashMap<SpawnKey, Spawn>,
    /// With their ticks.
    pub despawns: FxHashMap<Entity, i64>,
    /// Holds the entities that are despawned, and in a replay those that are yet to spawn.
    pub stash: Stash,
}

/// Whether it is a predicted spawn that no entity of the server has taken over.
pub(super) fn is_unmatched(world: &World, entity: Entity) -> bool {
    world.satisfies::<&Predicted>(entity) && !world.satisfies::<&Replicated>(entity)
}

impl Lifetimes {
    /// The predicted spawn whose handle a new replica with these components takes over.
    pub fn match_of(&self, world: &World, components: &EntityBuilder) -> Option<Entity> {
        let spawn = self.spawns.get(components.get::<&SpawnKey>()?)?;
        is_unmatched(world, spawn.entity).then_some(spawn.entity)
    }

    /// Hides what did not exist at `tick`, and forgets the despawns after it.
    pub fn roll_back(
        &mut self,
        world: &mut World,
        tick: i64,
        is_predicted: impl Fn(Entity) -> bool,
    ) {
        self.despawns
            .retain(|&entity, &mut despawned| despawned <= tick && world.contains(entity));
        let unspawned = self
            .spawns
            .values()
            .filter(|spawn| spawn.tick > tick && is_predicted(spawn.entity));
        let mut hidden = Vec::from_iter(
            unspawned
                .map(|spawn| spawn.entity)
                .chain(self.despawns.keys().copied()),
        );
        hidden.sort_unstable();
        hidden
            .into_iter()
            .for_each(|entity| self.stash.hide(world, entity));
    }
}
