//! A relay: the nodes' frames become ticks of an ordinary server.

mod alignment;
mod client;
mod client_calls;
mod clients;
mod feed;
mod frames;
mod inbox;
mod mirror;
mod node_calls;
mod remote;
mod router;
mod ties;
mod watchlist;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hecs::World;

pub use remote::RelayOutput;

use super::config::{WorldConfig, config_difference};
use super::location::NodeId;
use super::messages::{FRAME_TAG, FrameEnd, Join, Many, ToNode, ToRelay};
use super::region::Region;
use super::schema::RegionSchema;
use crate::bits::BitReader;
use crate::error::DisconnectReason;
use crate::ids::FrameNumber;
use crate::observer::FrameKind;
use crate::server::settings::is_tick_rate;
use crate::server::{Approval, Server, ServerEvent};
use crate::wire::{Bytes, WireFormat};
use alignment::Alignment;
use clients::RelayClients;
use frames::{Frames, serves_whole_ticks};
use remote::{RemoteNode, RemoteWorld, Standing};
use router::RelayRouter;
use watchlist::Watchlist;

/// How often the observers' regions and backlogs are gone through.
const SURVEY_INTERVAL: Duration = Duration::from_millis(20);
/// What may wait for the end of a node's frame, or of a gap.
const MAX_PENDING_BYTES: usize = 256 << 20;
/// How long observers get to receive the last tick of the last node.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(10);
/// Nodes that share their ticks stop at about the same time, and their last tick stays whole for
/// this long after the first has.
const LAST_TICK_TIMEOUT: Duration = Duration::from_secs(2);

/// All of a relay but its server, which each call is given, and the broker.
pub struct RelayCore {
    remote: RemoteWorld,
    clients: RelayClients,
    schema: RegionSchema,
    watchlist: Watchlist,
    /// The largest backlog among the observers that hold nodes back.
    backlog_bytes: u64,
    surveyed: Duration,
    /// Whether anything has happened since then.
    needs_survey: bool,
    alignment: Alignment,
    /// The nodes that have stopped and whose entities are still there, and since when.
    stopped: Vec<(NodeId, Duration)>,
    /// When the last node stopped. Its entities stay until they are delivered.
    closing: Option<Duration>,
}

