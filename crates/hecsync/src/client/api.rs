//! The game's calls on a client. Each checks its arguments, and asks the part concerned.

use std::any::TypeId;
use std::time::Duration;

use hecs::{Component, Entity, World};

use super::Client;
use super::event::ClientEvent;
use super::replicas::{EntityState, Replicas};
use super::session::Status;
use super::store::FieldBits;
use crate::bits::ones;
use crate::delivery::Delivery;
use crate::detail::Grant;
use crate::error::Error;
use crate::ids::{ComponentId, ConnectionId, FineTick};
use crate::prediction::{Effect, HostInput, PredictionStats, Predictor};
use crate::protocol::{MessageKind, Protocol};
use crate::request::{Request, RequestId};
use crate::rpc::{Endpoint, OutgoingRpc, RpcSender, check_size};
use crate::schema::{DecodeError, NetId, Replicate, Value, pack};
use crate::server::ResumeToken;
use crate::snapshot::{Decoded, Part, PartKind};
use crate::stats::LinkStats;
use crate::wire::{Bytes, ClientRpc, RpcId, ToServer, View, WireFormat};

/// The connection.
impl Client {
    /// Its protocol, or with [`any_protocol`](crate::ClientSettings::any_protocol) the server's.
    pub fn protocol(&self) -> &Protocol {
        &self.protocol
    }

    /// How it takes its snapshots.
    pub fn delivery(&self) -> Delivery {
        self.settings.delivery
    }

    /// Its id on the server, while it is connected.
    pub fn connection(&self) -> Option<ConnectionId> {
        self.session.id.filter(|_| !self.is_disconnected())
    }

    /// Whether it has raised [`ClientEvent::Disconnected`].
    pub fn is_disconnected(&self) -> bool {
        self.session.status() == Status::Disconnected
    }

    /// What a new client can [resume](crate::ClientSettings::resume) this one's player with, if
    /// the server has a grace time. It outlasts the connection.
    pub fn resume_token(&self) -> Option<ResumeToken> {
        self.session.token
    }

    /// What the last [`ClientEvent::Granted`] said.
    pub fn granted(&self) -> Option<&Grant> {
        self.session.granted.as_ref()
    }

    /// The ticks a second that the server has announced.
    pub fn tick_rate(&self) -> f64 {
        self.session.schedule.tick_rate
    }

    /// Whether the server has announced a pause.
    pub fn is_paused(&self) -> bool {
        self.session.schedule.paused
    }

    /// The server's tick that the whole world equals, if it equals one now.
    pub fn whole_tick(&self) -> Option<u64> {
        self.replicas.whole_tick().map(|tick| tick.0)
    }

    /// The newest tick of which any snapshot has come, and when the first did.
    pub fn newest_tick(&self) -> Option<(u64, Duration)> {
        (self.decoder.newest).map(|(time, arrived)| (time.tick.0, arrived))
    }

    /// Whether silence from the server means that nothing in view changes.
    pub(crate) fn is_resting(&self) -> bool {
        self.decoder.resting
    }

    /// The link's round trip, loss and bytes.
    pub fn stats(&self) -> LinkStats {
        LinkStats {
            loss: self.session.link.received.loss(),
            ..LinkStats::of(&self.session.link)
        }
    }

    /// The round trip, with the time that the server takes to answer.
    pub(crate) fn answer_time(&self) -> Duration {
        self.session.link.sender.round_trip()
    }

    /// What each field of each component has cost.
    pub fn field_bits(&self) -> Vec<FieldBits> {
        self.decoder.store.field_bits(&self.protocol)
    }
}

/// What it sends.
impl Client {
    /// Says that the game has done what [`ClientEvent::Scene`] asked. Ready and AddPlayer follow
    /// by themselves, as the settings say.
    pub fn scene_loaded(&mut self) -> Result<(), Error> {
        self.session.check_connected()?;
        let loading = self.session.loading.take().ok_or(Error::NotLoading)?;
        self.finish_loading(loading);
        Ok(())
    }

    /// Tells the server to start sending entities. Needed only without
    /// [`auto_ready`](crate::ClientSettings::auto_ready).
    pub fn send_ready(&mut self) -> Result<(), Error> {
        self.session.send_ready()
    }

    /// Whether Ready was sent since the last scene change.
    pub fn is_ready(&self) -> bool {
        self.session.ready
    }

