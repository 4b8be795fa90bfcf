//! Predicted spawns and despawns.

use hecsync::hecs::Entity;
use hecsync::*;

use super::game::*;

struct Sprite;

fn bullets(sim: &Sim) -> Vec<Entity> {
    sim.peers[0]
        .world
        .query::<Entity>()
        .with::<&Bullet>()
        .iter()
        .collect()
}

/// The entities that the client predicted, that it was sent, and that it gave up.
fn spawns(sim: &Sim) -> [Vec<Entity>; 3] {
    let mut lists = [(); 3].map(|()| Vec::new());
    for event in &sim.peers[0].events {
        match *event {
            ClientEvent::SpawnPredicted(entity) => lists[0].push(entity),
            ClientEvent::Spawned(entity) => lists[1].push(entity),
            ClientEvent::SpawnCancelled(entity) => lists[2].push(entity),
            _ => {}
        }
    }
    lists
}

/// Launches so many bullets in one tick, which fly for `ticks`.
fn launch(sim: &mut Sim, count: u8, ticks: u8) {
    controls(sim).lean = f32::from(ticks - 2);
    (0..count).for_each(|_| controls(sim).launch.press());
}

#[test]
fn n17_the_servers_entities_take_over_the_predicted_ones_through_replays() {
    for link in links() {
        let mut sim = start(link);
        launch(&mut sim, 10, 100);
        until(&mut sim, |sim| !bullets(sim).is_empty());
        let (first, mut predicted) = (predicted_tick(&sim), bullets(&sim));
        let start = get::<X>(&sim.peers[0].world, predicted[0]).0;
        assert!(predicted.len() == 10 && count::<Bullet>(&sim.world) == 0);
        predicted
            .iter()
            .for_each(|&bullet| set(&mut sim.peers[0].world, bullet, Sprite));
        for _ in 0..40 {
            sim.world.get::<&mut Gun>(player(&sim, 0)).unwrap().shots += 1;
            sim.step();
            let world = &sim.peers[0].world;
            assert_eq!((count::<Bullet>(world), count::<Sprite>(world)), (10, 10));
            assert_eq!(
                get::<X>(world, predicted[0]).0,
                start + (predicted_tick(&sim) - first) as f64
            );
        }
        let [_, mut sent, cancelled] = spawns(&sim);
        sent.sort();
        predicted.sort();
        assert_eq!((sent, cancelled), (predicted, Vec::new()));
    }
}

#[test]
fn n17_the_servers_entity_may_come_before_the_predicted_one() {
    for link in links() {
        let mut sim = start(link);
        let entity = player(&sim, 0);
        sim.world.get::<&mut Gun>(entity).unwrap().is_jammed = true;
        sim.run(30);
        // The client learns that its gun works only with the bullet, and then replays the launch.
        sim.world.get::<&mut Gun>(entity).unwrap().is_jammed = false;
        launch(&mut sim, 1, 100);
        sim.run(2);
        sim.peers[0].predicts = false;
        sim.run(if link.1 == 1 { 2 } else { 0 });
        sim.peers[0].predicts = true;
        for _ in 0..40 {
            sim.step();
            assert!(bullets(&sim).len() <= 1);
        }
        assert_eq!(
            (bullets(&sim).len(), spawns(&sim)[1].clone()),
            (1, bullets(&sim))
        );
    }
}

#[test]
fn n17_a_spawn_that_the_server_does_not_make_is_removed_with_an_event() {
    for (link, is_known) in links()
        .into_iter()
        .flat_map(|link| [(link, true), (link, false)])
    {
        let mut sim = start(link);
        launch(&mut sim, 1, 200);
        // Either a replay loses it, or nothing ever says so.
        sim.world
            .get::<&mut Gun>(player(&sim, 0))
            .unwrap()
            .is_jammed = is_known;
        for _ in 0..45 {
            sim.server.step_with(&mut sim.world, &mut sim.game);
            let made = Vec::from_iter(sim.world.query_mut::<Entity>().with::<&Bullet>());
            made.into_iter()
                .for_each(|bullet| sim.world.despawn(bullet).unwrap());
            sim.step();
        }
        let [predicted, sent, cancelled] = spawns(&sim);
        assert!(
            predicted.len() == 1
                && sent.is_empty()
                && cancelled == predicted
                && bullets(&sim).is_empty()
        );
    }
}

#[test]
fn n18_a_bullet_that_dies_before_the_servers_comes_stays_hidden() {
    for link in links() {
        let mut sim = start(link);
        launch(&mut sim, 1, 3);
        until(&mut sim, |sim| !bullets(sim).is_empty());
        assert!(until(&mut sim, |sim| bullets(sim).is_empty()) <= 4);
        for _ in 0..60 {
            step_by_frames(&mut sim, |sim| assert!(bullets(sim).is_empty()));
        }
        assert_eq!((spawns(&sim)[0].len(), sim.peers[0].world.len()), (1, 1));
    }
}

#[test]
fn n18_a_despawn_that_the_server_does_not_make_is_undone_with_local_components() {
    for (link, is_jammed) in links()
        .into_iter()
        .flat_map(|link| [(link, true), (link, false)])
    {
        let mut sim = start(link);
        let coin = sim.world.spawn((Replicated::new(), X(3.0), Coin));
        until(&mut sim, |sim| sim.replica(0, coin).is_some());
        let replica = sim.replica(0, coin).unwrap();
        set(&mut sim.peers[0].world, replica, Sprite);
        sim.world
            .get::<&mut Gun>(player(&sim, 0))
            .unwrap()
            .is_jammed = is_jammed;
        controls(&mut sim).grab.press();
        until(&mut sim, |sim| count::<Sprite>(&sim.peers[0].world) == 0);
        assert!(sim.world.contains(coin) && sim.peers[0].world.contains(replica));
        sim.run(60);
        let has_remains = |event: &ClientEvent| matches!(event, ClientEvent::Despawned(_, remains) if remains.get::<Sprite>().is_some());
        assert_eq!(
            sim.peers[0]
                .world
                .satisfies::<(&Sprite, &Coin, &Drawn<X>)>(replica),
            is_jammed
        );
        assert_eq!(sim.peers[0].events.iter().any(has_remains), !is_jammed);
    }
}
