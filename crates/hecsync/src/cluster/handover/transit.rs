//! The entities that leave a node or come to it, and the word of that to relays and other nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hecs::{Entity, World};

use super::event::{HandOverError, NodeEvent, NodeEvents};
use super::exact::ExactReader;
use super::ghosts::Ghosts;
use super::messages::ToPeer;
use super::packing::{self, Packer};
use super::parcel::Parcel;
use super::peers::Peers;
use super::unpacking::{self, Ids};
use crate::cluster::location::{Directory, Epoch, Move, NodeId};
use crate::cluster::messages::{Many, ToRelay};
use crate::cluster::node::state::NodeState;
use crate::ids::{ConnectionId, FrameNumber, Tick};
use crate::interest::WorldView;
use crate::schema::NetId;
use crate::server::Server;

/// The parts that a move touches.
pub(super) struct Mover<'a> {
    pub server: &'a mut Server,
    pub world: &'a mut World,
    pub peers: &'a mut Peers,
    pub directory: &'a mut Directory,
    pub ghosts: &'a mut Ghosts,
    pub events: &'a mut NodeEvents,
}

pub(super) struct Transit {
    me: NodeId,
    /// What the game wants gone after the next tick.
    pub requested: BTreeMap<NetId, u16>,
    /// Those that the map sends and that cannot go, which the game has been told.
    stuck: BTreeSet<NetId>,
    /// Parcels that have come, and since when.
    arriving: Vec<(Parcel, Duration)>,
    /// For each node, the frame of its last parcel that has arrived.
    pub origins: BTreeMap<u16, (NodeId, FrameNumber)>,
    pub departures: u64,
    pub arrivals: u64,
}

impl Transit {
    pub fn new(me: NodeId) -> Self {
        Self {
            me,
            requested: BTreeMap::new(),
            stuck: BTreeSet::new(),
            arriving: Vec::new(),
            origins: BTreeMap::new(),
            departures: 0,
            arrivals: 0,
        }
    }

    pub fn accept(&mut self, now: Duration, parcel: Parcel) {
        self.arriving.push((parcel, now));
    }

    /// Takes a sender's word that a connection which its parcels name has ended.
    pub fn forget_connection(&mut self, from: NodeId, connection: ConnectionId) {
        for (parcel, _) in self
            .arriving
            .iter_mut()
            .filter(|(parcel, _)| parcel.from == from)
        {
            parcel.connections.0.retain(|named| named.0 != connection);
        }
    }

    pub fn arriving(&self) -> impl Iterator<Item = &Parcel> {
        self.arriving.iter().map(|(parcel, _)| parcel)
    }

    /// Sends off what the game has asked for, and what has `crossed` to a node that can take it.
    /// It follows the frame that has their last state (M1).
    pub fn depart(
        &mut self,
        mover: &mut Mover<'_>,
        packer: &mut Packer<'_>,
        mut crossed: BTreeMap<NetId, u16>,
        is_in_band: impl Fn([f64; 3]) -> bool,
    ) {
        let requested = std::mem::take(&mut self.requested);
        let told = std::mem::take(&mut self.stuck);
        crossed.extend(&requested);
        let (mut leaving, mut bytes) = (Vec::new(), BTreeMap::<u16, usize>::new());
        for (root, number) in crossed {
            let Some(entity) = mover.server.entity(mover.world, root) else {
                continue;
            };
            let is_requested = requested.contains_key(&root);
            let added = bytes.entry(number).or_default();
            let packed = match mover.peers.by_number.get(&number) {
                None => Err(HandOverError::UnknownNode(number)),
                Some(peer) if peer.has_room(*added) => {
                    (packer.pack(mover.server, mover.world, root)).map(|packed| (peer.id, packed))
                }
                Some(_) if is_requested => Err(HandOverError::QueueFull(number)),
                Some(_) => continue,
            };
            match packed {
                Ok((to, packed)) => {
                    *added += packed.iter().map(|one| one.exact.0.len()).sum::<usize>();
                    leaving.push((to, packed));
                }
                Err(cause) => {
                    self.stuck.insert(root);
                    if is_requested || !told.contains(&root) {
                        mover.events.push(NodeEvent::Stayed { entity, cause });
                    }
                }
            }
        }
        if leaving.is_empty() {
            return;
        }
        packing::detach(
            mover.server,
            mover.world,
            leaving.iter_mut().flat_map(|(_, packed)| packed),
        );
        let tick = mover.server.timeline.tick;
        let frame = mover.server.entities.capture.frame;
        let mut moves = Vec::new();
        for (to, packed) in leaving {
            let capture = &mover.server.entities.capture;
            let root = packed.first().and_then(|root| capture.place(root.id));
            let has_ghost = root.is_some_and(|place| {
                let block = &capture.blocks[place.block()];
                capture.zones.key(block.zone).located
                    && is_in_band(block.positions.point(place.slot()))
            });
            for one in &packed {
                let (id, state) = (one.id, NodeState::of_mut(&mut *mover.server.role));
                let notice = Move {
                    id,
                    epoch: state.epochs.of(id),
                    to: Some(to),
                };
                state.send_last_state(&mover.server.entities.capture, id);
                if has_ghost {
                    (mover.ghosts).write(
                        &mut packer.reader,
                        (id, &one.exact.0),
                        notice.said_by(self.me),
                        tick,
                    );
                }
                if let Some(entity) = packing::remove(mover.server, mover.world, id) {
                    mover.events.push(NodeEvent::Departed {
                        entity,
                        id,
                        to: to.number,
                    });
                }
                moves.push(notice);
            }
            let parcel = Parcel {
                from: self.me,
                tick,
                frame,
                connections: packing::connections(mover.server, &packed),
                entities: Many(packed),
            };
            mover.peers.send(to.number, ToPeer::Parcel(parcel));
        }
        self.departures += moves.len() as u64;
        self.announce(mover, moves, Vec::new());
    }

