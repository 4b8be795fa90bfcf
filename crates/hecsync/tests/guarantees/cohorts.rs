//! Observers that see and acknowledge the same share their books, and none can tell.

use fastrand::Rng;
use hecsync::hecs::{Entity, World};
use hecsync::{Interest, Policy, ServerSettings, Viewer, Visibility};
use hecsync_sim::Conditions;

use crate::model::*;
use crate::seeds::sweep;
use crate::support::*;

const PEERS: usize = 5;

/// It hides nothing, but must be asked about each observer, so none of them shares anything.
struct SeesAll;

impl Policy for SeesAll {
    fn sees(&self, _: &World, _: &Viewer, _: Entity) -> bool {
        true
    }
}

fn connect(sim: &mut Sim) {
    let peer = sim.connect(observer(), Conditions::default().delay(ms(40)));
    sim.peers[peer].down.start_log();
}

/// Long calm stretches, in which cohorts form, and events that set one observer apart.
fn run(seed: u64, settings: ServerSettings, has_budgets: bool) -> Sim {
    let (mut sim, mut random) = (Sim::new(protocol(), settings, seed), Rng::with_seed(seed));
    sim.check_with(checker());
    let mut entities = scatter(&mut sim, random.usize(100..700), 200.0);
    (0..PEERS).for_each(|_| connect(&mut sim));
    for _ in 0..200 {
        if random.u8(..10) > 0 {
            jiggle(&mut sim, 0.3);
        }
        let (index, peer) = (random.usize(..entities.len()), random.usize(..PEERS));
        let (entity, to) = (entities[index], sim.peers[peer].connection);
        for link in sim.peers.iter_mut().flat_map(|p| [&mut p.down, &mut p.up]) {
            link.conditions = link.conditions.loss(0.0);
        }
        match random.u8(..150) {
            0..=9 => {
                sim.world.despawn(entity).unwrap();
                entities[index] = spawn_at(&mut sim, 1.0, 2.0);
            }
            10..=19 => set(&mut sim, entity, Health(random.u16(..))),
            20..=24 => set(&mut sim, entity, Frozen),
            25 => set(&mut sim, entity, Label("x".repeat(random.usize(..3000)))),
            26 | 27 => sim.peers[peer].down.conditions = sim.peers[peer].down.conditions.loss(0.5),
            28 => sim.peers[peer].up.conditions = sim.peers[peer].up.conditions.loss(1.0),
            29 => _ = sim.server.send(to, &Letter(1, vec![7; 2000])),
            30 => {
                set(&mut sim, entity, Bell(0));
                Bell::ring(&mut sim.server, entity, 1).unwrap();
            }
            31 => {
                set(&mut sim, entity, Secret(7));
                _ = sim.server.set_owner(&sim.world, entity, Some(to));
            }
            32 => _ = (sim.server).set_visibility_for(&sim.world, entity, to, Visibility::Shown),
            33 if sim.peers.len() < 2 * PEERS => connect(&mut sim),
            34..=36 if has_budgets => _ = sim.server.set_budget(to, Some(random.u32(5000..90_000))),
            _ => {}
        }
        sim.step();
    }
    for link in sim.peers.iter_mut().flat_map(|p| [&mut p.down, &mut p.up]) {
        link.conditions = link.conditions.loss(0.0);
    }
    sim.settle().unwrap();
    sim
}

#[test]
fn an_observer_is_sent_the_same_in_a_cohort_as_alone() {
    sweep(0..10, |seed| {
        let settings = on_threads(2).always_parallel().rate_control(false);
        let mut sharing = run(seed, settings.clone(), false);
        let mut alone = run(
            seed,
            settings.interest(Interest::new().policy(SeesAll)),
            false,
        );
        assert!(
            payloads(&mut sharing) == payloads(&mut alone),
            "seed {seed}"
        );
    });
}

#[test]
fn cohorts_keep_the_guarantees_under_budgets_and_rate_control() {
    sweep(0..10, |seed| _ = run(seed, ServerSettings::default(), true));
}

#[test]
fn g7_a_cohort_does_the_work_of_one_and_does_not_wait_for_a_silent_member() {
    let checks = |peers: usize, is_one_silent: bool| {
        let mut sim = Sim::new(protocol(), ServerSettings::default(), 0);
        scatter(&mut sim, 640, 200.0);
        (0..peers).for_each(|_| connect(&mut sim));
        for tick in 0..150 {
            sim.peers[0].stalled = is_one_silent && tick >= 100;
            jiggle(&mut sim, 0.3);
            sim.step();
        }
        let newest = sim.peers[peers - 1].client.whole_tick().unwrap();
        assert!(sim.server.current_tick() - newest <= 2);
        sim.server.stats().interest_checks
    };
    assert_eq!(
        [checks(1, false), checks(8, false), checks(8, true)],
        [10, 10, 20]
    );
}
