//! A relay's connections, each of which has a session on every node.

use std::collections::BTreeMap;
use std::time::Duration;

use hecs::{Entity, EntityBuilder};

use super::door::{Route, door};
use super::messages::{Eye, Eyes, Post, Standing, ToNode};
use super::region::{CONNECTION_BITS, relay_of};
use super::relay::RelayCore;
use super::watchlist::regions_for;
use crate::delivery::Delivery;
use crate::error::DisconnectReason;
use crate::ids::ConnectionId;
use crate::interest::rules::Located;
use crate::interest::{Origin, Viewpoint};
use crate::link::Arrival;
use crate::schema::NetId;
use crate::server::connection::{Connection, Status};
use crate::server::{Server, ServerEvent};
use crate::wire::{Bytes, ToServer, Wire};

/// How long a client may wait for the world's first node.
const NODE_PATIENCE: Duration = Duration::from_secs(5);
/// What one client may have under way to one node, or waiting for its own approval.
const MAX_UNHANDLED_BYTES: usize = 20 << 20;
/// An observer whose backlog has not shrunk for this long holds no node back.
const STALL: Duration = Duration::from_secs(3);
/// Connection ids move to another stretch when fewer than this are left in theirs.
const SPARE_IDS: u32 = 2048;

/// A connection's session on one node.
#[derive(Default)]
struct Seat {
    is_accepted: bool,
    was_told_ready: bool,
    is_ready: bool,
    eyes: Eyes,
    manual: Vec<(NetId, bool)>,
    /// The numbers, among all for this node, of its last message and its last reliable one.
    last_message: u64,
    last_reliable: u64,
    /// The bytes that the node may not have handled: up to a marked message, and since.
    unhandled: (usize, usize, u64),
}

#[derive(Default)]
pub(super) struct Guest {
    hello: Vec<u8>,
    is_spectator: bool,
    is_accepted: bool,
    seats: BTreeMap<u16, Seat>,
    home: Option<u16>,
    /// The nodes that fell silent while it had a session there.
    lost: Vec<u16>,
    wants_ready: bool,
    wants_player: bool,
    /// Its last wish for a view, for nodes that come later.
    view: Option<Vec<u8>>,
    budget: Option<Option<u32>>,
    /// Messages from the nodes that accepted it before the last one did.
    early: Vec<Post>,
    early_bytes: usize,
    /// Stand-ins for the entities that it looks from.
    proxies: Vec<Entity>,
    has_new_eyes: bool,
    /// Its backlog, and when that was last seen to shrink.
    progress: (usize, Duration),
}

pub(super) fn end(
    server: &mut Server,
    connection: ConnectionId,
    reason: DisconnectReason,
    flush: bool,
) {
    if let Some(index) = server.index_of(connection) {
        if flush {
            server.forward_messages_to(index);
        }
        server.end(index, reason, flush);
    }
}

impl RelayCore {
    /// Follows the events of the relay's own server, and passes on what clients sent. Call it
    /// after each `receive`, before the nodes' messages.
    pub fn attend(&mut self, server: &mut Server, events: &[ServerEvent]) {
        for (connection, route, arrival) in std::mem::take(&mut door(server).diverted) {
            self.route(server, connection, route, arrival);
        }
        for event in events {
            match event {
                ServerEvent::ApprovalNeeded(request) => {
                    self.admit(server, request.connection, request.spectator)
                }
                ServerEvent::Disconnected(connection, reason) => {
                    self.dismiss(server, *connection, reason)
                }
                _ => {}
            }
        }
        door(server).open = self.nodes.values().any(|node| node.is_running());
        if !door(server).open {
            for index in 0..server.connections.len() {
                let connection = &server.connections[index];
                if matches!(
                    connection.status,
                    Status::Greeting | Status::Approving { .. }
                ) && server.now.saturating_sub(connection.opened) >= NODE_PATIENCE
                {
                    let why = "no simulation node is publishing to this relay's world";
                    server.end(index, DisconnectReason::Refused(why.into()), false);
                }
            }
        }
        self.renumber(server);
    }

