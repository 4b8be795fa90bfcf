//! What is drawn keeps to the true path, with no new call.

use std::time::Duration;

use hecsync::hecs::Entity;
use hecsync::*;
use hecsync_sim::{Conditions, Simulation};

use super::game::{X, clean, drawn, get, links, lossy, ms, set, step_by_frames};

#[derive(Replicate, Clone, Copy, PartialEq)]
struct Wheel(#[replicate(step = 0.001)] f64);

impl Interpolate for Wheel {
    fn interpolate(&self, to: &Self, t: f64) -> Self {
        Self(self.0.interpolate(&to.0, t))
    }
}

fn interpolator() -> Option<Interpolator> {
    Some(
        Interpolator::default()
            .component::<X>()
            .component::<Wheel>(),
    )
}

fn watch(settings: ServerSettings, (link, seed): (Conditions, u64)) -> (Simulation, Entity) {
    let protocol = Protocol::builder()
        .component::<X>()
        .component_with(ComponentSettings::<Wheel>::new().owner_writes());
    let mut sim = Simulation::new(protocol.build().unwrap(), settings, seed);
    sim.connect(ClientSettings::default(), link);
    sim.peers[0].interpolator = interpolator();
    let entity = sim.world.spawn((Replicated::new(), X(0.0)));
    sim.run(60);
    (sim, entity)
}

fn shown(sim: &Simulation, entity: Entity) -> f64 {
    drawn(&sim.peers[0], sim.replica(0, entity).unwrap()).unwrap()
}

#[test]
fn f74_a_drawn_value_is_never_farther_from_the_path_than_extrapolation_allows() {
    const SPEED: f64 = 0.2;
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let link = [
            lossy().loss(0.01),
            lossy(),
            lossy().bursts(3.0),
            Conditions::rough(),
        ][seed as usize % 4];
        let (mut sim, entity) = watch(ServerSettings::default(), (link, seed));
        let other = sim.world.spawn((Replicated::new(), Wheel(0.0)));
        let (frames, mut path, mut speed) = ([1, 2, 5, 17][random.usize(..4)], vec![0.0; 40], 0.0);
        for tick in 0..600 {
            if random.u8(..12) == 0 {
                speed = SPEED * f64::from(random.i8(-1..=1));
            }
            path.push(path[path.len() - 1] + speed);
            set(&mut sim.world, entity, X(path[path.len() - 1]));
            set(
                &mut sim.world,
                other,
                Wheel(if seed % 3 == 0 { tick.into() } else { 0.0 }),
            );
            sim.tick();
            // The default limit is 100 ms, or three ticks, past any place of the last second.
            let recent = path[path.len() - 40..].iter().copied();
            let bounds = recent.clone().fold(f64::MAX, f64::min) - 3.01 * SPEED
                ..recent.fold(f64::MIN, f64::max) + 3.01 * SPEED;
            for _ in 0..frames {
                sim.frame(Duration::from_secs(1) / 30 / frames);
                assert!(
                    bounds.contains(&shown(&sim, entity)),
                    "seed {seed}, tick {tick}: {} in {bounds:?}",
                    shown(&sim, entity)
                );
            }
        }
        sim.run(90);
        assert_eq!(
            shown(&sim, entity),
            get::<X>(&sim.peers[0].world, sim.replica(0, entity).unwrap()).0
        );
    }
}

#[test]
fn f75_a_teleport_after_a_rest_snaps() {
    for (link, is_busy) in links()
        .into_iter()
        .flat_map(|link| [(link, false), (link, true)])
    {
        let (mut sim, entity) = watch(ServerSettings::default(), link);
        let crowd = Vec::from_iter(sim.world.spawn_batch(
            (0..if is_busy { 1500 } else { 0 }).map(|_| (Replicated::new(), Wheel(0.0))),
        ));
        let mut random = fastrand::Rng::with_seed(1);
        for tick in 0..400 {
            crowd.iter().for_each(|&other| {
                sim.world.get::<&mut Wheel>(other).unwrap().0 = random.f64() * 1e3
            });
            set(&mut sim.world, entity, X(f64::from(tick / 37 * 20)));
            sim.step();
            assert_eq!(
                shown(&sim, entity) % 20.0,
                0.0,
                "seed {}, tick {tick}",
                link.1
            );
        }
        assert!(shown(&sim, entity) >= 180.0);
    }
}

#[test]
fn f76_an_interpolator_starts_afresh_with_a_new_connection() {
    for link in links() {
        let (mut old, _) = watch(ServerSettings::default(), link);
        old.run(600);
        // Its time and its ticks start from zero again.
        let (mut sim, entity) = watch(ServerSettings::default(), link);
        sim.peers[0].interpolator = old.peers[0].interpolator.take();
        for tick in 0..90 {
            set(&mut sim.world, entity, X(tick.into()));
            sim.step();
        }
        assert!((75.0..89.0).contains(&shown(&sim, entity)));
    }
}

#[test]
fn f76_an_interpolator_follows_when_its_time_starts_later_than_the_clients() {
    for link in links() {
        let (mut sim, entity) = watch(ServerSettings::default(), link);
        let mut interpolator = sim.peers[0].interpolator.take().unwrap();
        sim.run(600);
        let start = sim.now;
        for tick in 0..90 {
            set(&mut sim.world, entity, X(tick.into()));
            sim.step();
            let peer = &mut sim.peers[0];
            interpolator.update(sim.now - start, &peer.client, &mut peer.world);
        }
        assert!((75.0..89.0).contains(&shown(&sim, entity)));
    }
}

