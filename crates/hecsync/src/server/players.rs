//! Readiness, players and start positions.

use hecs::{DynamicBundle, Entity, EntityBuilder, World};

use super::connection::Connection;
use super::{Server, ServerEvent, StartOrder};
use crate::error::Error;
use crate::ids::ConnectionId;
use crate::replicated::Replicated;
use crate::wire::ToClient;

/// What becomes of an entity that stops being a connection's player.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OldPlayer {
    /// The connection goes on owning it.
    KeepOwned,
    /// It passes to the server.
    GiveToServer,
    /// It is despawned.
    Despawn,
}

type Start = Box<dyn Fn(&mut EntityBuilder) + Send + Sync>;

pub(super) struct StartPositions {
    starts: Vec<Start>,
    cursor: usize,
    seed: u64,
    draws: u64,
}

impl StartPositions {
    pub fn new(seed: u64) -> Self {
        Self {
            starts: Vec::new(),
            cursor: 0,
            seed,
            draws: 0,
        }
    }

    pub fn clear(&mut self) {
        self.starts.clear();
        self.cursor = 0;
    }

    fn pick(&mut self, order: StartOrder) -> Option<&Start> {
        let count = std::num::NonZero::new(self.starts.len())?;
        let index = match order {
            StartOrder::RoundRobin => self.cursor,
            StartOrder::Random => {
                xxhash_rust::xxh64::xxh64(&self.draws.to_le_bytes(), self.seed) as usize
            }
        } % count;
        (self.cursor, self.draws) = (index + 1, self.draws + 1);
        self.starts.get(index)
    }
}

impl Server {
    /// Adds a start position: components, such as a position and a rotation, that replace the
    /// player prefab's own. A normal scene change clears them.
    pub fn add_start_position<B: DynamicBundle + Clone + Send + Sync + 'static>(
        &mut self,
        components: B,
    ) {
        self.starts.starts.push(Box::new(move |builder| {
            builder.add_bundle(components.clone());
        }));
    }

    /// The components of the next start position, for a player that the game builds itself.
    pub fn next_start_position(&mut self) -> EntityBuilder {
        let mut builder = EntityBuilder::new();
        if let Some(start) = self.starts.pick(self.settings.start_order) {
            start(&mut builder);
        }
        builder
    }

    /// The connection's player.
    pub fn player(&self, world: &World, connection: ConnectionId) -> Option<Entity> {
        self.entity(world, self.session(connection).ok()?.1.player?)
    }

    /// Makes an entity the connection's player, replicating it if it is not yet, and makes the
    /// connection ready.
    pub fn add_player(
        &mut self,
        world: &mut World,
        connection: ConnectionId,
        entity: Entity,
    ) -> Result<(), Error> {
        if self.player(world, connection).is_some() {
            return Err(Error::HasPlayer);
        }
        self.replace_player(world, connection, entity, OldPlayer::KeepOwned)
    }

    /// Makes another entity the connection's player.
    pub fn replace_player(
        &mut self,
        world: &mut World,
        connection: ConnectionId,
        entity: Entity,
        old: OldPlayer,
    ) -> Result<(), Error> {
        if self.session(connection)?.1.observer.spectator {
            return Err(Error::Spectator);
        }
        if let Some(other) = self
            .owner(world, entity)
            .filter(|&owner| owner != connection)
        {
            return Err(Error::OwnedByOther(other));
        }
        let id = if world.satisfies::<&Replicated>(entity) {
            self.id(world, entity)?
        } else {
            self.spawn(world, entity)?
        };
        match self.player(world, connection) {
            Some(current) if current == entity => return Ok(()),
            Some(_) => self.remove_player(world, connection, old)?,
            None => {}
        }
        let prefab = self
            .capture
            .meta(id)
            .prefab
            .map(|index| &self.protocol.0.prefabs[usize::from(index)]);
        let name = format!(
            "{} [connId={connection}]",
            prefab.map_or("Player", |prefab| &prefab.name)
        );
        self.capture.set_owner(id, Some(connection));
        let traits = self.traits_mut(world, entity)?;
        (traits.meta.player, traits.name) = (true, Some(name));
        let (_, session) = self.session_mut(connection)?;
        (session.player, session.observer.player) = (Some(id), Some(entity));
        if !session.observer.ready {
            self.send_in_order(Some(connection), &ToClient::Readied);
            self.make_ready(connection);
        }
        self.events
            .push(ServerEvent::PlayerAdded(connection, entity));
        Ok(())
    }

    /// Leaves the connection without a player. It stays ready, and may ask for another.
    pub fn remove_player(
        &mut self,
        world: &mut World,
        connection: ConnectionId,
        old: OldPlayer,
    ) -> Result<(), Error> {
        self.session(connection)?;
        let entity = self.player(world, connection).ok_or(Error::NoPlayer)?;
        let (_, session) = self.session_mut(connection)?;
        (session.player, session.observer.player) = (None, None);
        let traits = self.traits_mut(world, entity)?;
        (traits.meta.player, traits.name) = (false, None);
        match old {
            OldPlayer::KeepOwned => Ok(()),
            OldPlayer::GiveToServer => self.set_owner(world, entity, None),
            OldPlayer::Despawn => self.despawn(world, entity),
        }
    }

    pub(super) fn make_ready(&mut self, connection: ConnectionId) {
        if let Ok((_, session)) = self.session_mut(connection)
            && !std::mem::replace(&mut session.observer.ready, true)
        {
            session.observer.look_again();
            self.events.push(ServerEvent::Ready(connection));
        }
    }

    pub(super) fn request_player(
        &mut self,
        world: &mut World,
        connection: ConnectionId,
    ) -> Result<(), Error> {
        if self.player(world, connection).is_some() {
            return Ok(());
        }
        if self.settings.custom_players {
            self.events.push(ServerEvent::PlayerRequested(connection));
            return Ok(());
        }
        let protocol = self.protocol.clone();
        let prefab = &protocol.0.prefabs[protocol.0.player_prefab.ok_or(Error::NoPlayerPrefab)?];
        let mut start = self.next_start_position();
        let entity = self.spawn_prefab(world, &prefab.name, start.build())?;
        self.add_player(world, connection, entity)
    }

    /// Forgets the players that the game despawned by itself.
    pub(super) fn check_players(&mut self) {
        for (_, session) in self.connections.iter_mut().filter_map(Connection::session) {
            if session
                .player
                .take_if(|id| self.capture.handle(*id).is_none())
                .is_some()
            {
                session.observer.player = None;
            }
        }
    }
}
