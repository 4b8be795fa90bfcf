//! How the entities of one group are stored, and what each kind of observer gets of them.

use std::any::TypeId;
use std::sync::Arc;

use super::attributes::EntityAttributes;
use crate::audience::Audiences;
use crate::ids::ConnectionId;
use crate::protocol::Registry;
use crate::snapshot::{MAX_TAGS, Meta, PartKind, SLOTS, Shape, Storage};

/// What a chunk of new entities may take, if it is to fit a datagram.
const CHUNK_BITS: usize = 8800;
const ID_BITS: usize = 6;
/// Metadata is mostly zeros and small numbers.
const META_BITS: usize = 24;
const MIN_BLOB_CLASS: usize = 16;
/// Blocks with collections are small, as their entities cannot be moved when they grow: a move
/// sends a collection whole. It is under the least capacity at which blocks follow space.
const COLLECTION_SLOTS: usize = 7;

/// The components that are bits of the tags' lane, in its order.
fn tags(registry: &Registry) -> impl Iterator<Item = usize> {
    (0..registry.wire.len())
        .filter(|&index| registry.wire[index].is_tag)
        .take(MAX_TAGS)
}

/// An entity's registered components.
pub(super) struct ComponentSet {
    /// Those that are parts of its layout, in order.
    pub parts: Arc<[usize]>,
    /// The value of its tags' lane, if it has one.
    pub tags: Option<u32>,
}

