//! What an entity takes with it, and what keeps it from going.

use hecsync::prediction::Stepped;
use hecsync::rewind::Rewindable;
use hecsync::{
    ClientSettings, ComponentSettings, Error, Replicate, Replicated, Scope, Target, Viewpoint,
    Visibility,
};
use hecsync_cluster::{HandOverError, HandOverSettings, NodeEvent};

use super::cluster::{Cluster, all_seeing, every_tick, seconds};
use super::game::{self, Birthday, Mood, Position, Purse, Run, Velocity};

#[test]
fn m1_m2_an_entity_leaves_with_its_tick_and_keeps_its_id() {
    let (mut cluster, id) = Cluster::with_entity(());
    let entity = cluster.node(0).entity(id).unwrap();
    cluster.node(0).hand_over(id, 2);
    assert_eq!(cluster.holder(id), Some(0));
    cluster.finish_tick();
    assert!(!cluster.node(0).world.contains(entity));
    let departed = cluster.node(0).events.pop();
    assert!(
        matches!(departed, Some(NodeEvent::Departed { entity: e, id: i, to: 2, .. }) if (e, i) == (entity, id))
    );
    cluster.until("it arrives", |cluster| cluster.holder(id) == Some(2));
    let (arrived, entity) = (cluster.node(2).events.pop(), cluster.node(2).entity(id));
    assert!(
        matches!(arrived, Some(NodeEvent::Arrived { entity: e, from: 0, missed_ticks: 0, .. }) if Some(e) == entity)
    );
    cluster.run(seconds(0.2));
    let [from, to] = [0, 2].map(|number| cluster.node(number).node.cluster_stats());
    assert_eq!(
        (
            id.node(),
            from.departures,
            from.unanswered_parcels,
            to.arrivals
        ),
        (0, 1, 0, 1)
    );
}

#[test]
fn m4_values_are_exact_and_hold_what_clients_are_never_sent() {
    #[derive(Replicate, Clone, Debug, PartialEq)]
    struct Mind {
        #[replicate(angle, bits = 4)]
        gaze: f32,
        #[replicate(skip, checkpoint)]
        plan: String,
        #[replicate(skip)]
        cache: u8,
    }

    let protocol = game::builder(ComponentSettings::new()).component::<Mind>();
    let mut cluster = Cluster::with(2, protocol.build().unwrap(), HandOverSettings::new());
    let mind = Mind {
        gaze: 0.123,
        plan: "east".into(),
        cache: 9,
    };
    let at = Position(0.1 + 0.2, -1e-300);
    let scope = Scope::new().team(3).rooms([4, 5]).range(7.5);
    let id = cluster
        .node(0)
        .spawn(at, (mind.clone(), Purse(u64::MAX), scope.clone()));
    cluster.send(id, 1);
    let node = cluster.node(1);
    assert_eq!(
        (node.get(id), node.get(id), node.get(id)),
        (Some(at), Some(Purse(u64::MAX)), Some(scope))
    );
    assert_eq!(node.get(id), Some(Mind { cache: 0, ..mind }));
}

#[test]
fn m4_what_the_game_has_set_on_an_entity_goes_with_it() {
    let mut cluster = Cluster::new(2, HandOverSettings::new());
    let [owner, blind, guest, follower] =
        [(); 4].map(|()| cluster.join(ClientSettings::default().auto_player(false)));
    let connection = |cluster: &Cluster, index: usize| cluster.clients[index].link.connection;
    let [to_owner, to_blind, to_guest, to_follower] =
        [owner, blind, guest, follower].map(|index| connection(&cluster, index));
    let first = cluster.node(0);
    let entity = (first.node.spawn_prefab(
        &mut first.world,
        "Player",
        (Position(900.0, 0.0), Birthday(1)),
    ))
    .unwrap();
    let id = first.node.id(&first.world, entity).unwrap();
    let [neighbour, secret] = [(); 2].map(|()| first.spawn(Position(910.0, 0.0), ()));
    let hidden = first.entity(secret).unwrap();
    let (node, world) = (&mut first.node, &first.world);
    node.set_owner(world, entity, Some(to_owner)).unwrap();
    node.set_outlives_owner(world, entity, true).unwrap();
    node.set_visibility(world, hidden, Visibility::Hidden)
        .unwrap();
    node.set_viewpoints(to_blind, [Viewpoint::everywhere()])
        .unwrap();
    node.set_visibility_for(world, entity, to_blind, Visibility::Hidden)
        .unwrap();
    node.set_visibility_for(world, entity, to_guest, Visibility::Shown)
        .unwrap();
    node.set_viewpoints(to_follower, [Viewpoint::entity(entity).range(15.0)])
        .unwrap();
    cluster.run(seconds(1.0));
    cluster
        .node(0)
        .world
        .insert_one(entity, Birthday(2))
        .unwrap();
    cluster
        .clients
        .iter_mut()
        .for_each(|peer| peer.sightings.clear());

    // The relay learns of the departures long before it learns of the arrivals.
    cluster.separate_nodes([0, 1], seconds(0.8));
    cluster.node(0).hand_over(secret, 1);
    cluster.send(id, 1);
    cluster.run(seconds(1.0));
    let holds =
        |cluster: &Cluster, id| Vec::from_iter(cluster.clients.iter().map(|peer| peer.holds(id)));
    assert_eq!(holds(&cluster, id), [true, false, true, true]);
    assert_eq!(holds(&cluster, neighbour), [false, true, false, true]);
    assert_eq!(holds(&cluster, secret), [false; 4]);
    assert!(cluster.clients.iter().all(|peer| peer.sightings.is_empty()));
    let peer = &cluster.clients[owner];
    assert!(peer.client.owns(peer.copy(id)) && peer.client.prefab(peer.copy(id)) == Some("Player"));
    assert_eq!(
        *peer.world.get::<&Birthday>(peer.copy(id)).unwrap(),
        Birthday(1)
    );

    // It is the second node's to change now.
    let second = cluster.node(1);
    let entity = second.entity(id).unwrap();
    second.world.insert_one(entity, Position(0.0, 0.0)).unwrap();
    (second
        .node
        .set_visibility_for(&second.world, entity, to_blind, Visibility::Shown))
    .unwrap();
    cluster.clients[owner].client.disconnect();
    cluster.run(seconds(1.0));
    assert!(cluster.clients[blind].holds(id) && !cluster.clients[follower].holds(neighbour));
    assert_eq!(cluster.holder(id), Some(1));
}