    /// Whether [`ClientEvent::Joined`] has come since the last scene change.
    pub fn has_joined(&self) -> bool {
        self.session.joined
    }

    /// Asks the server for a player. [`ClientEvent::LocalPlayer`] follows.
    pub fn request_player(&mut self) -> Result<(), Error> {
        self.check_playing()?;
        if !self.is_ready() {
            return Err(Error::NotReady);
        } else if self.replicas.player.is_some() {
            return Err(Error::HasPlayer);
        }
        let scene = self.session.scene;
        self.session.send(&ToServer::AddPlayer { scene });
        Ok(())
    }

    /// Sends a message reliably, in order with other reliable messages and RPCs. At most 16 MiB.
    ///
    /// A client that writes components sends it at the next [`flush`](Self::flush), after those.
    pub fn send<T: Replicate>(&mut self, message: &T) -> Result<(), Error> {
        self.check_playing()?;
        self.send_packed(self.protocol.0.pack_message(message)?, true)
    }

    /// Asks the server something, in order with reliable messages. One [`ClientEvent::Answer`]
    /// follows, whatever happens. At most 4,096 may be waiting.
    pub fn request<R: Request>(&mut self, request: &R) -> Result<RequestId, Error> {
        self.check_playing()?;
        let index = |kind| self.protocol.0.message_index::<R>(kind);
        let (asked, answer) = (index(MessageKind::Request)?, index(MessageKind::Answer)?);
        self.request_packed((asked, pack(request)), (TypeId::of::<R>(), answer))
    }

    /// `answer` has the request's type, and the index of the message that answers it.
    pub(crate) fn request_packed(
        &mut self,
        (index, bytes): (u32, Vec<u8>),
        answer: (TypeId, u32),
    ) -> Result<RequestId, Error> {
        let bytes = self.check_message(bytes, true)?;
        let (id, number) = self.requests.add(answer)?;
        self.send_after_writes(&ToServer::Request {
            number,
            index,
            bytes,
        });
        Ok(id)
    }

    fn send_after_writes(&mut self, message: &ToServer) {
        if self.writes.is_empty() {
            self.session.send(message);
        } else {
            self.session.hold(message, true);
        }
    }

    /// Sends a message that may be lost or overtaken. It must fit a datagram: about 1,100 bytes.
    pub fn send_unreliable<T: Replicate>(&mut self, message: &T) -> Result<(), Error> {
        self.check_playing()?;
        self.send_packed(self.protocol.0.pack_message(message)?, false)
    }

    pub(crate) fn send_packed(
        &mut self,
        (index, bytes): (u32, Vec<u8>),
        reliable: bool,
    ) -> Result<(), Error> {
        let bytes = self.check_message(bytes, reliable)?;
        let message = ToServer::User { index, bytes };
        match reliable {
            true => self.send_after_writes(&message),
            false => self.session.link.send_unreliable(&message.encode()),
        }
        Ok(())
    }

    fn check_message(&self, bytes: Vec<u8>, reliable: bool) -> Result<Bytes, Error> {
        check_size(bytes.len(), reliable)?;
        self.session.check_backlog(bytes.len())?;
        Ok(Bytes(bytes))
    }

    /// As a spectator, asks to see what is nearer than `range` to `point`.
    pub fn set_view(&mut self, point: [f64; 3], range: f64) -> Result<(), Error> {
        self.session.check_connected()?;
        self.session.check_backlog(0)?;
        self.session.send(&ToServer::View(View { point, range }));
        Ok(())
    }

    pub(crate) fn check_playing(&self) -> Result<(), Error> {
        self.session.check_connected()?;
        let is_player = !self.settings.spectator;
        is_player.then_some(()).ok_or(Error::Spectator)
    }
}

/// Prediction and drawing.
impl Client {
    /// The input that [`predict`](Self::predict) gives to each tick from now on. It starts as the
    /// default, and keeps what is written to it.
    pub fn input_mut<I: Replicate>(&mut self) -> Result<&mut I, Error> {
        let input =
            (self.protocol.0.prediction.input.as_ref()).map(|ops| self.predictor.input_mut(ops));
        input
            .and_then(|input| input.downcast_mut())
            .ok_or(Error::NotRegistered(I::NAME))
    }

    /// Sets whether a replica is predicted, or with `None` goes back to predicting it while this
    /// client owns it. The choice lasts while it stays in view.
    pub fn set_predicted(
        &mut self,
        entity: Entity,
        is_predicted: Option<bool>,
    ) -> Result<(), Error> {
        let id = self.id(entity).ok_or(Error::NotReplicated(entity))?;
        self.predictor.choose(id, is_predicted);
        Ok(())
    }