impl RelayCore {
    /// Makes a relay of a server that has had no connection.
    pub fn new(server: &mut Server, number: u16, timeout: Duration) -> Self {
        server.role = Box::new(RelayRouter::default());
        server.settings.approver = Some(Arc::new(|_| Approval::Later));
        let (mut remote, mut clients) = (RemoteWorld::default(), RelayClients::default());
        (remote.relay, remote.timeout) = (number, timeout);
        clients.renumber(server, number);
        Self {
            remote,
            clients,
            schema: RegionSchema::new(&server.protocol.0, false),
            watchlist: Watchlist::default(),
            surveyed: Duration::ZERO,
            backlog_bytes: 0,
            needs_survey: false,
            alignment: Alignment::default(),
            stopped: Vec::new(),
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
        self.needs_survey |= !events.is_empty();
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

    /// Whether it takes more of a node's messages before some of its frames have had their turn.
    pub fn has_room(&self, node: u16) -> bool {
        (self.remote.nodes.get(&node)).is_none_or(|node| node.inbox.has_room())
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
            (Ok(ToRelay::Join(join)), None) => {
                return match self.join(server, number, join) {
                    Ok(()) => self.clients.node_joined(server, number, is_return()),
                    Err(why) => self.refuse(server, number, why),
                };
            }
            (_, None) => return,
            (Ok(message), Some(node)) => (message, node),
            (Err(error), _) => return self.refuse(server, number, error.to_string()),
        };
        match message {
            ToRelay::Join(_) => {}
            ToRelay::Handled(count) => {
                node.handled = count;
                self.clients.calls.handled(number, count);
            }
            ToRelay::Region(region, frame, bytes) => node.feed.stash(region, frame, bytes.0),
            ToRelay::Moves(Many(moves), Many(after)) => {
                (moves.iter())
                    .for_each(|one| self.remote.directory.note(one.id, one.said_by(node.id)));
                (self.clients.calls).departed(server.timeline.now, node.id, &moves);
                node.inbox.note_moves(moves, after);
            }
            ToRelay::Frame(end) => self.end_frame(server, number, &end, is_behind),
            other => {
                self.needs_survey |= matches!(other, ToRelay::Session(_));
                node.inbox.push(other, bytes.len(), node.feed.has_gap());
            }
        }
        if (self.remote.nodes.get(&number)).is_some_and(|n| n.inbox.bytes > MAX_PENDING_BYTES) {
            let why = "too many of its calls wait for a whole frame";
            return self.refuse(server, number, why.into());
        }
        self.frames(server).follow(number);
    }

    fn frames<'a>(&'a mut self, server: &'a mut Server) -> Frames<'a> {
        Frames {
            server,
            remote: &mut self.remote,
            clients: &mut self.clients,
            schema: &mut self.schema,
        }
    }

    /// Where nodes share their ticks, serves the next frames if they are due. Returns whether any were.
    pub fn serve_next(&mut self, server: &mut Server) -> bool {
        let (now, RemoteWorld { config, nodes, .. }) = (server.timeline.now, &mut self.remote);
        let settings = config
            .as_ref()
            .and_then(|config| config.0.hand_over.as_ref());
        let Some(turn) = settings.and_then(|settings| self.alignment.next(now, nodes, settings))
        else {
            return false;
        };
        if matches!(turn, alignment::Turn::Tick(..)) {
            self.remove_entities_of_stopped(server, Duration::ZERO);
        }
        let has_ticked = self.alignment.tick.is_some();
        self.frames(server).serve(turn, has_ticked);
        true
    }

    fn join(&mut self, server: &mut Server, number: u16, join: Join) -> Result<(), String> {
        let (config, schedule, now) = (&join.config.0[..], join.schedule, server.timeline.now);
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
                self.schema = RegionSchema::new(&server.protocol.0, false);
                self.remote.config = Some((parsed, config.to_vec()));
            }
        }
        RelayRouter::of(server).has_hand_over = self.remote.hand_over().is_some();
        if self.remote.nodes.is_empty() {
            server.set_schedule(schedule);
            self.alignment = Alignment::default();
            self.remote.gathers_until = self
                .remote
                .hand_over()
                .map(|_| now.saturating_add(self.remote.timeout));
        }
        let node = RemoteNode {
            id: NodeId {
                number,
                process: join.process,
            },
            has_players: join.has_players,
            schedule,
            is_awaited: !self.remote.nodes.values().any(|node| node.is_ticking(now)),
            ..RemoteNode::default()
        };
        self.remote.nodes.insert(number, node);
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
            self.remote.ended.insert(node.id, Standing::Lost);
            (self.clients).node_left(server, &self.remote, (number, node.handled), true);
            self.remote.mirror.remove_node(server, node.id, true);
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
        let is_aligned = self.remote.hand_over().is_some();
        let Some(node) = self.remote.nodes.get_mut(&number) else {
            return;
        };
        self.needs_survey = true;
        let had_gap = node.feed.has_gap();
        let lost = node.feed.end_frame(&mut self.schema, end);
        let has_gap = node.feed.has_gap();
        (self.remote.outputs).extend((has_gap && !had_gap).then_some(RelayOutput::Gap(number)));
        // An overloaded relay skips ticks where it may, and so does not fall ever further behind.
        let skips =
            is_behind && !is_aligned && !node.inbox.has_open_calls() && !serves_whole_ticks(server);
        if has_gap || skips {
            node.inbox.merge_frame(end);
        } else {
            let changes = node.feed.take_changes();
            (node.inbox).end_frame(server.timeline.now, end, changes, node.feed.has_started());
        }
        for region in lost {
            self.remote.send(number, &ToNode::Resync(region));
        }
    }

    /// Call it after the nodes' messages.
    pub fn advance(&mut self, server: &mut Server) {
        self.remote.expire(server.timeline.now);
        self.remove_stopped(server);
        if self.closing.is_none() {
            self.remove_entities_of_stopped(server, LAST_TICK_TIMEOUT);
        }
        // A node that others waited for may be gone, and a wait for an entity may be over.
        node_calls::run_due(server, &mut self.remote, &mut self.clients);
        self.clients.advance_joins(server, &mut self.remote);
        self.clients
            .call_router(server, &mut self.remote)
            .send_waiting();
        let (now, tick) = (server.timeline.now, server.timeline.tick);
        let is_due = now.saturating_sub(self.surveyed) >= SURVEY_INTERVAL;
        if is_due || self.watchlist.is_empty() {
            (self.surveyed, self.needs_survey) = (now, false);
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
        if let Some(since) = self.closing {
            let is_served = (server.connections.sessions())
                .all(|(_, s)| !s.observer.recipient.ready || s.observer.holds(tick));
            if is_served || now.saturating_sub(since) >= CLOSING_TIMEOUT {
                self.finish_closing(server);
            }
        }
    }

    /// How long it has nothing to do unless something arrives, up to `limit`.
    pub fn idle_time(&self, server: &Server, limit: Duration) -> Duration {
        let now = server.timeline.now;
        let survey = self.needs_survey.then_some(self.surveyed + SURVEY_INTERVAL);
        let deadlines = survey.into_iter().chain(self.alignment.deadline);
        let waits = deadlines.map(|deadline| deadline.saturating_sub(now));
        waits.chain(server.idle_time()).fold(limit, Duration::min)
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
        let is_over = |(_, node): &(&u16, &RemoteNode)| {
            node.is_stopping && !node.feed.has_gap() && node.inbox.is_drained()
        };
        while let Some((&number, node)) = self.remote.nodes.iter().find(is_over) {
            let (id, handled, now) = (node.id, node.handled, server.timeline.now);
            self.remote.send(number, &ToNode::Done);
            self.remote.outputs.push(RelayOutput::Stopped(number));
            self.remote.nodes.remove(&number);
            self.remote.ended.insert(id, Standing::Stopped);
            // Its last calls go out before its entities do.
            server.run_frame(&self.remote.mirror.world, FrameKind::Flush);
            let is_last = self.remote.nodes.is_empty();
            let handled = if is_last { u64::MAX } else { handled };
            (self.clients).node_left(server, &self.remote, (number, handled), false);
            self.stopped.push((id, now));
            if is_last {
                self.closing = Some(now);
            } else if self.remote.hand_over().is_none() {
                self.remove_entities_of_stopped(server, Duration::ZERO);
            }
        }
    }

    /// Removes the entities of the nodes that stopped at least this long ago.
    fn remove_entities_of_stopped(&mut self, server: &mut Server, age: Duration) {
        let now = server.timeline.now;
        for (node, _) in self
            .stopped
            .extract_if(.., |(_, since)| now.saturating_sub(*since) >= age)
        {
            self.remote
                .mirror
                .remove_node(server, node, self.closing.is_some());
        }
    }

    /// Ends the connections of a world whose last node has stopped.
    fn finish_closing(&mut self, server: &mut Server) {
        if self.closing.is_some() {
            for connection in server.connections().collect::<Vec<_>>() {
                server.end(connection, DisconnectReason::ServerStopped, true);
            }
            self.remove_entities_of_stopped(server, Duration::ZERO);
            self.closing = None;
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
