//! What a client tells the game.

use std::fmt;

use hecs::{Component, Entity, EntityBuilder, World};

use crate::detail::Grant;
use crate::error::{DisconnectReason, Error};
use crate::ids::{ComponentId, ConnectionId};
use crate::prediction::Effect;
use crate::protocol::{ComponentChange, Message};
use crate::request::Answer;
use crate::schema::NetId;
use crate::snapshot::State;

/// Something that happened on a [`Client`](crate::Client).
#[derive(Debug)]
#[non_exhaustive]
pub enum ClientEvent {
    /// The server accepted the connection, under this id.
    Connected(ConnectionId),
    /// The connection ended, or was refused. Every replica has been despawned.
    Disconnected(DisconnectReason),
    /// An entity came into view. Its components, owner and parent are in place.
    Spawned(Entity),
    /// This component changed on these replicas. One that changed twice is listed twice.
    Changed(ComponentId, Vec<Entity>),
    /// A replica got a component.
    Inserted(Entity, ComponentId),
    /// A replica lost a component.
    Removed(Entity, ComponentId),
    /// An entity was despawned or left view. What its replica held can still be read.
    Despawned(Entity, Remains),
    /// The world was exactly the server's at this tick.
    Tick(u64),
    /// All that the connection could see when it became ready has arrived, or has left view. It
    /// comes again after each normal scene change.
    Joined,
    /// This entity is now the connection's player.
    LocalPlayer(Entity),
    /// This connection now owns the entity.
    OwnershipGained(Entity),
    /// This connection no longer owns the entity.
    OwnershipLost(Entity),
    /// The entity has another owner; `None` is the server.
    OwnerChanged(Entity, Option<ConnectionId>),
    /// The entity was given another parent or none, or its parent came into view or left it.
    ParentChanged(Entity),
    /// The game must load or unload scenes, then call
    /// [`Client::scene_loaded`](crate::Client::scene_loaded). Messages wait until then.
    Scene(SceneChange),
    /// A scene load has lasted for [`slow_load`](crate::ClientSettings::slow_load). A call to
    /// [`Client::scene_loaded`](crate::Client::scene_loaded) may be missing.
    SlowLoad,
    /// The server sent a message.
    Message(Message),
    /// Something was dropped.
    Report(Error),
    /// The server says what this client may see. Spectators are told when they become ready, a
    /// player once it has bands, and both again at each change.
    Granted(Box<Grant>),
    /// A [request](crate::request) has ended. Each does so exactly once.
    Answer(Box<Answer>),
    /// An effect has happened, on the server or in a predicted step.
    Effect(Effect),
    /// A replay has shown that a predicted effect did not happen.
    EffectCancelled(Effect),
    /// A predicted step has spawned this entity. `Spawned` follows with the same handle, or
    /// `SpawnCancelled`.
    SpawnPredicted(Entity),
    /// The server did not spawn this predicted entity, so it is gone.
    SpawnCancelled(Entity),
    /// On a [drawn timeline](crate::ClientSettings::drawn_timeline), drawing has reached a
    /// replica's spawn.
    Appeared(Entity),
    /// On a drawn timeline, drawing has reached a replica's end. The components come with this, and
    /// not with the `Despawned` before it.
    Vanished(Entity, Remains),
}

/// What a client's game must do about scenes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SceneChange {
    /// Unload every scene, and load these: the main one, if any, then the additive ones.
    Normal(Vec<String>),
    /// Load this scene beside the others.
    LoadAdditive(String),
    /// Unload this additive scene.
    UnloadAdditive(String),
}

/// The components of a despawned replica, local ones included.
pub struct Remains {
    id: NetId,
    components: Option<Box<EntityBuilder>>,
}

impl Remains {
    pub(super) fn none(id: NetId) -> Self {
        Self {
            id,
            components: None,
        }
    }

    /// Despawns the entity.
    pub(super) fn take(world: &mut World, entity: Entity, id: NetId) -> Self {
        let mut remains = Self::none(id);
        if let Ok(taken) = world.take(entity) {
            remains.components.insert(Box::default()).add_bundle(taken);
        }
        remains
    }

    /// The network id that it had.
    pub fn id(&self) -> NetId {
        self.id
    }

    /// One of its components. On a host, an entity that only left view is still in the world,
    /// and has none here.
    pub fn get<T: Component>(&self) -> Option<&T> {
        self.components.as_ref()?.get::<&T>()
    }
}

impl fmt::Debug for Remains {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remains").field(&self.id).finish()
    }
}

/// What one `receive` call has for the game: events to return, and hooks to run.
#[derive(Default)]
pub(super) struct Events {
    events: Vec<ClientEvent>,
    hooks: Vec<ComponentChange>,
}

impl Events {
    pub fn push(&mut self, event: ClientEvent) {
        self.events.push(event);
    }

    /// Adds to the component's `Changed` event, unless another kind of event has come since.
    pub fn changed(&mut self, component: usize, entities: impl Iterator<Item = Entity>) {
        let component = ComponentId(component as u16);
        for event in self.events.iter_mut().rev() {
            match event {
                ClientEvent::Changed(id, list) if *id == component => return list.extend(entities),
                ClientEvent::Changed(..) => {}
                _ => break,
            }
        }
        let list = Vec::from_iter(entities);
        if !list.is_empty() {
            self.events.push(ClientEvent::Changed(component, list));
        }
    }

    pub fn queue_hook(
        &mut self,
        (entity, id): (Entity, NetId),
        component: usize,
        old: State,
        new: State,
    ) {
        self.hooks.push(ComponentChange {
            entity,
            id,
            component,
            old,
            new,
        });
    }

    pub fn take_hooks(&mut self) -> Vec<ComponentChange> {
        std::mem::take(&mut self.hooks)
    }

    /// The next call is given room for as many.
    pub fn take(&mut self) -> Vec<ClientEvent> {
        let room = Vec::with_capacity(self.events.len());
        std::mem::replace(&mut self.events, room)
    }
}