    /// A replica's component as the server last sent it, whatever has been predicted or written.
    pub fn confirmed<T: Component>(&self, entity: Entity) -> Option<T> {
        let component = self.protocol.0.component::<T>().ok()?;
        let value = self.protocol.0.ops[component]
            .column
            .boxed(&self.state(entity)?.component(component)?);
        Some(*value.ok()?.downcast().ok()?)
    }

    /// How often it was corrected, and what that cost.
    pub fn prediction_stats(&self) -> PredictionStats {
        self.predictor.stats()
    }

    pub(crate) fn predictor(&self) -> &Predictor {
        &self.predictor
    }

    /// Whether the server runs ticks that it could have input for.
    pub(crate) fn is_playing(&self) -> bool {
        self.check_playing().is_ok() && self.is_ready() && !self.is_paused()
    }

    pub(crate) fn is_host(&self) -> bool {
        self.predictor.host.is_some()
    }

    pub(crate) fn set_host_input(&mut self, input: HostInput) {
        self.predictor.host = Some(input);
    }

    pub(crate) fn set_replaying(&mut self, is_replaying: bool) {
        self.session.is_replaying = is_replaying;
    }

    pub(crate) fn has_drawn_timeline(&self) -> bool {
        self.drawn.is_enabled
    }

    /// What an interpolator last drew.
    pub(crate) fn drawn_time(&self) -> Option<FineTick> {
        self.drawn.time()
    }

    pub(crate) fn set_drawn_time(&self, time: FineTick) {
        self.drawn.set_time(time);
    }

    /// Raises an effect from the server, unless it was predicted.
    pub(crate) fn take_effect(&mut self, effect: Effect) {
        match self
            .predictor
            .is_new(&effect, self.session.schedule.tick_rate)
        {
            true if self.drawn.is_enabled && !self.predictor.predicts(effect.entity()) => {
                self.drawn.effect(effect)
            }
            true => self.events.push(ClientEvent::Effect(effect)),
            false => {}
        }
    }

    /// Sends bytes as a message, for fuzzing what the server reads.
    #[cfg(feature = "fuzzing")]
    #[doc(hidden)]
    pub fn send_raw(&mut self, bytes: &[u8]) {
        self.session.link.send_unreliable(bytes);
    }
}

/// Its replicas.
impl Client {
    /// The replica with this network id, if the entity is in view. This is how a reference in a
    /// component or an RPC argument is resolved. One that the game has despawned is forgotten at
    /// the next `receive`.
    pub fn entity(&self, id: NetId) -> Option<Entity> {
        self.replicas.entity(id)
    }

    /// A replica's network id.
    pub fn id(&self, entity: Entity) -> Option<NetId> {
        self.replicas.id(entity)
    }

    /// Every replica, in no particular order. The entities of world-level values are left out.
    pub fn entities(&self) -> impl Iterator<Item = (NetId, Entity)> {
        (self.replicas.iter()).filter(|(id, _)| !self.replicas.globals.contains(id))
    }

    /// Every replica exactly once, as chunks and their slots.
    pub(crate) fn chunks(&self) -> impl Iterator<Item = (&Decoded, u64)> {
        self.replicas.chunks()
    }

    pub(crate) fn replicas(&self) -> &Replicas {
        &self.replicas
    }

    pub(crate) fn state(&self, entity: Entity) -> Option<EntityState> {
        self.replicas.state(self.id(entity)?)
    }

    /// The server's tick that a replica is known to equal, in all its components.
    pub fn entity_tick(&self, entity: Entity) -> Option<u64> {
        self.state(entity).map(|state| state.time.tick.0)
    }

    /// The connection that owns a replica's entity; `None` if the server does.
    pub fn owner(&self, entity: Entity) -> Option<ConnectionId> {
        self.state(entity)?.meta().owner
    }

    /// Whether this connection owns a replica's entity.
    pub fn owns(&self, entity: Entity) -> bool {
        self.session.id.is_some() && self.owner(entity) == self.session.id
    }

    /// Whether this client is the one that writes a replica's component.
    pub(crate) fn writes(&self, entity: Entity, component: ComponentId) -> bool {
        if self.is_host() {
            return self.protocol.0.wire[component.index()].owner_writes && self.owns(entity);
        }
        !self.writes.is_empty()
            && (self.id(entity)).is_some_and(|id| self.writes.contains(id, component.index()))
    }

