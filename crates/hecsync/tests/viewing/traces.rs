//! The shared traces, drawn and recorded. `--nocapture` shows the figures.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::PathBuf;

use hecsync::hecs::{Entity, World};
use hecsync::*;
use hecsync_sim::{Conditions, Simulation};
use rayon::prelude::*;

use super::rig::{Position, Rig, link};

type Tick = BTreeMap<u64, Position>;

fn read(name: &str) -> Vec<Tick> {
    let beside = || concat!(env!("CARGO_MANIFEST_DIR"), "/../../../../shared").into();
    let path = std::env::var_os("HECSYNC_SHARED")
        .map_or_else(beside, PathBuf::from)
        .join("data")
        .join(name);
    let text = std::fs::read_to_string(&path)
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let mut ticks = Vec::new();
    for line in text.lines().skip(1) {
        let fields: Vec<f64> = line
            .split(',')
            .map(|field| field.parse().unwrap())
            .collect();
        ticks.resize(fields[0] as usize + 1, Tick::new());
        ticks.last_mut().unwrap().insert(
            fields[1] as u64,
            Position([fields[2], fields[3], fields[4]]),
        );
    }
    ticks
}

fn apply_tick(tick: &Tick, world: &mut World, entities: &mut BTreeMap<u64, Entity>) {
    entities.retain(|id, &mut entity| tick.contains_key(id) || world.despawn(entity).is_err());
    for (&id, &position) in tick {
        let entity = *entities
            .entry(id)
            .or_insert_with(|| world.spawn((Replicated::new(),)));
        world.insert_one(entity, position).unwrap();
    }
}

/// The straight line between the trace's two ticks around `time`.
fn true_path(trace: &[Tick], id: u64, time: f64) -> Option<Position> {
    let at = |tick: f64| trace.get(tick as usize).filter(|_| tick >= 0.0)?.get(&id);
    Some(at(time.floor())?.interpolate(at(time.floor() + 1.0)?, time.fract()))
}

fn rms_mm(errors: &[f64]) -> f64 {
    (errors.iter().map(|error| error * error).sum::<f64>() / errors.len() as f64).sqrt() * 1e3
}

#[test]
#[ignore = "needs the shared traces"]
fn the_crowd_is_drawn_smoothly_over_a_bad_link() {
    const START: u64 = 16;
    let trace = read("crowd-bottleneck.csv");
    (1..=5).into_par_iter().for_each(|seed| {
        let mut rig = Rig::with(
            16.0,
            link(100, 30, 0.05),
            ClientSettings::default(),
            ComponentSettings::new(),
            seed,
        );
        let (mut entities, mut frames, mut extrapolated) = (BTreeMap::new(), 0u32, 0u32);
        // For each frame and entity: its id, the drawn time, the server's, and both positions.
        let mut samples = Vec::new();
        while rig.server.current_tick() + 1 < START + trace.len() as u64 {
            rig.frame(|world, tick| {
                if let Some(index) = tick.checked_sub(START) {
                    apply_tick(&trace[index as usize], world, &mut entities);
                }
            });
            let (mut guessed, before) = (rig.clock().is_extrapolating(), samples.len());
            for (&id, replica) in entities
                .iter()
                .filter_map(|(id, &entity)| Some((id, rig.replica(entity)?)))
            {
                let drawn = rig.copy.get::<&Drawn<Position>>(replica).unwrap();
                guessed |= drawn.is_extrapolated();
                let times = [rig.clock().draw_tick().unwrap(), rig.true_tick()]
                    .map(|tick| tick - START as f64);
                samples.push((
                    id,
                    times,
                    [**drawn, *rig.copy.get::<&Position>(replica).unwrap()],
                ));
            }
            frames += u32::from(samples.len() > before);
            extrapolated += u32::from(samples.len() > before && guessed);
        }
        // The error of one way of drawing against the path as it was `lag` ticks before one clock.
        let error = |way: usize, clock: usize, lag: f64| {
            let errors = samples
                .iter()
                .step_by(7)
                .filter_map(|(id, times, positions)| {
                    Some(true_path(&trace, *id, times[clock] - lag)?.distance(&positions[way]))
                });
            rms_mm(&errors.collect::<Vec<_>>())
        };
        let at_best_lag = |way| {
            let lags = (20..80).map(|step| f64::from(step) / 16.0);
            lags.map(|lag| (error(way, 1, lag), lag / 16.0 * 1e3))
                .min_by(|a, b| a.0.total_cmp(&b.0))
                .unwrap()
        };
        let (share, drawn, latest) = (
            f64::from(extrapolated) / f64::from(frames),
            at_best_lag(0),
            at_best_lag(1),
        );
        println!(
            "seed {seed}: {:.2}% of {frames} frames extrapolate. RMS error in mm, drawn | latest: at the drawn tick {:.1} | -; \
             at the best fixed lag {:.1} ({:.0} ms) | {:.1} ({:.0} ms); against the present {:.1} | {:.1}",
            share * 100.0,
            error(0, 0, 0.0),
            drawn.0,
            drawn.1,
            latest.0,
            latest.1,
            error(0, 1, 0.0),
            error(1, 1, 0.0),
        );
        assert!(frames > 8000 && share < 0.01 && error(0, 0, 0.0) < latest.0);
    });
}

