//! The game's calls on a server. Each checks its arguments, and hands them to the parts concerned.

use hecs::{Component, DynamicBundle, Entity, EntityBuilder, World};

use super::Server;
use super::dispatch::UNKNOWN_TOKEN;
use super::entities::Entities;
use super::event::ServerEvent;
use super::metrics::Metrics;
use super::players::OldPlayer;
use super::scenes::Scenes;
use super::session::Session;
use super::settings::is_tick_rate;
use super::stats::{ConnectionStats, ServerStats};
use super::viewpoints::is_own_type;
use crate::audience::Audience;
use crate::capture::EntityAttributes;
use crate::checkpoint::{self, Checkpoint, CheckpointError};
use crate::detail::Bands;
use crate::error::{DisconnectReason, Error};
use crate::ids::{ConnectionId, Tick};
use crate::interest::{Viewpoint, Visibility, WorldView};
use crate::interpolation::Interpolate;
use crate::observer::{Envelope, FinalState, FrameKind};
use crate::prediction::{Effect, InputStats, InputStatus};
use crate::protocol::{MessageKind, Protocol};
use crate::replicated::Replicated;
use crate::request::{Request, Responder};
use crate::rewind::Rewind;
use crate::rpc::{Endpoint, OutgoingRpc, RpcSender, check_size};
use crate::schema::{NetId, Replicate, Unmatched, pack};
use crate::scope::Scope;
use crate::wire::{
    Bytes, ClientKind, MAX_LIST, MIN_BUDGET, SceneOperation, TickSchedule, ToClient, WireFormat,
};

/// Time and figures.
impl Server {
    /// The protocol that it serves.
    pub fn protocol(&self) -> &Protocol {
        &self.protocol
    }

    /// The number of the last tick; 0 before the first.
    pub fn current_tick(&self) -> u64 {
        self.timeline.tick.0
    }

    /// Announces another tick rate.
    pub fn set_tick_rate(&mut self, ticks_per_second: f64) -> Result<(), Error> {
        if !is_tick_rate(ticks_per_second) {
            let rule = "a tick rate is between 0.001 and 1,000,000";
            return Err(Error::InvalidSetting(rule));
        }
        let (tick_rate, paused) = (ticks_per_second, self.is_paused());
        self.set_schedule(TickSchedule { tick_rate, paused });
        Ok(())
    }

    /// The announced ticks a second.
    pub fn tick_rate(&self) -> f64 {
        self.timeline.schedule().tick_rate
    }

    /// Announces that ticks stop, or go on. In a pause [`receive`](Self::receive) replicates any
    /// writes under the last tick's number.
    pub fn set_paused(&mut self, paused: bool) {
        let tick_rate = self.tick_rate();
        self.set_schedule(TickSchedule { tick_rate, paused });
    }

    /// Whether a pause is announced.
    pub fn is_paused(&self) -> bool {
        self.timeline.schedule().paused
    }

    /// The server's own figures.
    pub fn stats(&self) -> ServerStats {
        ServerStats {
            entities: self.entities.capture.len(),
            datagrams_dropped: self.connections.datagrams_dropped(),
            ..self.replication.times.clone()
        }
    }

    /// Its figures for Prometheus. Linear in the connections.
    pub fn metrics(&self) -> Metrics {
        let time = (self.entities.capture.frame, self.timeline.tick);
        Metrics::new(
            &self.connections,
            self.replication.totals,
            &self.stats(),
            time,
        )
    }

    /// The figures of an accepted connection. Linear in what it sees.
    pub fn connection_stats(&self, connection: ConnectionId) -> Option<ConnectionStats> {
        let (link, session) = self.connections.get(connection)?.session()?;
        let (frame, tick) = (self.entities.capture.frame, self.timeline.tick);
        Some(ConnectionStats::of(link, &session.observer, frame, tick))
    }
}

