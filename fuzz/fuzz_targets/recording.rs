//! The recording reader, on any bytes: as they are, and with every checksum made right, so that
//! mutations reach the decoder. A seek must not depend on what was played before.
#![no_main]

use std::io::Cursor;

use hecsync::{Client, Playback, PlaybackSettings, hecs::World};

const PREAMBLE_BYTES: usize = 10;
const MAX_TICKS: usize = 200;

fn repair_checksums(file: &mut [u8]) -> Option<()> {
    let mut offset = PREAMBLE_BYTES;
    loop {
        let head = file
            .get(offset..)?
            .iter()
            .take(5)
            .position(|byte| *byte < 0x80)?
            + 1;
        let groups = file[offset..][..head].iter().rev();
        let word = groups.fold(0, |word, byte| word << 7 | usize::from(byte & 0x7f));
        let end = offset + head + (word >> 2);
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&(offset as u64).to_le_bytes());
        hasher.update(file.get(offset..end)?);
        file.get_mut(end..end + 4)?
            .copy_from_slice(&hasher.finalize().to_le_bytes());
        offset = end + 4;
    }
}

fn describe(client: &Client) -> String {
    let mut entities: Vec<_> = client.entities().collect();
    entities.sort_unstable();
    let values = entities
        .iter()
        .map(|&(id, entity)| (id, client.values(entity), client.owner(entity)));
    format!("{:?}", values.collect::<Vec<_>>())
}

fn play(file: &[u8]) -> Option<()> {
    let open = || {
        Playback::open(
            Cursor::new(file),
            PlaybackSettings::default().max_bytes(256 << 10),
        )
        .ok()
    };
    let (mut playback, mut world) = (open()?, World::new());
    let mut first = None;
    for _ in 0..MAX_TICKS {
        if !matches!(playback.next_tick(&mut world), Ok(Some(_))) {
            break;
        }
        first = first.or(playback.client().whole_tick());
    }
    let last = playback.client().whole_tick()?;
    let middle = first? + (last - first?) / 2;
    let _ = playback.seek(last, &mut world);
    let _ = playback.seek(u64::MAX, &mut world);
    playback.seek(middle, &mut world).ok()?;

    let (mut fresh, mut fresh_world) = (open()?, World::new());
    fresh.seek(middle, &mut fresh_world).ok()?;
    // A finished file brings its own index, which may be forged.
    if playback.is_cut_short() && fresh.client().whole_tick().is_some() {
        assert_eq!(playback.client().whole_tick(), fresh.client().whole_tick());
        assert_eq!(world.len(), fresh_world.len());
        assert_eq!(describe(playback.client()), describe(fresh.client()));
    }
    Some(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut repaired = bytes.to_vec();
    repair_checksums(&mut repaired);
    if repaired != bytes {
        play(bytes);
    }
    play(&repaired);
});
