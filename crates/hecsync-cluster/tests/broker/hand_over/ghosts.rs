//! What a node sees across its borders, and its calls there.

use std::collections::{BTreeMap, BTreeSet};

use hecsync::hecs::Entity;
use hecsync::{Error, NetId, Replicated, Target};
use hecsync_cluster::{HandOverSettings, NodeEvent, NodeMap};

use super::cluster::{Cluster, STEP, SimNode, seconds};
use super::game::{self, Call, GHOST_RANGE, MARGIN, Mood, Position, Purse, Run, Velocity};

fn ghosts(node: &SimNode) -> BTreeMap<NetId, (Position, Velocity)> {
    let mut query = node
        .node
        .ghosts()
        .query::<(&Replicated, &Position, &Velocity)>();
    (query
        .iter()
        .map(|(marker, &at, &velocity)| (marker.id().unwrap(), (at, velocity))))
    .collect()
}

#[test]
fn m12_each_entity_in_range_is_in_exactly_one_world_with_its_exact_state_of_the_last_tick() {
    let quarters = NodeMap::grid([0.0; 2], [100.0; 2], [2, 2]);
    let settings = HandOverSettings::new()
        .map(quarters)
        .margin(MARGIN)
        .ghosts(GHOST_RANGE);
    let mut cluster = Cluster::new(4, settings);
    let (mut random, mut paths) = (fastrand::Rng::with_seed(2), BTreeMap::new());
    cluster.finish_tick();
    let start = cluster.node(0).node.current_tick();
    for number in (0..4).cycle().take(120) {
        let [x, y, east, north] =
            [100.0, 100.0, 4.0, 4.0].map(|scale| f64::from(random.u16(..1024)) / 1024.0 * scale);
        let (at, velocity) = (Position(x, y), Velocity(east - 2.0, north - 2.0));
        paths.insert(cluster.node(number).spawn(at, (velocity,)), (at, velocity));
    }
    cluster.run(seconds(0.3));
    let (mut handles, mut pairs) = (BTreeMap::new(), 0);
    cluster.play(seconds(3.0), |node| {
        let ticks = (node.node.current_tick() - start) as f64;
        let then = |id| {
            let (Position(x, y), Velocity(east, north)) = paths[&id];
            Position(x + ticks * east, y + ticks * north)
        };
        let (own, seen) = (BTreeSet::from_iter(node.ids()), ghosts(node));
        for (&id, &(at, velocity)) in &seen {
            let ghost = node.node.ghosts().entity(id).unwrap();
            assert_eq!(
                (at, velocity, own.contains(&id)),
                (then(id), paths[&id].1, false)
            );
            assert_eq!(
                node.node.ghosts().tick(ghost),
                Some(node.node.current_tick())
            );
            // It keeps its handle while it goes from one neighbour to another.
            let before = handles.insert((node.me.number, id), (ticks, ghost));
            assert!(before.is_none_or(|(last, handle)| last + 1.0 < ticks || handle == ghost));
        }
        for &other in paths.keys().filter(|id| !own.contains(id)) {
            let is_near = |&id: &NetId| {
                (then(id).0 - then(other).0).hypot(then(id).1 - then(other).1) < GHOST_RANGE
            };
            assert!(
                !own.iter().any(is_near) || seen.contains_key(&other),
                "{other} has no ghost"
            );
            pairs += usize::from(own.iter().any(is_near));
        }
        assert!(seen.len() + own.len() < paths.len());
    });
    assert!(pairs > 1000 && cluster.node(0).node.cluster_stats().arrivals > 5);
}

