//! One observer's level of detail: bands, priorities, chosen components, and what it is granted.

use hecsync::hecs::Entity;
use hecsync::*;
use hecsync_sim::{Conditions, Peer, Simulation};

const SIDE: f64 = 4000.0;
const NEAR: f64 = 200.0;

#[derive(Replicate)]
struct Car {
    #[replicate(step = 0.01)]
    at: [f64; 2],
    /// The tick of this value, which tells a copy's age.
    tick: u32,
    #[replicate(skip)]
    velocity: [f64; 2],
}

#[derive(Replicate, PartialEq)]
struct Fuel(u8);

fn city(cars: usize, range: f64, seed: u64) -> Simulation {
    let protocol = Protocol::builder().component::<Car>().component::<Fuel>();
    let interest = Interest::new().distance_2d(range, |car: &Car| car.at);
    let settings = ServerSettings::default().interest(interest);
    let mut sim = Simulation::new(protocol.build().unwrap(), settings, seed);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut pair = |size: f64| [(); 2].map(|()| (random.f64() - 0.5) * size);
    for _ in 0..cars {
        let car = Car {
            at: pair(SIDE),
            tick: 0,
            velocity: pair(0.8),
        };
        sim.world.spawn((Replicated::new(), car));
    }
    sim
}

fn whole_city() -> ClientSettings {
    ClientSettings::default().view([0.0; 3], SIDE)
}

fn bands() -> Bands {
    Bands::new().beyond(NEAR, 5).beyond(800.0, 20)
}

fn drive(sim: &mut Simulation, ticks: u32) {
    for _ in 0..ticks {
        let tick = sim.server.current_tick() as u32 + 1;
        for car in sim.world.query_mut::<&mut Car>() {
            (car.at, car.tick) = ([0, 1].map(|axis| car.at[axis] + car.velocity[axis]), tick);
        }
        sim.step();
    }
}

fn age(sim: &Simulation, peer: usize, car: Entity) -> u32 {
    let copy = sim.peers[peer]
        .world
        .get::<&Car>(sim.replica(peer, car).unwrap());
    sim.server.current_tick() as u32 - copy.unwrap().tick
}

/// Over 40 ticks, the greatest age of a near car and of any car, for each peer.
fn worst_ages<const N: usize>(sim: &mut Simulation) -> [[u32; 2]; N] {
    let mut worst = [[0; 2]; N];
    for _ in 0..40 {
        drive(sim, 1);
        for (entity, car) in sim.world.query::<(Entity, &Car)>().iter() {
            for (peer, [near, any]) in worst.iter_mut().enumerate() {
                let age = age(sim, peer, entity);
                *any = age.max(*any);
                *near = if car.at[0].hypot(car.at[1]) < NEAR {
                    age.max(*near)
                } else {
                    *near
                };
            }
        }
    }
    worst
}

#[test]
fn bands_take_under_a_third_of_the_bytes_and_keep_what_is_near_as_fresh() {
    for seed in 1..=2 {
        let mut sim = city(10_000, SIDE, seed);
        sim.connect(whole_city(), Conditions::default());
        sim.connect(whole_city().bands(bands()), Conditions::default());
        drive(&mut sim, 90);
        let bytes = |sim: &Simulation| [0, 1].map(|peer| sim.peers[peer].down.bytes_offered());
        let before = bytes(&sim);
        let [plain, banded] = worst_ages(&mut sim);
        let [all, some] = [0, 1].map(|peer| bytes(&sim)[peer] - before[peer]);
        println!("{some} of {all} bytes, ages {banded:?} against {plain:?}");
        assert!(some * 3 < all);
        assert!(banded[0] == plain[0] && banded[1] <= 20 + plain[1]);
        assert_eq!(sim.peers[1].client.granted().unwrap().bands, bands());
    }
}

#[test]
fn with_bands_a_world_at_rest_arrives_whole_over_a_rough_link() {
    let mut sim = city(2_000, SIDE, 1);
    sim.connect(whole_city().bands(bands()), Conditions::rough());
    drive(&mut sim, 100);
    sim.settle().unwrap();
    assert_eq!(sim.peers[0].world.len(), 2_000);
    assert!(
        sim.peers[0]
            .world
            .query_mut::<&Car>()
            .into_iter()
            .all(|car| car.tick == 100)
    );
}

