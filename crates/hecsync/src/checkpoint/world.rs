//! A whole world in the exact form.
//!
//! It keeps the order of archetypes and rows, the handles and the free list. Queries and spawns
//! then go on as they would have, which a deterministic simulation depends on.

use std::any::TypeId;

use hecs::{Entity, EntityBuilder, EntityRef, World};
use rustc_hash::FxHashSet;

use super::catalog::{Catalog, StoredCatalog};
use super::entity::{Composition, Identity, get_count};
use super::{Checkpoint, CheckpointError};
use crate::bits::{BitReader, BitWriter};
use crate::protocol::{Registry, read_text, write_text};
use crate::replicated::Replicated;
use crate::schema::{DecodeError, NetId, Unmatched};

/// What a server has besides its entities.
#[derive(Debug)]
pub(crate) struct Header {
    pub next_id: NetId,
    pub main_scene: Option<String>,
    pub additive_scenes: Vec<String>,
    /// On a node, those of the entities that have been handed over.
    pub epochs: Vec<(NetId, u64)>,
}

pub(crate) struct RestoredWorld {
    pub header: Header,
    pub world: World,
    pub identities: Vec<(Entity, Identity)>,
    pub unmatched: Vec<Unmatched>,
}

/// Despawned, and only waiting for the host's client to see that.
fn is_lingering(entity: &EntityRef<'_>) -> bool {
    (entity.get::<&Replicated>()).is_some_and(|marker| marker.get() == Replicated::LINGERING)
}

fn write_handles(handles: &[Entity], out: &mut BitWriter) {
    out.number(handles.len() as u64);
    for handle in handles {
        out.number(handle.id().into());
        out.number((handle.to_bits().get() >> 32) - 1);
    }
}

fn read_handles(input: &mut BitReader<'_>) -> Result<Vec<Entity>, DecodeError> {
    let count = get_count(input)?;
    let mut read = || {
        let index = u32::try_from(input.number()).ok()?;
        let generation = u32::try_from(input.number()).ok()?.checked_add(1)?;
        Entity::from_bits(u64::from(generation) << 32 | u64::from(index))
            .filter(|_| !input.failed())
    };
    (0..count)
        .map(|_| read().ok_or(DecodeError::TRUNCATED))
        .collect()
}

/// The world's free list, after any other indices that no saved entity has.
fn free_handles(world: &World, live: &[Entity]) -> Vec<Entity> {
    let free = Vec::from_iter(world.freelist());
    let known = FxHashSet::from_iter(live.iter().chain(&free).map(|handle| handle.id()));
    let unused =
        (0..known.iter().copied().max().unwrap_or(0)).filter(|index| !known.contains(index));
    let unused = unused.filter_map(|index| Entity::from_bits(1 << 32 | u64::from(index)));
    unused.chain(free).collect()
}

/// `is_own` says which types are the engine's, and need no saving.
pub(crate) fn save(
    registry: &Registry,
    (world, tick): (&World, u64),
    header: &Header,
    identity: impl Fn(Entity) -> Option<Identity>,
    is_own: impl Fn(TypeId) -> bool,
) -> Result<Checkpoint, CheckpointError> {
    let (out, scratch) = (&mut BitWriter::default(), &mut BitWriter::default());
    let catalog = Catalog::write(registry, out)?;
    out.number(header.next_id.0);
    out.flag(header.main_scene.is_some());
    header
        .main_scene
        .iter()
        .for_each(|name| write_text(out, name));
    out.number(header.additive_scenes.len() as u64);
    header
        .additive_scenes
        .iter()
        .for_each(|name| write_text(out, name));

    let live = world.iter().filter(|entity| !is_lingering(entity));
    let live = Vec::from_iter(live.map(|entity| entity.entity()));
    write_handles(&live, out);
    write_handles(&free_handles(world, &live), out);

    let (mut entities, mut unsaved) = (world.iter(), FxHashSet::default());
    out.number(world.archetypes().len() as u64);
    for archetype in world.archetypes() {
        let rows = entities.by_ref().take(archetype.len() as usize);
        let rows = Vec::from_iter(rows.filter(|entity| !is_lingering(entity)));
        let composition = Composition::of(&catalog, archetype.component_types(), |type_id| {
            unsaved.extend((!rows.is_empty() && !is_own(type_id)).then_some(type_id));
        });
        composition.write(out);
        out.number(rows.len() as u64);
        for entity in rows {
            composition.write_entity(&catalog, (entity, identity(entity.entity())), scratch, out);
        }
    }
    if !header.epochs.is_empty() {
        out.number(header.epochs.len() as u64);
        (header.epochs.iter().flat_map(|&(id, epoch)| [id.0, epoch])).for_each(|n| out.number(n));
    }
    if !unsaved.is_empty() {
        tracing::warn!(
            types = unsaved.len(),
            "the checkpoint lacks components that are not registered"
        );
    }
    Ok(Checkpoint::new(tick, unsaved.len(), &out.to_bytes()))
}