    /// Keeps new connection ids within the relay's own, and clear of those in use.
    fn renumber(&mut self, server: &mut Server) {
        if server.next_connection.saturating_add(SPARE_IDS) < self.last_free_id {
            return;
        }
        let first = u32::from(self.number) << CONNECTION_BITS;
        let in_use = server.connections.iter().map(|c| c.id);
        let in_use = in_use
            .filter(|&id| relay_of(id) == self.number)
            .map(|id| id.0);
        let edges: Vec<_> = [first]
            .into_iter()
            .chain(in_use)
            .chain([first + (1 << CONNECTION_BITS)])
            .collect();
        if let Some(gap) = edges.windows(2).max_by_key(|gap| gap[1] - gap[0]) {
            (server.next_connection, self.last_free_id) = (gap[0] + 1, gap[1] - 1);
        }
    }

    fn admit(&mut self, server: &mut Server, connection: ConnectionId, is_spectator: bool) {
        match server.connection_mut(connection).map(|c| &c.status) {
            Some(Status::Approving { hello, .. }) if relay_of(connection) == self.number => {
                let guest = Guest {
                    hello: hello.encode(),
                    is_spectator,
                    ..Guest::default()
                };
                self.guests.insert(connection, guest);
                self.unsettled.insert(connection);
            }
            _ => end(server, connection, DisconnectReason::ServerFull, false),
        }
    }

    fn dismiss(
        &mut self,
        server: &mut Server,
        connection: ConnectionId,
        reason: &DisconnectReason,
    ) {
        door(server).held.remove(&connection);
        let Some(guest) = self.guests.remove(&connection) else {
            return;
        };
        for node in guest.seats.into_keys() {
            let reason = reason.clone();
            self.tell(node, &ToNode::Close { connection, reason });
        }
        for proxy in guest.proxies {
            let _ = self.mirror.world.despawn(proxy);
        }
    }

    fn route(
        &mut self,
        server: &mut Server,
        connection: ConnectionId,
        route: Route,
        arrival: Arrival,
    ) {
        let Some(guest) = self.guests.get_mut(&connection) else {
            return;
        };
        match route {
            Route::Ready => {
                guest.wants_ready = true;
                self.unsettled.insert(connection);
            }
            Route::Everywhere => {
                guest.view = Some(arrival.bytes.clone());
                for node in guest.seats.keys().copied().collect::<Vec<_>>() {
                    self.forward(server, connection, node, arrival.bytes.clone(), false);
                }
            }
            // An entity whose node is gone is gone too, and a call on it is dropped as on a server.
            Route::Node(node) => {
                self.forward(server, connection, node, arrival.bytes, arrival.reliable)
            }
            Route::Home { asks_for_player } => {
                guest.wants_player |= asks_for_player;
                let hosts = self
                    .nodes
                    .iter()
                    .filter(|(number, node)| node.has_players && guest.seats.contains_key(number));
                let hosts: Vec<_> = hosts.map(|(&number, _)| number).collect();
                if guest.home.is_none() && !hosts.is_empty() {
                    guest.home = Some(hosts[connection.0 as usize % hosts.len()]);
                }
                match guest.home.filter(|home| guest.seats.contains_key(home)) {
                    Some(home) => {
                        self.forward(server, connection, home, arrival.bytes, arrival.reliable)
                    }
                    None if arrival.reliable => {
                        let why =
                            "no simulation node is there for this client's player and messages";
                        end(
                            server,
                            connection,
                            DisconnectReason::Transport(why.into()),
                            true,
                        );
                    }
                    None => {}
                }
            }
        }
    }