#[test]
fn f70_under_a_budget_what_is_near_stays_fresh_while_a_wider_view_arrives() {
    let mut sim = city(10_000, SIDE, 1);
    sim.connect(
        ClientSettings::default()
            .view([0.0; 3], 300.0)
            .budget(60_000),
        Conditions::default(),
    );
    drive(&mut sim, 60);
    let is_close = |(_, car): &(Entity, &Car)| car.at[0].hypot(car.at[1]) < 100.0;
    let close = Vec::from_iter(
        sim.world
            .query::<(Entity, &Car)>()
            .iter()
            .filter(is_close)
            .map(|(car, _)| car),
    );
    sim.peers[0].client.set_view([0.0; 3], SIDE).unwrap();
    let mut worst = 0;
    for _ in 0..240 {
        drive(&mut sim, 1);
        worst = close
            .iter()
            .map(|&car| age(&sim, 0, car))
            .fold(worst, u32::max);
    }
    assert!(close.len() > 5 && worst <= 8, "{worst} ticks old");
    assert_eq!(sim.peers[0].world.len(), 10_000);
}

#[test]
fn the_server_sets_bands_and_a_priority_for_one_observer() {
    let mut sim = city(3_000, SIDE, 1);
    let far = sim.world.spawn((
        Replicated::new(),
        Car {
            at: [1900.0; 2],
            tick: 0,
            velocity: [0.1; 2],
        },
    ));
    let peers = [(); 3].map(|()| sim.connect(whole_city(), Conditions::default()));
    drive(&mut sim, 60);
    let [_, slowed, chosen] = peers.map(|peer| sim.peers[peer].connection);
    for connection in [slowed, chosen] {
        sim.server.set_bands(connection, Some(bands())).unwrap();
    }
    let worst = |sim: &mut Simulation, weight| {
        sim.server
            .set_priority_for(&sim.world, far, chosen, weight)
            .unwrap();
        (0..45).fold([0; 3], |worst, _| {
            drive(sim, 1);
            peers.map(|peer| age(sim, peer, far).max(worst[peer]))
        })
    };
    let [plain, slow, fast] = worst(&mut sim, Some(1.0));
    assert!(slow > 15 && fast == plain, "{plain} {slow} {fast}");
    assert!(worst(&mut sim, None)[2] > 15);
}

#[test]
fn an_observer_gets_only_the_components_that_it_chose() {
    let mut sim = city(300, SIDE, 1);
    let fuelled = sim.world.spawn((
        Replicated::new(),
        Fuel(9),
        Car {
            at: [0.0; 2],
            tick: 0,
            velocity: [0.1; 2],
        },
    ));
    for settings in [whole_city(), whole_city().any_protocol()] {
        sim.connect(settings.components(["Fuel", "Wings"]), Conditions::rough());
    }
    drive(&mut sim, 100);
    let fuel = sim.server.protocol().component_named("Fuel").unwrap();
    for (index, Peer { client, .. }) in sim.peers.iter().enumerate() {
        let values = client.values(sim.replica(index, fuelled).unwrap()).unwrap();
        assert_eq!(
            (client.entities().count(), values.len(), values[0].0),
            (1, 1, fuel)
        );
        assert_eq!(client.granted().unwrap().components, Some(vec![fuel]));
    }
}

#[test]
fn f67_a_client_is_told_how_far_it_may_see() {
    let mut sim = city(100, 500.0, 1);
    for settings in [whole_city(), ClientSettings::default().spectator()] {
        sim.connect(settings, Conditions::rough());
    }
    sim.settle().unwrap();
    sim.peers[0].client.set_view([0.0; 3], 80.0).unwrap();
    sim.run(100);
    let ranges = |peer: &Peer| {
        Vec::from_iter(peer.events.iter().filter_map(|event| match event {
            ClientEvent::Granted(grant) => Some(grant.range),
            _ => None,
        }))
    };
    assert_eq!(ranges(&sim.peers[0]), [500.0, 80.0]);
    assert_eq!(ranges(&sim.peers[1]), [0.0]);
}
