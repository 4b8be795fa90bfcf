//! A node's way out: frames, calls and what the game has set on its connections.
//!
//! Nothing here visits a connection unless the game has just changed it, has it look from an
//! entity, or shows it entities by hand.

use std::collections::{BTreeMap, BTreeSet};

use hecs::World;
use rustc_hash::FxHashMap;

use super::Part;
use super::messages::{Eye, Eyes, FrameEnd, Many, Post, Rpc, Standing, ToRelay};
use super::node::NodeOutput;
use super::publisher::Publisher;
use super::region::relay_of;
use super::rows::Whereabouts;
use crate::error::DisconnectReason;
use crate::ids::ConnectionId;
use crate::interest::{Origin, Viewpoint};
use crate::observer::{Outgoing, RpcCall};
use crate::replicated::Replicated;
use crate::rpc::Target;
use crate::schema::{MAX_BLOB_BYTES, NetId};
use crate::server::Server;
use crate::server::frame::Occasion;
use crate::wire::{Bytes, RpcId, Wire};

/// A relay, as its node sees it.
#[derive(Default)]
pub(super) struct Peer {
    /// Its messages that the game has been through.
    pub heard: u64,
    pub owes_receipt: bool,
    pub frames_sent: u64,
    pub frames_handled: u64,
    pub backlog_bytes: u64,
    pub is_done: bool,
}

pub(in crate::server) struct Outpost {
    pub(super) publisher: Publisher,
    pub(super) relays: BTreeMap<u16, Peer>,
    pub(super) outputs: Vec<NodeOutput>,
    /// The sessions that may have changed since their relays were told.
    pub(super) touched: BTreeSet<ConnectionId>,
    pub(super) budgets: FxHashMap<ConnectionId, Option<u32>>,
    pub(super) posts: Vec<Post>,
    pub(super) despawned: FxHashMap<NetId, Whereabouts>,
    /// Connections that have ended, and whose possessions are not yet dealt with.
    pub(super) unreaped: Vec<ConnectionId>,
    /// Those whose relay has yet to be told.
    pub(super) ends: BTreeMap<ConnectionId, (DisconnectReason, bool)>,
    /// Those that look from an entity, and what their relay was last told.
    followers: BTreeMap<ConnectionId, Eyes>,
    shown: BTreeMap<ConnectionId, Vec<NetId>>,
    pub(super) has_stopped: bool,
}

impl Outpost {
    pub(super) fn new(publisher: Publisher) -> Self {
        Self {
            publisher,
            relays: BTreeMap::new(),
            outputs: Vec::new(),
            touched: BTreeSet::new(),
            budgets: FxHashMap::default(),
            posts: Vec::new(),
            despawned: FxHashMap::default(),
            unreaped: Vec::new(),
            ends: BTreeMap::new(),
            followers: BTreeMap::new(),
            shown: BTreeMap::new(),
            has_stopped: false,
        }
    }

    pub(super) fn note_end(
        &mut self,
        connection: ConnectionId,
        reason: &DisconnectReason,
        flush: bool,
    ) {
        self.budgets.remove(&connection);
        self.followers.remove(&connection);
        self.shown.remove(&connection);
        self.unreaped.push(connection);
        // Clients outlast one node of several.
        if *reason != DisconnectReason::ServerStopped {
            self.ends.insert(connection, (reason.clone(), flush));
        }
    }

    pub(super) fn tell(&mut self, relays: impl IntoIterator<Item = u16>, message: &ToRelay) {
        let mut relays: Vec<_> = relays.into_iter().collect();
        relays.retain(|relay| self.relays.contains_key(relay));
        if !relays.is_empty() {
            self.outputs
                .push(NodeOutput::Message(relays, message.encode()));
        }
    }

    fn everyone(&self) -> Vec<u16> {
        self.relays.keys().copied().collect()
    }

    fn post(&mut self, post: Post) {
        let relays = (post.to).map_or_else(|| self.everyone(), |to| vec![relay_of(to)]);
        self.tell(relays, &ToRelay::Post(post));
    }