    fn forward(
        &mut self,
        server: &mut Server,
        connection: ConnectionId,
        node: u16,
        bytes: Vec<u8>,
        reliable: bool,
    ) {
        let seat = (self.guests.get_mut(&connection)).and_then(|guest| guest.seats.get_mut(&node));
        let Some((seat, peer)) = seat.zip(self.nodes.get(&node)) else {
            return;
        };
        let (older, newer, marker) = &mut seat.unhandled;
        if peer.handled >= seat.last_message {
            (*older, *newer) = (0, 0);
        } else if peer.handled >= *marker {
            (*older, *newer, *marker) = (*newer, 0, seat.last_message);
        }
        *newer += bytes.len();
        if *older + *newer > MAX_UNHANDLED_BYTES {
            let why = format!("node {node} is too far behind with this client's messages");
            return end(server, connection, DisconnectReason::Transport(why), false);
        }
        seat.last_message = peer.sent + 1;
        if reliable {
            seat.last_reliable = seat.last_message;
        }
        self.tell(
            node,
            &ToNode::Message {
                connection,
                bytes: Bytes(bytes),
            },
        );
    }

    pub(super) fn take_standing(&mut self, server: &mut Server, node: u16, standing: Standing) {
        let connection = standing.connection;
        let Some(guest) = self.guests.get_mut(&connection) else {
            return;
        };
        let Some(seat) = guest.seats.get_mut(&node) else {
            return;
        };
        let is_new = !std::mem::replace(&mut seat.is_accepted, true);
        guest.has_new_eyes |= seat.eyes != standing.eyes.0;
        (seat.is_ready, seat.eyes, seat.manual) =
            (standing.ready, standing.eyes.0, standing.manual.0);
        // A node that gives out a player makes the client ready by itself.
        guest.wants_ready |= standing.ready;
        guest.budget = standing.budget.or(guest.budget);
        if let Some(view) = guest.view.clone().filter(|_| is_new) {
            self.forward(server, connection, node, view, false);
        }
        if let Ok((_, session)) = server.session_mut(connection) {
            session.observer.manual.clear();
            session.observer.look_again();
        }
        self.unsettled.insert(connection);
        // The calls of the next frame may already be for it.
        self.settle(server, connection);
    }

    pub(super) fn take_post(&mut self, server: &mut Server, node: u16, post: Post) {
        let waiting = self
            .unsettled
            .iter()
            .filter(|&&id| post.to.is_none_or(|to| to == id));
        let mut is_kept = false;
        for &connection in waiting {
            if let Some(guest) = self.guests.get_mut(&connection)
                && !guest.is_accepted
                && (post.to.is_some()
                    || guest.seats.get(&node).is_some_and(|seat| seat.is_accepted))
            {
                is_kept = true;
                guest.early_bytes += post.bytes.0.len() + size_of::<Post>();
                guest.early.push(Post {
                    to: Some(connection),
                    ..post.clone()
                });
                if guest.early_bytes > MAX_UNHANDLED_BYTES {
                    guest.early.clear();
                    end(server, connection, DisconnectReason::TooSlow, false);
                }
            }
        }
        if is_kept && post.to.is_none() {
            // A broadcast may wait for the next frame, and would then reach those a second time.
            for to in server.connections().collect::<Vec<_>>() {
                server.deliver(Some(to), post.game, post.reliable, post.bytes.0.clone());
            }
            return;
        }
        server.deliver(post.to, post.game, post.reliable, post.bytes.0);
    }

    pub(super) fn take_end(
        &mut self,
        server: &mut Server,
        node: u16,
        connection: ConnectionId,
        (reason, flush): (DisconnectReason, bool),
    ) {
        let Some(guest) = self.guests.get_mut(&connection) else {
            return;
        };
        // A client that was accepted and kicked at once still gets what it was sent in between.
        if guest.seats.remove(&node).is_some() && matches!(reason, DisconnectReason::Kicked(_)) {
            guest.accept(server, connection);
        }
        end(server, connection, reason, flush);
    }