/// Connections and messages.
impl Server {
    /// The accepted connections, in the order in which they came.
    pub fn connections(&self) -> impl Iterator<Item = ConnectionId> + use<'_> {
        (self.connections.sessions()).map(|(_, session)| session.observer.recipient.connection)
    }

    /// Whether the connection has said that it is ready, and so observes entities.
    pub fn is_ready(&self, connection: ConnectionId) -> bool {
        (self.connections.session(connection)).is_ok_and(|session| session.observer.recipient.ready)
    }

    /// What an accepted connection set with [`ClientSettings::payload`](crate::ClientSettings::payload).
    pub fn payload(&self, connection: ConnectionId) -> Option<&[u8]> {
        Some(&self.connections.session(connection).ok()?.payload)
    }

    /// Puts a connection into a team, for [`Interest::teams`](crate::Interest::teams) and
    /// [`reveal`](Self::reveal). Unlike a team in its player's [`Scope`], which this stands in for,
    /// it does not hide that player from the others.
    pub fn set_team(&mut self, connection: ConnectionId, team: Option<u32>) -> Result<(), Error> {
        self.role.check_feature("a connection's team")?;
        let observer = &mut self.edit_session(connection)?.observer;
        observer.team = team;
        observer.invalidate_interest();
        Ok(())
    }

    /// What [`set_team`](Self::set_team) set.
    pub fn team(&self, connection: ConnectionId) -> Option<u32> {
        self.connections.session(connection).ok()?.observer.team
    }

    /// Accepts a connection whose approval was put off.
    pub fn approve(&mut self, connection: ConnectionId) -> Result<(), Error> {
        let unknown = || Error::UnknownConnection(connection);
        let pending = self.connections.get_mut(connection).ok_or_else(unknown)?;
        let hello = pending.pending_hello().ok_or_else(unknown)?;
        let token = hello.resume;
        if token.is_some_and(|token| self.seats.holder(token).is_none()) {
            self.end(
                connection,
                DisconnectReason::Refused(UNKNOWN_TOKEN.into()),
                false,
            );
            return Ok(());
        }
        let operation = self.scenes.initial_operation(hello.is_spectator());
        let loads = u32::from(!matches!(operation, SceneOperation::Nothing));
        let is_untyped = matches!(hello.kind, ClientKind::Tool | ClientKind::UntypedPlayer);
        let welcome = ToClient::Welcome {
            connection,
            schedule: self.timeline.schedule(),
            max_message_bytes: self.settings.max_message_bytes as u32,
            description: is_untyped.then(|| Bytes(self.protocol.to_bytes())),
            scene: self.scenes.counter(),
            operation,
        };
        let view = pending.accept(&welcome, loads, (&self.settings, &self.protocol.0));
        self.role.session_changed(connection);
        self.events.push(ServerEvent::Connected(connection));
        self.seat(connection, token);
        if let Some(view) = view {
            self.handle_view(connection, view);
        }
        Ok(())
    }

    /// Ends a connection, or refuses one that waits for approval. The client reads `reason`, of
    /// which 1,024 bytes are sent, after all that was sent to it reliably.
    ///
    /// If calls wait for the next tick, so does that, and the despawn of what the client owns.
    pub fn kick(
        &mut self,
        connection: ConnectionId,
        reason: impl Into<String>,
    ) -> Result<(), Error> {
        let open = self.connections.get(connection).filter(|c| !c.is_ending());
        let reason = match open.ok_or(Error::UnknownConnection(connection))?.session() {
            Some(_) => DisconnectReason::Kicked(reason.into()),
            None => DisconnectReason::Refused(reason.into()),
        };
        self.end(connection, reason, true);
        Ok(())
    }

    /// Sets a connection's byte budget, in place of the server's. What the client asked for still
    /// holds if it is lower.
    pub fn set_budget(
        &mut self,
        connection: ConnectionId,
        bytes_per_second: Option<u32>,
    ) -> Result<(), Error> {
        if bytes_per_second.is_some_and(|budget| budget < MIN_BUDGET) {
            let rule = "a budget is 1,600 bytes a second or more";
            return Err(Error::InvalidSetting(rule));
        }
        let (link, session) = self.connections.session_mut(connection)?;
        session.set_budget(link, bytes_per_second);
        self.role.budget_changed(connection, bytes_per_second);
        Ok(())
    }

    /// Sets where a connection looks from. With none, that is its player.
    ///
    /// A viewpoint's entity that is not replicated is given a private marker component, by which
    /// the server tells it from a later entity with the same handle.
    pub fn set_viewpoints(
        &mut self,
        connection: ConnectionId,
        viewpoints: impl IntoIterator<Item = Viewpoint>,
    ) -> Result<(), Error> {
        let (_, session) = self.connections.session_mut(connection)?;
        session.set_viewpoints(viewpoints, &self.entities.capture);
        self.role.session_changed(connection);
        Ok(())
    }

    /// Sets a connection's distance bands, or with `None` goes back to those that it asked for.
    pub fn set_bands(
        &mut self,
        connection: ConnectionId,
        bands: Option<Bands>,
    ) -> Result<(), Error> {
        self.role.check_feature("setting bands")?;
        let observer = &mut self.edit_session(connection)?.observer;
        observer.detail.set_bands(bands);
        observer.invalidate_interest();
        Ok(())
    }

    /// Sets an entity's weight for one connection, from 0.001 to 1,000, in place of its nearness
    /// and its [scope's](crate::Scope::priority). From 1 up, no distance band slows it.
    pub fn set_priority_for(
        &mut self,
        world: &World,
        entity: Entity,
        connection: ConnectionId,
        weight: Option<f32>,
    ) -> Result<(), Error> {
        self.role.check_feature("a priority for one connection")?;
        let (id, weight) = (
            self.id(world, entity)?,
            weight.map(|weight| Scope::new().priority(weight).weight()),
        );
        self.edit_session(connection)?
            .observer
            .detail
            .set_priority(id, weight);
        Ok(())
    }

    pub(crate) fn edit_session(&mut self, connection: ConnectionId) -> Result<&mut Session, Error> {
        let (_, session) = self.connections.session_mut(connection)?;
        self.role.session_changed(connection);
        Ok(session)
    }

    pub(crate) fn make_ready(&mut self, connection: ConnectionId) {
        if let Ok(session) = self.edit_session(connection)
            && !session.observer.recipient.ready
        {
            session.observer.make_ready();
            self.events.push(ServerEvent::Ready(connection));
        }
    }

    /// Sends a message reliably, in order with other reliable messages and RPCs. At most 16 MiB.
    ///
    /// One that holds network ids goes with the next tick. A ready client handles it once it has
    /// those of the entities that it may see.
    pub fn send<T: Replicate>(&mut self, to: ConnectionId, message: &T) -> Result<(), Error> {
        self.send_message(Some(to), message, true)
    }

    /// Sends a message that may be lost or overtaken. It must fit a datagram: about 1,100 bytes.
    pub fn send_unreliable<T: Replicate>(
        &mut self,
        to: ConnectionId,
        message: &T,
    ) -> Result<(), Error> {
        self.send_message(Some(to), message, false)
    }

    /// Sends a message reliably to every accepted connection but spectators.
    pub fn broadcast<T: Replicate>(&mut self, message: &T) -> Result<(), Error> {
        self.send_message(None, message, true)
    }

    /// Sends a message unreliably to every accepted connection but spectators.
    pub fn broadcast_unreliable<T: Replicate>(&mut self, message: &T) -> Result<(), Error> {
        self.send_message(None, message, false)
    }

    /// Ends a [request](crate::request) with its answer, or with why it is refused.
    ///
    /// That goes with the next tick, in order with reliable messages. The client gets it after that
    /// tick's state of its player, and of the entities that the answer names and it may see.
    pub fn answer<R: Request>(
        &mut self,
        responder: Responder<R>,
        answer: Result<R::Answer, String>,
    ) -> Result<(), Error> {
        self.timeline.check_running()?;
        let to = responder.connection();
        let index = self.protocol.0.message_index::<R>(MessageKind::Answer)?;
        let mut names = Vec::from_iter(self.connections.session(to)?.player());
        let bytes = answer.as_ref().map(pack).unwrap_or_default();
        names.extend(
            answer
                .iter()
                .flat_map(|_| self.protocol.0.named_by_message(index, &bytes)),
        );
        names.truncate(if self.is_ready(to) { MAX_LIST } else { 0 });
        let refusal = answer.err();
        check_size(refusal.as_ref().map_or(bytes.len(), String::len), true)?;
        let message = ToClient::Answer {
            number: responder.number,
            awaits: Vec::new(),
            refusal,
            bytes: Bytes(bytes),
        };
        self.try_post(Envelope {
            from_game: true,
            names,
            ..Envelope::control(Some(to), &message)
        })
    }

    fn send_message<T: Replicate>(
        &mut self,
        to: Option<ConnectionId>,
        message: &T,
        reliable: bool,
    ) -> Result<(), Error> {
        self.timeline.check_running()?;
        to.map_or(Ok(()), |to| self.connections.check_player(to))?;
        let (index, bytes) = self.protocol.0.pack_message(message)?;
        check_size(bytes.len(), reliable)?;
        let mut names = Vec::new();
        if reliable && to.is_none_or(|to| self.is_ready(to)) {
            names = self.protocol.0.named_by_message(index, &bytes);
            names.truncate(MAX_LIST);
        }
        let (awaits, bytes) = (Vec::new(), Bytes(bytes));
        self.try_post(Envelope {
            to,
            from_game: true,
            reliable,
            names,
            bytes: Bytes(
                ToClient::User {
                    index,
                    awaits,
                    bytes,
                }
                .encode(),
            ),
        })
    }
}