    /// Installs the parcels that have come. One waits while it names a connection that this node
    /// has yet to accept: until its sender says that this has ended, or else for `timeout`.
    pub fn arrive(&mut self, mover: &mut Mover<'_>, timeout: Duration) {
        let (server, now) = (&*mover.server, mover.server.timeline.now);
        let is_ready = |(parcel, since): &mut (Parcel, Duration)| {
            let is_known = |&named: &(ConnectionId, u64)| {
                unpacking::is_connected(server, named)
                    || NodeState::of(&*server.role).relays.has_closed(named.0)
            };
            if mover
                .peers
                .get(parcel.from)
                .is_some_and(|sender| sender.is_linked)
            {
                *since = now;
            }
            let is_over = parcel.from == self.me || now.saturating_sub(*since) >= timeout;
            is_over || parcel.connections.0.iter().all(is_known)
        };
        let ready = Vec::from_iter(self.arriving.extract_if(.., is_ready));
        if ready.is_empty() {
            return;
        }
        let registry = mover.server.protocol.0.clone();
        let reader = &mut ExactReader::new(&registry);
        let mut moves = Vec::new();
        let mut after = BTreeMap::new();
        for (parcel, _) in ready {
            let from = parcel.from;
            let missed_ticks = missed(mover.server.timeline.tick, parcel.tick);
            let frame = after.entry(from).or_insert(parcel.frame);
            *frame = parcel.frame.max(*frame);
            for one in &parcel.entities.0 {
                mover.ghosts.remove(one.id);
                mover.supersede(one.id);
                moves.push(Move {
                    id: one.id,
                    epoch: one.epoch,
                    to: None,
                });
            }
            match mover.install(reader, (parcel, Ids::Kept)) {
                Ok(entities) => entities
                    .into_iter()
                    .filter(|&e| mover.world.contains(e))
                    .for_each(|entity| {
                        mover.events.push(NodeEvent::Arrived {
                            entity,
                            from: from.number,
                            missed_ticks,
                        })
                    }),
                Err(error) => tracing::error!(%error, from = from.number, "a parcel is lost"),
            }
        }
        // What is set for connections reaches the relays before the word that it is here.
        let server = &mut *mover.server;
        let view = WorldView::new(
            mover.world,
            &server.entities.capture,
            &server.settings.interest,
        );
        NodeState::of_mut(&mut *server.role).send_sessions(&mut server.connections, view);
        self.arrivals += moves.len() as u64;
        after.remove(&self.me);
        (self.origins).extend(
            after
                .iter()
                .map(|(&node, &frame)| (node.number, (node, frame))),
        );
        self.announce(mover, moves, after.into_iter().collect());
    }

    /// `after` has the frames of other nodes whose calls to clients come before this one's (M6).
    fn announce(&self, mover: &mut Mover<'_>, moves: Vec<Move>, after: Vec<(NodeId, FrameNumber)>) {
        for notice in &moves {
            mover.directory.note(notice.id, notice.said_by(self.me));
            mover.peers.moves.note(notice.id, notice.said_by(self.me));
        }
        let relays = &mut NodeState::of_mut(&mut *mover.server.role).relays;
        relays.send(
            relays.numbers(),
            &ToRelay::Moves(Many(moves.clone()), Many(after)),
        );
        mover.peers.broadcast(ToPeer::Moves(Many(moves)));
    }
}

fn missed(now: Tick, last: Tick) -> u64 {
    now.since(last).try_into().unwrap_or(0)
}

impl Mover<'_> {
    /// Spawns a parcel's entities, and despawns those whose owner has left meanwhile (M9).
    pub fn install(
        &mut self,
        reader: &mut ExactReader<'_>,
        parcel: (Parcel, Ids),
    ) -> Result<Vec<Entity>, HandOverError> {
        let (entities, ownerless) = unpacking::install(self.server, self.world, reader, parcel)?;
        for entity in ownerless {
            // It may have gone with its parent.
            let _ = self.server.despawn(self.world, entity);
        }
        Ok(entities)
    }

    /// Drops this node's copy of an entity that exists twice, if it has one.
    pub fn supersede(&mut self, id: NetId) {
        if packing::remove(self.server, self.world, id).is_some() {
            self.events.push(NodeEvent::Superseded(id));
        }
    }

    /// The epoch at which this node has the entity.
    pub fn held(&self, id: NetId) -> Option<Epoch> {
        (self.server.entity(self.world, id))
            .map(|_| NodeState::of(&*self.server.role).epochs.of(id))
    }
}
