//! A relay: the nodes' frames become ticks of an ordinary server.

mod client;
mod clients;
mod feed;
mod mirror;
mod remote;
mod router;
mod watchlist;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hecs::World;

pub use remote::RelayOutput;

use super::config::{WorldConfig, config_difference};
use super::messages::{FRAME_TAG, FrameEnd, Many, Rpc, ToNode, ToRelay};
use super::region::Region;
use super::schema::RegionSchema;
use crate::bits::BitReader;
use crate::error::DisconnectReason;
use crate::ids::FrameNumber;
use crate::observer::FrameKind;
use crate::rpc::{OutgoingRpc, check_size};
use crate::server::settings::is_tick_rate;
use crate::server::{Approval, Server, ServerEvent};
use crate::wire::{Bytes, TickSchedule, ToClient, WireFormat};
use client::end_players;
use clients::RelayClients;
use remote::{RemoteNode, RemoteWorld};
use router::RelayRouter;
use watchlist::Watchlist;

/// How often the observers' regions and backlogs are gone through.
const SURVEY_INTERVAL: Duration = Duration::from_millis(20);
/// What may wait for the end of a node's frame, or of a gap.
const MAX_PENDING_BYTES: usize = 256 << 20;
/// How long observers get to receive the last tick of the last node.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(10);

/// All of a relay but its server, which each call is given, and the broker.
pub struct RelayCore {
    remote: RemoteWorld,
    clients: RelayClients,
    schema: RegionSchema,
    watchlist: Watchlist,
    surveyed: Duration,
    /// The largest backlog among the observers that hold nodes back.
    backlog_bytes: u64,
    /// The node whose ticks the relay last followed.
    lead: Option<u16>,
    /// The last node has stopped, at this time, and its entities stay until they are delivered.
    closing: Option<(u16, Duration)>,
}

impl RelayCore {
    /// Makes a relay of a server that has had no connection.
    pub fn new(server: &mut Server, number: u16) -> Self {
        server.role = Box::new(RelayRouter::default());
        server.settings.approver = Some(Arc::new(|_| Approval::Later));
        let (mut remote, mut clients) = (RemoteWorld::default(), RelayClients::default());
        remote.relay = number;
        clients.renumber(server, number);
        Self {
            remote,
            clients,
            schema: RegionSchema::new(&server.protocol.0),
            watchlist: Watchlist::default(),
            surveyed: Duration::ZERO,
            backlog_bytes: 0,
            lead: None,
            closing: None,
        }
    }

    /// The world to give the server's `receive`.
    pub fn world(&mut self) -> &mut World {
        &mut self.remote.mirror.world
    }

    /// The nodes that are part of the world.
    pub fn nodes(&self) -> impl Iterator<Item = u16> {
        self.remote.nodes.keys().copied()
    }

    /// Takes what is to be done.
    pub fn take_outputs(&mut self) -> Vec<RelayOutput> {
        std::mem::take(&mut self.remote.outputs)
    }

    /// Follows the events of the relay's own server, and passes on what clients sent. Call it
    /// after each `receive`, before the nodes' messages.
    pub fn route_client_events(&mut self, server: &mut Server, events: &[ServerEvent]) {
        self.clients.route(server, &mut self.remote, events);
    }

    /// Takes a region's frame, which must come before the message that ends that frame.
    pub fn handle_region(&mut self, node: u16, region: Region, frame: u64, bytes: Vec<u8>) {
        if let Some(node) = self.remote.nodes.get_mut(&node) {
            node.feed.stash(region, FrameNumber(frame), bytes);
        }
    }

    /// Whether a node's message ends a frame.
    pub fn ends_frame(bytes: &[u8]) -> bool {
        BitReader::new(bytes).get(4) == FRAME_TAG
    }