    /// Takes a node's seats away. `may_have_lost_calls` if the node lives on without this relay.
    pub(super) fn unseat(
        &mut self,
        server: &mut Server,
        node: u16,
        handled: u64,
        may_have_lost_calls: bool,
    ) {
        for (&connection, guest) in &mut self.guests {
            let Some(seat) = guest.seats.remove(&node) else {
                continue;
            };
            guest.has_new_eyes |= !seat.eyes.is_empty() && !guest.seats.is_empty();
            self.unsettled.insert(connection);
            if seat.last_reliable > handled {
                let why = format!("node {node} was lost before it had handled a reliable message");
                end(server, connection, DisconnectReason::Transport(why), true);
            } else if may_have_lost_calls && seat.is_accepted && !guest.is_spectator {
                guest.lost.push(node);
            }
        }
    }

    /// Gives every connection a seat on a new node, or ends those that it has already given up.
    pub(super) fn seat_all(&mut self, server: &mut Server, node: u16, is_return: bool) {
        for (&connection, guest) in &mut self.guests {
            if guest.lost.extract_if(.., |lost| *lost == node).count() > 0 && is_return {
                let why =
                    format!("the relay lost touch with node {node} for longer than the time-out");
                end(server, connection, DisconnectReason::Transport(why), true);
            }
            self.unsettled.insert(connection);
            door(server).held.insert(connection);
        }
    }

    pub(super) fn settle_all(&mut self, server: &mut Server) {
        for connection in self.unsettled.clone() {
            self.settle(server, connection);
        }
    }

    /// Moves a connection on towards being approved and ready on every node.
    fn settle(&mut self, server: &mut Server, connection: ConnectionId) {
        let is_live = server
            .connection_mut(connection)
            .is_some_and(|c| !c.is_ending());
        let Some(mut guest) = is_live.then(|| self.guests.remove(&connection)).flatten() else {
            self.unsettled.remove(&connection);
            return;
        };
        let running = self.nodes.iter().filter(|(_, node)| node.is_running());
        for node in running.map(|(&number, _)| number).collect::<Vec<_>>() {
            guest.seats.entry(node).or_insert_with(|| {
                let hello = Bytes(guest.hello.clone());
                self.tell(node, &ToNode::Open { connection, hello });
                Seat::default()
            });
        }
        let is_approved = guest.seats.values().all(|seat| seat.is_accepted);
        if is_approved && !guest.seats.is_empty() {
            guest.accept(server, connection);
        }
        guest.dress(server, &mut self.mirror, connection);
        // A game that waits for this client must find its regions watched from its first tick.
        let is_covered = self.covers(server, connection);
        for (&node, seat) in &mut guest.seats {
            if guest.wants_ready
                && seat.is_accepted
                && is_covered
                && !std::mem::replace(&mut seat.was_told_ready, true)
            {
                let asks_again = guest.wants_player && guest.home == Some(node);
                let add_player = asks_again.then_some(ToServer::AddPlayer { scene: 0 });
                for message in [ToServer::Ready { scene: 0 }].into_iter().chain(add_player) {
                    let bytes = Bytes(message.encode());
                    self.tell(node, &ToNode::Message { connection, bytes });
                }
            }
        }
        // A player cannot wait, as any node may call its entities from now on.
        let is_ready = guest.seats.values().any(|seat| seat.is_ready)
            && (!guest.is_spectator
                || is_covered && guest.seats.values().all(|seat| seat.is_ready));
        if is_ready {
            server.make_ready(connection);
        }
        let is_told = !guest.wants_ready || guest.seats.values().all(|seat| seat.was_told_ready);
        if is_approved && is_told {
            door(server).held.remove(&connection);
            if guest.is_accepted && (!guest.wants_ready || server.is_ready(connection)) {
                self.unsettled.remove(&connection);
            }
        }
        self.guests.insert(connection, guest);
    }

