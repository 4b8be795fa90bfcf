//! The game's components and rules. Distances are in metres.

use hecsync::hecs::{Entity, World};
use hecsync::request::Request;
use hecsync::{
    ComponentSettings, Interpolate, NetId, Prefab, Protocol, ProtocolError, Replicate, Server,
};

pub const TICK_RATE: f64 = 30.0;
pub const HALF_ARENA: f32 = 100.0;
pub const SIGHT: f32 = 25.0;
pub const GUN_RANGE: f32 = 20.0;
pub const BODY_RADIUS: f32 = 0.35;
/// How near one must be to the shop or the jeep.
pub const REACH: f32 = 4.0;
pub const FULL_HEALTH: u8 = 5;
const WALK_SPEED: f32 = 6.0;
const JEEP_SPEED: f32 = 15.0;
const ROCKET_SPEED: f32 = 24.0;
const BLAST_RADIUS: f32 = 3.0;

/// Relative to the parent, if there is one. The step is far below what anything moves in a tick.
#[derive(Replicate, Debug, Default, Clone, Copy, PartialEq)]
pub struct Position(#[replicate(step = 0.002)] pub [f32; 2]);

impl Position {
    pub fn distance(self, to: Self) -> f32 {
        (to.0[0] - self.0[0]).hypot(to.0[1] - self.0[1])
    }

    pub fn angle_to(self, to: Self) -> f32 {
        (to.0[1] - self.0[1]).atan2(to.0[0] - self.0[0])
    }

    pub fn moved(self, angle: f32, metres: f32) -> Self {
        Self([
            self.0[0] + angle.cos() * metres,
            self.0[1] + angle.sin() * metres,
        ])
    }
}

impl Interpolate for Position {
    fn interpolate(&self, to: &Self, t: f64) -> Self {
        Self(self.0.interpolate(&to.0, t))
    }

    fn is_teleport(&self, to: &Self, ticks: f64) -> bool {
        f64::from(self.distance(*to)) > 4.0 * ticks
    }
}

#[derive(Replicate)]
pub struct Soldier {
    pub team: u32,
}

/// On a soldier who drives, and so neither walks nor shoots.
#[derive(Replicate)]
pub struct Seated;

#[derive(Replicate)]
pub struct Health(pub u8);

#[derive(Replicate, Clone)]
pub struct Ammo(pub u16);

#[derive(Replicate)]
pub struct Gold(pub u32);

#[derive(Replicate)]
pub struct Monster {
    #[replicate(skip)]
    pub heading: f32,
}

#[derive(Replicate)]
pub struct Jeep;

#[derive(Replicate)]
pub struct Shop;

#[derive(Replicate, Clone)]
pub struct Rocket {
    #[replicate(angle, bits = 16)]
    heading: f32,
    /// The ticks that it has left.
    fuse: u8,
}

impl Rocket {
    pub fn new(heading: f32) -> Self {
        Self { heading, fuse: 20 }
    }
}

/// An effect on the shooter.
#[derive(Replicate, Clone, Copy)]
pub struct Shot {
    pub from: Position,
    pub aim: f32,
}

impl Shot {
    /// The nearest of `targets` that it touches.
    pub fn first_hit(self, targets: impl Iterator<Item = (Entity, Position)>) -> Option<Entity> {
        let (sin, cos) = self.aim.sin_cos();
        let depths = targets.filter_map(|(entity, Position(at))| {
            let (x, y) = (at[0] - self.from.0[0], at[1] - self.from.0[1]);
            let (along, across) = (x * cos + y * sin, y * cos - x * sin);
            ((0.0..GUN_RANGE).contains(&along) && across.abs() < BODY_RADIUS)
                .then_some((entity, along))
        });
        depths
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(entity, _)| entity)
    }
}

/// An effect on the victim of a shot.
#[derive(Replicate)]
pub struct Hit {
    pub shooter: NetId,
    pub victim: NetId,
}

/// A request for so many rounds, which is answered with their price.
#[derive(Replicate)]
pub struct Buy(pub u16);