    /// Tells the relays what the game has done to connections, then its messages for them.
    pub(super) fn send_sessions(&mut self, server: &Server, world: &World) {
        for connection in std::mem::take(&mut self.touched) {
            let Ok((_, session)) = server.session(connection) else {
                continue;
            };
            let observer = &session.observer;
            let is_entity = |viewpoint: &Viewpoint| matches!(viewpoint.origin, Origin::Entity(_));
            let eyes = eyes_of(server, world, connection);
            self.followers.remove(&connection);
            if observer.viewpoints.iter().any(is_entity) {
                self.followers.insert(connection, eyes.clone());
            }
            let manual = observer.manual.iter().map(|(&id, &shown)| (id, shown));
            let manual: Vec<_> = manual.collect();
            let shown: Vec<_> = manual
                .iter()
                .filter_map(|&(id, shown)| shown.then_some(id))
                .collect();
            self.shown.remove(&connection);
            if !shown.is_empty() {
                self.shown.insert(connection, shown);
            }
            let standing = Standing {
                connection,
                ready: observer.ready,
                budget: self.budgets.remove(&connection),
                eyes: Many(eyes),
                manual: Many(manual),
            };
            self.tell([relay_of(connection)], &ToRelay::Standing(standing));
        }
        for post in std::mem::take(&mut self.posts) {
            self.post(post);
        }
    }

    pub(super) fn send_ends(&mut self) {
        for (connection, (reason, flush)) in std::mem::take(&mut self.ends) {
            self.tell(
                [relay_of(connection)],
                &ToRelay::End {
                    connection,
                    reason,
                    flush,
                },
            );
        }
    }

    /// The relays that hold the entity. For one that lived between two frames, all may need it.
    fn holders(&self, server: &Server, id: NetId, is_despawned: bool) -> BTreeSet<u16> {
        match server.capture.place(id) {
            Some(place) => self.publisher.holders(place).collect(),
            None if is_despawned => self.relays.keys().copied().collect(),
            None => BTreeSet::new(),
        }
    }

    fn send_rpc(&mut self, call: RpcCall, mut relays: BTreeSet<u16>) {
        // A relay may run the call a few of this node's ticks later, under another owner.
        let target = match call.target {
            Target::Owner => Target::Connections(call.owner.into_iter().collect()),
            target => target,
        };
        if let Target::Connections(list) = &target {
            relays.retain(|&relay| list.iter().any(|&to| relay_of(to) == relay));
        }
        let rpc = Rpc {
            id: call.subject.id,
            rpc: RpcId(call.rpc),
            target,
            sender: call.sender,
            hidden_from: Many(call.hidden_from),
            arguments: Bytes(call.arguments),
        };
        self.tell(relays, &ToRelay::Rpc(rpc));
    }

    fn run_frame(&mut self, server: &mut Server, world: &World, occasion: Occasion) {
        server.last_frame = Some(server.now);
        for (&connection, eyes) in &self.followers {
            if *eyes != eyes_of(server, world, connection) {
                self.touched.insert(connection);
            }
        }
        prune_manual(server, &self.touched);
        self.send_sessions(server, world);
        let is_news = occasion != Occasion::Idle
            || server.edited
            || server.pace.paused
            || server.calls.has_outgoing();
        let mut outgoing = server.resolve_calls(world);
        if !server.running {
            // Relays keep the last tick of a stopped node, not the empty world that it leaves.
            outgoing.clear();
        }
        let audience = |outgoing: &Outgoing| match outgoing {
            Outgoing::Message { .. } => BTreeSet::new(),
            Outgoing::Rpc(call) => {
                self.holders(server, call.subject.id, call.subject.farewell.is_some())
            }
            Outgoing::Farewell(farewell) => self.holders(server, farewell.id, true),
        };
        let audiences: Vec<_> = outgoing.iter().map(audience).collect();

        server.capture.begin_frame();
        if is_news && server.running {
            let parallel = server.capture.len() >= server.settings.parallelism.min_entities;
            let mut read = || {
                server.capture.read(
                    world,
                    parallel.then_some(server.settings.parallelism.task_blocks),
                )
            };
            match server.settings.thread_pool.as_ref().filter(|_| parallel) {
                Some(pool) => pool.install(read),
                None => read(),
            }
        }
        server.edited = false;
        while let Some(fault) = server.capture.faults.pop() {
            server.report(None, fault);
        }
        let mut regions: BTreeMap<_, _> = self.relays.keys().map(|&r| (r, Vec::new())).collect();
        let capture = &server.capture;
        let shown = self.shown.iter().flat_map(|(&connection, ids)| {
            (ids.iter()).filter_map(move |&id| Some((relay_of(connection), capture.place(id)?)))
        });
        self.publisher.publish(capture, shown, |issue| {
            for &relay in issue.relays {
                regions
                    .entry(relay)
                    .or_default()
                    .push((issue.region, issue.is_key));
            }
            self.outputs.push(NodeOutput::Region {
                region: issue.region,
                frame: capture.frame,
                bytes: issue.bytes,
            });
        });

        for (outgoing, relays) in outgoing.into_iter().zip(audiences) {
            self.send_call(server, outgoing, relays);
        }
        self.despawned.clear();
        for (relay, regions) in regions {
            let end = FrameEnd {
                frame: capture.frame,
                tick: server.tick,
                occasion,
                regions: Many(regions),
            };
            self.tell([relay], &ToRelay::Frame(end));
            self.relays
                .entry(relay)
                .and_modify(|peer| peer.frames_sent += 1);
        }
        self.send_ends();
    }