/// Input, effects and lag compensation.
impl Server {
    /// The input that the last [`step`](Self::step) used for a connection, and where it came from.
    /// It is nothing if the connection has sent none, or `I` is not the protocol's input.
    pub fn input<I: Replicate>(&self, connection: ConnectionId) -> Option<(I, InputStatus)> {
        self.protocol
            .0
            .message_index::<I>(MessageKind::Input)
            .ok()?;
        let input = &self
            .connections
            .session(connection)
            .ok()?
            .inputs
            .as_ref()?
            .current;
        Some((I::read(&input.lanes, &[]).ok()?, input.status))
    }

    /// What has become of a connection's inputs, if it has sent any.
    pub fn input_stats(&self, connection: ConnectionId) -> Option<InputStats> {
        Some(
            self.connections
                .session(connection)
                .ok()?
                .inputs
                .as_ref()?
                .stats,
        )
    }

    /// Raises an [`Effect`] of the next tick on each client that sees `entity`. It travels as a
    /// reliable RPC does.
    pub fn effect<E: Replicate>(
        &mut self,
        world: &World,
        entity: Entity,
        effect: E,
    ) -> Result<(), Error> {
        let tick = self.current_tick().wrapping_add(1);
        self.send_effect(world, &Effect::new(entity, (tick, effect)))
    }

