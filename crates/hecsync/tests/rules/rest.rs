//! What it means for a server and its clients to be at rest.

use std::collections::BTreeSet;

use hecsync::hecs::{Entity, World};
use hecsync::{ConnectionId, Delivery, Replicated, Server};
use hecsync_sim::{Checker, Peer, Simulation};

use super::game::{Aim, Badge, Bag, Gun, Heading, Health, Log, Position, Secret};

fn observes(server: &Server, world: &World, connection: ConnectionId, entity: Entity) -> bool {
    server.observers(world, entity).any(|id| id == connection)
}

/// The first thing that is pending, or that differs between a ready client and the server.
pub fn unrest(sim: &Simulation<Log>) -> Option<String> {
    let mut checker = Checker::new()
        .exact::<Gun>()
        .exact::<Health>()
        .exact::<Position>()
        .exact::<Heading>()
        .exact::<Secret>()
        .exact::<Badge>()
        .exact::<Bag>()
        .within(|a: &Aim, b| (a.0 - b.0).abs() <= 0.25)
        .visibility(observes);
    checker.record(&sim.server, &sim.world);
    let of_peer = |peer: &Peer<Log>| {
        if let Some(what) = pending(&sim.server, peer) {
            return Some(format!("connection {} {what}", peer.connection));
        }
        let result = checker.check_converged(&peer.client, &peer.world);
        let applies = peer.checked && peer.client.is_ready();
        Some(result.err().filter(|_| applies)?.to_string())
    };
    sim.peers.iter().find_map(of_peer).or_else(|| of_host(sim))
}

fn pending(
    server: &Server,
    Peer {
        client, connection, ..
    }: &Peer<Log>,
) -> Option<&'static str> {
    let Some(stats) = server.connection_stats(*connection) else {
        return (!client.is_disconnected()).then_some("has neither been accepted nor ended");
    };
    // Whole ticks never stop coming, and `at_rest` covers what is sent with them.
    let is_streaming = client.delivery() != Delivery::Latest && client.is_ready();
    if client.connection().is_none() || client.is_ready() != server.is_ready(*connection) {
        Some("is in different states on its two ends")
    } else if client.is_ready() && !stats.at_rest {
        Some("lacks a change")
    } else if client.stats().backlog_bytes > 0 || stats.link.backlog_bytes > 0 && !is_streaming {
        Some("has reliable data under way")
    } else {
        None
    }
}

/// A host shares the server's values, so only which entities it sees can differ.
fn of_host(sim: &Simulation<Log>) -> Option<String> {
    let host = sim.host.as_ref().filter(|host| host.is_ready())?;
    let held: BTreeSet<_> = host.entities().map(|(_, entity)| entity).collect();
    let mut query = sim.world.query::<Entity>().with::<&Replicated>();
    let visible: BTreeSet<_> = (query.iter())
        .filter(|&entity| observes(&sim.server, &sim.world, ConnectionId::HOST, entity))
        .collect();
    (held != visible).then(|| format!("the host sees {held:?}, not {visible:?}"))
}
