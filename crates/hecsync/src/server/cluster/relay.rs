//! A relay: the nodes' frames become ticks of an ordinary server.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hecs::World;

use super::Part;
use super::charter::{Charter, charter_difference};
use super::door::Door;
use super::feed::Feed;
use super::guests::{self, Guest};
use super::messages::{FRAME_TAG, FrameEnd, Many, Rpc, ToNode, ToRelay};
use super::mirror::Mirror;
use super::region::{CONNECTION_BITS, Region};
use super::rows::Form;
use super::watchlist::{Watchlist, regions_for};
use crate::bits::BitReader;
use crate::delivery::Delivery;
use crate::error::DisconnectReason;
use crate::ids::ConnectionId;
use crate::rpc::{OutgoingRpc, check_size};
use crate::server::connection::Connection;
use crate::server::frame::Occasion;
use crate::server::settings::is_tick_rate;
use crate::server::{Approval, Server};
use crate::wire::{Bytes, Pace, ToClient, Wire};

/// How often the observers' regions and backlogs are gone through.
const SURVEY_INTERVAL: Duration = Duration::from_millis(20);
/// A node stops setting the pace when it has not ticked for this long, and for three periods.
const MIN_LEAD_PATIENCE: Duration = Duration::from_millis(250);
/// What may wait for the end of a node's frame, or of a gap.
const MAX_PENDING_BYTES: usize = 256 << 20;
/// How long observers get to receive the last tick of the last node.
const CLOSING_PATIENCE: Duration = Duration::from_secs(10);

/// What a relay has for the broker's side.
#[derive(Debug)]
pub enum RelayOutput {
    /// The regions to subscribe to, before anything later is sent.
    Watch(BTreeSet<Region>),
    /// For a node, reliably.
    Message(u16, Vec<u8>),
    /// The node is part of the world.
    Joined(u16),
    /// The node has stopped, and its link can go once it is drained.
    Stopped(u16),
    /// The node cannot be part of the world, for this reason, and has been told.
    Refused(u16, String),
    /// Frames of this node were lost, and a key frame is asked for.
    Gap(u16),
}

/// A node, as a relay sees it.
pub(super) struct Upstream {
    pub feed: Feed,
    pub has_players: bool,
    /// The messages sent to it, and those that its game has been through.
    pub sent: u64,
    pub handled: u64,
    pace: Pace,
    last_tick: Option<Duration>,
    /// What must keep its place behind the frame that is under way, and its size.
    pending: Vec<ToRelay>,
    pending_bytes: usize,
    frames: u64,
    reported: (u64, u64),
    is_stopping: bool,
}

impl Upstream {
    pub fn is_running(&self) -> bool {
        !self.is_stopping
    }

    fn is_ticking(&self, now: Duration) -> bool {
        let patience = Duration::from_secs_f64(3.0 / self.pace.tick_rate).max(MIN_LEAD_PATIENCE);
        !self.pace.paused
            && (self.last_tick).is_some_and(|then| now.saturating_sub(then) < patience)
    }
}

/// All of a relay but its server, which each call is given, and the broker.
pub struct RelayCore {
    pub(super) number: u16,
    pub(super) last_free_id: u32,
    pub(super) charter: Option<(Charter, Vec<u8>)>,
    form: Form,
    pub(super) mirror: Mirror,
    pub(super) nodes: BTreeMap<u16, Upstream>,
    pub(super) guests: BTreeMap<ConnectionId, Guest>,
    /// The guests that are not yet approved and ready everywhere.
    pub(super) unsettled: BTreeSet<ConnectionId>,
    watchlist: Watchlist,
    surveyed: Duration,
    backlog_bytes: u64,
    /// The node whose ticks the relay last followed.
    lead: Option<u16>,
    /// The last node has stopped, at this time, and its entities stay until they are delivered.
    closing: Option<(u16, Duration)>,
    outputs: Vec<RelayOutput>,
}

impl RelayCore {
    /// Makes a relay of a server that has had no connection.
    pub fn new(server: &mut Server, number: u16) -> Self {
        server.part = Part::Relay(Door::default());
        server.settings.approver = Some(Arc::new(|_| Approval::Later));
        let first_id = u32::from(number) << CONNECTION_BITS;
        server.next_connection = first_id + 1;
        Self {
            number,
            last_free_id: first_id + (1 << CONNECTION_BITS) - 1,
            charter: None,
            form: Form::new(&server.protocol.0),
            mirror: Mirror::default(),
            nodes: BTreeMap::new(),
            guests: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            watchlist: Watchlist::default(),
            surveyed: Duration::ZERO,
            backlog_bytes: 0,
            lead: None,
            closing: None,
            outputs: Vec::new(),
        }
    }

