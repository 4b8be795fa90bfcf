//! The shadow of one archetype.

use std::any::TypeId;
use std::sync::Arc;

use hecs::Archetype;
use rayon::prelude::*;

use super::layout::ComponentSet;
use super::locate::PositionReader;
use super::place::Place;
use crate::protocol::{GROUP, Registry, RowSet, ScanMode, Shadow, TASK_GROUPS, fit_rows, rows_in};
use crate::replicated::Replicated;
use crate::schema::{Blob, NetId};
use crate::scope::Scope;
use crate::simd::dispatch;

#[derive(Debug, Default)]
pub(super) struct Table {
    types: Vec<TypeId>,
    /// The registered components that are parts of a block, in the protocol's order. Each has its
    /// shadow.
    pub components: Arc<[usize]>,
    pub shadows: Vec<Shadow>,
    /// The value of the tags' lane, if its blocks have one.
    pub tags: Option<u32>,
    /// Nothing unless the archetype has a position.
    pub positions: Option<Shadow>,
    pub ids: Vec<NetId>,
    pub handles: Vec<u32>,
    pub places: Vec<Place>,
    /// Empty unless the archetype has a scope.
    pub scopes: Vec<Scope>,
    pub has_blobs: bool,
    /// The rows that hold another entity than before.
    pub replaced: RowSet,
}

impl Table {
    pub fn new(
        archetype: &Archetype,
        registry: &Registry,
        reader: Option<&PositionReader>,
    ) -> Self {
        let is_located = reader.is_some_and(|reader| reader.is_in(archetype));
        let ComponentSet { parts, tags } =
            ComponentSet::new(registry, archetype.component_types(), is_located);
        Self {
            types: archetype.component_types().collect(),
            shadows: parts.iter().map(|_| Shadow::default()).collect(),
            has_blobs: parts.iter().any(|&part| registry.wire[part].blobs > 0),
            components: parts,
            tags,
            positions: is_located.then(Shadow::default),
            ..Self::default()
        }
    }

    /// False after the world was replaced by one whose archetypes came in another order.
    pub fn describes(&self, archetype: &Archetype) -> bool {
        archetype.component_types().eq(self.types.iter().copied())
    }

    /// Finds the replaced rows, and adds the entities that were in them to `missing`.
    pub fn compare_rows(
        &mut self,
        archetype: &Archetype,
        missing: &mut Vec<NetId>,
        mode: ScanMode,
    ) -> bool {
        let Some(mut markers) = archetype.get::<&mut Replicated>() else {
            return false;
        };
        let (len, handles) = (markers.len(), archetype.ids());
        missing.extend(self.ids.get(len..).unwrap_or_default());
        self.ids.resize(len, Replicated::UNASSIGNED);
        // No entity has this index, so new rows compare as replaced.
        self.handles.resize(len, u32::MAX);
        self.places.resize(len, Place::NONE);
        fit_rows(&mut self.replaced, len);
        let (masks, rows) = (self.replaced.as_raw_mut_slice(), TASK_GROUPS * GROUP);
        let compare = |first: usize, markers: &mut [Replicated], masks: &mut [u32]| {
            let known = (&self.ids[first..], &self.handles[first..]);
            dispatch!(mode.instructions, |_simd| find_replaced(
                markers,
                &handles[first..],
                known,
                masks
            ))
        };
        let any = if mode.parallel && len > rows {
            let tasks = (markers.par_chunks_mut(rows)).zip(masks.par_chunks_mut(TASK_GROUPS));
            let found =
                (tasks.enumerate()).map(|(n, (markers, masks))| compare(n * rows, markers, masks));
            found.reduce(|| false, |a, b| a | b)
        } else {
            compare(0, &mut markers, masks)
        };
        if any {
            let ids = rows_in(&self.replaced).map(|row| self.ids[row]);
            missing.extend(ids.filter(|&id| id != Replicated::UNASSIGNED));
        }
        any
    }

    /// Adds those of these rows whose scope changed to `to_regroup`.
    pub fn compare_scopes(
        &mut self,
        archetype: &Archetype,
        rows: impl Iterator<Item = usize>,
        to_regroup: &mut Vec<NetId>,
    ) {
        let Some(scopes) = archetype.get::<&Scope>() else {
            return;
        };
        self.scopes.resize(scopes.len(), Scope::new());
        for row in rows {
            if scopes[row] != self.scopes[row] || self.replaced[row] {
                self.scopes[row].clone_from(&scopes[row]);
                to_regroup.push(self.ids[row]);
            }
        }
    }

    /// Reads the blobs of one row of the component at this position.
    pub fn read_blobs(
        &mut self,
        archetype: &Archetype,
        registry: &Registry,
        position: usize,
        row: usize,
    ) {
        let component = self.components[position];
        let (count, blobs) = (
            registry.wire[component].blobs,
            &mut self.shadows[position].blobs,
        );
        if count > 0 {
            blobs.resize(self.ids.len() * count, Blob::default());
            let source = &registry.ops[component].source;
            source.read_blobs(archetype, row, &mut blobs[row * count..][..count]);
        }
    }

    /// The size of a row's variable-length values.
    pub fn blob_bytes(&self, registry: &Registry, row: usize) -> usize {
        let shadows = self.components.iter().zip(&self.shadows);
        let blobs = shadows.flat_map(|(&component, shadow)| {
            let count = registry.wire[component].blobs;
            &shadow.blobs[row * count..][..count]
        });
        blobs.map(Blob::len).sum()
    }
}

/// Sets a mask for each group of rows, and returns whether any is not empty.
#[inline(always)]
fn find_replaced(
    markers: &mut [Replicated],
    handles: &[u32],
    (ids, known_handles): (&[NetId], &[u32]),
    masks: &mut [u32],
) -> bool {
    let mut any = false;
    for (group, (markers, mask)) in markers.chunks_mut(GROUP).zip(masks).enumerate() {
        let rows = group * GROUP..group * GROUP + markers.len();
        let (ids, handles, known) = (
            &ids[rows.clone()],
            &handles[rows.clone()],
            &known_handles[rows],
        );
        let (mut id_bits, mut handle_bits) = (0, 0);
        for row in 0..markers.len() {
            id_bits |= markers[row].get_exclusive().0 ^ ids[row].0;
            handle_bits |= handles[row] ^ known[row];
        }
        *mask = 0;
        if id_bits != 0 || handle_bits != 0 {
            for row in 0..markers.len() {
                let differs =
                    markers[row].get_exclusive() != ids[row] || handles[row] != known[row];
                *mask |= u32::from(differs) << row;
            }
            any = true;
        }
    }
    any
}