    /// A replica's parent, if it has one that is in view. Following parents always ends: while
    /// replicas of different ticks would form a cycle, one of them has none.
    pub fn parent(&self, entity: Entity) -> Option<Entity> {
        self.entity(self.replicas.hierarchy.parent(self.id(entity)?)?)
    }

    /// The name of the prefab that a replica's entity was spawned from.
    pub fn prefab(&self, entity: Entity) -> Option<&str> {
        let index = usize::from(self.state(entity)?.meta().prefab?);
        Some(self.protocol.0.description.prefabs.get(index)?)
    }

    /// This connection's player.
    pub fn player(&self) -> Option<Entity> {
        self.entity(self.replicas.player?)
    }

    /// A value that the server set with [`Server::set_global`](crate::Server::set_global).
    pub fn global<'w, T: Component>(&self, world: &'w World) -> Option<hecs::Ref<'w, T>> {
        (self.globals()).find_map(|entity| world.get::<&T>(entity).ok())
    }

    /// The entities that hold world-level values.
    pub fn globals(&self) -> impl Iterator<Item = Entity> {
        (self.replicas.globals.iter()).filter_map(|&id| self.entity(id))
    }

    /// A replica's components as the server sent them, for tools that lack their Rust types.
    pub fn values(&self, entity: Entity) -> Result<Vec<(ComponentId, Value)>, DecodeError> {
        let Some(state) = self.state(entity) else {
            return Ok(Vec::new());
        };
        let read = |(index, part): (usize, &Part)| {
            let (mut value, info) = (state.value(part), &self.protocol.components()[index]);
            // An assignment's number follows the lanes of its value.
            (value.lanes).pop_if(|_| part.kind == PartKind::Assigned(index));
            let value = info.schema().value(&value.lanes, &value.blobs)?;
            Ok((ComponentId(index as u16), value))
        };
        state.components().map(read).collect()
    }

    /// Reads numeric fields of one component from every replica that has them, without its Rust
    /// type and far faster than [`values`](Self::values). Paths are those of [`Value::field`],
    /// through structs and arrays. Nothing is visited if one of them does not name a number.
    pub fn for_each_numbers(
        &self,
        component: ComponentId,
        paths: &[&str],
        mut visit: impl FnMut(NetId, &[f64]),
    ) {
        let Some(info) = self.protocol.components().get(component.index()) else {
            return;
        };
        let fields = paths.iter().map(|path| info.schema().number_at(path));
        let Some(fields) = fields.collect::<Option<Vec<_>>>() else {
            return;
        };
        let mut numbers = Vec::new();
        for (chunk, slots) in self.chunks() {
            let is_wanted = |part: &&Part| part.kind.component() == Some(component.index());
            let Some(part) = chunk.storage().parts.iter().find(is_wanted) else {
                continue;
            };
            for slot in ones(slots) {
                numbers.clear();
                numbers.extend(fields.iter().filter_map(|&(scalar, lane)| {
                    scalar.number(|index| chunk.value(part.lanes.start + lane + index, slot))
                }));
                if numbers.len() == fields.len() {
                    visit(chunk.id(slot), &numbers);
                }
            }
        }
    }
}

impl Endpoint for Client {
    fn queue_rpc(&mut self, call: OutgoingRpc) -> Result<(), Error> {
        if self.session.is_replaying {
            return Ok(());
        }
        self.check_playing()?;
        let (info, _) = self.protocol.0.rpc(call.rpc)?;
        if !info.kind.clients_may_call() {
            return Err(Error::WrongSide(info.name().into()));
        }
        let caller = (self.session.id.filter(|_| self.is_ready())).ok_or(Error::NotReady)?;
        let id = (self.id(call.entity)).ok_or(Error::NotReplicated(call.entity))?;
        info.check_owner(caller, self.owner(call.entity))?;
        call.check_size(info.reliable)?;
        self.session.check_backlog(call.arguments.len())?;
        let call = ClientRpc {
            id,
            rpc: RpcId(call.rpc),
            target: call.target,
            arguments: Bytes(call.arguments),
        };
        self.session.hold(&ToServer::Rpc(call), info.reliable);
        Ok(())
    }
}

impl RpcSender for Client {
    fn endpoint(&mut self) -> &mut dyn Endpoint {
        self
    }
}
