//! A deterministic model whose course depends on exact values, references and the order of rows.

use std::time::Duration;

use hecsync::hecs::{Entity, World};
use hecsync::*;

#[derive(Replicate, Debug)]
pub struct Animal {
    #[replicate(step = 0.5)]
    pub at: [f64; 2],
    pub leader: Option<NetId>,
    #[replicate(skip, checkpoint)]
    pub hunger: f32,
}

#[derive(Replicate, Debug, Default)]
pub struct Trail(pub SyncList<u32>);

#[derive(Replicate, Debug)]
pub struct Weather(#[replicate(angle, bits = 4)] pub f32);

/// On an entity that is not replicated.
#[derive(Replicate, Debug)]
pub struct Dice(pub u64);

pub fn protocol() -> Protocol {
    let builder = Protocol::builder()
        .component::<Animal>()
        .component::<Trail>();
    builder
        .component::<Weather>()
        .server_only::<Dice>()
        .build()
        .unwrap()
}

pub struct Herd {
    pub server: Server,
    pub world: World,
}

impl Herd {
    pub fn empty(protocol: Protocol) -> Self {
        Self {
            server: Server::new(protocol, ServerSettings::default()),
            world: World::new(),
        }
    }

    pub fn new(seed: u64) -> Self {
        let mut herd = Self::empty(protocol());
        herd.world.spawn((Dice(seed),));
        herd.server
            .set_global(&mut herd.world, Weather(0.1))
            .unwrap();
        herd
    }

    pub fn restored(checkpoint: &Checkpoint) -> Self {
        let mut herd = Self::empty(protocol());
        assert_eq!(
            herd.server.restore(&mut herd.world, checkpoint).unwrap(),
            []
        );
        herd
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.server.checkpoint(&self.world).unwrap()
    }

    pub fn run_to(&mut self, tick: u64) -> &mut Self {
        while self.server.current_tick() < tick {
            self.step();
        }
        self
    }

    fn step(&mut self) {
        let Self { server, world } = self;
        let dice = world.query_mut::<&mut Dice>().into_iter().next().unwrap();
        let mut random = fastrand::Rng::with_seed(dice.0);
        dice.0 = random.u64(..);
        let wind = server.global::<Weather>(world).unwrap().0;
        server
            .set_global(world, Weather(wind + random.f32() / 100.0))
            .unwrap();

        let all = Vec::from_iter(world.query_mut::<Entity>().with::<&Animal>());
        for &entity in &all {
            let leader = world.get::<&Animal>(entity).unwrap().leader;
            let leader = leader.and_then(|id| server.entity(world, id));
            let goal = leader.map_or([0.0; 2], |leader| world.get::<&Animal>(leader).unwrap().at);
            let mut animal = world.get::<&mut Animal>(entity).unwrap();
            animal.hunger += random.f32() * wind;
            let pace = f64::from(animal.hunger).sin();
            animal.at = [0, 1].map(|axis| animal.at[axis] * 0.9 + goal[axis] / 10.0 + pace);
        }
        for _ in 0..2 {
            let leader = random
                .choice(&all)
                .map(|&leader| server.id(world, leader).unwrap());
            let animal = Animal {
                at: [random.f64(), random.f64()],
                leader,
                hunger: 0.0,
            };
            world.spawn((Replicated::new(), animal));
        }
        if let Some(&entity) = random.choice(&all) {
            match random.u8(..4) {
                0 => world.despawn(entity).unwrap(),
                1 => server.despawn(world, entity).unwrap(),
                2 if world.remove_one::<Trail>(entity).is_ok() => {}
                _ => world
                    .insert_one(entity, Trail([entity.id()].into_iter().collect()))
                    .unwrap(),
            }
        }
        server.tick(Duration::from_millis(33 * server.current_tick()), world);
    }

    /// Each entity in the world's order. A float's text tells it from any other.
    pub fn describe(&self) -> String {
        let mut query = self.world.query::<(
            Entity,
            Option<&Replicated>,
            Option<&Animal>,
            Option<&Trail>,
            Option<&Weather>,
            Option<&Dice>,
        )>();
        let line = |(entity, marker, animal, trail, weather, dice): (
            _,
            Option<&Replicated>,
            _,
            Option<&Trail>,
            _,
            _,
        )| {
            let id = marker.and_then(Replicated::id).map(NetId::to_bits);
            let trail = trail.map(|trail| Vec::from_iter(trail.0.iter()));
            format!("{entity:?} {id:?} {animal:?} {trail:?} {weather:?} {dice:?}\n")
        };
        query.iter().map(line).collect()
    }
}