    pub(crate) fn send_effect(&mut self, world: &World, effect: &Effect) -> Result<(), Error> {
        let call = effect.to_rpc(&self.protocol.0)?;
        self.id(world, effect.entity())?;
        self.queue_rpc(call)
    }

    /// What a connection had on screen of `T` when it made the input of the last
    /// [`step`](Self::step). [`Rewind`] has an example.
    pub fn rewind<'a, T: Interpolate + Component>(
        &'a self,
        world: &'a World,
        connection: ConnectionId,
    ) -> Result<Rewind<'a, T>, Error> {
        let component = self.protocol.0.component::<T>()?;
        let history = self
            .histories
            .of::<T>()
            .ok_or_else(|| self.missing_setting(component, "rewound"))?;
        let sight = &self.connections.session(connection)?.sight;
        Rewind::new(
            (world, &self.entities.capture),
            history,
            (connection, sight),
        )
        .ok_or(Error::NoInput(connection))
    }

    fn missing_setting(&self, component: usize, setting: &'static str) -> Error {
        let component = self.protocol.0.component_name(component);
        Error::MissingSetting { component, setting }
    }
}

/// Entities.
impl Server {
    /// The network id of a replicated entity, which it is given now if it has none yet. Ids are
    /// how components and RPC arguments refer to entities.
    pub fn id(&mut self, world: &World, entity: Entity) -> Result<NetId, Error> {
        self.timeline.check_running()?;
        self.entities.capture.ensure_id(world, entity)
    }

    /// The entity with this network id, unless it was despawned.
    pub fn entity(&self, world: &World, id: NetId) -> Option<Entity> {
        self.entities.capture.entity(world, id)
    }

    fn attributes(&self, world: &World, entity: Entity) -> Option<&EntityAttributes> {
        self.entities.capture.attributes_of(world, entity)
    }

    fn edit(&mut self, world: &World, entity: Entity) -> Result<&mut EntityAttributes, Error> {
        let id = self.id(world, entity)?;
        Ok(self.entities.edit().attributes_mut(id))
    }

    /// Starts to replicate an existing entity. Inserting [`Replicated`] does the same.
    pub fn spawn(&mut self, world: &mut World, entity: Entity) -> Result<NetId, Error> {
        self.timeline.check_running()?;
        self.entities.spawn(world, entity)
    }

    /// Spawns a prefab. `components` are added to the prefab's own, and replace those of their type.
    pub fn spawn_prefab(
        &mut self,
        world: &mut World,
        prefab: &str,
        components: impl DynamicBundle,
    ) -> Result<Entity, Error> {
        self.timeline.check_running()?;
        (self.entities).spawn_prefab(world, &self.protocol.0.prefabs, prefab, components)
    }