#[test]
fn m12_a_ghost_follows_insertions_removals_and_a_despawn() {
    let mut cluster = Cluster::new(2, game::strips(2));
    let first = cluster.node(0);
    let [id, child] = [95.0, 0.0].map(|x| first.spawn(Position(x, 0.0), (Purse(1),)));
    let entity = first.entity(id).unwrap();
    first.set_parent(child, id);
    cluster.run(seconds(0.3));
    let seen = cluster.nodes[&1].node.ghosts();
    let ghost = seen.entity(id).unwrap();
    assert_eq!(
        (
            seen.node(ghost),
            seen.parent(seen.entity(child).unwrap()),
            seen.len()
        ),
        (Some(0), Some(ghost), 2)
    );
    cluster
        .node(0)
        .world
        .exchange_one::<Purse, _>(entity, Mood(3))
        .unwrap();
    cluster.run(seconds(0.3));
    let seen = cluster.nodes[&1].node.ghosts();
    assert!(
        seen.get::<Purse>(ghost).is_none()
            && seen.get::<Mood>(ghost).is_some_and(|mood| mood.0 == 3)
    );
    cluster.node(0).world.despawn(entity).unwrap();
    cluster.run(seconds(0.3));
    assert!(cluster.nodes[&1].node.ghosts().is_empty());
}

#[test]
fn m12_m5_calls_on_a_ghost_run_once_and_in_order_wherever_it_goes() {
    let mut cluster = Cluster::new(3, game::strips(3));
    let id = cluster.node(1).spawn(Position(95.0, 0.0), (Purse(0),));
    let (mut called, mut ran) = (0, Vec::new());
    for step in 0..1000 {
        if step % 100 == 50 {
            let other = cluster.random.u16(1..3);
            cluster.separate_nodes([0, other], seconds(0.7));
        }
        let x = [50.0, 105.0, 105.0, 250.0][cluster.random.usize(..4)];
        cluster.play(STEP, |node| {
            if let Some(entity) = node.entity(id).filter(|_| step < 900) {
                node.world.insert_one(entity, Position(x, 0.0)).unwrap();
            }
            if let Some(ghost) = node
                .node
                .ghosts()
                .entity(id)
                .filter(|_| node.me.number == 0 && step < 900)
            {
                Position::pay(
                    node.node.ghosts_mut(),
                    ghost,
                    Call {
                        from: 0,
                        number: called,
                    },
                    1,
                )
                .unwrap();
                called += 1;
            }
        });
        for node in cluster.nodes.values_mut() {
            ran.extend(node.runs.drain(..).map(|run| (node.me.number, run)));
        }
    }
    assert_eq!(BTreeSet::from_iter(ran.iter().map(|run| run.0)).len(), 3);
    let due = (0..called).map(|number| Run::Pay {
        id,
        call: Call { from: 0, number },
        sender: None,
    });
    assert!(ran.into_iter().map(|run| run.1).eq(due));
}

#[test]
fn m12_ghosts_go_with_a_silent_node_and_come_back_with_it() {
    let mut cluster = Cluster::new(2, game::strips(2));
    let id = cluster.node(0).spawn(Position(95.0, 0.0), ());
    cluster.run(seconds(0.3));
    cluster.separate_nodes([0, 1], seconds(3.0));
    cluster.run(seconds(1.5));
    let second = &cluster.node(1).node;
    assert!(
        second.ghosts().tick(second.ghosts().entity(id).unwrap())
            < Some(second.current_tick() - 10)
    );
    cluster.run(seconds(1.0));
    assert!(cluster.node(1).node.ghosts().is_empty());
    assert!(matches!(
        cluster.node(1).events.last(),
        Some(NodeEvent::NodeSilent(0))
    ));
    cluster.run(seconds(1.5));
    assert_eq!(cluster.node(1).node.ghosts().len(), 1);
}

#[test]
fn a_call_that_no_node_would_run_is_refused() {
    let mut cluster = Cluster::new(2, game::strips(2));
    let id = cluster.node(0).spawn(Position(95.0, 0.0), ());
    cluster.run(seconds(0.3));
    let seen = cluster.node(1).node.ghosts_mut();
    let call = Call { from: 0, number: 0 };
    let ghost = seen.entity(id).unwrap();
    assert!(matches!(
        Position::notice(seen, ghost, Target::NotServer, 0),
        Err(Error::WrongSide(_))
    ));
    assert_eq!(
        Position::pay(seen, Entity::DANGLING, call, 0),
        Err(Error::NotReplicated(Entity::DANGLING))
    );
}
