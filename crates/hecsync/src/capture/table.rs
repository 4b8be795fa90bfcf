//! The shadow of one archetype.

use std::any::TypeId;
use std::sync::Arc;

use bitvec::vec::BitVec;
use hecs::Archetype;

use super::locate::Point;
use super::record::Place;
use super::row_set;
use crate::protocol::{Registry, Shadow};
use crate::replicated::Replicated;
use crate::schema::NetId;
use crate::scope::Scope;

#[derive(Debug, Default)]
pub(super) struct Table {
    types: Vec<TypeId>,
    /// The registered components, in the protocol's order; each has its shadow.
    pub components: Arc<[usize]>,
    pub shadows: Vec<Shadow>,
    pub ids: Vec<NetId>,
    pub handles: Vec<u32>,
    pub places: Vec<Place>,
    /// Empty unless the archetype has a position, or a scope.
    pub positions: Vec<Point>,
    pub scopes: Vec<Scope>,
    /// The rows that hold another entity than before.
    pub replaced: BitVec,
    /// The rows in which anything changed.
    pub dirty: BitVec,
    /// Whether anything changed in each shadow, and in the positions.
    pub shadow_changed: Vec<bool>,
    pub moved: bool,
}

impl Table {
    pub fn new(archetype: &Archetype, registry: &Registry) -> Self {
        let types: Vec<_> = archetype.component_types().collect();
        let mut components: Vec<_> = types
            .iter()
            .filter_map(|id| registry.component_by_type.get(id).copied())
            .collect();
        components.sort_unstable();
        Self {
            types,
            shadows: components.iter().map(|_| Shadow::default()).collect(),
            shadow_changed: vec![false; components.len()],
            components: components.into(),
            ..Self::default()
        }
    }

    /// False after the world was replaced by one whose archetypes came in another order.
    pub fn describes(&self, archetype: &Archetype) -> bool {
        archetype.component_types().eq(self.types.iter().copied())
    }

    /// Finds the replaced rows, and adds the entities that were in them to `missing`.
    pub fn compare_rows(&mut self, archetype: &Archetype, missing: &mut Vec<NetId>) -> bool {
        let Some(mut markers) = archetype.get::<&mut Replicated>() else {
            return false;
        };
        let (len, handles) = (markers.len(), archetype.ids());
        missing.extend(self.ids.get(len..).unwrap_or_default());
        self.ids.resize(len, Replicated::UNASSIGNED);
        // No entity has this index, so new rows compare as replaced.
        self.handles.resize(len, u32::MAX);
        self.places.resize(len, Place::NONE);
        row_set::reset(&mut self.replaced, len);
        let same_handles = self.handles == handles;
        let mut any = false;
        for (group, (markers, ids)) in markers.chunks_mut(64).zip(self.ids.chunks(64)).enumerate() {
            let rows = group * 64..group * 64 + ids.len();
            let difference = markers
                .iter_mut()
                .zip(ids)
                .fold(0, |bits, (m, id)| bits | (m.get_exclusive().0 ^ id.0));
            if difference == 0
                && (same_handles || self.handles[rows.clone()] == handles[rows.clone()])
            {
                continue;
            }
            let mut mask = 0;
            for (bit, row) in rows.enumerate() {
                if markers[bit].get() != ids[bit] || self.handles[row] != handles[row] {
                    mask |= 1 << bit;
                    missing.extend((ids[bit] != Replicated::UNASSIGNED).then_some(ids[bit]));
                }
            }
            row_set::insert_masks(&mut self.replaced[group * 64..], &[mask]);
            any = true;
        }
        any
    }

    /// Adds the entities whose scope changed to `to_regroup`.
    pub fn compare_scopes(&mut self, archetype: &Archetype, to_regroup: &mut Vec<NetId>) {
        let Some(scopes) = archetype.get::<&Scope>() else {
            return;
        };
        self.scopes.resize(scopes.len(), Scope::new());
        for (row, (now, then)) in scopes.iter().zip(&mut self.scopes).enumerate() {
            if now != then || self.replaced[row] {
                then.clone_from(now);
                to_regroup.push(self.ids[row]);
            }
        }
    }

    /// The size of a row's variable-length values.
    pub fn blob_bytes(&self, row: usize) -> usize {
        let blobs = self.shadows.iter().flat_map(|shadow| {
            let per_row = shadow.blobs.len() / self.ids.len();
            &shadow.blobs[row * per_row..][..per_row]
        });
        blobs.map(|blob| blob.len()).sum()
    }
}