    /// Takes a node's next message. `is_return` if this very process was lost before, and
    /// `is_behind` if the end of a later frame is already waiting.
    pub fn handle_message(
        &mut self,
        server: &mut Server,
        number: u16,
        is_return: impl FnOnce() -> bool,
        is_behind: bool,
        bytes: &[u8],
    ) {
        let (message, node) = match (ToRelay::decode(bytes), self.remote.nodes.get_mut(&number)) {
            (Ok(ToRelay::Join(config, schedule, players)), None) => {
                return match self.join(server, number, &config.0, schedule, players) {
                    Ok(()) => self.clients.node_joined(server, number, is_return()),
                    Err(why) => self.refuse(server, number, why),
                };
            }
            (_, None) => return,
            (Ok(message), Some(node)) => (message, node),
            (Err(error), _) => return self.refuse(server, number, error.to_string()),
        };
        let names_entities = matches!(&message, ToRelay::Message(m) if !m.names.is_empty());
        let is_waiting = !node.pending.is_empty() || node.feed.has_gap() || names_entities;
        match message {
            ToRelay::Join(..) => {}
            ToRelay::Handled(count) => node.handled = count,
            ToRelay::Session(update) => {
                self.clients
                    .update_session(server, &mut self.remote, number, update)
            }
            ToRelay::Frame(end) => self.end_frame(server, number, &end, is_behind),
            ToRelay::Stopped => node.is_stopping = true,
            ToRelay::Message(_) | ToRelay::End(..) if !is_waiting => {
                self.run_call(server, number, message)
            }
            _ => {
                node.pending.push(message);
                node.pending_bytes += bytes.len() + size_of::<ToRelay>();
                if node.pending_bytes > MAX_PENDING_BYTES {
                    let why = "too many of its calls wait for a whole frame";
                    self.refuse(server, number, why.into());
                }
            }
        }
    }

    fn join(
        &mut self,
        server: &mut Server,
        number: u16,
        config: &[u8],
        schedule: TickSchedule,
        has_players: bool,
    ) -> Result<(), String> {
        if !is_tick_rate(schedule.tick_rate) {
            return Err("its tick rate is out of range".into());
        }
        self.finish_closing(server);
        let known = self.remote.config.as_ref();
        match known.map(|(_, known)| config_difference(config, known)) {
            Some(None) => {}
            Some(Some(difference)) if !self.remote.nodes.is_empty() => return Err(difference),
            difference => {
                let parsed = WorldConfig::from_bytes(config)?;
                let difference = difference.flatten().unwrap_or_default();
                let reason = DisconnectReason::ProtocolMismatch(format!(
                    "the world has changed: {difference}"
                ));
                server.end_where(|c| self.clients.by_id.contains_key(&c.id), &reason, false);
                parsed.apply(server)?;
                self.schema = RegionSchema::new(&server.protocol.0);
                self.remote.config = Some((parsed, config.to_vec()));
            }
        }
        if self.remote.nodes.is_empty() {
            server.set_schedule(schedule);
        }
        let node = self.remote.nodes.entry(number).or_default();
        (node.has_players, node.schedule) = (has_players, schedule);
        self.remote.outputs.push(RelayOutput::Joined(number));
        self.send_watchlist(number);
        Ok(())
    }

    fn refuse(&mut self, server: &mut Server, node: u16, why: String) {
        self.lose_node(server, node);
        (self.remote).send(node, &ToNode::Refuse(Bytes(why.clone().into())));
        self.remote.outputs.push(RelayOutput::Refused(node, why));
    }

    /// Removes a node whose link has closed, and its entities.
    pub fn lose_node(&mut self, server: &mut Server, number: u16) {
        if let Some(node) = self.remote.nodes.remove(&number) {
            self.clients.node_left(server, number, node.handled, true);
            self.remote.mirror.remove_node(server, number);
        }
        (self.remote.outputs)
            .retain(|output| !matches!(output, RelayOutput::Message(to, _) if *to == number));
    }

    fn send_watchlist(&mut self, number: u16) {
        let regions = self.watchlist.regions();
        (self.remote.nodes.entry(number)).and_modify(|node| node.feed.watch(&regions));
        (self.remote).send(number, &ToNode::Watch(Many(regions.into_iter().collect())));
    }

