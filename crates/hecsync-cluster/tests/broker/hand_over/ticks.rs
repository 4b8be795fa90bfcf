//! One tick number on all nodes.

use hecsync_cluster::{HandOverSettings, NodeEvent};

use super::cluster::{Cluster, STEP, SimNode, every_tick, seconds};
use super::game::{self, Position, Stamp, Velocity};

fn ticks(cluster: &Cluster) -> Vec<u64> {
    (cluster.nodes.values().map(|node| node.node.current_tick())).collect()
}

#[test]
fn m8_a_node_that_starts_late_takes_up_the_worlds_tick() {
    let mut cluster = Cluster::new(1, HandOverSettings::new());
    cluster.run(seconds(5.03));
    cluster.start_node(1).stalled_until = cluster.now + seconds(0.3);
    cluster.run(seconds(1.0));
    let id = cluster.node(1).spawn(Position(0.0, 0.0), ());
    let index = cluster.join(every_tick());
    cluster.run(seconds(1.0));
    assert!(ticks(&cluster)[0] > 70);
    assert!(
        cluster.clients[index]
            .ticks
            .iter()
            .all(|(tick, view)| view[&id].1 == Stamp(*tick))
    );
    assert!(!cluster.node(1).node.replaces_another());
}

#[test]
fn m8_the_first_tick_waits_for_the_nodes_of_the_map_but_not_for_ever() {
    let mut cluster = Cluster::empty(1, game::protocol(), game::strips(3));
    (0..2).for_each(|number| _ = cluster.start_node(number));
    cluster.run(seconds(1.9));
    assert_eq!(ticks(&cluster), [0, 0]);
    cluster.run(seconds(1.0));
    assert!(ticks(&cluster).iter().all(|&tick| tick >= 9));
}

#[test]
fn m8_nodes_wait_for_a_neighbour_for_a_time_and_then_it_skips_to_them() {
    for (stall, skips) in [(0.4, false), (1.5, true)] {
        let mut cluster = Cluster::new(2, HandOverSettings::new().max_wait(seconds(0.5)));
        cluster.finish_tick();
        let tick = ticks(&cluster)[0];
        cluster.node(1).stalled_until = cluster.now + seconds(stall);
        cluster.run(seconds(stall) - STEP);
        // It has run one tick on the neighbour's last, and then waited for half a second.
        assert_eq!(ticks(&cluster), [tick + if skips { 10 } else { 1 }, tick]);
        cluster.run(seconds(1.0));
        let [first, second] = ticks(&cluster)[..] else {
            panic!()
        };
        assert!(first.abs_diff(second) <= 1);
        let mut events = cluster.node(1).events.iter();
        assert_eq!(
            events.any(|event| matches!(event, NodeEvent::TicksSkipped(10))),
            skips
        );
    }
}

#[test]
fn m8_an_early_parcel_is_held_until_its_tick() {
    let (mut cluster, id) = Cluster::with_entity(());
    cluster.finish_tick();
    // The second node cannot run its next tick, as it lacks the third's last.
    let [second, third] = [1, 2].map(|number| cluster.node(number).me.process);
    cluster
        .broker
        .partition(third, second, cluster.now + seconds(1.0));
    cluster.finish_tick();
    cluster.node(0).hand_over(id, 1);
    cluster.finish_tick();
    let tick = ticks(&cluster)[0];
    cluster.run(3 * STEP);
    assert_eq!((cluster.holder(id), ticks(&cluster)[1]), (None, tick - 1));
    cluster.until("it arrives", |cluster| cluster.holder(id).is_some());
    let mut events = cluster.node(1).events.iter();
    assert!(events.any(|event| matches!(
        event,
        NodeEvent::Arrived {
            missed_ticks: 0,
            ..
        }
    )));
}

