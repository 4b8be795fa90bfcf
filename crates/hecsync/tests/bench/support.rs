//! A small world for the harness, and a game that can be made to misbehave.

use hecsync::{
    Error, Protocol, ProtocolBuilder, Replicate, Replicated, RpcContext, Server,
    hecs::{Entity, World},
    rpcs,
};
use hecsync_sim::bench::{Bench, CallLog, Scenario};

pub const RANGE: f32 = 10.5;

#[derive(Replicate, PartialEq)]
pub struct Place(pub [f32; 2]);

#[derive(Replicate, PartialEq)]
pub struct Noise(pub u32);

#[rpcs]
impl Place {
    #[client_rpc]
    pub fn ping(context: &mut RpcContext<CallLog>, number: u32) {
        CallLog::record(context, number);
    }
}

pub fn protocol() -> ProtocolBuilder {
    let protocol = Protocol::builder().component::<Place>();
    protocol.component::<Noise>().rpcs::<Place>()
}

pub fn bench_of(protocol: ProtocolBuilder) -> Bench {
    let bench = Bench::new(protocol.build().unwrap()).warm_up(10).ticks(30);
    bench.check(Place::eq).check(Noise::eq)
}

pub fn bench() -> Bench {
    bench_of(protocol())
}

/// Observer 0 sees the first 11 entities, and observer 1 the 21 around the 50th.
pub fn with_views(bench: Bench) -> Bench {
    bench.views(RANGE, |place: &Place| place.0)
}

/// What a [`Row`] gives its game at each tick.
pub struct Turn<'a> {
    /// The steps since the spawn. The observers join after step 0.
    pub step: u32,
    pub server: &'a mut Server,
    pub world: &'a World,
    pub entities: &'a [Entity],
    /// What the harness is told of RPCs.
    pub called: &'a mut Vec<Entity>,
}

type Game = Box<dyn FnMut(Turn<'_>) -> Result<(), Error>>;

/// Entities a metre apart, whose noise changes at every step.
pub struct Row {
    count: u16,
    rng: fastrand::Rng,
    step: u32,
    entities: Vec<Entity>,
    called: Vec<Entity>,
    game: Game,
}

impl Row {
    pub fn new(count: u16) -> Self {
        Self {
            count,
            rng: fastrand::Rng::with_seed(1),
            step: 0,
            entities: Vec::new(),
            called: Vec::new(),
            game: Box::new(|_| Ok(())),
        }
    }

    pub fn with_game(game: impl FnMut(Turn<'_>) -> Result<(), Error> + 'static) -> Self {
        Self {
            game: Box::new(game),
            ..Self::new(100)
        }
    }
}

impl Scenario for Row {
    fn step(&mut self, world: &mut World) {
        if self.entities.is_empty() {
            let bundle = |x: u16| (Replicated::new(), Place([x.into(), 0.0]), Noise(0));
            self.entities = world.spawn_batch((0..self.count).map(bundle)).collect();
            return;
        }
        self.step += 1;
        for noise in world.query_mut::<&mut Noise>() {
            noise.0 = self.rng.u32(..);
        }
    }

    fn viewer(&self, observer: usize) -> Option<Entity> {
        self.entities.get(50 * observer).copied()
    }

    fn call_server(&mut self, server: &mut Server, world: &World) -> Result<(), Error> {
        self.called.clear();
        (self.game)(Turn {
            step: self.step,
            server,
            world,
            entities: &self.entities,
            called: &mut self.called,
        })
    }

    fn called(&self) -> &[Entity] {
        &self.called
    }
}