    fn end_frame(&mut self, server: &mut Server, number: u16, end: &FrameEnd, is_behind: bool) {
        let Some(node) = self.remote.nodes.get_mut(&number) else {
            return;
        };
        node.frames += 1;
        let had_gap = node.feed.has_gap();
        let lost = node.feed.end_frame(&mut self.schema, end);
        // An overloaded relay skips ticks where it may, and so does not fall ever further behind.
        let skips = is_behind
            && node.pending.is_empty()
            && !(server.connections.sessions())
                .any(|(_, s)| s.observer.recipient.takes_whole_ticks());
        if node.feed.has_gap() {
            (self.remote.outputs).extend((!had_gap).then_some(RelayOutput::Gap(number)));
        } else if !skips {
            if end.kind == FrameKind::Tick {
                node.last_tick = Some(server.timeline.now);
            }
            let (changes, pending) = (node.feed.take_changes(), std::mem::take(&mut node.pending));
            node.pending_bytes = 0;
            self.remote.mirror.apply(server, number, &changes);
            self.run_calls(server, number, end.frame, pending);
            self.remote.mirror.sweep();
            self.clients.advance_joins(server, &mut self.remote);
            for client in self.clients.by_id.values_mut() {
                client.sync_observer(server, &mut self.remote.mirror);
            }
            self.follow_tick(server, number, end);
        }
        for region in lost {
            self.remote.send(number, &ToNode::Resync(region));
        }
    }

    fn run_calls(
        &mut self,
        server: &mut Server,
        node: u16,
        frame: FrameNumber,
        calls: Vec<ToRelay>,
    ) {
        // Final states come first, as calls may be on an entity that lived between two frames.
        let apply_final_state = |call: &ToRelay| {
            let ToRelay::FinalState(row) = call else {
                return None;
            };
            let rows = self.schema.decode(&mut BitReader::new(&row.0), frame, None);
            self.remote.mirror.apply_final(server, node, &rows.ok()?)
        };
        let despawned: Vec<_> = calls.iter().map(apply_final_state).collect();
        for (call, despawned) in calls.into_iter().zip(despawned) {
            match despawned {
                Some(id) => self.remote.mirror.despawn(server, id),
                None => self.run_call(server, node, call),
            }
        }
    }

    fn run_call(&mut self, server: &mut Server, number: u16, call: ToRelay) {
        match call {
            ToRelay::Rpc(rpc) => self.queue_rpc(server, rpc),
            ToRelay::End(id, reason, flush) => {
                (self.clients.by_id.entry(id)).and_modify(|c| c.end(server, number, reason, flush));
            }
            ToRelay::Message(message) => {
                match (!message.from_game).then(|| WireFormat::decode(&message.bytes.0)) {
                    Some(Ok(ToClient::Schedule(schedule))) if is_tick_rate(schedule.tick_rate) => {
                        (self.remote.nodes.entry(number)).and_modify(|n| n.schedule = schedule);
                        if self.lead == Some(number) {
                            server.set_schedule(schedule);
                        }
                    }
                    _ => self.clients.deliver(server, number, message),
                }
            }
            _ => {}
        }
    }

    fn queue_rpc(&mut self, server: &mut Server, rpc: Rpc) {
        let Some(entity) = self.remote.mirror.entity(rpc.id) else {
            return;
        };
        (rpc.hidden_from.0.into_iter()).for_each(|from| server.calls.note_hidden(rpc.id, from));
        let call = OutgoingRpc {
            rpc: rpc.rpc.0,
            entity,
            target: Some(rpc.target),
            arguments: rpc.arguments.0,
        };
        let queued = (server.protocol.0.rpc(call.rpc))
            .and_then(|(info, _)| check_size(call.arguments.len(), info.reliable))
            .and_then(|()| {
                server
                    .calls
                    .forward(call, rpc.sender, &server.entities.capture)
            });
        if let Err(error) = queued {
            end_players(server, format!("the relay lost an RPC: {error}"));
        }
    }