    /// Despawns an entity so that its last writes, and the RPCs called on it, reach its observers
    /// first. That sends the entity once more to each that was sent it or has a call on it, which
    /// `World::despawn` does not.
    ///
    /// On a host the entity stays in the world until the host's client has seen it go, unless
    /// [`despawn_at_once`](crate::ServerSettings::despawn_at_once) is set.
    pub fn despawn(&mut self, world: &mut World, entity: Entity) -> Result<(), Error> {
        let id = self.id(world, entity)?;
        for id in self.entities.parents.dependants(&self.entities.capture, id) {
            (self.entity(world, id).into_iter())
                .for_each(|entity| self.despawn_one(world, entity, id));
        }
        self.despawn_one(world, entity, id);
        Ok(())
    }

    fn despawn_one(&mut self, world: &mut World, entity: Entity, id: NetId) {
        let before = self.entities.capture.find(id);
        if before.is_none() {
            // Its audience is judged from the viewpoints, and not from the last frame.
            self.connections.check_handles(world, &mut self.events);
        }
        let view = WorldView::new(world, &self.entities.capture, &self.settings.interest);
        let audience = (self.role).final_audience(&mut self.connections, view, entity, id);
        let state = self.entities.capture.read_final_state(world, entity, id);
        (self.calls).queue_final_state(entity, FinalState::new(state, before, audience));
        self.remove(world, entity, id);
    }

    fn remove(&mut self, world: &mut World, entity: Entity, id: NetId) {
        if let Some(owner) = self.entities.capture.meta(id).owner
            && let Ok((_, session)) = self.connections.session_mut(owner)
            && session.player() == Some(id)
        {
            session.set_player(None);
        }
        let is_host = self.connections.session(ConnectionId::HOST).is_ok();
        self.entities.remove(world, entity, id, is_host);
    }

    /// Despawns the replicated entities whose attributes match, without sending final states.
    pub(super) fn remove_where(
        &mut self,
        world: &mut World,
        matches: impl Fn(&EntityAttributes) -> bool,
    ) {
        for (entity, id) in self.entities.select(world, matches) {
            // Clients drop it with its scene, so a later call on it could wait for ever.
            self.calls.note_hidden(id, None);
            self.remove(world, entity, id);
        }
    }

    /// Announces a write to a [`marked`](crate::ComponentSettings::marked) component. For one that
    /// the owner writes, it also imposes the server's value, even if that has not changed.
    pub fn mark<T: Component>(&mut self, world: &World, entity: Entity) -> Result<(), Error> {
        let (component, id) = (self.protocol.0.component::<T>()?, self.id(world, entity)?);
        self.entities.capture.mark(component, id);
        Ok(())
    }

    /// Announces any change to an entity, for a [`marked`](crate::ServerSettings::marked) server: a
    /// write, an insertion, a removal, its spawn or its despawn. The next tick reads all of it.
    ///
    /// ```
    /// use hecsync::{Protocol, Replicate, Replicated, Server, ServerSettings, hecs::World};
    ///
    /// #[derive(Replicate)]
    /// struct Health(u16);
    ///
    /// let protocol = Protocol::builder().component::<Health>().build()?;
    /// let mut server = Server::new(protocol, ServerSettings::default().marked());
    /// let mut world = World::new();
    /// let tree = world.spawn((Replicated::new(), Health(100)));
    /// server.mark_entity(tree);
    ///
    /// world.get::<&mut Health>(tree).unwrap().0 -= 10;
    /// server.mark_entity(tree);
    /// # Ok::<(), hecsync::ProtocolError>(())
    /// ```
    pub fn mark_entity(&mut self, entity: Entity) {
        self.entities.capture.declare(entity);
    }

    /// The connection that owns the entity; `None` if the server does.
    pub fn owner(&self, world: &World, entity: Entity) -> Option<ConnectionId> {
        self.attributes(world, entity)?.meta.owner
    }

