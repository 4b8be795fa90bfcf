//! How the entities of one group are stored, and what each kind of observer gets of them.

use std::sync::Arc;

use crate::ids::ConnectionId;
use crate::protocol::Registry;
use crate::snapshot::{PartKind, SLOTS, Shape, Storage};

/// What a chunk of new entities may take, if it is to fit a datagram.
const CHUNK_BITS: usize = 8800;
const ID_BITS: usize = 6;
/// Metadata is mostly zeros and small numbers.
const META_BITS: usize = 24;
/// Blocks with collections are small, as their entities cannot be moved when they grow: a move
/// sends a collection whole.
const COLLECTION_SLOTS: usize = 4;

#[derive(Debug)]
pub(crate) struct Layout {
    pub storage: Storage,
    /// The owner of all its entities, where that matters to what is sent.
    pub owner: Option<ConnectionId>,
    /// For each part, the ticks between the sends that it causes.
    pub(super) intervals: Vec<u32>,
    pub has_collection: bool,
    /// For others, and for the owner.
    shapes: [Arc<Shape>; 2],
    fixed_bits: usize,
}

impl Layout {
    /// Whether the owner of an entity with these components is sent something else than others.
    pub fn depends_on_owner(registry: &Registry, components: &[usize]) -> bool {
        let mut infos = components
            .iter()
            .map(|&index| &registry.description.components[index]);
        infos.any(|info| info.is_owner_only() || info.is_owner_written())
    }

    pub fn new(
        registry: &Registry,
        components: &[usize],
        meta: bool,
        owner: Option<ConnectionId>,
    ) -> Self {
        let infos = &registry.description.components;
        let written = components
            .iter()
            .filter(|&&c| owner.is_some() && infos[c].is_owner_written());
        let kinds = (meta.then_some(PartKind::Meta).into_iter())
            .chain(components.iter().map(|&index| PartKind::Component(index)))
            .chain(written.map(|&index| PartKind::Assigned(index)));
        let storage = Storage::new(kinds, &registry.wire);
        let interval = |kind| match kind {
            PartKind::Component(index) => registry.ops.get(index).map_or(1, |b| b.every),
            _ => 1,
        };
        let lanes = components
            .iter()
            .flat_map(|&index| &registry.wire[index].lanes);
        let lane_bits: usize = lanes
            .filter(|(_, rare)| !rare)
            .map(|&(bits, _)| bits as usize)
            .sum();
        Self {
            intervals: storage
                .parts
                .iter()
                .map(|part| interval(part.kind))
                .collect(),
            has_collection: components
                .iter()
                .any(|&index| infos[index].schema().has_collection()),
            shapes: [false, owner.is_some()]
                .map(|mine| Arc::new(project(registry, &storage, mine, None))),
            fixed_bits: ID_BITS + lane_bits + usize::from(meta) * META_BITS,
            storage,
            owner,
        }
    }

    /// How many entities with this many variable bytes go into a block.
    pub fn capacity(&self, blob_bytes: usize) -> usize {
        // Coarse classes, so that a growing value seldom changes block.
        let class =
            |bytes: usize| 1 << bytes.max(8).next_power_of_two().ilog2().next_multiple_of(2);
        let blob_bits = if self.storage.blobs == 0 {
            0
        } else {
            8 * class(blob_bytes)
        };
        let most = if self.has_collection {
            COLLECTION_SLOTS
        } else {
            SLOTS
        };
        (CHUNK_BITS / (self.fixed_bits + blob_bits)).clamp(1, most)
    }

    /// What `observer` gets. A spectator's `subset` lists its components, sorted.
    pub fn shape(
        &self,
        registry: &Registry,
        observer: ConnectionId,
        subset: Option<&[usize]>,
    ) -> Arc<Shape> {
        match subset {
            None => self.shapes[usize::from(self.owner == Some(observer))].clone(),
            Some(_) => Arc::new(project(registry, &self.storage, false, subset)),
        }
    }
}

fn project(registry: &Registry, storage: &Storage, mine: bool, subset: Option<&[usize]>) -> Shape {
    let number = |index| subset.map_or(Ok(index), |subset| subset.binary_search(&index));
    let sent = |kind| match kind {
        PartKind::Meta | PartKind::Tags => true,
        PartKind::Assigned(_) => mine,
        PartKind::Component(index) => {
            let info = &registry.description.components[index];
            number(index).is_ok()
                && if mine {
                    !info.is_owner_written()
                } else {
                    !info.is_owner_only()
                }
        }
    };
    let mut parts: Vec<_> = storage
        .parts
        .iter()
        .filter(|part| sent(part.kind))
        .cloned()
        .collect();
    parts.sort_by_key(|part| part.kind.component());
    Shape::new(parts, &registry.wire, |index| {
        number(index).unwrap_or_default()
    })
}
