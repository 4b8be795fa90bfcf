//! Each tick's ghosts, from one node's world into its neighbour's [`Ghosts`].

use hecs::World;

use super::exact::{ExactReader, ExactWriter};
use super::ghost_rows::GhostRows;
use super::ghosts::Ghosts;
use super::peers::Peer;
use crate::cluster::location::{Directory, Location};
use crate::cluster::node::state::NodeState;
use crate::ids::Tick;
use crate::schema::NetId;
use crate::server::Server;

/// What a node has heard of moves. A slow neighbour's rows may be older than that.
#[derive(Clone, Copy)]
pub(super) struct KnownMoves<'a> {
    pub all: &'a Directory,
    /// Those after which the entity's new node stands for it.
    pub settled: [&'a Directory; 2],
}

impl KnownMoves<'_> {
    /// Where the entity of a row is going by now, or nothing if the row is out of date.
    fn place(self, id: NetId, row: Location) -> Option<Location> {
        let is_past = |table: &&Directory| table.get(id).is_some_and(|at| at.epoch > row.epoch);
        let later = self.all.get(id).filter(|at| at.is_past(row.epoch));
        let to = later.map(|at| at.to.filter(|_| at.epoch == row.epoch).unwrap_or(at.node));
        (!self.settled.iter().any(is_past)).then_some(Location { to, ..row })
    }
}

/// Returns what has changed of a neighbour's ghosts, which are `ids` now.
pub(super) fn send(
    (server, world): (&Server, &World),
    writer: &mut ExactWriter<'_>,
    to: &mut Peer,
    ids: &[NetId],
) -> Vec<u8> {
    let (mut rows, epochs) = (GhostRows::default(), &NodeState::of(&*server.role).epochs);
    for &id in ids {
        if let Some(entity) = server.entity(world, id) {
            let write = |out: &mut _| _ = writer.write((world, &server.entities), entity, out);
            rows.push((id, epochs.of(id)), true, write);
        }
    }
    let changes = rows.encode(&to.sent_rows);
    to.sent_rows = rows;
    changes
}

/// Follows the changes of a neighbour's tick.
pub(super) fn receive(
    (server, world): (&Server, &World),
    ghosts: &mut Ghosts,
    from: &mut Peer,
    (tick, changes): (Tick, &[u8]),
    moves: KnownMoves<'_>,
) {
    let rows = GhostRows::decode(changes, &from.rows).unwrap_or_default();
    let place = |id, row| (moves.place(id, row)).filter(|_| server.entity(world, id).is_none());
    let reader = &mut ExactReader::new(&server.protocol.0);
    ghosts.update(reader, (from.id, tick), [&from.rows, &rows], place);
    from.rows = rows;
}