#[test]
fn m8_a_late_parcel_says_how_many_ticks_it_has_missed() {
    let (mut cluster, id) = Cluster::with_entity((Velocity(1.0, 0.0),));
    let start = cluster.node(0).get::<Position>(id).unwrap().0 - ticks(&cluster)[0] as f64;
    cluster.separate_nodes([0, 1], seconds(1.0));
    cluster.send(id, 1);
    let second = cluster.node(1);
    let missed = second.events.iter().find_map(|event| match event {
        NodeEvent::Arrived { missed_ticks, .. } => Some(*missed_ticks as f64),
        _ => None,
    });
    let x = second.get::<Position>(id).unwrap().0 + missed.unwrap();
    assert!(missed > Some(3.0));
    assert_eq!(x, start + second.node.current_tick() as f64);
}

#[test]
fn m8_nodes_keep_one_tick_across_a_dead_one_between_them() {
    let mut cluster = Cluster::new(3, game::strips(3));
    cluster.kill(1);
    cluster.run(seconds(3.0));
    cluster.node(2).stalled_until = cluster.now + seconds(1.5);
    cluster.run(seconds(2.5));
    assert!(ticks(&cluster)[0].abs_diff(ticks(&cluster)[1]) <= 1);
}

fn has_skipped(cluster: &Cluster) -> bool {
    let mut events = cluster.nodes.values().flat_map(|node| &node.events);
    events.any(|event| {
        matches!(
            event,
            NodeEvent::TicksSkipped(_)
                | NodeEvent::Arrived {
                    missed_ticks: 1..,
                    ..
                }
        )
    })
}

#[test]
fn m8_far_nodes_that_are_ticks_apart_trade_entities_and_neither_skips() {
    let mut cluster = Cluster::new(5, game::strips(5).max_wait(seconds(60.0)));
    let mut ids = Vec::new();
    for round in 0..20 {
        // The last node is slow, so each other is a tick further ahead.
        cluster.node(4).stalled_until = cluster.now + seconds(0.6);
        cluster.run(seconds(0.6) - STEP);
        if round == 3 {
            assert!(ticks(&cluster)[0] >= ticks(&cluster)[4] + 3);
            ids = Vec::from(
                [(0, 450.0), (4, 50.0)]
                    .map(|(number, x)| cluster.node(number).spawn(Position(x, 0.0), ())),
            );
        }
        cluster.run(2 * STEP);
    }
    assert!(
        ids.iter()
            .map(|&id| cluster.holder(id))
            .eq([Some(4), Some(0)])
            && !has_skipped(&cluster)
    );
}

#[test]
fn m8_nodes_that_pause_a_tick_apart_go_on_together() {
    let (mut cluster, id) = Cluster::with_entity(());
    cluster.finish_tick();
    cluster.node(1).node.set_paused(true);
    cluster.node(0).hand_over(id, 1);
    cluster.finish_tick();
    [0, 2]
        .into_iter()
        .for_each(|number| cluster.node(number).node.set_paused(true));
    cluster.run(seconds(5.0));
    assert!(!cluster.node(0).node.is_in_step() && cluster.clients[0].client.is_paused());
    [0, 2]
        .into_iter()
        .for_each(|number| cluster.node(number).node.set_paused(false));
    cluster.run(seconds(0.2));
    cluster.node(1).node.set_paused(false);
    cluster.run(seconds(1.0));
    assert!(cluster.holder(id) == Some(1) && !has_skipped(&cluster));
    assert!(cluster.clients[0].sightings.is_empty());
}

#[test]
fn m8_a_pause_that_is_announced_before_the_last_tick_comes_with_it() {
    let mut cluster = Cluster::new(2, HandOverSettings::new().max_wait(seconds(5.0)));
    let index = cluster.join(every_tick());
    cluster.run(seconds(1.0));
    cluster.finish_tick();
    cluster.run(2 * STEP);
    cluster.node(1).stalled_until = cluster.now + seconds(1.0);
    let end = |last: &mut SimNode| {
        last.node.set_paused(true);
        last.node.tick(&mut last.world);
    };
    end(cluster.node(0));
    cluster.run(seconds(0.5));
    assert!(!cluster.clients[index].client.is_paused());
    end(cluster.node(1));
    cluster.run(seconds(1.0));
    assert!(cluster.clients[index].client.is_paused());
}
