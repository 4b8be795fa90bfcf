//! Calls in both directions, and an owner's writes, on an entity that keeps moving.

use hecsync::{ClientSettings, Target};
use hecsync_cluster::HandOverSettings;
use hecsync_sim::Conditions;

use super::cluster::{Cluster, STEP, SimNode, all_seeing, seconds};
use super::game::{Call, Diary, Notices, Position, Run};

#[test]
fn m5_m6_numbered_calls_run_once_and_in_order_both_ways_across_1000_hand_overs() {
    let (mut cluster, id) = Cluster::with_entity((Notices(0),));
    let index = cluster.connect(0, all_seeing(), Conditions::rough());
    cluster.until("the caller sees it", |cluster| {
        cluster.clients[index].holds(id)
    });
    let (mut hand_overs, mut called, mut ran) = (0, 0, Vec::new());
    let mut collect = |cluster: &mut Cluster| {
        ran.extend(
            cluster
                .nodes
                .values_mut()
                .flat_map(|node| node.runs.drain(..)),
        )
    };
    while hand_overs < 1000 {
        // Each link in turn is the slowest, so that word of the moves comes in every order.
        let slow = cluster.random.u16(..3);
        for number in 0..3 {
            let process = cluster.node(number).me.process;
            cluster
                .broker
                .set_delay(process, seconds(if number == slow { 0.15 } else { 0.0 }));
        }
        for _ in 0..25 {
            let peer = &mut cluster.clients[index];
            let call = Call {
                from: 1,
                number: called,
            };
            peer.pay(id, call, 0);
            called += 1;
            cluster.play(STEP, |node| {
                if let Some(entity) = node.entity(id).filter(|_| hand_overs < 1000) {
                    hand_overs += 1;
                    node.world.insert_one(entity, Notices(hand_overs)).unwrap();
                    Position::notice(&mut *node.node, entity, Target::NotServer, hand_overs)
                        .unwrap();
                    node.hand_over(id, (node.me.number + 1 + (hand_overs % 2) as u16) % 3);
                }
            });
            collect(&mut cluster);
        }
    }
    for _ in 0..250 {
        cluster.run(STEP);
        collect(&mut cluster);
    }
    let sender = Some(cluster.clients[index].link.connection);
    assert!(ran.into_iter().eq((0..called).map(|number| Run::Pay {
        id,
        call: Call { from: 1, number },
        sender
    })));
    for peer in &cluster.clients {
        let is_due = |(run, due): (&Run, u32)| matches!(*run, Run::Notice { number, held, .. } if number == due && held >= Some(Notices(due)));
        assert!(peer.runs.len() == 1000 && peer.runs.iter().zip(1..).all(is_due));
    }
}

#[test]
fn m6_a_relay_runs_the_first_nodes_calls_first_even_if_it_hears_the_second_node_first() {
    let (mut cluster, id) = Cluster::with_entity((Notices(0),));
    let call_and_send = |node: &mut SimNode| {
        if let Some(entity) = node
            .entity(id)
            .filter(|_| node.get(id) == Some(Notices(node.me.number.into())))
        {
            let number = u32::from(node.me.number) + 1;
            node.world.insert_one(entity, Notices(number)).unwrap();
            Position::notice(&mut *node.node, entity, Target::NotServer, number).unwrap();
            if number < 3 {
                node.hand_over(id, node.me.number + 1);
            }
        }
    };
    let (first, relay) = (cluster.node(0).me.process, cluster.relays[0].me.process);
    cluster
        .broker
        .partition(first, relay, cluster.now + seconds(1.5));
    cluster.play(seconds(1.4), call_and_send);
    // States do not wait for calls.
    let peer = &cluster.clients[0];
    assert_eq!(
        (
            *peer.world.get::<&Notices>(peer.copy(id)).unwrap(),
            peer.runs.len()
        ),
        (Notices(3), 0)
    );
    cluster.run(seconds(1.0));
    let held = Some(Notices(3));
    assert_eq!(
        cluster.clients[0].runs,
        [1, 2, 3].map(|number| Run::Notice { id, number, held })
    );
    assert!(cluster.clients[0].sightings.is_empty());
}

#[test]
fn m4_m5_an_owners_writes_to_entities_on_several_nodes_all_arrive() {
    let mut cluster = Cluster::new(3, HandOverSettings::new());
    let index = cluster.join(ClientSettings::default().auto_player(false));
    let (owner, first) = (cluster.clients[index].link.connection, cluster.node(0));
    let ids = [(); 2].map(|()| first.spawn(Position(0.0, 0.0), (Diary::default(),)));
    for id in ids {
        let entity = first.entity(id).unwrap();
        first
            .node
            .set_owner(&first.world, entity, Some(owner))
            .unwrap();
    }
    cluster.until("the owner has them", |cluster| {
        cluster.clients[index].holds(ids[1])
    });
    for entry in 0..200 {
        let peer = &cluster.clients[index];
        (ids.iter()).for_each(|&id| {
            peer.world
                .get::<&mut Diary>(peer.copy(id))
                .unwrap()
                .0
                .push(entry)
        });
        cluster.play(STEP, |node| {
            for (id, step) in ids.into_iter().zip(1..) {
                if node.entity(id).is_some() {
                    node.hand_over(id, (node.me.number + step) % 3);
                }
            }
        });
    }
    cluster.run(seconds(1.0));
    for id in ids {
        let holder = cluster.holder(id).unwrap();
        assert!(
            cluster
                .node(holder)
                .get::<Diary>(id)
                .unwrap()
                .0
                .iter()
                .copied()
                .eq(0..200)
        );
    }
    assert!(cluster.nodes.values().all(|node| node.reports.is_empty()));
}
