//! Components that a relay holds without their Rust types.
//!
//! An entity keeps all its values in one [`Untyped`]. A marker type for each component sorts
//! entities into archetypes as the real types would, so capture needs no second path.

use std::any::{Any, TypeId};
use std::sync::Arc;

use hecs::{Archetype, Entity, EntityBuilder, World};

use crate::protocol::{
    Borrows, ColumnSource, ComponentOps, Protocol, Reading, RowReader, ScanMode, Shadow, SlotRows,
    TypedColumn,
};
use crate::schema::{Blob, DecodeError};
use crate::simd::InstructionSet;
use crate::snapshot::{Part, PartKind, State, Storage};

/// One for each marker type.
pub(super) const MAX_COMPONENTS: usize = 512;

const NO_TYPE: DecodeError = DecodeError::new("a relay has no Rust type for this component");

/// The values of one entity, laid out as `storage` says.
pub(super) struct Untyped {
    pub storage: Arc<Storage>,
    pub state: State,
    /// Whether it was written since the last capture.
    pub fresh: bool,
}

impl Untyped {
    fn part(&self, component: usize) -> Option<&Part> {
        let kind = PartKind::Component(component);
        let mut parts = self.storage.components(self.tags()).map(|(_, part)| part);
        parts.find(|part| part.kind == kind)
    }

    pub fn tags(&self) -> u32 {
        self.storage.tags_in(|lane| self.state.lanes[lane])
    }

    pub fn component(&self, component: usize) -> Option<State> {
        self.part(component).map(|part| State {
            lanes: self.state.lanes[part.lanes.clone()].to_vec(),
            blobs: self.state.blobs[part.blobs.clone()].to_vec(),
        })
    }
}

struct Has<const HIGH: usize, const LOW: usize>;

struct Marker {
    type_id: TypeId,
    add: fn(&mut EntityBuilder),
}

const fn marker<const HIGH: usize, const LOW: usize>() -> Marker {
    Marker {
        type_id: TypeId::of::<Has<HIGH, LOW>>(),
        add: |builder| _ = builder.add(Has::<HIGH, LOW>),
    }
}

macro_rules! markers {
    (row $high:literal: $($low:literal)*) => { [$(marker::<$high, $low>()),*] };
    ($($high:literal)*) => { [$(markers!(row $high: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
}

const MARKERS: &[[Marker; 16]; MAX_COMPONENTS / 16] = &markers!(
    0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
);

/// Says that the entity being built has this component.
pub(super) fn add_marker(builder: &mut EntityBuilder, component: usize) {
    (MARKERS.as_flattened()[component].add)(builder);
}

/// Reads a description, and backs each component with [`Untyped`] values. `intervals` has the
/// ticks between each one's sends.
pub(super) fn protocol(description: &[u8], intervals: &[u32]) -> Option<Protocol> {
    let mut protocol = Protocol::from_bytes(description).ok()?;
    let registry = Arc::get_mut(&mut protocol.0)?;
    for (component, wire) in registry.wire.iter().enumerate() {
        let type_id = MARKERS.as_flattened().get(component)?.type_id;
        let column = Column {
            component,
            blobs: wire.blobs,
        };
        let every = (*intervals.get(component)?).max(1);
        registry.ops.push(ComponentOps::new(
            type_id,
            Box::new(column),
            Box::new(column),
            every,
        ));
        registry.component_by_type.insert(type_id, component);
    }
    Some(protocol)
}

#[derive(Clone, Copy)]
struct Column {
    component: usize,
    blobs: usize,
}

impl Column {
    fn copy_blobs(&self, values: &Untyped, blobs: &mut [Blob]) {
        if let Some(part) = values.part(self.component) {
            blobs.clone_from_slice(&values.state.blobs[part.blobs.clone()]);
        }
    }
}

impl ColumnSource for Column {
    fn scan(&self, archetype: &Archetype, shadow: &mut Shadow, _: ScanMode) {
        let Some(rows) = archetype.get::<&Untyped>() else {
            return;
        };
        shadow.clear_changes();
        shadow.scan_rows(rows.len(), self.blobs, &mut |row, blobs| {
            // An entity that is not fresh may still be new to this row.
            if self.blobs > 0 {
                self.copy_blobs(&rows[row], blobs);
            }
            rows[row].fresh
        });
    }

    fn read_blobs(&self, archetype: &Archetype, row: usize, blobs: &mut [Blob]) {
        if let Some(rows) = archetype.get::<&Untyped>() {
            self.copy_blobs(&rows[row], blobs);
        }
    }

    fn gather(&self, world: &World, reading: &mut Reading<'_, u32>) {
        reading(&mut Reader(Borrows::new(world), self.component));
    }
}

/// Reads one component's lanes.
struct Reader<'w>(Borrows<'w, Untyped>, usize);

impl RowReader<u32> for Reader<'_> {
    fn prefetch(&mut self, _: &SlotRows<'_>) {}

    fn read(&mut self, at: &SlotRows<'_>, out: &mut [u32], _: InstructionSet) {
        self.0.for_each(at, |slot, values| {
            let lanes = values.part(self.1).map_or(0..0, |part| part.lanes.clone());
            for (lane, &value) in out
                .chunks_mut(at.rows.len())
                .zip(&values.state.lanes[lanes])
            {
                lane[slot] = value;
            }
        });
        at.fill_others(out);
    }
}

/// Only reading works: the rest is for clients and owners' writes, which need the type.
impl TypedColumn for Column {
    fn state(&self, world: &World, entity: Entity) -> Option<State> {
        world
            .get::<&Untyped>(entity)
            .ok()?
            .component(self.component)
    }

    fn boxed(&self, _: &State) -> Result<Box<dyn Any>, DecodeError> {
        Err(NO_TYPE)
    }

    fn set(&self, _: &mut World, _: Entity, _: &State) -> Result<(), DecodeError> {
        Err(NO_TYPE)
    }

    fn remove(&self, _: &mut World, _: Entity) {}

    fn add(&self, _: &mut EntityBuilder, _: &State) -> Result<(), DecodeError> {
        Err(NO_TYPE)
    }
}