#[test]
#[ignore = "needs the shared traces"]
fn each_trace_plays_back_within_half_a_step_from_a_small_file() {
    // The bytes of the file and on the wire, 2% above what was measured.
    for (name, most_file, most_wire) in [
        ("crowd-bottleneck.csv", 73_100, 85_300),
        ("quake-4on4.csv", 101_800, 172_500),
        ("road-traffic.csv", 18_800, 20_800),
        ("football.csv", 475_100, 712_100),
    ] {
        let (trace, protocol) = (
            read(name),
            Protocol::builder().component::<Position>().build().unwrap(),
        );
        let mut sim: Simulation = Simulation::new(protocol.clone(), ServerSettings::default(), 1);
        sim.connect(
            ClientSettings::default().delivery(Delivery::EveryTick),
            Conditions::default(),
        );
        sim.run(5);
        let (mut recorder, mut entities, mut ids) =
            (Recorder::new(Vec::new()), BTreeMap::new(), Vec::new());
        for tick in &trace {
            apply_tick(tick, &mut sim.world, &mut entities);
            sim.step();
            sim.peers[0].events.clear();
            while sim.peers[0].client.whole_tick() != Some(sim.server.current_tick()) {
                sim.wait();
            }
            assert!(recorder.record(&sim.peers[0].client).unwrap());
            ids.push(Vec::from_iter(
                entities
                    .values()
                    .map(|&entity| sim.server.id(&sim.world, entity).unwrap()),
            ));
        }
        let file = recorder.finish(&sim.peers[0].client).unwrap();
        let wire = sim.peers[0].client.stats().bytes_received;
        println!(
            "{name}: {} bytes, {:.2} of the {wire} on the wire",
            file.len(),
            file.len() as f64 / wire as f64
        );
        assert!(file.len() <= most_file && wire <= most_wire);

        let mut playback = Playback::open(
            Cursor::new(file),
            PlaybackSettings::default().protocol(protocol),
        )
        .unwrap();
        let (mut world, first) = (World::new(), *playback.ticks().unwrap().start());
        let check = |client: &Client, world: &World, index: usize| {
            assert_eq!(world.len() as usize, trace[index].len());
            for (truth, &id) in trace[index].values().zip(&ids[index]) {
                let played = world.get::<&Position>(client.entity(id).unwrap()).unwrap();
                assert!(
                    played
                        .0
                        .iter()
                        .zip(truth.0)
                        .all(|(a, b)| (a - b).abs() <= 0.005 + 1e-9)
                );
            }
        };
        for index in 0..trace.len() {
            playback.next_tick(&mut world).unwrap().unwrap();
            check(playback.client(), &world, index);
        }
        for index in (0..trace.len()).rev().step_by(trace.len() / 23) {
            playback.seek(first + index as u64, &mut world).unwrap();
            check(playback.client(), &world, index);
        }
    }
}