#[derive(Replicate)]
pub struct Price(pub u32);

impl Request for Buy {
    type Answer = Price;
}

/// A request to get into the jeep, or out of it.
#[derive(Replicate)]
pub struct UseJeep;

#[derive(Replicate)]
pub struct IsDriving(pub bool);

impl Request for UseJeep {
    type Answer = IsDriving;
}

pub fn protocol() -> Result<Protocol, ProtocolError> {
    let soldier = Prefab::new("Soldier").server(|| {
        (
            Position::default(),
            Health(FULL_HEALTH),
            Ammo(500),
            Gold(100),
        )
    });
    crate::netcode::register(Protocol::builder())
        .component_with(ComponentSettings::<Soldier>::new().once())
        .component_with(ComponentSettings::<Gold>::new().owner_only())
        .component::<Seated>()
        .component::<Health>()
        .component::<Monster>()
        .component::<Jeep>()
        .component::<Shop>()
        .effect::<Hit>()
        .request::<Buy>()
        .request::<UseJeep>()
        .player_prefab(soldier)
        .build()
}

/// Moves a soldier, a jeep or a rocket by one tick, and returns where it is then.
pub fn advance(world: &mut World, entity: Entity, walk: [i8; 2], seconds: f64) -> Position {
    type Mover<'a> = (
        &'a mut Position,
        Option<&'a mut Rocket>,
        Option<&'a Jeep>,
        Option<&'a Seated>,
    );
    let Ok((position, rocket, jeep, seated)) = world.query_one_mut::<Mover>(entity) else {
        return Position::default();
    };
    let (heading, speed) = match rocket {
        Some(rocket) => {
            rocket.fuse = rocket.fuse.saturating_sub(1);
            (rocket.heading, ROCKET_SPEED)
        }
        None if seated.is_some() || walk == [0; 2] => return *position,
        None => (
            f32::from(walk[1]).atan2(walk[0].into()),
            jeep.map_or(WALK_SPEED, |_| JEEP_SPEED),
        ),
    };
    position.0 = (position.moved(heading, speed * seconds as f32).0)
        .map(|axis| axis.clamp(-HALF_ARENA, HALF_ARENA));
    *position
}

pub fn is_spent(world: &World, entity: Entity) -> bool {
    world
        .get::<&Rocket>(entity)
        .is_ok_and(|rocket| rocket.fuse == 0)
}

/// Returns whether the entity is a soldier on foot that had so many rounds.
pub fn take_ammo(world: &mut World, entity: Entity, rounds: u16) -> bool {
    let Ok((Ammo(held), None)) = world.query_one_mut::<(&mut Ammo, Option<&Seated>)>(entity) else {
        return false;
    };
    held.checked_sub(rounds).map(|left| *held = left).is_some()
}

/// A shot hurts any but the shooter's own team, and earns a coin.
pub fn hit(server: &mut Server, world: &mut World, shooter: Entity, victim: Entity) {
    let team = |entity| {
        world
            .get::<&Soldier>(entity)
            .ok()
            .map(|soldier| soldier.team)
    };
    let is_foe = team(victim) != team(shooter);
    if let [Ok(by), Ok(on)] = [shooter, victim].map(|entity| server.id(world, entity)) {
        // It fails only on a server that has stopped.
        let _ = server.effect(
            world,
            victim,
            Hit {
                shooter: by,
                victim: on,
            },
        );
    }
    if let Ok(Health(health)) = world.query_one_mut::<&mut Health>(victim) {
        *health = health.saturating_sub(is_foe.into());
    }
    if let Ok(Gold(gold)) = world.query_one_mut::<&mut Gold>(shooter) {
        *gold += u32::from(is_foe);
    }
}

pub fn blast(world: &mut World, at: Position) {
    for (position, health) in world
        .query_mut::<(&Position, &mut Health)>()
        .with::<&Monster>()
    {
        if position.distance(at) < BLAST_RADIUS {
            health.0 = 0;
        }
    }
}