    /// `relays` held the call's entity before this frame.
    fn send_call(&mut self, server: &Server, outgoing: Outgoing, mut relays: BTreeSet<u16>) {
        match outgoing {
            Outgoing::Message { to, game, bytes } => self.post(Post {
                to,
                game,
                reliable: true,
                bytes: Bytes(bytes),
            }),
            Outgoing::Rpc(call) => {
                relays.extend(self.holders(server, call.subject.id, false));
                self.send_rpc(*call, relays);
            }
            Outgoing::Farewell(farewell) => {
                let mut blobs = farewell.state.version.blobs.iter().flatten();
                let fits = blobs.all(|blob| blob.len() <= MAX_BLOB_BYTES);
                if let Some(place) = self.despawned.get(&farewell.id).filter(|_| fits) {
                    let row = self.publisher.form.encode_alone(&farewell.state, place);
                    self.tell(relays, &ToRelay::Farewell(Bytes(row)));
                }
            }
        }
    }
}

/// Forgets what these connections were shown of entities that are gone.
fn prune_manual(server: &mut Server, connections: &BTreeSet<ConnectionId>) {
    for &connection in connections {
        if let Some(index) = server.index_of(connection)
            && let Some((_, session)) = server.connections[index].session()
        {
            (session.observer.manual).retain(|&id, _| server.capture.handle(id).is_some());
        }
    }
}

/// The viewpoints that the game has given a connection.
fn eyes_of(server: &Server, world: &World, connection: ConnectionId) -> Eyes {
    let eye = |viewpoint: &Viewpoint| {
        let eye = match viewpoint.origin {
            Origin::Everywhere => Eye::Everywhere,
            Origin::Point(point) => Eye::At(point),
            Origin::Entity(entity) if !world.contains(entity) => return None,
            Origin::Entity(entity) if server.owner(world, entity) == Some(connection) => {
                Eye::Owned(Replicated::id_of(world, entity)?)
            }
            Origin::Entity(entity) => {
                let place =
                    Whereabouts::of(&server.settings.interest, &server.capture, world, entity);
                Eye::Proxy {
                    point: place.point,
                    scope: place.zone.scope,
                }
            }
        };
        Some((eye, viewpoint.range))
    };
    match server.session(connection) {
        Ok((_, session)) if session.directed => {
            session.observer.viewpoints.iter().filter_map(eye).collect()
        }
        _ => Vec::new(),
    }
}

impl Server {
    /// Runs `work` with the node's own state, which no hook can reach meanwhile.
    pub(super) fn with_outpost(&mut self, work: impl FnOnce(&mut Outpost, &mut Self)) {
        let mut part = std::mem::replace(&mut self.part, Part::Alone);
        if let Part::Node(outpost) = &mut part {
            work(outpost, self);
        }
        self.part = part;
    }

    pub(in crate::server) fn run_node_frame(&mut self, world: &World, occasion: Occasion) {
        self.with_outpost(|outpost, server| {
            outpost.run_frame(server, world, occasion);
            if !server.running && !std::mem::replace(&mut outpost.has_stopped, true) {
                outpost.tell(outpost.everyone(), &ToRelay::Stopped);
            }
        });
    }
}