/// A world of these handles, with no components.
fn spawn_handles(live: &[Entity], free: &[Entity]) -> Result<World, DecodeError> {
    let mut indices = Vec::from_iter(live.iter().chain(free).map(|handle| handle.id()));
    indices.sort_unstable();
    if !indices
        .into_iter()
        .zip(0..)
        .all(|(index, expected)| index == expected)
    {
        return Err(DecodeError::new("its handles have gaps or repeats"));
    }
    // In any other order, each spawn would search the free list.
    let (mut world, mut rising) = (World::new(), live.to_vec());
    rising.sort_unstable_by_key(|handle| handle.id());
    rising
        .into_iter()
        .for_each(|handle| world.spawn_at(handle, ()));
    world.set_freelist(free);
    Ok(world)
}

pub(crate) fn restore(
    registry: &Registry,
    checkpoint: &Checkpoint,
) -> Result<RestoredWorld, CheckpointError> {
    let (input, mut unmatched) = (&mut BitReader::new(checkpoint.body()), Vec::new());
    let catalog = StoredCatalog::read(registry, input, &mut unmatched)?;
    let mut header = Header {
        next_id: NetId(input.number()),
        main_scene: input.flag().then(|| read_text(input)).transpose()?,
        additive_scenes: (0..get_count(input)?)
            .map(|_| read_text(input))
            .collect::<Result<_, _>>()?,
        epochs: Vec::new(),
    };
    let (live, free) = (read_handles(input)?, read_handles(input)?);
    let (mut world, mut identities) = (spawn_handles(&live, &free)?, Vec::new());

    let (mut handles, mut builder, mut scratch) = (&live[..], EntityBuilder::new(), Vec::new());
    for _ in 0..get_count(input)? {
        let composition = Composition::read(&catalog, input)?;
        // An archetype that is empty now still has its place in later queries.
        if let Ok(empty) = composition.archetype(&catalog).into_batch(0).build() {
            world.spawn_column_batch(empty);
        }
        let count = input.number().try_into().unwrap_or(usize::MAX);
        for &entity in handles.split_off(..count).ok_or(DecodeError::TRUNCATED)? {
            let identity = composition.read_entity(&catalog, input, &mut scratch, &mut builder)?;
            identities.extend(identity.map(|identity| (entity, identity)));
            world
                .insert(entity, builder.build())
                .map_err(|_| DecodeError::TRUNCATED)?;
        }
    }
    if input.remaining() >= 8 {
        let count = Some(get_count(input)?).filter(|&count| count > 0);
        let epochs = 0..count.ok_or(DecodeError::new("it goes on after its entities"))?;
        header.epochs = epochs
            .map(|_| (NetId(input.number()), input.number()))
            .collect();
    }
    if input.failed() || input.remaining() >= 8 || !handles.is_empty() {
        return Err(DecodeError::new("its entities do not end where it does").into());
    }
    let mut ids = FxHashSet::from_iter([Replicated::UNASSIGNED, Replicated::LINGERING]);
    let is_given = |id: NetId| id.node() != header.next_id.node() || id < header.next_id;
    let has_room = (1..1 << 47).contains(&(header.next_id.0 << 16 >> 16));
    if !has_room
        || !identities
            .iter()
            .all(|(_, known)| is_given(known.id) && ids.insert(known.id))
    {
        return Err(DecodeError::new("a network id is repeated, or was never given out").into());
    }
    Ok(RestoredWorld {
        header,
        world,
        identities,
        unmatched,
    })
}
