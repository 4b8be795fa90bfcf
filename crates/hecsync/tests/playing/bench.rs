//! What a rollback costs among few and many replicas.
//!
//! `cargo bench -p hecsync-tests --bench rollback`

use std::time::{Duration, Instant};

use hecsync::prediction::Step;
use hecsync::*;
use hecsync_sim::{Conditions, Simulation};

const REPLICAS: [usize; 3] = [1000, 10_000, 100_000];
const PREDICTED: usize = 4;
const TICKS: usize = 3000;

#[derive(Replicate, Default)]
struct Walk(i8);

#[derive(Replicate, Clone)]
struct Position(#[replicate(step = 0.001)] [f32; 3]);

fn walk(step: &mut Step<Walk>) {
    if let Ok(position) = step.world.query_one_mut::<&mut Position>(step.entity) {
        position.0[0] += f32::from(step.input.0) * 0.2;
    }
}

struct Run {
    sim: Simulation,
    times: Vec<Duration>,
    steps: u64,
}

impl Run {
    fn new(replicas: usize) -> Result<Self, Box<dyn std::error::Error>> {
        let position = ComponentSettings::<Position>::new().predicted();
        let protocol = Protocol::builder()
            .component_with(position)
            .input(walk)
            .build()?;
        let mut sim: Simulation = Simulation::new(protocol, ServerSettings::default(), 1);
        sim.connect(
            ClientSettings::default(),
            Conditions::default().delay(Duration::from_millis(60)),
        );
        let bodies =
            (0..replicas).map(|number| (Replicated::new(), Position([number as f32 % 300.0; 3])));
        let entities = Vec::from_iter(sim.world.spawn_batch(bodies));
        sim.settle()?;
        for &entity in &entities[..PREDICTED] {
            sim.server
                .set_owner(&sim.world, entity, Some(sim.peers[0].connection))?;
        }
        sim.peers[0].client.input_mut::<Walk>()?.0 = 1;
        sim.run(60);
        assert_eq!(sim.peers[0].client.entities().count(), replicas);
        sim.peers[0].predicts = false;
        Ok(Self {
            sim,
            times: Vec::new(),
            steps: 0,
        })
    }

    /// The server pushes what is predicted, so each of its ticks is a surprise.
    fn tick(&mut self) {
        let Simulation {
            server,
            world,
            peers,
            ..
        } = &mut self.sim;
        for entity in server.owned(world, peers[0].connection) {
            world
                .get::<&mut Position>(entity)
                .into_iter()
                .for_each(|mut position| position.0[1] += 0.1);
        }
        self.sim.step();
    }

    fn predict(&mut self) {
        let (now, peer) = (self.sim.now, &mut self.sim.peers[0]);
        let (before, start) = (peer.client.prediction_stats(), Instant::now());
        peer.client.predict(now, &mut peer.world);
        let (time, after) = (start.elapsed(), peer.client.prediction_stats());
        if after.corrections > before.corrections {
            self.times.push(time);
            self.steps += after.replayed_steps - before.replayed_steps;
        }
        peer.events.clear();
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut runs: Vec<Run> = REPLICAS
        .into_iter()
        .map(Run::new)
        .collect::<Result<_, _>>()?;
    // A large world's tick empties the caches. So all tick before any is timed, and each is first
    // in turn.
    for tick in 0..TICKS {
        runs.iter_mut().for_each(Run::tick);
        (tick..tick + REPLICAS.len()).for_each(|turn| runs[turn % REPLICAS.len()].predict());
    }
    runs.iter_mut().for_each(|run| run.times.sort_unstable());
    let median = |run: &Run| run.times[run.times.len() / 2].as_secs_f64() * 1e6;
    println!(
        "| Replicas | Rollbacks | Steps replayed in each | Median: µs | Ratio |\n|--:|--:|--:|--:|--:|"
    );
    for (replicas, run) in REPLICAS.iter().zip(&runs) {
        let (count, ratio) = (run.times.len(), median(run) / median(&runs[0]));
        let steps = run.steps as f64 / count as f64;
        println!(
            "| {replicas} | {count} | {steps:.1} | {:.1} | {ratio:.2}× |",
            median(run)
        );
    }
    Ok(())
}
