//! What a restore from a checkpoint does to entities.

use std::collections::BTreeMap;

use hecsync::{Checkpoint, NetId};
use hecsync_cluster::{HandOverSettings, NodeEvent};

use super::cluster::{Cluster, Game, SimNode, all_seeing, seconds};
use super::game::{self, Call, Position, Purse, Velocity};

fn checkpoint(cluster: &mut Cluster, number: u16) -> Checkpoint {
    let node = cluster.node(number);
    node.node.checkpoint(&node.world).unwrap()
}

fn restore(cluster: &mut Cluster, number: u16, checkpoint: &Checkpoint) {
    let node = cluster.start_node(number);
    node.node.restore(&mut node.world, checkpoint).unwrap();
    node.is_restoring = true;
    cluster
        .clients
        .iter_mut()
        .for_each(|peer| peer.forget_stamps());
}

fn superseded(node: &SimNode) -> Vec<NetId> {
    let ids = node.events.iter().filter_map(|event| match event {
        NodeEvent::Superseded(id) => Some(*id),
        _ => None,
    });
    ids.collect()
}

#[test]
fn m13_a_restored_node_drops_what_lives_on_elsewhere_and_gives_out_new_ids() {
    let (mut cluster, kept) = Cluster::with_entity((Purse(1),));
    let [moved, returned] = [(); 2].map(|()| cluster.node(0).spawn(Position(0.0, 0.0), ()));
    let [immigrant, latecomer] = [(); 2].map(|()| cluster.node(1).spawn(Position(0.0, 0.0), ()));
    cluster.send(immigrant, 0);
    let saved = checkpoint(&mut cluster, 0);
    let born_later = cluster.node(0).spawn(Position(0.0, 0.0), ());
    for (id, to) in [
        (moved, 1),
        (moved, 2),
        (born_later, 1),
        (returned, 1),
        (returned, 0),
        (latecomer, 0),
    ] {
        cluster.send(id, to);
    }
    // By now only the entities themselves say where they are.
    cluster.run(seconds(10.0));
    cluster.kill(0);
    restore(&mut cluster, 0, &saved);
    cluster.run(seconds(3.0));
    let holders =
        [kept, returned, immigrant, moved, born_later, latecomer].map(|id| cluster.holder(id));
    assert_eq!(holders, [Some(0), Some(0), Some(0), Some(2), Some(1), None]);
    assert_eq!(superseded(cluster.node(0)), [moved]);
    let new = Vec::from_iter((0..10).map(|_| cluster.node(0).spawn(Position(0.0, 0.0), ())));
    assert!(!new.contains(&born_later));
    cluster.run(seconds(0.5));
    assert_eq!(cluster.clients[0].view().len(), 15);

    // Its entities take calls and move as any other, and it can be restored again.
    cluster.clients[0].pay(kept, Call { from: 0, number: 0 }, 1);
    cluster.send(born_later, 0);
    let saved = checkpoint(&mut cluster, 0);
    cluster.send(kept, 1);
    cluster.kill(0);
    restore(&mut cluster, 0, &saved);
    cluster.run(seconds(3.0));
    assert_eq!(
        (cluster.node(1).get(kept), cluster.holder(born_later)),
        (Some(Purse(2)), Some(0))
    );
    assert_eq!(superseded(cluster.node(0)), [kept]);
}

#[test]
fn m13_of_two_checkpoints_with_one_entity_the_later_keeps_it() {
    for order in [[0, 1], [1, 0]] {
        let mut cluster = Cluster::new(2, HandOverSettings::new());
        let id = cluster.node(0).spawn(Position(0.0, 0.0), ());
        let first = checkpoint(&mut cluster, 0);
        cluster.send(id, 1);
        let saved = [first, checkpoint(&mut cluster, 1)];
        (0..2).for_each(|number| _ = cluster.kill(number));
        (order.into_iter())
            .for_each(|number| restore(&mut cluster, number, &saved[usize::from(number)]));
        cluster.run(seconds(2.0));
        assert_eq!(
            (cluster.holder(id), superseded(cluster.node(0))),
            (Some(1), vec![id])
        );
        let index = cluster.join(all_seeing());
        assert!(cluster.clients[index].holds(id));
    }
}

#[test]
fn m13_a_node_that_was_cut_off_during_a_restore_drops_its_copy_afterwards() {
    let (mut cluster, id) = Cluster::with_entity(());
    let saved = checkpoint(&mut cluster, 0);
    cluster.send(id, 1);
    cluster.run(seconds(10.0));
    cluster.kill(0);
    restore(&mut cluster, 0, &saved);
    cluster.separate_nodes([0, 1], seconds(4.0));
    cluster.allows_two_owners = true;
    cluster.run(seconds(3.5));
    assert!(
        [0, 1]
            .iter()
            .all(|number| cluster.nodes[number].entity(id).is_some())
    );
    cluster.run(seconds(2.0));
    assert_eq!(
        (cluster.node(1).entity(id), superseded(cluster.node(1))),
        (None, vec![id])
    );
    assert!(cluster.holder(id) == Some(0) && cluster.clients[0].holds(id));
}

/// Takes each node's checkpoint of one tick, and notes where all entities are at a later one.
#[derive(Default)]
struct Witness {
    checkpoints: BTreeMap<u16, Checkpoint>,
    places: BTreeMap<NetId, Position>,
}

impl Game for Witness {
    fn observe(&mut self, node: &mut SimNode) {
        match (node.node.current_tick(), node.node.is_in_step()) {
            (30, true) => {
                _ = (self.checkpoints)
                    .insert(node.me.number, node.node.checkpoint(&node.world).unwrap())
            }
            (60, true) => self
                .places
                .extend(node.ids().into_iter().map(|id| (id, node.get(id).unwrap()))),
            _ => {}
        }
    }
}

#[test]
fn m13_checkpoints_of_one_tick_restore_the_whole_world_as_it_went_on() {
    let mut cluster = Cluster::new(3, game::strips(3));
    for step in 0..200 {
        // So close together that some are in transit after each tick.
        let (at, velocity) = (Position(f64::from(step), 0.0), Velocity(1.25, 0.0));
        cluster.node(0).spawn(at, (velocity,));
    }
    let [mut before, mut after] = [(); 2].map(|()| Witness::default());
    (0..300).for_each(|_| cluster.step(&mut before));
    (0..3).for_each(|number| _ = cluster.kill(number));
    (before.checkpoints.iter()).for_each(|(&number, saved)| restore(&mut cluster, number, saved));
    (0..300).for_each(|_| cluster.step(&mut after));
    assert_eq!((after.places.len(), &after.places), (200, &before.places));
}

#[test]
fn m13_a_restore_in_a_running_world_waits_for_each_node_of_the_map() {
    let mut cluster = Cluster::new(3, game::strips(3));
    let id = cluster.node(0).spawn(Position(50.0, 0.0), ());
    let saved = checkpoint(&mut cluster, 0);
    let first = cluster.node(0);
    (first
        .world
        .insert_one(first.entity(id).unwrap(), Position(250.0, 0.0)))
    .unwrap();
    cluster.run(seconds(10.0));
    cluster.kill(0);
    restore(&mut cluster, 0, &saved);
    cluster.separate_nodes([0, 2], seconds(1.3));
    cluster.run(seconds(3.0));
    assert_eq!(
        (cluster.holder(id), superseded(cluster.node(0))),
        (Some(2), vec![id])
    );
}
