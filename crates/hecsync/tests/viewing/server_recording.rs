//! Recording a server's whole world, at a cost that follows the changes.

use hecsync::hecs::World;
use hecsync::*;
use hecsync_sim::{Conditions, Simulation};

use super::rig::Position;
use super::sample::{self, Label, describe, open};
use crate::process;

#[test]
fn each_tick_plays_as_an_observer_of_everything_had_it() {
    for seed in 0..3 {
        let mut sim: Simulation =
            Simulation::new(sample::protocol(), ServerSettings::default(), seed);
        sim.connect(
            ClientSettings::default().delivery(Delivery::EveryTick),
            Conditions::default(),
        );
        let (mut recorder, mut random) =
            (Recorder::new(Vec::new()), fastrand::Rng::with_seed(seed));
        let mut seen = std::collections::BTreeMap::new();
        for _ in 0..200 {
            sample::change(&mut sim, &mut random, 150);
            sim.step();
            // Changes of the ticks that are left out must not be lost.
            if seed == 0 || random.u8(..4) == 0 {
                assert!(recorder.record_server(&sim.server).unwrap());
            }
            let client = &sim.peers[0].client;
            seen.extend(client.whole_tick().map(|tick| (tick, describe(client))));
        }
        let file = recorder.finish_server(&sim.server).unwrap();
        let (mut playback, mut world, mut compared) = (open(&file).unwrap(), World::new(), 0);
        while playback.next_tick(&mut world).unwrap().is_some() {
            if let Some(expected) = seen.get(&playback.client().whole_tick().unwrap()) {
                assert_eq!(&describe(playback.client()), expected);
                compared += 1;
            }
        }
        assert!(compared > 30);
    }
}

#[test]
fn it_needs_no_observer_and_has_what_none_may_see() {
    let private = ComponentSettings::<Label>::new().owner_only();
    let protocol = Protocol::builder().component_with(private).build().unwrap();
    let mut sim: Simulation = Simulation::new(protocol, ServerSettings::default(), 1);
    let entity = sim.world.spawn((Replicated::new(), Label("secret".into())));
    sim.server
        .set_visibility(&sim.world, entity, Visibility::Hidden)
        .unwrap();
    let mut recorder = Recorder::new(Vec::new());
    assert!(!recorder.record_server(&sim.server).unwrap());
    sim.step();
    assert!(recorder.record_server(&sim.server).unwrap());
    let file = recorder.finish_server(&sim.server).unwrap();
    let mut playback = open(&file).unwrap();
    playback.next_tick(&mut World::new()).unwrap();
    assert!(describe(playback.client()).contains("secret"));
}

/// The bytes allocated and written for 30 ticks with 20 movers, by a server's recorder and a client's.
fn costs(entities: u32) -> [[u64; 2]; 2] {
    let mut sim: Simulation = Simulation::new(sample::protocol(), ServerSettings::default(), 1);
    let spawn = |x| {
        sim.world
            .spawn((Replicated::new(), Position::at(f64::from(x))))
    };
    let all = Vec::from_iter((0..entities).map(spawn));
    sim.connect(
        ClientSettings::default().delivery(Delivery::EveryTick),
        Conditions::default(),
    );
    sim.settle().unwrap();
    let (mut recorders, mut costs) = (
        [(); 2].map(|()| Recorder::new(std::io::sink())),
        [[0; 2]; 2],
    );
    for tick in 0..35 {
        for &mover in all.iter().step_by(all.len() / 20) {
            sim.world.get::<&mut Position>(mover).unwrap().0[1] += 0.5;
        }
        sim.step();
        for (index, (recorder, cost)) in recorders.iter_mut().zip(&mut costs).enumerate() {
            let before = (process::allocated_bytes(), recorder.bytes_written());
            let recorded = match index {
                0 => recorder.record_server(&sim.server),
                _ => recorder.record(&sim.peers[0].client),
            };
            assert!(recorded.unwrap());
            if tick >= 5 {
                cost[0] += (process::allocated_bytes() - before.0) as u64;
                cost[1] += recorder.bytes_written() - before.1;
            }
        }
    }
    costs
}

#[test]
fn f68_entities_at_rest_add_nothing_to_a_tick() {
    process::alone(|| {
        let (small, large) = (costs(2_000), costs(40_000));
        for (small, large) in small.as_flattened().iter().zip(large.as_flattened()) {
            assert!(*large <= small + small / 10, "{small} became {large}");
        }
    });
}
