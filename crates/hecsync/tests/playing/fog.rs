//! Components for chosen clients and teams, and components that are sent once.

use hecsync::*;
use hecsync_sim::{Conditions, Simulation};

use super::game::{Secret, X, get, links, set};

#[derive(Replicate, Debug, Clone, PartialEq)]
struct Origin(u64, String);

#[derive(Replicate)]
struct Traitor;

struct Local;

fn start(clients: usize, (link, seed): (Conditions, u64)) -> Simulation {
    let protocol = Protocol::builder()
        .component::<X>()
        .component_with(ComponentSettings::<Secret>::new().owner_only())
        .component_with(ComponentSettings::<Traitor>::new().owner_only())
        .component_with(ComponentSettings::<Origin>::new().once());
    let mut sim = Simulation::new(protocol.build().unwrap(), ServerSettings::default(), seed);
    (0..clients).for_each(|_| _ = sim.connect(ClientSettings::default(), link));
    sim.settle().unwrap();
    sim
}

#[test]
fn g1_g2_g4_each_client_holds_a_secret_exactly_at_the_ticks_that_it_may() {
    for link in links() {
        let (mut sim, mut random) = (start(4, link), fastrand::Rng::with_seed(link.1));
        let ids = Vec::from_iter(sim.peers.iter().map(|peer| peer.connection));
        let entities = Vec::from_iter(
            sim.world
                .spawn_batch((0..40).map(|_| (Replicated::new(), X(0.0), Secret(0)))),
        );
        let (mut teams, mut audiences) = ([None; 4], [(None, None); 40]);
        let (first, mut may_read) = (sim.server.current_tick() + 1, Vec::new());
        for tick in 0..260u32 {
            let (index, peer) = (random.usize(..40), random.usize(..4));
            let team = Some(random.u32(..3)).filter(|&team| team < 2);
            let chosen = random.bool().then_some(ids[peer]);
            match random.u8(..6) {
                _ if !(20..200).contains(&tick) => {}
                0 => {
                    teams[peer] = team;
                    sim.server.set_team(ids[peer], team).unwrap();
                }
                1 => sim
                    .server
                    .set_owner(&sim.world, entities[index], chosen)
                    .unwrap(),
                _ => {
                    audiences[index] = (team, chosen);
                    let audience = chosen.into_iter().fold(
                        team.into_iter().fold(Audience::new(), Audience::team),
                        Audience::connection,
                    );
                    sim.server
                        .reveal::<Secret>(&sim.world, entities[index], audience)
                        .unwrap();
                }
            }
            entities
                .iter()
                .for_each(|&entity| set(&mut sim.world, entity, Secret(tick.min(200))));
            may_read.push(Vec::from_iter((0..160).map(|pair| {
                let (peer, (team, chosen)) = (pair / 40, audiences[pair % 40]);
                team.is_some() && team == teams[peer]
                    || [chosen, sim.server.owner(&sim.world, entities[pair % 40])]
                        .contains(&Some(ids[peer]))
            })));
            sim.step();
            for (pair, peer) in (0..160).map(|pair| (pair, &sim.peers[pair / 40])) {
                let Some(replica) = sim.replica(pair / 40, entities[pair % 40]) else {
                    continue;
                };
                let at = if tick == 259 {
                    259
                } else {
                    (peer.client.entity_tick(replica).unwrap() - first) as usize
                };
                let held = peer
                    .world
                    .get::<&Secret>(replica)
                    .ok()
                    .map(|secret| secret.0);
                assert_eq!(
                    held,
                    may_read[at][pair].then_some(at.min(200) as u32),
                    "seed {}, tick {tick}",
                    link.1
                );
            }
        }
    }
}

#[test]
fn g4_what_is_revealed_to_others_and_later_values_of_what_is_sent_once_leave_payloads_identical() {
    for link in links() {
        let payloads = |factor: u32| {
            let mut sim = start(2, link);
            let entities = Vec::from_iter(sim.world.spawn_batch(
                (0..20).map(|_| (Replicated::new(), X(0.0), Secret(0), Origin(1, "a".into()))),
            ));
            sim.server
                .set_team(sim.peers[1].connection, Some(1))
                .unwrap();
            sim.server
                .set_team(sim.peers[0].connection, Some(2))
                .unwrap();
            entities.iter().for_each(|&entity| {
                sim.server
                    .reveal::<Secret>(&sim.world, entity, Audience::new().team(1))
                    .unwrap()
            });
            sim.step();
            sim.peers[0].down.start_log();
            for tick in 0..100 {
                let entity = entities[tick as usize % 20];
                let _ = sim.world.insert(
                    entity,
                    (
                        X(f64::from(tick / 3)),
                        Secret(tick * factor),
                        Origin((tick * factor).into(), (factor % 10).to_string()),
                    ),
                );
                // Rows move, so capture reads them again.
                let _ = sim
                    .world
                    .remove_one::<Local>(entity)
                    .map_err(|_| sim.world.insert_one(entity, Local));
                sim.step();
            }
            sim.run(60);
            assert_eq!(
                get::<Secret>(&sim.peers[1].world, sim.replica(1, entities[19]).unwrap()).0,
                99 * factor
            );
            sim.peers[0].down.take_log()
        };
        assert!(payloads(0) == payloads(77_777));
    }
}

#[test]
fn g1_g2_hold_for_the_first_value_of_a_component_that_is_sent_once() {
    for link in links() {
        let mut sim = start(1, link);
        let first = Origin(1, "first".into());
        let entity = sim.world.spawn((Replicated::new(), X(0.0)));
        set(&mut sim.world, entity, first.clone());
        sim.step();
        set(&mut sim.world, entity, Origin(2, "later".into()));
        set(&mut sim.world, entity, Secret(0));
        sim.connect(ClientSettings::default(), link.0);
        let held = |sim: &mut Simulation| {
            sim.settle().unwrap();
            [0, 1].map(|peer| {
                Origin::clone(
                    &sim.peers[peer]
                        .world
                        .get::<&Origin>(sim.replica(peer, entity).unwrap())
                        .unwrap(),
                )
            })
        };
        assert_eq!(held(&mut sim), [first.clone(), first]);

        let later = sim.world.remove_one::<Origin>(entity).unwrap();
        sim.step();
        set(&mut sim.world, entity, later.clone());
        assert_eq!(held(&mut sim), [later.clone(), later.clone()]);
        set(&mut sim.world, entity, Origin(3, "last".into()));
        sim.server.despawn(&mut sim.world, entity).unwrap();
        sim.settle().unwrap();
        assert!(sim.peers[0].events.iter().any(|event| matches!(event, ClientEvent::Despawned(_, remains) if remains.get() == Some(&later))));
    }
}

#[test]
fn a_marker_can_be_revealed_and_a_public_component_cannot() {
    let mut sim = start(2, links()[0]);
    let entity = sim.world.spawn((Replicated::new(), X(0.0), Traitor));
    let audience = Audience::new().connection(sim.peers[1].connection);
    sim.server
        .reveal::<Traitor>(&sim.world, entity, audience.clone())
        .unwrap();
    sim.settle().unwrap();
    assert_eq!(
        [0, 1].map(|peer| sim.peers[peer]
            .world
            .satisfies::<&Traitor>(sim.replica(peer, entity).unwrap())),
        [false, true]
    );
    let error = sim
        .server
        .reveal::<X>(&sim.world, entity, audience)
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "component `X` needs `ComponentSettings::owner_only` for this"
    );
}
