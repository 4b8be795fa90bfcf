//! Passes the nodes' RPCs, messages and despawns on to a relay's server.

use super::client::end_players;
use super::clients::RelayClients;
use super::remote::RemoteWorld;
use crate::cluster::messages::{Rpc, ToRelay};
use crate::rpc::{OutgoingRpc, check_size};
use crate::server::Server;
use crate::server::settings::is_tick_rate;
use crate::wire::{ToClient, WireFormat};

/// Runs every call that waits for no other node's, and then removes the entities that are in no
/// region any more. The waits form no cycle, as each is for something that happened earlier.
pub(super) fn run_due(server: &mut Server, remote: &mut RemoteWorld, clients: &mut RelayClients) {
    loop {
        let has_run = |&(node, frame): &_| {
            remote
                .node(node)
                .is_none_or(|node| node.inbox.done >= frame)
        };
        let mut nodes = remote.nodes.iter();
        let Some((&number, _)) = nodes.find(|(_, node)| {
            node.inbox
                .awaited()
                .is_some_and(|after| after.iter().all(has_run))
        }) else {
            remote.sweep(server);
            return clients.report_mishaps(server, remote);
        };
        let batch = (remote.nodes.get_mut(&number)).and_then(|node| node.inbox.pop_due());
        for (call, despawned) in batch.into_iter().flat_map(|batch| batch.calls) {
            match despawned {
                Some(id) => remote.mirror.despawn(server, id),
                None => run(server, remote, clients, number, call),
            }
        }
    }
}

fn run(
    server: &mut Server,
    remote: &mut RemoteWorld,
    clients: &mut RelayClients,
    number: u16,
    call: ToRelay,
) {
    match call {
        ToRelay::Rpc(rpc) => queue_rpc(server, remote, rpc),
        ToRelay::End(id, reason, flush) => {
            (clients.by_id.entry(id)).and_modify(|c| c.end(server, number, reason, flush));
        }
        ToRelay::Message(message) => {
            match (!message.from_game).then(|| WireFormat::decode(&message.bytes.0)) {
                Some(Ok(ToClient::Schedule(schedule))) if is_tick_rate(schedule.tick_rate) => {
                    (remote.nodes.entry(number)).and_modify(|n| n.schedule = schedule);
                    // Where ticks are shared, one may still wait its turn. A pause then comes
                    // with the node's next frame.
                    let waits = remote.hand_over().is_some() && schedule.paused;
                    if remote.lead == Some(number) && !waits {
                        server.set_schedule(schedule);
                    }
                }
                _ => clients.deliver(server, number, message),
            }
        }
        _ => {}
    }
}

fn queue_rpc(server: &mut Server, remote: &RemoteWorld, rpc: Rpc) {
    let Some(entity) = remote.mirror.entity(rpc.id) else {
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
        .and_then(|()| (server.calls).forward(call, rpc.sender, &server.entities.capture));
    if let Err(error) = queued {
        end_players(server, format!("the relay lost an RPC: {error}"));
    }
}