#[test]
fn f77_a_value_is_drawn_under_its_own_parent() {
    for link in links() {
        let (mut sim, entity) = watch(ServerSettings::default(), link);
        // Near enough that stepping on is no teleport.
        let lift = sim.world.spawn((Replicated::new(), X(4.0)));
        set(&mut sim.world, entity, X(4.0));
        sim.run(90);
        for tick in 0..200 {
            let is_on = tick / 9 % 2 == 1;
            sim.server
                .set_parent(&sim.world, entity, is_on.then_some(lift))
                .unwrap();
            set(&mut sim.world, entity, X(if is_on { 0.0 } else { 4.0 }));
            step_by_frames(&mut sim, |sim| {
                let (peer, replica) = (&sim.peers[0], sim.replica(0, entity).unwrap());
                let parent = peer.client.parent(replica);
                assert_eq!(
                    peer.world.get::<&Drawn<X>>(replica).unwrap().parent(),
                    parent
                );
                let origin = parent.map_or(0.0, |lift| drawn(peer, lift).unwrap());
                assert_eq!(origin + shown(sim, entity), 4.0, "tick {tick}");
            });
        }
    }
}

#[test]
fn f78_an_owners_even_motion_is_drawn_evenly_by_others_and_by_a_host() {
    for (link, most) in [
        (clean(), 0.01),
        (clean().jitter(ms(40)), 0.03),
        (lossy(), 0.1),
    ] {
        let (mut sim, _) = watch(ServerSettings::default(), (link, 1));
        sim.attach_host(ClientSettings::default()).unwrap();
        sim.host_interpolator = interpolator();
        let owner = sim.connect(ClientSettings::default(), link);
        let jeep = sim.world.spawn((Replicated::new(), Wheel(0.0)));
        sim.run(30);
        sim.server
            .set_owner(&sim.world, jeep, Some(sim.peers[owner].connection))
            .unwrap();
        sim.run(30);
        let (mut frames, mut uneven, mut last) = (0, [0; 2], [0.0; 2]);
        for tick in 0..600 {
            step_by_frames(&mut sim, |sim| {
                let replica = sim.replica(owner, jeep).unwrap();
                sim.peers[owner].world.get::<&mut Wheel>(replica).unwrap().0 += 0.1;
                let now = [
                    (&sim.peers[0].world, sim.replica(0, jeep).unwrap()),
                    (&sim.world, jeep),
                ]
                .map(|(world, jeep)| world.get::<&Drawn<Wheel>>(jeep).unwrap().0);
                frames += u32::from(tick > 60);
                (0..2).for_each(|end| {
                    uneven[end] += u32::from(tick > 60 && (now[end] - last[end] - 0.1).abs() > 0.05)
                });
                assert!(now[0] >= last[0] && now[1] >= last[1]);
                last = now;
            });
        }
        assert!(
            uneven
                .iter()
                .all(|&count| f64::from(count) <= most * f64::from(frames)),
            "{uneven:?} of {frames}"
        );
        sim.run(60);
        let rest = sim.peers[0]
            .world
            .get::<&Drawn<Wheel>>(sim.replica(0, jeep).unwrap())
            .unwrap()
            .0;
        assert_eq!(rest, get::<Wheel>(&sim.world, jeep).0);
    }
}

#[test]
fn f78_what_a_host_writes_as_an_owner_is_drawn_at_once() {
    let (mut sim, _) = watch(ServerSettings::default(), links()[0]);
    sim.attach_host(ClientSettings::default()).unwrap();
    sim.host_interpolator = interpolator();
    let jeep = sim.world.spawn((Replicated::new(), Wheel(0.0)));
    sim.run(5);
    sim.server
        .set_owner(&sim.world, jeep, Some(ConnectionId::HOST))
        .unwrap();
    sim.run(5);
    for tick in 0..20 {
        set(&mut sim.world, jeep, Wheel(tick.into()));
        sim.step();
        assert_eq!(
            sim.world.get::<&Drawn<Wheel>>(jeep).unwrap().0,
            f64::from(tick)
        );
    }
}

#[test]
fn f80_a_straight_walker_under_a_tight_budget_is_never_drawn_backwards() {
    for (link, budget) in links()
        .into_iter()
        .flat_map(|link| [(link, 3000), (link, 8000), (link, 30_000)])
    {
        let (mut sim, entity) = watch(ServerSettings::default().budget(budget), link);
        let crowd = Vec::from_iter(
            sim.world
                .spawn_batch((0..1000).map(|_| (Replicated::new(), Wheel(0.0)))),
        );
        let (mut random, mut last) = (fastrand::Rng::with_seed(1), 0.0);
        for tick in 0..400 {
            crowd.iter().for_each(|&other| {
                sim.world.get::<&mut Wheel>(other).unwrap().0 = random.f64() * 1e3
            });
            set(&mut sim.world, entity, X(f64::from(tick) * 0.2037));
            sim.step();
            assert!(
                shown(&sim, entity) >= std::mem::replace(&mut last, shown(&sim, entity)),
                "seed {}, {budget}, tick {tick}",
                link.1
            );
        }
        assert!(last > 40.0);
    }
}