#[test]
fn m4_a_hook_and_a_call_that_were_due_run_on_the_next_node() {
    let (mut cluster, id) = Cluster::with_entity((Mood(1),));
    cluster.finish_tick();
    cluster.node(0).hand_over(id, 1);
    cluster.play(game::TICK, |node| {
        if let Some(entity) = node.entity(id) {
            node.world.insert_one(entity, Mood(2)).unwrap();
            Position::notice(&mut *node.node, entity, Target::Server, 7).unwrap();
        }
    });
    cluster.run(seconds(0.5));
    let notice = Run::Notice {
        id,
        number: 7,
        held: None,
    };
    assert_eq!(cluster.node(1).runs, [Run::Mood(id, [1, 2]), notice]);
    assert_eq!(cluster.node(0).runs, []);
}

#[test]
fn m4_a_rewind_reaches_back_to_the_last_node() {
    let position = ComponentSettings::new().rewound().predicted();
    let protocol = game::builder(position).input(game::walk).build().unwrap();
    let mut cluster = Cluster::with(2, protocol, HandOverSettings::new());
    let shooter = cluster.join(ClientSettings::default());
    cluster.clients[shooter].predicts = true;
    let id = (cluster.node(0)).spawn(
        Position(0.0, 0.0),
        (Velocity(1.0, 0.0), Rewindable, Stepped),
    );
    cluster.run(seconds(2.0));
    cluster.send(id, 1);
    let (connection, node) = (cluster.clients[shooter].link.connection, cluster.node(1));
    let (tick, Position(x, _)) = (node.node.current_tick() as f64, node.get(id).unwrap());
    let rewind = node
        .node
        .rewind::<Position>(&node.world, connection)
        .unwrap();
    assert_eq!(
        rewind.at(tick - 4.0).get(node.entity(id).unwrap()),
        Some(Position(x - 4.0, 0.0))
    );
    assert_eq!(node.get(id), Some(Stepped));
}

#[test]
fn m4_a_component_that_is_not_registered_fails_the_call_and_changes_nothing() {
    struct Handle;

    let (mut cluster, id) = Cluster::with_entity(());
    let first = cluster.node(0);
    let root = first.entity(id).unwrap();
    let child = first.world.spawn((Replicated::new(), Handle));
    first
        .node
        .set_parent(&first.world, child, Some(root))
        .unwrap();
    assert_eq!(
        first.node.hand_over(&first.world, root, 1),
        Err(HandOverError::Unregistered(child))
    );
    cluster.run(seconds(0.5));
    assert_eq!(cluster.node(0).world.len(), 2);

    // One that comes after the call is found at the tick.
    let first = cluster.node(0);
    first.world.remove_one::<Handle>(child).unwrap();
    first.hand_over(id, 1);
    first.world.insert_one(root, Handle).unwrap();
    cluster.run(seconds(0.5));
    let stayed = cluster.node(0).events.pop();
    assert!(
        matches!(stayed, Some(NodeEvent::Stayed { cause: HandOverError::Unregistered(entity), .. }) if entity == root)
    );
    assert_eq!(cluster.node(0).world.len(), 2);
}