    /// The entities that a connection owns, in the order of their ids. One that has ended owns them
    /// through its [grace time](crate::ServerSettings::player_grace).
    pub fn owned<'a>(
        &'a self,
        world: &'a World,
        connection: ConnectionId,
    ) -> impl Iterator<Item = Entity> + use<'a> {
        self.entities
            .capture
            .owned(connection)
            .filter_map(|id| self.entity(world, id))
    }

    /// Gives the entity to a connection, or with `None` to the server.
    pub fn set_owner(
        &mut self,
        world: &World,
        entity: Entity,
        owner: Option<ConnectionId>,
    ) -> Result<(), Error> {
        owner.map_or(Ok(()), |owner| self.connections.check_player(owner))?;
        let id = self.id(world, entity)?;
        if self.entities.capture.meta(id).player {
            return Err(Error::IsPlayer);
        }
        self.entities.edit().set_owner(id, owner);
        Ok(())
    }

    /// Whether the entity passes to the server when its owner disconnects, instead of despawning.
    pub fn set_outlives_owner(
        &mut self,
        world: &World,
        entity: Entity,
        outlives: bool,
    ) -> Result<(), Error> {
        self.edit(world, entity)?.outlives_owner = outlives;
        Ok(())
    }

    /// The entity's parent, if it has one that still exists.
    pub fn parent(&self, world: &World, entity: Entity) -> Option<Entity> {
        self.entity(world, self.attributes(world, entity)?.meta.parent?)
    }

    /// The entities whose parent it is, in the order of their ids.
    pub fn children<'a>(
        &'a self,
        world: &'a World,
        entity: Entity,
    ) -> impl Iterator<Item = Entity> + use<'a> {
        let children = Replicated::id_of(world, entity)
            .into_iter()
            .flat_map(|id| self.entities.parents.children(id));
        children.filter_map(|id| self.entity(world, id))
    }

    /// Sets the entity's parent. The engine replicates the link. It gives it no meaning, but for
    /// [`Interest::children_with_root`](crate::Interest::children_with_root) and
    /// [`despawn_children`](crate::ServerSettings::despawn_children).
    pub fn set_parent(
        &mut self,
        world: &World,
        entity: Entity,
        parent: Option<Entity>,
    ) -> Result<(), Error> {
        let parent_id = parent.map(|parent| self.id(world, parent)).transpose()?;
        let id = self.id(world, entity)?;
        self.entities.set_parent(world, id, parent_id)
    }

    /// Shows or hides the entity for all, whatever the policies say, or leaves it to them again.
    pub fn set_visibility(
        &mut self,
        world: &World,
        entity: Entity,
        visibility: Visibility,
    ) -> Result<(), Error> {
        let id = self.id(world, entity)?;
        self.entities.edit().attributes_mut(id).shown = visibility.forced();
        if visibility == Visibility::Hidden {
            self.calls.note_hidden(id, None);
        } else {
            self.calls.note_unhidden(id, None);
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
        let observer = &mut self.edit_session(connection)?.observer;
        observer.exceptions.set(id, visibility.forced());
        observer.invalidate_interest();
        if visibility == Visibility::Hidden {
            self.calls.note_hidden(id, Some(connection));
        } else {
            self.calls.note_unhidden(id, Some(connection));
        }
        Ok(())
    }

    /// Sets who reads the entity's [owner-only](crate::ComponentSettings::owner_only) `T` besides
    /// its owner, from the next tick on. Those that no longer may lose it from their replicas.
    pub fn reveal<T: Component>(
        &mut self,
        world: &World,
        entity: Entity,
        audience: Audience,
    ) -> Result<(), Error> {
        self.role.check_feature("revealing a component")?;
        let component = self.protocol.0.component::<T>()?;
        if !self.protocol.components()[component].is_owner_only() {
            return Err(self.missing_setting(component, "owner_only"));
        }
        self.edit(world, entity)?.audiences.set(component, audience);
        Ok(())
    }

    /// The connections that saw the entity at the last tick.
    pub fn observers(
        &self,
        world: &World,
        entity: Entity,
    ) -> impl Iterator<Item = ConnectionId> + use<'_> {
        let place = Replicated::id_of(world, entity).and_then(|id| self.entities.capture.place(id));
        let observers = self.connections.sessions().map(|(_, s)| &s.observer);
        observers.filter_map(move |o| {
            (o.recipient.ready && o.sees(place?)).then_some(o.recipient.connection)
        })
    }

    /// Sets a value that belongs to the world, such as a score. Everyone sees it, and it outlasts
    /// scenes. It lives on an entity of its own, which is returned and raises no spawn event.
    pub fn set_global<T: Component>(
        &mut self,
        world: &mut World,
        value: T,
    ) -> Result<Entity, Error> {
        self.timeline.check_running()?;
        let component = self.protocol.0.component::<T>()?;
        self.entities.set_global(world, component, value)
    }

    /// The value that [`set_global`](Self::set_global) set.
    pub fn global<'w, T: Component>(&self, world: &'w World) -> Option<hecs::Ref<'w, T>> {
        world.get::<&T>(self.entities.global::<T>(world)?).ok()
    }

    /// The entity's name for logs, such as `Player [connId=3]`. It stays on the server.
    pub fn name(&self, world: &World, entity: Entity) -> Option<&str> {
        let EntityAttributes { name, meta, .. } = self.attributes(world, entity)?;
        let prefab = |index| self.protocol.0.prefabs[usize::from(index)].name.as_str();
        name.as_deref().or(meta.prefab.map(prefab))
    }
}

