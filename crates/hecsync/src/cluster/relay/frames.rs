//! Brings the nodes' frames into the mirror, and has the relay's server run frames of its own.

use super::alignment::Turn;
use super::clients::RelayClients;
use super::inbox::Queued;
use super::mirror::Origin;
use super::node_calls::run_due;
use super::remote::RemoteWorld;
use crate::bits::BitReader;
use crate::cluster::messages::ToRelay;
use crate::cluster::schema::RegionSchema;
use crate::ids::Tick;
use crate::observer::FrameKind;
use crate::server::Server;

pub(super) struct Frames<'a> {
    pub server: &'a mut Server,
    pub remote: &'a mut RemoteWorld,
    pub clients: &'a mut RelayClients,
    pub schema: &'a mut RegionSchema,
}

pub(super) fn serves_whole_ticks(server: &Server) -> bool {
    (server.connections.sessions()).any(|(_, s)| s.observer.recipient.takes_whole_ticks())
}

impl Frames<'_> {
    /// Handles what a node has sent that need not wait. Its frames wait only where ticks are shared.
    pub fn follow(&mut self, number: u16) {
        self.run_messages(number);
        if self.remote.hand_over().is_none()
            && let Some((tick, kind)) = self.apply(number)
        {
            self.settle();
            self.follow_lead(number, tick, kind);
        }
    }

    /// Ticks with the lowest node that ticks. The others' frames go out with its next.
    fn follow_lead(&mut self, number: u16, tick: Tick, kind: FrameKind) {
        let (nodes, now) = (&self.remote.nodes, self.server.timeline.now);
        let ticking = nodes.iter().find(|(_, node)| node.is_ticking(now));
        let is_lead = (ticking.or(nodes.first_key_value())).is_some_and(|(&n, _)| n == number);
        if is_lead || kind == FrameKind::Tick && ticking.is_none() {
            self.run_frame(number, tick, kind);
        }
    }

    /// `has_ticked` if any tick has had its turn.
    pub fn serve(&mut self, turn: Turn, has_ticked: bool) {
        match turn {
            Turn::Tick(tick, nodes, has_loss) => {
                nodes.iter().for_each(|&number| _ = self.apply(number));
                self.settle();
                // An overloaded relay skips ticks where it may, and so does not fall ever further behind.
                let mut awaited = self.remote.nodes.values().filter(|node| node.is_awaited);
                let is_behind = awaited.all(|node| node.inbox.has_tick());
                let skips = has_loss || is_behind && !serves_whole_ticks(self.server);
                if let Some(&lead) = nodes
                    .first()
                    .filter(|_| !skips || self.server.calls.has_outgoing())
                {
                    self.run_frame(lead, tick, FrameKind::Tick);
                }
                nodes
                    .into_iter()
                    .for_each(|number| self.run_messages(number));
            }
            Turn::Unaligned(number) => {
                let applied = self.apply(number);
                self.settle();
                let (nodes, now) = (&self.remote.nodes, self.server.timeline.now);
                let is_idle =
                    !(nodes.values()).any(|node| node.is_ticking(now) || node.inbox.has_tick());
                if let Some((tick, _)) =
                    applied.filter(|_| is_idle && nodes.keys().next() == Some(&number))
                {
                    let tick = if has_ticked {
                        self.server.timeline.tick
                    } else {
                        tick
                    };
                    self.run_frame(number, tick, FrameKind::Idle);
                }
                self.run_messages(number);
            }
        }
    }

    /// Handles a node's messages up to its next frame.
    fn run_messages(&mut self, number: u16) {
        while let Some(node) = self.remote.nodes.get_mut(&number)
            && let Some(next) = node.inbox.pop(false)
        {
            match next {
                Queued::Session(update) => {
                    self.clients
                        .update_session(self.server, self.remote, number, update)
                }
                Queued::Calls(batch) => {
                    node.inbox.make_due([batch]);
                    run_due(self.server, self.remote, self.clients);
                }
                Queued::Stopped => node.is_stopping = true,
                Queued::Frame(_) => {}
            }
        }
    }

    /// Brings a node's next frame into the mirror, and makes its calls due.
    fn apply(&mut self, number: u16) -> Option<(Tick, FrameKind)> {
        let (node, mirror) = (self.remote.nodes.get_mut(&number)?, &mut self.remote.mirror);
        let Queued::Frame(mut whole) = node.inbox.pop(true)? else {
            return None;
        };
        (node.frame, node.frames) = (whole.frame, whole.count);
        if whole.kind == FrameKind::Tick {
            (node.tick, node.last_tick) = (Some(whole.tick), Some(self.server.timeline.now));
        }
        let from = Origin {
            node: node.id,
            frame: whole.frame,
        };
        mirror.apply(self.server, from, &whole.changes);
        let mut apply_last = |row: &[u8]| {
            let rows = self
                .schema
                .decode(&mut BitReader::new(row), from.frame, None);
            mirror.apply_last(self.server, from, &rows.ok()?)
        };
        (whole.last_states.iter()).for_each(|row| _ = apply_last(&row.0));
        // Final states come first, as calls may be on an entity that lived between two frames.
        for (call, despawned) in whole.batches.iter_mut().flat_map(|batch| &mut batch.calls) {
            if let ToRelay::FinalState(row) = call {
                *despawned = apply_last(&row.0);
            }
        }
        (whole.moves.iter()).for_each(|one| mirror.note_move(one.id, one.said_by(from.node)));
        node.inbox.make_due(whole.batches);
        Some((whole.tick, whole.kind))
    }

    /// Runs the calls of the frames that were applied, and brings the observers up to the mirror.
    fn settle(&mut self) {
        run_due(self.server, self.remote, self.clients);
        self.clients.advance_joins(self.server, self.remote);
        for client in self.clients.by_id.values_mut() {
            client.sync_observer(self.server, self.remote);
        }
    }

    fn run_frame(&mut self, lead: u16, tick: Tick, kind: FrameKind) {
        if let Some(node) = self.remote.nodes.get(&lead) {
            self.remote.lead = Some(lead);
            self.server.set_schedule(node.schedule);
            self.server.timeline.tick = tick;
            self.server.run_frame(&self.remote.mirror.world, kind);
        }
    }
}
