//! A small game, played on a simulated bad network: dogs bark, and the sheep near them flee.
//!
//! It shows an owner's writes, interest and interpolation together, and how to test a game with
//! `hecsync-sim`. Time is virtual, so twenty seconds of play take a moment.

use std::error::Error;

use hecsync::hecs::World;
use hecsync::{
    ClientSettings, ComponentSettings, Drawn, Interest, Interpolate, Interpolator, Prefab,
    Protocol, ProtocolError, Replicate, Replicated, RpcContext, ServerSettings, rpcs,
};
use hecsync_sim::{Conditions, Peer, Simulation};

const SIGHT_METRES: f32 = 30.0;
const EARSHOT_METRES: f32 = 8.0;
const DOG_METRES_PER_TICK: f32 = 0.2;
const SHEEP_METRES_PER_TICK: f32 = 0.1;

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
struct Position(#[replicate(step = 0.01)] [f32; 2]);

impl Position {
    fn distance(self, to: Self) -> f32 {
        (self.0[0] - to.0[0]).hypot(self.0[1] - to.0[1])
    }
}

impl Interpolate for Position {
    fn interpolate(&self, to: &Self, t: f64) -> Self {
        Self(self.0.interpolate(&to.0, t))
    }
}

/// Where a dog's player steers it, from -1 to 1 on each axis.
#[derive(Replicate)]
struct Dog(#[replicate(step = 0.01)] [f32; 2]);

#[derive(Replicate)]
struct Sheep {
    /// Only the server needs it.
    #[replicate(skip)]
    velocity: [f32; 2],
}

/// Each peer's own state.
#[derive(Default)]
struct Game {
    barks_heard: u32,
    interpolator: Option<Interpolator>,
}

#[rpcs]
impl Dog {
    #[server_rpc]
    fn bark(ctx: &mut RpcContext<Game>) {
        let Ok(&dog) = ctx.world.query_one_mut::<&Position>(ctx.entity) else {
            return;
        };
        for (position, sheep) in ctx.world.query_mut::<(&Position, &mut Sheep)>() {
            let distance = position.distance(dog).max(0.1);
            if distance < EARSHOT_METRES {
                let away = |axis: usize| (position.0[axis] - dog.0[axis]) / distance;
                sheep.velocity = [0, 1].map(|axis| away(axis) * SHEEP_METRES_PER_TICK);
            }
        }
        let _ = Dog::barked(&mut ctx.net, ctx.entity);
    }

    #[client_rpc]
    fn barked(ctx: &mut RpcContext<Game>) {
        ctx.game.barks_heard += 1;
    }
}

fn protocol() -> Result<Protocol, ProtocolError> {
    let steering = ComponentSettings::<Dog>::new()
        .owner_writes()
        .validate(|_: &mut RpcContext<Game>, _, new| new.0.iter().all(|axis| axis.abs() <= 1.0));
    Protocol::builder()
        .component::<Position>()
        .component::<Sheep>()
        .component_with(steering)
        .rpcs::<Dog>()
        .player_prefab(Prefab::new("Dog").server(|| (Position([0.0; 2]), Dog([0.0; 2]))))
        .build()
}

fn simulate(world: &mut World) {
    for (position, Dog(steering)) in world.query_mut::<(&mut Position, &Dog)>() {
        position.0 = [0, 1].map(|axis| position.0[axis] + steering[axis] * DOG_METRES_PER_TICK);
    }
    for (position, sheep) in world.query_mut::<(&mut Position, &mut Sheep)>() {
        position.0 = [0, 1].map(|axis| position.0[axis] + sheep.velocity[axis]);
        sheep.velocity = sheep.velocity.map(|speed| speed * 0.98);
    }
}

/// A client's frame: input, then smoothing for what it would draw.
fn play(
    peer: &mut Peer<Game>,
    now: std::time::Duration,
    steering: [f32; 2],
    barks: bool,
) -> Result<(), Box<dyn Error>> {
    if let Some(dog) = peer.client.player() {
        peer.world.get::<&mut Dog>(dog)?.0 = steering;
        if barks {
            Dog::bark(&mut peer.client, dog)?;
        }
    }
    let smooth = || Interpolator::default().component::<Position>();
    let interpolator = peer.game.interpolator.get_or_insert_with(smooth);
    interpolator.update(now, &peer.client, &mut peer.world);
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let interest = Interest::new().distance_2d(SIGHT_METRES.into(), |at: &Position| at.0);
    let settings = ServerSettings::default().interest(interest);
    let mut sim = Simulation::<Game>::new(protocol()?, settings, 7);
    for n in 0..400 {
        let place = [n % 40 * 5 - 100, n / 40 * 5 - 23].map(|metres| metres as f32);
        let sheep = Sheep { velocity: [0.0; 2] };
        sim.world.spawn((Replicated::new(), Position(place), sheep));
    }
    for _ in 0..2 {
        sim.connect(ClientSettings::default(), Conditions::rough());
    }

    // The dogs run apart for ten seconds, barking, and then rest.
    for tick in 0..600 {
        for (peer, direction) in sim.peers.iter_mut().zip([1.0, -1.0]) {
            let is_running = tick < 300;
            let steering = [if is_running { direction } else { 0.0 }, 0.0];
            play(peer, sim.now, steering, is_running && tick % 30 == 0)?;
        }
        if tick < 500 {
            simulate(&mut sim.world);
        }
        sim.step();
    }
    sim.settle()?;

    for (index, peer) in sim.peers.iter().enumerate() {
        let dog = sim
            .server
            .player(&sim.world, peer.connection)
            .ok_or("no dog")?;
        let dog = *sim.world.get::<&Position>(dog)?;
        let mut in_sight = 0;
        for (entity, truth) in sim
            .world
            .query::<(hecsync::hecs::Entity, &Position)>()
            .iter()
        {
            let replica = sim.replica(index, entity);
            assert_eq!(replica.is_some(), truth.distance(dog) < SIGHT_METRES);
            if let Some(replica) = replica {
                let drawn = peer.world.get::<&Drawn<Position>>(replica)?;
                assert!(drawn.distance(*truth) < 0.01);
                in_sight += 1;
            }
        }
        assert!(peer.game.barks_heard > 0);
        println!(
            "dog {index} ran to x = {:.0} m, heard {} barks, and draws {in_sight} of {} animals where they are",
            dog.0[0],
            peer.game.barks_heard,
            sim.world.len(),
        );
    }
    Ok(())
}
