//! Groups: the entities that may share a block.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::attributes::EntityAttributes;
use super::block::BlockFormat;
use super::curve::Key;
use super::layout::{Layout, LayoutKey};
use super::slab::Slab;
use super::table::Table;
use super::zone::{ZoneKey, Zones};
use crate::protocol::Registry;
use crate::scope::Scope;

/// Entities too large for this many to share a block are too costly to move.
const MIN_SPATIAL_CAPACITY: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct GroupKey {
    pub layout: LayoutKey,
    pub zone: ZoneKey,
    pub capacity: usize,
}

impl GroupKey {
    /// The key of the entity in this row, but for its capacity.
    pub fn of(
        registry: &Registry,
        table: &Table,
        row: u32,
        set: Option<&EntityAttributes>,
    ) -> Self {
        let follows_root = set.is_some_and(|set| set.follows_root && set.shown.is_none());
        let scope = table.scopes.get(row as usize);
        Self {
            layout: LayoutKey::new(
                registry,
                table.components.clone(),
                table.tags.is_some(),
                set,
            ),
            zone: ZoneKey {
                scope: scope.map(Scope::with_range_class).unwrap_or_default(),
                scene: set.and_then(|set| set.scene.clone()),
                shown: set.and_then(|set| set.shown),
                located: table.positions.is_some() && !follows_root,
                follows_root,
            },
            capacity: 0,
        }
    }
}

#[derive(Debug)]
pub(super) struct Group {
    pub format: BlockFormat,
    pub blocks: usize,
    /// Whether its blocks follow the curve.
    pub spatial: bool,
    /// Blocks by the start of their range. Unless it is spatial: those with room, by number.
    pub directory: BTreeMap<Key, u32>,
}

#[derive(Debug, Default)]
pub(super) struct Groups {
    pub slab: Slab<GroupKey, Group>,
    /// Each with the number of groups that have it.
    layouts: FxHashMap<LayoutKey, (Arc<Layout>, usize)>,
    /// How many groups have audiences.
    pub revealing: usize,
}

impl Groups {
    /// The layout that a group with this key has, or would have.
    pub fn layout(&self, registry: &Registry, key: &LayoutKey) -> Arc<Layout> {
        let known = self.layouts.get(key).map(|(layout, _)| layout.clone());
        known.unwrap_or_else(|| Arc::new(Layout::new(registry, key)))
    }

    /// The group for an entity with this key, and this many variable bytes.
    pub fn find_or_add(
        &mut self,
        registry: &Registry,
        (mut key, blob_bytes): (GroupKey, usize),
        axes: usize,
        zones: &mut Zones,
    ) -> u32 {
        let layout = self.layout(registry, &key.layout);
        key.capacity = layout.capacity(blob_bytes);
        let spatial = key.zone.located && key.capacity >= MIN_SPATIAL_CAPACITY;
        if key.zone.located && !spatial {
            // They would drift apart, and every observer would have to look at their block.
            key.capacity = 1;
        }
        self.slab.find(&key).unwrap_or_else(|| {
            let users = self.layouts.entry(key.layout.clone());
            users.or_insert((layout.clone(), 0)).1 += 1;
            self.revealing += usize::from(!layout.audiences.is_empty());
            let format = BlockFormat {
                layout,
                group: self.slab.next_number(),
                zone: zones.add_group(&key.zone),
                capacity: key.capacity,
                axes: if key.zone.located { axes } else { 0 },
                has_ranges: key.zone.scope.own_range().is_some(),
                every: key.zone.scope.every,
            };
            let group = Group {
                format,
                blocks: 0,
                spatial,
                directory: BTreeMap::new(),
            };
            self.slab.insert(key, group)
        })
    }

    pub fn remove(&mut self, number: u32, zones: &mut Zones) {
        zones.remove_group(self.slab[number].format.zone);
        self.revealing -= usize::from(!self.slab[number].format.layout.audiences.is_empty());
        let key = &self.slab.key(number).layout;
        if let Some((_, users)) = self.layouts.get_mut(key) {
            *users -= 1;
            if *users == 0 {
                self.layouts.remove(key);
            }
        }
        self.slab.remove(number);
    }
}