    /// Ticks with the lowest node that ticks. The others' frames go out with its next.
    fn follow_tick(&mut self, server: &mut Server, number: u16, end: &FrameEnd) {
        let (nodes, now) = (&self.remote.nodes, server.timeline.now);
        let ticking = nodes.iter().find(|(_, node)| node.is_ticking(now));
        let is_lead = (ticking.or(nodes.first_key_value())).is_some_and(|(&n, _)| n == number);
        let has_ticked_alone = end.kind == FrameKind::Tick && ticking.is_none();
        if let Some(node) = nodes.get(&number).filter(|_| is_lead || has_ticked_alone) {
            self.lead = Some(number);
            server.set_schedule(node.schedule);
            server.timeline.tick = end.tick;
            server.run_frame(&self.remote.mirror.world, end.kind);
        }
    }

    /// Call it after the nodes' messages.
    pub fn advance(&mut self, server: &mut Server) {
        self.remove_stopped(server);
        self.clients.advance_joins(server, &mut self.remote);
        let (now, tick) = (server.timeline.now, server.timeline.tick);
        let is_due = now.saturating_sub(self.surveyed) >= SURVEY_INTERVAL;
        if is_due || self.watchlist.is_empty() {
            self.surveyed = now;
            self.survey(server);
        }
        for number in self.nodes().collect::<Vec<_>>() {
            if let Some(node) = self.remote.nodes.get_mut(&number)
                && let progress @ (frames, backlog) = (node.frames, self.backlog_bytes)
                && std::mem::replace(&mut node.reported, progress) != progress
            {
                self.remote.send(number, &ToNode::Progress(frames, backlog));
            }
        }
        if let Some((_, since)) = self.closing {
            let is_served = (server.connections.sessions())
                .all(|(_, s)| !s.observer.recipient.ready || s.observer.holds(tick));
            if is_served || now.saturating_sub(since) >= CLOSING_TIMEOUT {
                self.finish_closing(server);
            }
        }
    }

    /// Finds the regions that the observers need, and their largest backlog.
    fn survey(&mut self, server: &Server) {
        if self.remote.config.is_none() {
            return;
        }
        let mut wanted = rustc_hash::FxHashSet::default();
        wanted.extend([Region::Global, Region::Private(self.remote.relay)]);
        for (_, session) in server.connections.sessions() {
            (self.remote).regions_for(&session.observer, |region| _ = wanted.insert(region));
        }
        let has_arrived = (self.remote.nodes.values()).all(|node| node.feed.is_complete());
        if (self.watchlist).update(self.surveyed, wanted, has_arrived) {
            (self.remote.outputs).push(RelayOutput::Watch(self.watchlist.regions()));
            for number in self.nodes().collect::<Vec<_>>() {
                self.send_watchlist(number);
            }
        }
        let clients = self.clients.by_id.values_mut();
        self.backlog_bytes = clients.filter_map(|c| c.backlog(server)).max().unwrap_or(0) as u64;
    }

    fn remove_stopped(&mut self, server: &mut Server) {
        let is_over = |(_, node): &(&u16, &RemoteNode)| node.is_stopping && !node.feed.has_gap();
        while let Some((&number, node)) = self.remote.nodes.iter().find(is_over) {
            let handled = node.handled;
            self.remote.send(number, &ToNode::Done);
            self.remote.outputs.push(RelayOutput::Stopped(number));
            self.remote.nodes.remove(&number);
            // Its last calls go out before its entities do.
            server.run_frame(&self.remote.mirror.world, FrameKind::Flush);
            if self.remote.nodes.is_empty() {
                self.clients.node_left(server, number, u64::MAX, false);
                self.closing = Some((number, server.timeline.now));
            } else {
                self.clients.node_left(server, number, handled, false);
                self.remote.mirror.remove_node(server, number);
            }
        }
    }

    /// Ends the connections of a world whose last node has stopped.
    fn finish_closing(&mut self, server: &mut Server) {
        if let Some((node, _)) = self.closing.take() {
            for connection in server.connections().collect::<Vec<_>>() {
                server.end(connection, DisconnectReason::ServerStopped, true);
            }
            self.remote.mirror.remove_node(server, node);
        }
    }
}

impl fmt::Debug for RelayCore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("RelayCore")
            .field("number", &self.remote.relay))
        .finish_non_exhaustive()
    }
}