    /// The world to give the server's `receive`.
    pub fn world(&mut self) -> &mut World {
        &mut self.mirror.world
    }

    /// The nodes that are part of the world.
    pub fn nodes(&self) -> impl Iterator<Item = u16> {
        self.nodes.keys().copied()
    }

    /// Takes what is to be done.
    pub fn take_outputs(&mut self) -> Vec<RelayOutput> {
        std::mem::take(&mut self.outputs)
    }

    pub(super) fn tell(&mut self, node: u16, message: &ToNode) {
        self.nodes.entry(node).and_modify(|node| node.sent += 1);
        self.outputs
            .push(RelayOutput::Message(node, message.encode()));
    }

    /// Takes a region's frame, which must come before the message that ends that frame.
    pub fn handle_region(&mut self, node: u16, region: Region, frame: u64, bytes: Vec<u8>) {
        if let Some(node) = self.nodes.get_mut(&node) {
            node.feed.stash(region, frame, bytes);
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
        let (message, node) = match (ToRelay::decode(bytes), self.nodes.get_mut(&number)) {
            (
                Ok(ToRelay::Introduce {
                    charter,
                    pace,
                    players,
                }),
                None,
            ) => {
                return match self.join(server, number, &charter.0, pace, players) {
                    Ok(()) => self.seat_all(server, number, is_return()),
                    Err(why) => self.refuse(server, number, why),
                };
            }
            (_, None) => return,
            (Ok(message), Some(node)) => (message, node),
            (Err(error), _) => return self.refuse(server, number, error.to_string()),
        };
        match message {
            ToRelay::Introduce { .. } => {}
            ToRelay::Handled(count) => node.handled = count,
            ToRelay::Standing(standing) => self.take_standing(server, number, standing),
            ToRelay::Frame(end) => self.end_frame(server, number, &end, is_behind),
            ToRelay::Stopped => node.is_stopping = true,
            ToRelay::Post(_) | ToRelay::End { .. }
                if node.pending.is_empty() && !node.feed.has_gap() =>
            {
                self.run_call(server, number, message);
            }
            _ => {
                node.pending.push(message);
                node.pending_bytes += bytes.len() + size_of::<ToRelay>();
                if node.pending_bytes > MAX_PENDING_BYTES {
                    self.refuse(
                        server,
                        number,
                        "too many of its calls wait for a whole frame".into(),
                    );
                }
            }
        }
    }

    fn join(
        &mut self,
        server: &mut Server,
        number: u16,
        charter: &[u8],
        pace: Pace,
        has_players: bool,
    ) -> Result<(), String> {
        if !is_tick_rate(pace.tick_rate) {
            return Err("its tick rate is out of range".into());
        }
        self.finish_closing(server);
        match self
            .charter
            .as_ref()
            .map(|(_, known)| charter_difference(charter, known))
        {
            Some(None) => {}
            Some(Some(difference)) if !self.nodes.is_empty() => return Err(difference),
            difference => {
                let parsed = Charter::from_bytes(charter)?;
                let why = format!(
                    "the world has changed: {}",
                    difference.flatten().unwrap_or_default()
                );
                for &connection in self.guests.keys() {
                    guests::end(
                        server,
                        connection,
                        DisconnectReason::ProtocolMismatch(why.clone()),
                        false,
                    );
                }
                parsed.impose(server)?;
                self.form = Form::new(&server.protocol.0);
                self.charter = Some((parsed, charter.to_vec()));
            }
        }
        let node = Upstream {
            feed: Feed::default(),
            has_players,
            sent: 0,
            handled: 0,
            pace,
            last_tick: None,
            pending: Vec::new(),
            pending_bytes: 0,
            frames: 0,
            reported: (0, 0),
            is_stopping: false,
        };
        if self.nodes.is_empty() {
            server.set_pace(pace);
        }
        self.nodes.insert(number, node);
        self.outputs.push(RelayOutput::Joined(number));
        self.send_watchlist(number);
        Ok(())
    }

    fn refuse(&mut self, server: &mut Server, node: u16, why: String) {
        self.lose_node(server, node);
        self.tell(node, &ToNode::Refuse(Bytes(why.clone().into())));
        self.outputs.push(RelayOutput::Refused(node, why));
    }

    /// Removes a node whose link has closed, and its entities.
    pub fn lose_node(&mut self, server: &mut Server, number: u16) {
        if let Some(node) = self.nodes.remove(&number) {
            self.unseat(server, number, node.handled, true);
            self.mirror.remove_node(server, number);
        }
        (self.outputs)
            .retain(|output| !matches!(output, RelayOutput::Message(to, _) if *to == number));
    }

    fn send_watchlist(&mut self, number: u16) {
        let regions = self.watchlist.regions();
        self.nodes
            .entry(number)
            .and_modify(|node| node.feed.watch(&regions));
        self.tell(number, &ToNode::Watch(Many(regions.into_iter().collect())));
    }

    fn end_frame(&mut self, server: &mut Server, number: u16, end: &FrameEnd, is_behind: bool) {
        let Some(node) = self.nodes.get_mut(&number) else {
            return;
        };
        node.frames += 1;
        let had_gap = node.feed.has_gap();
        let lost = node.feed.end_frame(&mut self.form, end);
        // An overloaded relay serves fewer ticks, where it may, and so does not fall ever further behind.
        let skips = is_behind && node.pending.is_empty() && !server.has_whole_tick_observer();
        if node.feed.has_gap() {
            self.outputs
                .extend((!had_gap).then_some(RelayOutput::Gap(number)));
        } else if !skips {
            if end.occasion == Occasion::Tick {
                node.last_tick = Some(server.now);
            }
            let (changes, pending) = (node.feed.take_changes(), std::mem::take(&mut node.pending));
            node.pending_bytes = 0;
            self.mirror.follow(server, number, &changes);
            self.run_calls(server, number, end.frame, pending);
            self.mirror.sweep();
            self.settle_all(server);
            self.dress_all(server);
            self.follow_tick(server, number, end);
        }
        for region in lost {
            self.tell(number, &ToNode::Resync(region));
        }
    }

    fn run_calls(&mut self, server: &mut Server, node: u16, frame: u64, calls: Vec<ToRelay>) {
        // Last states come first, as calls may be on an entity that lived between two frames.
        let last_state = |call: &ToRelay| {
            let ToRelay::Farewell(row) = call else {
                return None;
            };
            let rows = self.form.decode(&mut BitReader::new(&row.0), frame, None);
            self.mirror.follow_last(server, node, &rows.ok()?)
        };
        let despawned: Vec<_> = calls.iter().map(last_state).collect();
        for (call, despawned) in calls.into_iter().zip(despawned) {
            match despawned {
                Some(id) => self.mirror.bid_farewell(server, id),
                None => self.run_call(server, node, call),
            }
        }
    }

    fn run_call(&mut self, server: &mut Server, number: u16, call: ToRelay) {
        match call {
            ToRelay::Rpc(rpc) => self.queue_rpc(server, rpc),
            ToRelay::End {
                connection,
                reason,
                flush,
            } => self.take_end(server, number, connection, (reason, flush)),
            ToRelay::Post(post) => match (!post.game).then(|| ToClient::decode(&post.bytes.0)) {
                Some(Ok(ToClient::Pace(pace))) if is_tick_rate(pace.tick_rate) => {
                    self.nodes.entry(number).and_modify(|node| node.pace = pace);
                    if self.lead == Some(number) {
                        server.set_pace(pace);
                    }
                }
                _ => self.take_post(server, number, post),
            },
            _ => {}
        }
    }

    fn queue_rpc(&mut self, server: &mut Server, rpc: Rpc) {
        let Some(entity) = self.mirror.entity(rpc.id) else {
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
            .and_then(|()| server.calls.relay(call, rpc.sender));
        if let Err(error) = queued {
            server.end_players(&DisconnectReason::Transport(format!(
                "the relay lost an RPC: {error}"
            )));
        }
    }

    /// Ticks with the lowest node that ticks. The others' frames go out with its next.
    fn follow_tick(&mut self, server: &mut Server, number: u16, end: &FrameEnd) {
        let ticking = self
            .nodes
            .iter()
            .find(|(_, node)| node.is_ticking(server.now));
        let lead = ticking
            .or(self.nodes.first_key_value())
            .map(|(&lead, node)| (lead, node.pace));
        let has_ticked_alone = end.occasion == Occasion::Tick && ticking.is_none();
        let Some(node) = self.nodes.get(&number) else {
            return;
        };
        if lead.is_some_and(|(lead, _)| lead == number) || has_ticked_alone {
            self.lead = Some(number);
            server.set_pace(node.pace);
            server.tick = end.tick;
            if end.occasion == Occasion::Tick {
                server.last_tick = Some(server.now);
            }
            server.run_frame(&self.mirror.world, end.occasion);
        }
    }

    /// Call it after the nodes' messages.
    pub fn advance(&mut self, server: &mut Server) {
        self.retire_stopped(server);
        self.settle_all(server);
        let is_due = server.now.saturating_sub(self.surveyed) >= SURVEY_INTERVAL;
        if is_due || self.watchlist.regions().is_empty() {
            self.surveyed = server.now;
            self.survey(server);
        }
        for number in self.nodes().collect::<Vec<_>>() {
            let Some(node) = self.nodes.get_mut(&number) else {
                continue;
            };
            let (frames, backlog_bytes) = (node.frames, self.backlog_bytes);
            if std::mem::replace(&mut node.reported, (frames, backlog_bytes)) != node.reported {
                self.tell(
                    number,
                    &ToNode::Progress {
                        frames,
                        backlog_bytes,
                    },
                );
            }
        }
        if let Some((_, since)) = self.closing {
            let (tick, mut sessions) = (
                server.tick,
                server
                    .connections
                    .iter_mut()
                    .filter_map(Connection::session),
            );
            let is_served = sessions.all(|(_, s)| !s.observer.ready || s.observer.holds(tick));
            if is_served || server.now.saturating_sub(since) >= CLOSING_PATIENCE {
                self.finish_closing(server);
            }
        }
    }

    fn survey(&mut self, server: &mut Server) {
        let Some((charter, _)) = &self.charter else {
            return;
        };
        let mut wanted = rustc_hash::FxHashSet::default();
        wanted.extend([Region::Global, Region::Private(self.number)]);
        for (_, session) in server
            .connections
            .iter_mut()
            .filter_map(Connection::session)
        {
            regions_for(
                charter,
                &self.mirror.world,
                self.number,
                &session.observer,
                |region| _ = wanted.insert(region),
            );
        }
        let has_arrived = self.nodes.values().all(|node| node.feed.is_complete());
        if self
            .watchlist
            .update(server.now, wanted.into_iter().collect(), has_arrived)
        {
            self.outputs
                .push(RelayOutput::Watch(self.watchlist.regions()));
            for number in self.nodes().collect::<Vec<_>>() {
                self.send_watchlist(number);
            }
        }
        self.backlog_bytes = self.largest_backlog(server) as u64;
    }

    fn retire_stopped(&mut self, server: &mut Server) {
        let is_over = |(_, node): &(&u16, &Upstream)| node.is_stopping && !node.feed.has_gap();
        while let Some((&number, node)) = self.nodes.iter().find(is_over) {
            let handled = node.handled;
            self.tell(number, &ToNode::Done);
            self.outputs.push(RelayOutput::Stopped(number));
            self.nodes.remove(&number);
            // Its last calls go out before its entities do.
            server.run_frame(&self.mirror.world, Occasion::Flush);
            if self.nodes.is_empty() {
                self.unseat(server, number, u64::MAX, false);
                self.closing = Some((number, server.now));
            } else {
                self.unseat(server, number, handled, false);
                self.mirror.remove_node(server, number);
            }
        }
    }

    /// Ends the connections of a world whose last node has stopped.
    fn finish_closing(&mut self, server: &mut Server) {
        if let Some((node, _)) = self.closing.take() {
            for connection in server.connections().collect::<Vec<_>>() {
                guests::end(server, connection, DisconnectReason::ServerStopped, true);
            }
            self.mirror.remove_node(server, node);
        }
    }
}

impl Server {
    fn has_whole_tick_observer(&mut self) -> bool {
        let mut sessions = self.connections.iter_mut().filter_map(Connection::session);
        sessions.any(|(_, session)| session.observer.delivery != Delivery::Latest)
    }

    /// Ends every connection that may have missed something reliable.
    fn end_players(&mut self, reason: &DisconnectReason) {
        for index in 0..self.connections.len() {
            if (self.connections[index].session()).is_some_and(|(_, s)| !s.observer.spectator) {
                self.end(index, reason.clone(), true);
            }
        }
    }

    /// Sends on a message that a node has encoded.
    pub(super) fn deliver(
        &mut self,
        to: Option<ConnectionId>,
        game: bool,
        reliable: bool,
        bytes: Vec<u8>,
    ) {
        let fits = reliable || bytes.len() <= crate::link::MAX_UNRELIABLE;
        if fits
            && to.is_none_or(|to| self.session(to).is_ok())
            && let Err(error) = self.send_encoded(to, game, reliable, bytes)
        {
            self.end_players(&DisconnectReason::Transport(format!(
                "the relay lost a message: {error}"
            )));
        }
    }
}

impl fmt::Debug for RelayCore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("RelayCore").field("number", &self.number)).finish_non_exhaustive()
    }
}