/// Checkpoints.
impl Server {
    /// Saves the world as it is now, best right after a tick. [`Checkpoint`] has an example.
    ///
    /// It keeps each entity, replicated or not, with its registered and
    /// [server-only](crate::ProtocolBuilder::server_only) components. Linear in the world, and
    /// changes nothing.
    pub fn checkpoint(&self, world: &World) -> Result<Checkpoint, CheckpointError> {
        self.timeline.check_running()?;
        let mut header = self.scenes.header(self.entities.capture.next_id());
        self.role.save(&mut header);
        checkpoint::save(
            &self.protocol.0,
            (world, self.current_tick()),
            &header,
            |entity| self.entities.identity(world, entity),
            is_own_type,
        )
    }

    /// Fills an empty world from a checkpoint, and has this new server go on from its tick. Returns
    /// what the file and the program do not have in common. After an error nothing has changed.
    ///
    /// Entities keep their ids and handles. What a connection owned is the server's.
    pub fn restore(
        &mut self,
        world: &mut World,
        checkpoint: &Checkpoint,
    ) -> Result<Vec<Unmatched>, CheckpointError> {
        self.timeline.check_running()?;
        let frame = self.entities.capture.frame;
        let mut entities = Entities::new(&self.protocol, &self.settings, frame);
        if !world.is_empty()
            || self.entities.capture.has_given_ids()
            || self.timeline.has_ticked()
            || self.connections().next().is_some()
        {
            return Err(CheckpointError::NotEmpty);
        }
        let mut restored = checkpoint::restore(&self.protocol.0, checkpoint)?;
        let scenes = Scenes::restored(&restored.header);
        entities.adopt(&mut restored, &scenes)?;
        self.role.restore(&mut entities.capture, &restored)?;
        (*world, self.entities, self.scenes) = (restored.world, entities, scenes);
        self.timeline.resume_at(Tick(checkpoint.tick()));
        (restored.unmatched.iter()).for_each(|unmatched| tracing::warn!(%unmatched, "restored"));
        Ok(restored.unmatched)
    }
}

/// Players.
impl Server {
    /// Adds a start position: components, such as a position and a rotation, that replace the
    /// player prefab's own. A normal scene change clears them.
    pub fn add_start_position<B: DynamicBundle + Clone + Send + Sync + 'static>(
        &mut self,
        components: B,
    ) {
        self.starts.add(components);
    }

    /// The components of the next start position, for a player that the game builds itself.
    pub fn next_start_position(&mut self) -> EntityBuilder {
        self.starts.pick(&self.settings)
    }

    /// The connection's player.
    pub fn player(&self, world: &World, connection: ConnectionId) -> Option<Entity> {
        self.entity(world, self.connections.session(connection).ok()?.player()?)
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
        self.connections.check_player(connection)?;
        if let Some(other) = self.owner(world, entity).filter(|&id| id != connection) {
            return Err(Error::OwnedByOther(other));
        }
        if !world.satisfies::<&Replicated>(entity) {
            self.spawn(world, entity)?;
        }
        let id = self.id(world, entity)?;
        match self.player(world, connection) {
            Some(current) if current == entity => return Ok(()),
            Some(_) => self.remove_player(world, connection, old)?,
            None => {}
        }
        (self.entities).make_player(id, connection, &self.protocol.0.prefabs);
        let session = self.edit_session(connection)?;
        session.set_player(Some((id, entity)));
        if !session.observer.recipient.ready {
            self.post(Envelope::control(Some(connection), &ToClient::MadeReady));
            self.make_ready(connection);
        }
        (self.events).push(ServerEvent::PlayerAdded(connection, entity));
        Ok(())
    }

    /// Leaves the connection without a player. It stays ready, and may ask for another.
    pub fn remove_player(
        &mut self,
        world: &mut World,
        connection: ConnectionId,
        old: OldPlayer,
    ) -> Result<(), Error> {
        self.connections.session(connection)?;
        let entity = self.player(world, connection).ok_or(Error::NoPlayer)?;
        self.edit_session(connection)?.set_player(None);
        let attributes = self.edit(world, entity)?;
        (attributes.meta.player, attributes.name) = (false, None);
        match old {
            OldPlayer::KeepOwned => Ok(()),
            OldPlayer::GiveToServer => self.set_owner(world, entity, None),
            OldPlayer::Despawn => self.despawn(world, entity),
        }
    }
}

