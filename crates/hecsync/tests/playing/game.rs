//! A game on a line, whose step function notes all that it is given.

use std::time::Duration;

use hecsync::hecs::{Entity, World};
use hecsync::prediction::{InputSettings, InputStats, InputStatus, Presses, Step};
use hecsync::*;
use hecsync_sim::{Conditions, Peer, Simulation};

pub type Sim = Simulation<Log>;

/// Metres a tick.
pub const SPEED: f64 = 0.2037;

#[derive(Replicate, Debug, Default, Clone, Copy, PartialEq)]
pub struct Controls {
    pub walk: i8,
    #[replicate(step = 0.25)]
    pub lean: f32,
    pub fire: Presses,
    pub launch: Presses,
    pub grab: Presses,
}

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct X(#[replicate(step = 0.01)] pub f64);

impl Interpolate for X {
    fn interpolate(&self, to: &Self, t: f64) -> Self {
        Self(self.0.interpolate(&to.0, t))
    }

    fn is_teleport(&self, to: &Self, ticks: f64) -> bool {
        (self.0 - to.0).abs() > 5.0 * ticks
    }
}

/// Few bits, so that its parts often tie.
#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Spin(#[replicate(quat, bits = 6)] pub [f32; 4]);

#[derive(Replicate, Debug, Default, Clone, Copy, PartialEq)]
pub struct Gun {
    pub shots: u32,
    /// While set, it neither fires nor launches.
    pub is_jammed: bool,
    #[replicate(skip)]
    pub ticks: u64,
}

/// Local rollback state: the ticks that its entity was stepped.
#[derive(Debug, Default, Clone, Copy)]
pub struct Age(pub u64);

/// It flies for so many ticks.
#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Bullet(pub u8);

/// It is where this entity is.
#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Riding(pub NetId);

/// It moves with no input.
#[derive(Replicate, Clone)]
pub struct Ball;

#[derive(Replicate)]
pub struct Coin;

/// Never sent, so that a client mispredicts its entity.
pub struct Stuck;

#[derive(Replicate, Debug, PartialEq)]
pub struct Bang(pub u32);

#[rpcs]
impl Gun {
    #[server_rpc]
    fn report(ctx: &mut RpcContext<Log>, tick: u64) {
        ctx.game.calls.push(tick);
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Stepping {
    pub entity: Entity,
    pub tick: u64,
    pub input: Controls,
    pub status: InputStatus,
    pub fired: u8,
    pub is_replay: bool,
}

#[derive(Default)]
pub struct Log {
    pub steps: Vec<Stepping>,
    pub calls: Vec<u64>,
    /// The shots that a gun's hook found in the world, and what a secret's was given.
    pub hooks: Vec<u32>,
}

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Secret(pub u32);

fn step(step: &mut Step<Controls, Log>) {
    let (me, input, fired) = (step.entity, *step.input, step.presses(|input| input.fire));
    step.game.steps.push(Stepping {
        entity: me,
        tick: step.tick,
        input,
        status: step.status,
        fired,
        is_replay: step.is_replay,
    });
    let carrier = step
        .world
        .get::<&Riding>(me)
        .ok()
        .and_then(|riding| step.entity_by_id(riding.0));
    let carried = carrier.map(|carrier| *step.world.get::<&X>(carrier).unwrap());
    let entity = step.world.entity(me).unwrap();
    let rolls = entity.has::<Bullet>() || entity.has::<Ball>();
    let speed = if entity.has::<Stuck>() {
        0.0
    } else if rolls {
        1.0
    } else {
        SPEED * f64::from(input.walk)
    };
    let x = carried.unwrap_or(X(entity.get::<&X>().unwrap().0 + speed));
    *entity.get::<&mut X>().unwrap() = x;
    entity
        .get::<&mut Age>()
        .into_iter()
        .for_each(|mut age| age.0 += 1);
    // It rests without input, so that a simulation can settle.
    if let Some(mut spin) = entity.get::<&mut Spin>()
        && step.status != InputStatus::Default
    {
        let turn = glam::Quat::from_euler(glam::EulerRot::XYZ, 0.31, input.lean, 0.17);
        spin.0 = (glam::Quat::from_array(spin.0) * turn)
            .normalize()
            .to_array();
    }
    if let Ok(Bullet(fuse)) = step.world.query_one_mut::<&mut Bullet>(me) {
        *fuse -= 1;
        if *fuse == 0 {
            step.despawn(me);
        }
    } else if let Ok(gun) = step.world.query_one_mut::<&mut Gun>(me) {
        gun.ticks += 1;
        if !gun.is_jammed {
            gun.shots += u32::from(fired);
            let shots = gun.shots;
            act(step, x, shots);
        }
    }
}

fn act(step: &mut Step<Controls, Log>, x: X, shots: u32) {
    let (me, tick) = (step.entity, step.tick);
    if step.presses(|input| input.fire) > 0 {
        step.effect(me, Bang(shots));
        // Only a client may call it.
        let _ = Gun::report(step, me, tick);
    }
    for _ in 0..step.presses(|input| input.launch) {
        step.spawn((x, Bullet(step.input.lean as u8 + 2)));
    }
    let coin = step
        .world
        .query_mut::<Entity>()
        .with::<&Coin>()
        .into_iter()
        .next();
    if let Some(coin) = coin.filter(|_| step.presses(|input| input.grab) > 0) {
        step.despawn(coin);
    }
}

pub fn protocol() -> Protocol {
    let player = Prefab::new("Player")
        .server(|| {
            (
                X(0.0),
                Gun::default(),
                Spin([0.0, 0.0, 0.0, 1.0]),
                Secret(0),
            )
        })
        .local(|| (Age(0),));
    let gun =
        ComponentSettings::<Gun>::new()
            .predicted()
            .on_change(|ctx: &mut RpcContext<Log>, _, _| {
                ctx.game.hooks.push(get::<Gun>(ctx.world, ctx.entity).shots);
            });
    let secret = ComponentSettings::<Secret>::new()
        .owner_only()
        .on_client_change(|ctx: &mut RpcContext<Log>, _, new| ctx.game.hooks.push(new.0));
    Protocol::builder()
        .component_with(ComponentSettings::<X>::new().predicted().rewound())
        .component_with(ComponentSettings::<Spin>::new().predicted())
        .component_with(ComponentSettings::<Bullet>::new().predicted())
        .component_with(ComponentSettings::<Riding>::new().predicted())
        .component_with(gun)
        .component_with(secret)
        .component::<Ball>()
        .component::<Coin>()
        .rollback::<Age>()
        .effect::<Bang>()
        .rpcs::<Gun>()
        .input_with(InputSettings::new(step).validate(|input| input.walk.abs() <= 1))
        .player_prefab(player)
        .build()
        .unwrap()
}

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn clean() -> Conditions {
    Conditions::default().delay(ms(60))
}

pub fn lossy() -> Conditions {
    Conditions::default()
        .delay(ms(50))
        .jitter(ms(20))
        .loss(0.05)
}

/// Each with a seed.
pub fn links() -> [(Conditions, u64); 3] {
    [(clean(), 1), (lossy(), 2), (Conditions::rough(), 3)]
}

/// A server, and one client that has been predicting its player for two seconds.
pub fn start(link: (Conditions, u64)) -> Sim {
    start_with(ServerSettings::default(), ClientSettings::default(), link)
}

pub fn start_with(
    server: ServerSettings,
    client: ClientSettings,
    (link, seed): (Conditions, u64),
) -> Sim {
    let mut sim = Sim::new(protocol(), server, seed);
    join(&mut sim, client, link);
    sim
}

pub fn join(sim: &mut Sim, settings: ClientSettings, link: Conditions) -> usize {
    let peer = sim.connect(settings, link);
    sim.peers[peer].interpolator = Some(Interpolator::default().component::<X>());
    until(sim, |sim| sim.peers[peer].client.player().is_some());
    sim.run(60);
    forget(sim);
    peer
}

/// Clears the logs and the events.
pub fn forget(sim: &mut Sim) {
    (sim.game, sim.events, sim.host_events) = Default::default();
    sim.peers
        .iter_mut()
        .for_each(|peer| (peer.game, peer.events) = Default::default());
}

/// Returns the ticks that it took.
#[track_caller]
pub fn until<G: Default + 'static>(
    sim: &mut Simulation<G>,
    mut is_done: impl FnMut(&mut Simulation<G>) -> bool,
) -> u32 {
    let ticks = (0..900).find(|_| {
        is_done(sim) || {
            sim.step();
            false
        }
    });
    ticks.expect("it never happened")
}

pub fn controls(sim: &mut Sim) -> &mut Controls {
    sim.peers[0].client.input_mut().unwrap()
}

pub fn player<G>(sim: &Simulation<G>, peer: usize) -> Entity {
    sim.server
        .player(&sim.world, sim.peers[peer].connection)
        .unwrap()
}

/// The first client's replica of its player.
pub fn me(sim: &Sim) -> Entity {
    sim.peers[0].client.player().unwrap()
}

pub fn get<T: hecs::Component + Copy>(world: &World, entity: Entity) -> T {
    *world.get::<&T>(entity).unwrap()
}

pub fn set<T: hecs::Component>(world: &mut World, entity: Entity, value: T) {
    world.insert_one(entity, value).unwrap();
}

pub fn count<T: hecs::Component>(world: &World) -> usize {
    world.query::<&T>().iter().count()
}

pub fn drawn<G>(peer: &Peer<G>, replica: Entity) -> Option<f64> {
    peer.world
        .get::<&Drawn<X>>(replica)
        .ok()
        .map(|drawn| drawn.0)
}

pub fn input_stats(sim: &Sim) -> InputStats {
    sim.server.input_stats(sim.peers[0].connection).unwrap()
}

pub fn corrections(sim: &Sim) -> u64 {
    sim.peers[0].client.prediction_stats().corrections
}

pub fn predicted_tick(sim: &Sim) -> u64 {
    sim.peers[0].client.prediction_stats().tick.unwrap()
}

/// Loses all that the first client sends for so many ticks.
pub fn cut_up(sim: &mut Sim, ticks: u32) {
    let link = sim.peers[0].up.conditions;
    sim.peers[0].up.conditions = link.loss(1.0);
    sim.run(ticks);
    sim.peers[0].up.conditions = link;
}

/// One tick, with four frames after it.
pub fn step_by_frames<G: Default + 'static>(
    sim: &mut Simulation<G>,
    mut after_frame: impl FnMut(&mut Simulation<G>),
) {
    sim.tick();
    for _ in 0..4 {
        sim.frame(Duration::from_secs(1) / 120);
        after_frame(sim);
    }
}
