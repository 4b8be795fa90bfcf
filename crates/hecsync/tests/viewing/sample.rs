//! A seeded world with every kind of change, and recordings of it.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};

use hecsync::hecs::World;
use hecsync::*;
use hecsync_sim::{Conditions, Simulation};

use super::rig::Position;

#[derive(Replicate, Debug, Clone, PartialEq)]
pub struct Label(pub String);

#[derive(Replicate, Debug, Clone, PartialEq)]
pub enum Mood {
    Calm,
    Hunting(NetId, i16),
}

#[derive(Replicate, Debug, Default)]
pub struct Bag(pub SyncList<u32>);

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Score(pub u64);

pub fn protocol() -> Protocol {
    let builder = Protocol::builder()
        .component::<Position>()
        .component::<Label>()
        .component::<Bag>();
    let builder = builder.component_with(ComponentSettings::<Mood>::new().owner_writes());
    builder
        .component::<Score>()
        .prefab(Prefab::new("ant"))
        .prefab(Prefab::new("bee"))
        .build()
        .unwrap()
}

/// Everything that a client knows of its world.
pub fn describe(client: &Client) -> String {
    let entities = client
        .entities()
        .map(|(_, entity)| entity)
        .chain(client.globals());
    let lines = entities.map(|entity| {
        let values = client
            .values(entity)
            .unwrap()
            .into_iter()
            .map(|(_, value)| value.to_string());
        let parent = client.parent(entity).and_then(|parent| client.id(parent));
        let traits = format!(
            "{:?} {parent:?} {:?}",
            client.owner(entity),
            client.prefab(entity)
        );
        (
            client.id(entity).unwrap(),
            format!("{} {traits}", values.collect::<Vec<_>>().join(" ")),
        )
    });
    let lines: BTreeMap<_, _> = lines.collect();
    lines
        .iter()
        .map(|(id, line)| format!("{id}: {line}\n"))
        .collect()
}

pub fn change(sim: &mut Simulation, random: &mut fastrand::Rng, size: usize) {
    for position in sim
        .world
        .query_mut::<&mut Position>()
        .into_iter()
        .filter(|_| random.bool())
    {
        position.0[0] += 0.25;
        position.0[1] = (position.0[0] * 3.0).sin();
    }
    let entities: Vec<_> = sim
        .world
        .query::<(hecs::Entity, &Position)>()
        .iter()
        .map(|(entity, _)| entity)
        .collect();
    if entities.len() < size {
        let position = Position([random.f64() * 100.0, 0.0, -5e5]);
        sim.server
            .spawn_prefab(&mut sim.world, "bee", (position, Bag::default()))
            .unwrap();
        sim.world.spawn((Replicated::new(), position, Mood::Calm));
        return;
    }
    let [entity, other] = [(); 2].map(|()| entities[random.usize(..entities.len())]);
    let (server, world) = (&mut sim.server, &mut sim.world);
    match random.u8(..9) {
        0 => server.despawn(world, entity).unwrap(),
        1 => world
            .insert_one(entity, Label(format!("<b>é{}</b>", random.u16(..))))
            .unwrap(),
        2 => drop(world.remove_one::<Label>(entity)),
        3 => {
            let mood = Mood::Hunting(server.id(world, other).unwrap(), random.i16(..));
            world.insert_one(entity, mood).unwrap();
        }
        4 => server
            .set_owner(world, entity, Some(sim.peers[0].connection))
            .unwrap(),
        // A cycle is refused, which is as good as no change.
        5 => drop(server.set_parent(world, entity, Some(other))),
        6 => drop(server.set_global(world, Score(random.u64(..))).unwrap()),
        _ => world
            .query_mut::<&mut Bag>()
            .into_iter()
            .take(2)
            .for_each(|bag| bag.0.push(random.u32(..))),
    }
}

/// A tick as the recording client had it, and the file's length once it was written.
pub struct Seen {
    pub tick: u64,
    pub world: String,
    pub end: usize,
}

pub fn record_to<W: Write>(
    out: W,
    ticks: u32,
    size: usize,
    link: Conditions,
) -> Result<(W, Vec<Seen>), RecordingError> {
    let mut sim: Simulation = Simulation::new(protocol(), ServerSettings::default(), 3);
    sim.connect(ClientSettings::default(), link);
    let (mut recorder, mut seen, mut random) =
        (Recorder::new(out), Vec::new(), fastrand::Rng::with_seed(3));
    for _ in 0..ticks {
        change(&mut sim, &mut random, size);
        sim.step();
        let client = &sim.peers[0].client;
        if recorder.record(client)? {
            let end = recorder.bytes_written() as usize;
            seen.push(Seen {
                tick: client.whole_tick().unwrap(),
                world: describe(client),
                end,
            });
        }
    }
    Ok((recorder.finish(&sim.peers[0].client)?, seen))
}

pub fn record(ticks: u32, size: usize) -> (Vec<u8>, Vec<Seen>) {
    record_to(Vec::new(), ticks, size, Conditions::default()).unwrap()
}

pub fn open(file: &[u8]) -> Result<Playback<Cursor<&[u8]>>, RecordingError> {
    Playback::open(Cursor::new(file), PlaybackSettings::default())
}

/// Plays to the end or the first error, checks each tick, and says how many there were.
pub fn play(
    playback: &mut Playback<Cursor<&[u8]>>,
    seen: &[Seen],
) -> (usize, Option<RecordingError>) {
    let (mut world, mut count) = (World::new(), 0);
    loop {
        match playback.next_tick(&mut world) {
            Ok(Some(_)) => {
                assert_eq!(playback.client().whole_tick(), Some(seen[count].tick));
                assert_eq!(describe(playback.client()), seen[count].world);
                count += 1;
            }
            end => return (count, end.err()),
        }
    }
}