impl ComponentSet {
    /// Each further layout in one place makes the blocks there larger in area, and so adds to the
    /// views of all who look. The tags of an entity that `is_located` are therefore a value.
    pub fn new(
        registry: &Registry,
        types: impl IntoIterator<Item = TypeId>,
        is_located: bool,
    ) -> Self {
        let known = |id| registry.component_by_type.get(&id).copied();
        let (mut parts, mut lane) = (Vec::from_iter(types.into_iter().filter_map(known)), None);
        parts.sort_unstable();
        for (bit, tag) in tags(registry).enumerate().filter(|_| is_located) {
            let has_it = parts
                .binary_search(&tag)
                .map(|position| parts.remove(position))
                .is_ok();
            *lane.get_or_insert(0) |= u32::from(has_it) << bit;
        }
        Self {
            parts: parts.into(),
            tags: lane,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct LayoutKey {
    components: Arc<[usize]>,
    has_tags: bool,
    has_meta: bool,
    /// Nothing unless the owner is sent something else than others.
    owner: Option<ConnectionId>,
    audiences: Audiences,
}

impl LayoutKey {
    pub fn new(
        registry: &Registry,
        components: Arc<[usize]>,
        has_tags: bool,
        set: Option<&EntityAttributes>,
    ) -> Self {
        let meta = set.map(|set| set.meta).unwrap_or_default();
        let depends_on_owner = |&index: &usize| {
            let info = &registry.description.components[index];
            info.is_owner_only() || info.is_owner_written()
        };
        Self {
            owner: meta
                .owner
                .filter(|_| components.iter().any(depends_on_owner)),
            components,
            has_tags,
            has_meta: meta != Meta::default(),
            audiences: set.map(|set| set.audiences.clone()).unwrap_or_default(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub storage: Storage,
    /// The owner of all its entities, where that matters to what is sent.
    pub owner: Option<ConnectionId>,
    pub audiences: Audiences,
    /// For each part, the ticks between the sends that it causes.
    pub(super) intervals: Vec<u32>,
    /// The parts before this one are the metadata and the tags.
    pub(super) first_component: usize,
    pub has_collection: bool,
    /// For others, and for the owner.
    shapes: [Arc<Shape>; 2],
    fixed_bits: usize,
}

impl Layout {
    pub(super) fn new(registry: &Registry, key: &LayoutKey) -> Self {
        let (components, meta, owner) = (&key.components, key.has_meta, key.owner);
        let tags = Vec::from_iter(tags(registry).filter(|_| key.has_tags).map(Some));
        let tag_bits = tags.len();
        let infos = &registry.description.components;
        let written = components
            .iter()
            .filter(|&&c| owner.is_some() && infos[c].is_owner_written());
        let kinds = (meta.then_some(PartKind::Meta).into_iter())
            .chain(key.has_tags.then_some(PartKind::Tags))
            .chain(components.iter().map(|&index| PartKind::Component(index)))
            .chain(written.clone().map(|&index| PartKind::Assigned(index)))
            .chain(written.map(|&index| PartKind::WriteTime(index)));
        let storage = Storage::with_tags(kinds, tags, &registry.wire);
        let interval = |kind| match kind {
            PartKind::Component(index) | PartKind::WriteTime(index) => {
                registry.ops.get(index).map_or(1, |b| b.every)
            }
            _ => 1,
        };
        let lanes = components
            .iter()
            .flat_map(|&index| &registry.wire[index].lanes);
        let lane_bits: usize = lanes
            .filter(|(_, rare)| !rare)
            .map(|&(bits, _)| bits as usize)
            .sum();
        let shape = |mine| Arc::new(project(registry, &storage, (mine, &[]), Some));
        let for_others = shape(false);
        Self {
            first_component: usize::from(meta) + usize::from(key.has_tags),
            intervals: storage
                .parts
                .iter()
                .map(|part| interval(part.kind))
                .collect(),
            has_collection: components
                .iter()
                .any(|&index| infos[index].schema().has_collection()),
            shapes: [
                for_others.clone(),
                owner.map_or(for_others, |_| shape(true)),
            ],
            fixed_bits: ID_BITS + tag_bits + lane_bits + usize::from(meta) * META_BITS,
            storage,
            owner,
            audiences: key.audiences.clone(),
        }
    }

    /// How many entities with this many variable bytes go into a block.
    pub fn capacity(&self, blob_bytes: usize) -> usize {
        // Coarse classes, so that a growing value seldom changes block.
        let class = blob_bytes.max(MIN_BLOB_CLASS).next_power_of_two();
        let blob_bits = if self.storage.blobs == 0 {
            0
        } else {
            8 * class
        };
        let most = if self.has_collection {
            COLLECTION_SLOTS
        } else {
            SLOTS
        };
        (CHUNK_BITS / (self.fixed_bits + blob_bits)).clamp(1, most)
    }

    /// About the most that an entity takes in full, in a block of this capacity.
    pub(super) fn entity_bits(&self, capacity: usize) -> usize {
        match self.storage.blobs == 0 || self.has_collection {
            true => self.fixed_bits,
            false => CHUNK_BITS / capacity,
        }
    }

    /// What an observer gets that takes all components.
    pub fn shape(&self, observer: ConnectionId) -> Arc<Shape> {
        self.shapes[usize::from(self.owner == Some(observer))].clone()
    }

    /// What one gets that is not the owner, but reads the `revealed` components too. `number` gives
    /// its own index for each component that it takes.
    pub fn partial_shape(
        &self,
        registry: &Registry,
        revealed: &[usize],
        number: impl Fn(usize) -> Option<usize>,
    ) -> Arc<Shape> {
        Arc::new(project(registry, &self.storage, (false, revealed), number))
    }

    /// The components that all may read, without the tags.
    pub fn public_components(&self) -> impl Iterator<Item = usize> {
        (self.shapes[0].parts.iter()).filter_map(|part| part.kind.component())
    }
}

fn project(
    registry: &Registry,
    storage: &Storage,
    (mine, revealed): (bool, &[usize]),
    number: impl Fn(usize) -> Option<usize>,
) -> Shape {
    let sent = |kind| match kind {
        PartKind::Meta | PartKind::Tags => true,
        PartKind::Assigned(_) => mine,
        PartKind::WriteTime(_) if mine => false,
        PartKind::Component(index) | PartKind::WriteTime(index) => {
            let info = &registry.description.components[index];
            number(index).is_some()
                && if mine {
                    !info.is_owner_written()
                } else {
                    !info.is_owner_only() || revealed.contains(&index)
                }
        }
    };
    let mut parts: Vec<_> = storage
        .parts
        .iter()
        .filter(|part| sent(part.kind))
        .cloned()
        .collect();
    parts.sort_by_key(|part| part.kind.rank());
    Shape::new(parts, &storage.tags, &registry.wire, number)
}