/// Scenes.
impl Server {
    /// Changes to another main scene. All additive scenes are unloaded, all entities but the
    /// persistent ones despawn, and no connection is ready until it has loaded the new scene.
    ///
    /// Spawn the scene's entities and add its start positions, then call
    /// [`scene_loaded`](Self::scene_loaded). Clients' messages wait until then.
    pub fn change_scene(
        &mut self,
        world: &mut World,
        name: impl Into<String>,
    ) -> Result<(), Error> {
        self.timeline.check_running()?;
        self.role.check_feature("a scene")?;
        self.run_frame(world, FrameKind::Flush);
        self.clear_scenes(world, |_| true);
        self.starts.clear();
        self.drop_inputs();
        let frame = self.entities.capture.frame + 1;
        (self.scenes).change(name.into(), frame, &mut self.connections);
        Ok(())
    }

    /// Adds a scene beside those that are loaded. Spawn its entities, put them into it with
    /// [`set_scene`](Self::set_scene), then call [`scene_loaded`](Self::scene_loaded).
    pub fn load_additive_scene(
        &mut self,
        world: &mut World,
        name: impl Into<String>,
    ) -> Result<(), Error> {
        self.timeline.check_running()?;
        self.role.check_feature("a scene")?;
        let name = name.into();
        self.scenes.check_loadable(&name)?;
        self.run_frame(world, FrameKind::Flush);
        self.scenes.load(name, &mut self.connections);
        Ok(())
    }

    /// Unloads an additive scene, and despawns its entities but for the persistent ones.
    pub fn unload_additive_scene(&mut self, world: &mut World, name: &str) -> Result<(), Error> {
        self.timeline.check_running()?;
        self.scenes.find_additive(name)?;
        self.run_frame(world, FrameKind::Flush);
        self.clear_scenes(world, |scene| scene == Some(name));
        self.scenes.unload(name, &mut self.connections);
        Ok(())
    }

    /// Despawns the entities of the scenes that go, and moves persistent ones to the main scene.
    fn clear_scenes(&mut self, world: &mut World, goes: impl Fn(Option<&str>) -> bool) {
        self.remove_where(world, |a| goes(a.scene.as_deref()) && !a.meta.persistent);
        let must_move = |a: &EntityAttributes| a.scene.is_some() && goes(a.scene.as_deref());
        for (_, id) in self.entities.select(world, must_move) {
            self.entities.edit().attributes_mut(id).scene = None;
        }
    }

    /// Says that the game has finished a [`change_scene`](Self::change_scene) or a
    /// [`load_additive_scene`](Self::load_additive_scene) on the server.
    pub fn scene_loaded(&mut self) -> Result<(), Error> {
        self.scenes.finish_loading()?;
        self.entities.edit();
        Ok(())
    }

    /// The main scene, then the additive ones in the order of their loading.
    pub fn scenes(&self) -> impl Iterator<Item = &str> {
        self.scenes.names()
    }

    /// Puts an entity into a loaded scene. Entities start in the main one.
    pub fn set_scene(&mut self, world: &World, entity: Entity, name: &str) -> Result<(), Error> {
        let scene = self.scenes.find(name)?;
        self.edit(world, entity)?.scene = scene;
        Ok(())
    }

    /// Whether the entity outlasts its scene, keeping its id and owner. It then joins the main one.
    pub fn set_persistent(
        &mut self,
        world: &World,
        entity: Entity,
        persistent: bool,
    ) -> Result<(), Error> {
        self.edit(world, entity)?.meta.persistent = persistent;
        Ok(())
    }
}

impl Endpoint for Server {
    fn queue_rpc(&mut self, call: OutgoingRpc) -> Result<(), Error> {
        self.timeline.check_running()?;
        let (info, _) = self.protocol.0.rpc(call.rpc)?;
        self.calls.queue_rpc(info, call, &self.entities.capture)
    }
}

impl RpcSender for Server {
    fn endpoint(&mut self) -> &mut dyn Endpoint {
        self
    }
}
