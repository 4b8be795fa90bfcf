//! The engine's own calls on entities: spawning, ownership, parents and visibility.

use std::any::TypeId;

use hecs::{Component, DynamicBundle, Entity, EntityBuilder, World};

use super::Server;
use super::connection::Connection;
use crate::capture::Traits;
use crate::error::Error;
use crate::ids::ConnectionId;
use crate::interest::Visibility;
use crate::observer::Farewell;
use crate::replicated::Replicated;
use crate::schema::{MAX_BLOB_BYTES, NetId};

impl Server {
    /// The network id of a replicated entity, which it is given now if it has none yet. Ids are
    /// how components and RPC arguments refer to entities.
    pub fn id(&mut self, world: &World, entity: Entity) -> Result<NetId, Error> {
        self.listening()?;
        self.capture.adopt(world, entity)
    }

    /// The entity with this network id, unless it was despawned.
    pub fn entity(&self, world: &World, id: NetId) -> Option<Entity> {
        self.capture.entity(world, id)
    }

    pub(super) fn traits(&self, world: &World, entity: Entity) -> Option<&Traits> {
        let id = Replicated::id_of(world, entity)
            .filter(|&id| self.capture.handle(id) == Some(entity))?;
        self.capture.traits(id)
    }

    pub(super) fn traits_mut(
        &mut self,
        world: &World,
        entity: Entity,
    ) -> Result<&mut Traits, Error> {
        let id = self.id(world, entity)?;
        self.edited = true;
        Ok(self.capture.traits_mut(id))
    }

    /// Starts to replicate an existing entity. Inserting [`Replicated`] does the same.
    pub fn spawn(&mut self, world: &mut World, entity: Entity) -> Result<NetId, Error> {
        self.listening()?;
        if world.satisfies::<&Replicated>(entity) {
            return Err(Error::AlreadySpawned(entity));
        }
        world
            .insert_one(entity, Replicated::new())
            .map_err(|_| Error::NotReplicated(entity))?;
        self.edited = true;
        self.id(world, entity)
    }

    /// Spawns a prefab. `components` are added to the prefab's own, and replace those of their type.
    pub fn spawn_prefab(
        &mut self,
        world: &mut World,
        prefab: &str,
        components: impl DynamicBundle,
    ) -> Result<Entity, Error> {
        self.listening()?;
        let prefabs = &self.protocol.0.prefabs;
        let index = prefabs.iter().position(|known| known.name == prefab);
        let index = index.ok_or_else(|| Error::UnknownPrefab(prefab.into()))?;
        let mut builder = EntityBuilder::new();
        prefabs[index].add_server_components(&mut builder);
        let entity = world.spawn(
            builder
                .add_bundle(components)
                .add(Replicated::new())
                .build(),
        );
        self.traits_mut(world, entity)?.meta.prefab = Some(index as u16);
        Ok(entity)
    }

    /// Despawns an entity so that its last writes, and the RPCs called on it, reach its observers
    /// first. That sends each of them the entity reliably, which `World::despawn` does not.
    ///
    /// On a host the entity stays in the world until the host's client has seen it go.
    pub fn despawn(&mut self, world: &mut World, entity: Entity) -> Result<(), Error> {
        let id = self.id(world, entity)?;
        let mut audience = Vec::new();
        // A node leaves the audience to its relays.
        let judged = if self.note_despawn(world, entity, id) {
            &mut []
        } else {
            &mut self.connections[..]
        };
        for connection in judged {
            let connection_id = connection.id;
            if let Some((_, session)) = connection.session()
                && session.observer.ready
                && session.observer.would_see(
                    &self.settings.interest,
                    &self.capture,
                    world,
                    entity,
                    id,
                )
            {
                audience.push(connection_id);
            }
        }
        let state = self.capture.read_last(world, entity, id);
        if state
            .version
            .blobs
            .iter()
            .flatten()
            .any(|blob| blob.len() > MAX_BLOB_BYTES)
        {
            audience.clear();
        }
        self.calls.note_farewell(
            entity,
            Farewell {
                id,
                state,
                audience,
            },
        );
        self.remove(world, entity, id);
        Ok(())
    }

    /// Takes an entity out of the world, or leaves that to the host's client.
    fn remove(&mut self, world: &mut World, entity: Entity, id: NetId) {
        self.edited = true;
        self.forget_player(id);
        let hosted = self.session(ConnectionId::HOST).is_ok();
        if let Some(marker) = world
            .query_one_mut::<&mut Replicated>(entity)
            .ok()
            .filter(|_| hosted)
        {
            marker.id = Replicated::LINGERING;
            self.lingering.insert(id, entity);
        } else {
            let _ = world.despawn(entity);
        }
    }