#[test]
fn what_cannot_go_is_named() {
    let (mut cluster, id) = Cluster::with_entity(());
    let first = cluster.node(0);
    let entity = first.entity(id).unwrap();
    let child = first.world.spawn((Replicated::new(),));
    let local = first.world.spawn(());
    first
        .node
        .set_parent(&first.world, child, Some(entity))
        .unwrap();
    let global = first.node.set_global(&mut first.world, Mood(0)).unwrap();
    for (entity, to, error) in [
        (entity, 0, HandOverError::UnknownNode(0)),
        (entity, 9, HandOverError::UnknownNode(9)),
        (child, 1, HandOverError::HasParent),
        (global, 1, HandOverError::IsGlobal),
        (local, 1, Error::NotReplicated(local).into()),
    ] {
        assert_eq!(first.node.hand_over(&first.world, entity, to), Err(error));
    }
    cluster.kill(1);
    cluster.run(seconds(2.5));
    let first = cluster.node(0);
    assert_eq!(
        first.node.hand_over(&first.world, entity, 1),
        Err(HandOverError::UnknownNode(1))
    );
}

#[test]
fn m3_a_late_copy_of_a_parcel_revives_nothing() {
    let (mut cluster, id) = Cluster::with_entity(());
    cluster.broker.repeats = 1.0;
    // Its answer is lost, so the parcel is also sent again.
    let [first, second] = [0, 1].map(|number| cluster.node(number).me.process);
    cluster
        .broker
        .partition(second, first, cluster.now + seconds(4.0));
    cluster.send(id, 1);
    let second = cluster.node(1);
    let entity = second.entity(id).unwrap();
    second.node.despawn(&mut second.world, entity).unwrap();
    cluster.run(seconds(3.0));
    assert_eq!(cluster.node(0).node.cluster_stats().unanswered_parcels, 1);
    cluster.run(seconds(5.0));
    assert_eq!(
        (
            cluster.holder(id),
            cluster.node(1).node.cluster_stats().arrivals
        ),
        (None, 1)
    );
    assert_eq!(cluster.node(0).node.cluster_stats().unanswered_parcels, 0);
    assert!(!cluster.clients[0].holds(id));
}

#[test]
fn m7_an_observer_holds_an_entity_at_each_tick_while_it_moves_on_at_each() {
    for route in [[1, 0, 0], [1, 2, 0]] {
        let (mut cluster, id) = Cluster::with_entity((Velocity(0.25, 0.0),));
        cluster.play(seconds(3.0), |node| {
            if node.entity(id).is_some() {
                node.hand_over(id, route[usize::from(node.me.number)]);
            }
        });
        let peer = &cluster.clients[0];
        assert!(peer.sightings.is_empty() && peer.ticks.len() >= 29);
        for [(before, old), (tick, new)] in peer.ticks.array_windows() {
            assert_eq!(
                (*tick, new[&id].1.0, new[&id].0.0),
                (before + 1, before + 1, old[&id].0.0 + 0.25)
            );
        }
        assert!(cluster.node(1).node.cluster_stats().arrivals >= 9);
    }
}

#[test]
fn m7_an_entity_that_arrives_outside_the_watched_regions_is_removed() {
    let mut cluster = Cluster::new(2, HandOverSettings::new());
    let id = cluster.node(0).spawn(Position(10.0, 0.0), ());
    let index = cluster.join(ClientSettings::default().spectator().view([0.0; 3], 50.0));
    cluster.send(id, 1);
    assert!(cluster.clients[index].holds(id));
    let second = cluster.node(1);
    second
        .world
        .insert_one(second.entity(id).unwrap(), Position(5000.0, 0.0))
        .unwrap();
    cluster.until("it is gone", |cluster| !cluster.clients[index].holds(id));
}

#[test]
fn m2_a_relay_that_joins_while_an_entity_is_in_transit_finds_it_and_routes_calls_to_it() {
    let (mut cluster, id) = Cluster::with_entity(());
    cluster.separate_nodes([0, 1], seconds(3.0));
    cluster.node(0).hand_over(id, 1);
    cluster.finish_tick();
    cluster.start_relay(2);
    let early = cluster.join(all_seeing());
    assert_eq!(
        (cluster.holder(id), cluster.clients[early].holds(id)),
        (None, false)
    );
    cluster.until("it turns up", |cluster| cluster.clients[early].holds(id));
    // A relay that comes long after has only the rows to go by.
    cluster.run(seconds(10.0));
    cluster.start_relay(3);
    let late = cluster.join(every_tick());
    for index in [0, early, late] {
        let peer = &mut cluster.clients[index];
        let call = game::Call {
            from: index as u64,
            number: 0,
        };
        peer.pay(id, call, 0);
    }
    cluster.run(seconds(0.5));
    assert_eq!(cluster.node(1).runs.len(), 3);
    assert!(cluster.clients[0].sightings.is_empty());
}