    fn covers(&self, server: &Server, connection: ConnectionId) -> bool {
        let (Ok((_, session)), Some((charter, _))) = (server.session(connection), &self.charter)
        else {
            return false;
        };
        let mut feeds = self.nodes.values().map(|node| &node.feed);
        feeds.all(|feed| {
            let mut covered = !feed.has_gap();
            regions_for(
                charter,
                &self.mirror.world,
                self.number,
                &session.observer,
                |region| covered &= feed.covers(region),
            );
            covered
        })
    }

    /// Gives each observer its player, viewpoints and exceptions as the mirror has them now.
    pub(super) fn dress_all(&mut self, server: &mut Server) {
        for (&connection, guest) in &mut self.guests {
            guest.dress(server, &mut self.mirror, connection);
        }
    }

    /// The largest backlog among the observers that take whole ticks, and still make progress.
    pub(super) fn largest_backlog(&mut self, server: &Server) -> usize {
        let backlog = |(&connection, guest): (&ConnectionId, &mut Guest)| {
            let (link, session) = server.session(connection).ok()?;
            let (backlog, (before, shrank)) = (link.backlog(), &mut guest.progress);
            if backlog < std::mem::replace(before, backlog) || backlog == 0 {
                *shrank = server.now;
            }
            let is_alive = server.now.saturating_sub(*shrank) < STALL;
            (is_alive && session.observer.delivery != Delivery::Latest).then_some(backlog)
        };
        self.guests
            .iter_mut()
            .filter_map(backlog)
            .max()
            .unwrap_or(0)
    }
}

impl Guest {
    fn accept(&mut self, server: &mut Server, connection: ConnectionId) {
        if !self.is_accepted && server.approve(connection).is_ok() {
            self.is_accepted = true;
            for post in std::mem::take(&mut self.early) {
                server.deliver(post.to, post.game, post.reliable, post.bytes.0);
            }
        }
    }

    fn dress(
        &mut self,
        server: &mut Server,
        mirror: &mut super::mirror::Mirror,
        connection: ConnectionId,
    ) {
        if let Some(budget) = self.budget.take_if(|_| self.is_accepted) {
            // The node has checked it.
            let _ = server.set_budget(connection, budget);
        }
        let Some((_, session)) = server
            .connection_mut(connection)
            .and_then(Connection::session)
        else {
            return;
        };
        (session.player, session.observer.player) = mirror.player(connection).unzip();
        let (observer, seats) = (&mut session.observer, self.seats.values());
        observer
            .manual
            .extend(seats.clone().flat_map(|seat| &seat.manual).copied());
        let eyes = seats.flat_map(|seat| &seat.eyes);
        let follows = eyes.clone().any(|(eye, _)| matches!(eye, Eye::Owned(_)));
        if !std::mem::take(&mut self.has_new_eyes) && !follows {
            return;
        }
        for proxy in self.proxies.drain(..) {
            let _ = mirror.world.despawn(proxy);
        }
        session.directed = eyes.clone().next().is_some();
        let viewpoints = eyes.filter_map(|(eye, range)| {
            let origin = match eye {
                Eye::Everywhere => Origin::Everywhere,
                Eye::At(point) => Origin::Point(*point),
                Eye::Owned(id) => Origin::Entity(mirror.entity(*id)?),
                Eye::Proxy { point, scope } => {
                    let mut builder = EntityBuilder::new();
                    if let Some(point) = point {
                        builder.add(Located(*point));
                    }
                    let proxy = mirror.world.spawn(builder.add(scope.clone()).build());
                    self.proxies.push(proxy);
                    Origin::Entity(proxy)
                }
            };
            Some(Viewpoint {
                origin,
                range: *range,
            })
        });
        let viewpoints: Vec<_> = viewpoints.collect();
        if observer.viewpoints != viewpoints {
            observer.viewpoints = viewpoints;
            observer.look_again();
        }
    }
}