    /// Despawns the replicated entities whose traits match, with no last words.
    pub(super) fn despawn_where(
        &mut self,
        world: &mut World,
        doomed: impl Fn(Option<&Traits>) -> bool,
    ) {
        let mut query = world.query::<(Entity, &Replicated)>();
        let live = query
            .iter()
            .filter(|(_, marker)| marker.id != Replicated::LINGERING)
            .map(|(entity, _)| entity);
        let entities: Vec<_> = live
            .filter(|&entity| doomed(self.traits(world, entity)))
            .collect();
        drop(query);
        for entity in entities {
            if let Ok(id) = self.capture.adopt(world, entity) {
                self.remove(world, entity, id);
            }
        }
    }

    /// The entity behind an id that the host's client is told of.
    pub(crate) fn hosted_entity(&self, id: NetId) -> Option<Entity> {
        self.lingering
            .get(&id)
            .copied()
            .or_else(|| self.capture.handle(id))
    }

    /// Despawns the lingering entities whose end the host's client has handled.
    pub(crate) fn release_seen(&mut self, world: &mut World, is_held: impl Fn(NetId) -> bool) {
        self.lingering.retain(|&id, &mut entity| {
            let stays = self.capture.handle(id).is_some() || is_held(id);
            if !stays
                && world
                    .get::<&Replicated>(entity)
                    .is_ok_and(|marker| marker.id == Replicated::LINGERING)
            {
                let _ = world.despawn(entity);
            }
            stays
        });
    }

    pub(super) fn release_lingering(&mut self, world: &mut World) {
        for (_, entity) in self.lingering.drain() {
            if world
                .get::<&Replicated>(entity)
                .is_ok_and(|marker| marker.id == Replicated::LINGERING)
            {
                let _ = world.despawn(entity);
            }
        }
    }

    pub(super) fn release_possessions(&mut self, world: &mut World, owner: ConnectionId) {
        if self.part.is_relay() {
            return;
        }
        for id in self.capture.owned(owner).collect::<Vec<_>>() {
            let traits = self.capture.traits_mut(id);
            traits.meta.player = false;
            let outlives = traits.outlives_owner;
            self.capture.set_owner(id, None);
            self.edited = true;
            if let Some(entity) = self.capture.entity(world, id).filter(|_| !outlives) {
                // It fails only on a stopped server, which despawns everything anyway.
                let _ = self.despawn(world, entity);
            }
        }
        if owner == ConnectionId::HOST {
            self.release_lingering(world);
        }
    }

    /// Announces a write to a [`marked`](crate::ComponentSettings::marked) component. For one that
    /// the owner writes, it also imposes the server's value, even if that has not changed.
    pub fn mark<T: Component>(&mut self, world: &World, entity: Entity) -> Result<(), Error> {
        let (component, id) = (self.protocol.0.component::<T>()?, self.id(world, entity)?);
        self.capture.mark(component, id);
        Ok(())
    }

    /// The connection that owns the entity; `None` if the server does.
    pub fn owner(&self, world: &World, entity: Entity) -> Option<ConnectionId> {
        self.traits(world, entity)?.meta.owner
    }

    /// Gives the entity to a connection, or with `None` to the server.
    pub fn set_owner(
        &mut self,
        world: &World,
        entity: Entity,
        owner: Option<ConnectionId>,
    ) -> Result<(), Error> {
        if let Some(owner) = owner
            && self.session(owner)?.1.observer.spectator
        {
            return Err(Error::Spectator);
        }
        let id = self.id(world, entity)?;
        if self.capture.meta(id).player {
            return Err(Error::IsPlayer);
        }
        self.capture.set_owner(id, owner);
        self.edited = true;
        Ok(())
    }

    /// Whether the entity passes to the server when its owner disconnects, instead of despawning.
    pub fn set_outlives_owner(
        &mut self,
        world: &World,
        entity: Entity,
        outlives: bool,
    ) -> Result<(), Error> {
        self.traits_mut(world, entity)
            .map(|traits| traits.outlives_owner = outlives)
    }

    /// The entity's parent, if it has one that still exists.
    pub fn parent(&self, world: &World, entity: Entity) -> Option<Entity> {
        self.entity(world, self.traits(world, entity)?.meta.parent?)
    }

