//! The checkpoint reader, on any body with its length and checksum made right. What is restored
//! must tick, and must survive a second save and restore.
#![no_main]

use std::time::Duration;

use hecsync::{hecs::World, *};

const HEAD_BYTES: usize = 34;

// The seeds have older versions of these types, so that migrations run too.
#[derive(Replicate)]
struct Animal {
    #[replicate(step = 0.5)]
    at: [f32; 2],
    #[replicate(alias = "leader")]
    follows: Option<NetId>,
    #[replicate(skip, checkpoint)]
    hunger: f32,
    #[replicate(default)]
    name: String,
}

#[derive(Replicate)]
struct Trail(SyncList<u32>);

#[derive(Replicate)]
struct Weather(#[replicate(angle, bits = 4)] f32);

#[derive(Replicate)]
struct Dice(u64);

fn restore(checkpoint: &Checkpoint) -> Result<(Server, World), CheckpointError> {
    let protocol = Protocol::builder()
        .component::<Animal>()
        .component::<Trail>()
        .component::<Weather>();
    let protocol = protocol
        .server_only::<Dice>()
        .prefab(Prefab::new("calf"))
        .build()
        .unwrap();
    let interest = Interest::new()
        .distance_2d(50.0, |animal: &Animal| animal.at)
        .teams()
        .scenes();
    let (mut server, mut world) = (
        Server::new(protocol, ServerSettings::default().interest(interest)),
        World::new(),
    );
    server.restore(&mut world, checkpoint)?;
    Ok((server, world))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Checkpoint::from_bytes(bytes.into());
    let Some(end) = bytes.len().checked_sub(8).filter(|&end| end >= HEAD_BYTES) else {
        return;
    };
    let mut repaired = bytes[..end].to_vec();
    repaired[10..18].copy_from_slice(&(bytes.len() as u64).to_le_bytes());
    repaired.extend(xxhash_rust::xxh64::xxh64(&repaired, 0).to_le_bytes());
    let Ok((mut server, mut world)) =
        Checkpoint::from_bytes(repaired).and_then(|saved| restore(&saved))
    else {
        return;
    };
    for tick in 0..2 {
        server.receive(Duration::from_secs(tick), &mut world);
        server.tick(Duration::from_secs(tick), &mut world);
    }
    let saved = server.checkpoint(&world).unwrap();
    let (_, again) = restore(&saved).unwrap();
    assert_eq!(again.len(), world.len());
});