    /// Sets the entity's parent. The engine replicates the link, and gives it no meaning.
    pub fn set_parent(
        &mut self,
        world: &World,
        entity: Entity,
        parent: Option<Entity>,
    ) -> Result<(), Error> {
        let parent_id = parent.map(|parent| self.id(world, parent)).transpose()?;
        if std::iter::successors(parent, |&ancestor| self.parent(world, ancestor))
            .any(|ancestor| ancestor == entity)
        {
            return Err(Error::ParentCycle);
        }
        self.traits_mut(world, entity)
            .map(|traits| traits.meta.parent = parent_id)
    }

    /// Shows or hides the entity for all, whatever the policies say, or leaves it to them again.
    pub fn set_visibility(
        &mut self,
        world: &World,
        entity: Entity,
        visibility: Visibility,
    ) -> Result<(), Error> {
        self.traits_mut(world, entity)?.shown = visibility.forced();
        if visibility == Visibility::Hidden {
            let id = self.id(world, entity)?;
            self.calls.note_hidden(id, None);
        }
        Ok(())
    }

    /// Like [`set_visibility`](Self::set_visibility) for one connection, and stronger.
    pub fn set_visibility_for(
        &mut self,
        world: &World,
        entity: Entity,
        connection: ConnectionId,
        visibility: Visibility,
    ) -> Result<(), Error> {
        let id = self.id(world, entity)?;
        let observer = &mut self.session_mut(connection)?.1.observer;
        match visibility.forced() {
            Some(visible) => observer.manual.insert(id, visible),
            None => observer.manual.remove(&id),
        };
        observer.look_again();
        if visibility == Visibility::Hidden {
            self.calls.note_hidden(id, Some(connection));
        }
        Ok(())
    }

    /// The connections that saw the entity at the last tick.
    pub fn observers(
        &self,
        world: &World,
        entity: Entity,
    ) -> impl Iterator<Item = ConnectionId> + use<'_> {
        let place = Replicated::id_of(world, entity).and_then(|id| self.capture.place(id));
        self.connections().filter(move |&connection| {
            let observer = self
                .session(connection)
                .map(|(_, session)| &session.observer);
            place.is_some_and(|place| {
                observer.is_ok_and(|observer| observer.ready && observer.sees(place))
            })
        })
    }

    /// Sets a value that belongs to the world, such as a score. Everyone sees it, and it outlasts
    /// scenes. It lives on an entity of its own, which is returned and raises no spawn event.
    pub fn set_global<T: Component>(
        &mut self,
        world: &mut World,
        value: T,
    ) -> Result<Entity, Error> {
        self.listening()?;
        self.protocol.0.component::<T>()?;
        let known = self
            .globals
            .get(&TypeId::of::<T>())
            .and_then(|&id| self.entity(world, id));
        let entity = known.unwrap_or_else(|| world.spawn((Replicated::new(),)));
        world
            .insert_one(entity, value)
            .map_err(|_| Error::NotReplicated(entity))?;
        self.mark::<T>(world, entity)?;
        let traits = self.traits_mut(world, entity)?;
        (traits.meta.global, traits.meta.persistent, traits.shown) = (true, true, Some(true));
        let id = self.id(world, entity)?;
        self.globals.insert(TypeId::of::<T>(), id);
        Ok(entity)
    }

    /// The value that [`set_global`](Self::set_global) set.
    pub fn global<'w, T: Component>(&self, world: &'w World) -> Option<hecs::Ref<'w, T>> {
        world
            .get::<&T>(self.entity(world, *self.globals.get(&TypeId::of::<T>())?)?)
            .ok()
    }

    /// The entity's name for logs, such as `Player [connId=3]`. It stays on the server.
    pub fn name(&self, world: &World, entity: Entity) -> Option<&str> {
        let traits = self.traits(world, entity)?;
        let prefab = traits
            .meta
            .prefab
            .map(|index| self.protocol.0.prefabs[usize::from(index)].name.as_str());
        traits.name.as_deref().or(prefab)
    }

    fn forget_player(&mut self, id: NetId) {
        let owner = self
            .capture
            .meta(id)
            .owner
            .and_then(|owner| self.connection_mut(owner));
        if let Some((_, session)) = owner
            .and_then(Connection::session)
            .filter(|(_, s)| s.player == Some(id))
        {
            (session.player, session.observer.player) = (None, None);
        }
    }
}
