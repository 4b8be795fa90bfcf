//! Capture: from the world's columns to blocks of quantised values with dirty masks.
//!
//! Columns are first compared with shadows in the same row order, which is a linear read. What
//! differs is then read into its block, where neighbours in space are neighbours in memory.

mod attributes;
mod block;
mod blocks;
mod bounds;
pub(crate) mod curve;
mod families;
mod fill;
mod grouping;
mod identities;
mod layout;
mod locate;
mod needs;
mod pinned;
mod place;
mod placement;
mod positions;
mod shadows;
mod slab;
mod table;
mod tree;
mod variables;
mod zone;

use hecs::{Entity, World};

pub(crate) use attributes::EntityAttributes;
pub(crate) use block::Block;
pub(crate) use bounds::Bounds;
pub(crate) use families::Families;
pub(crate) use layout::Layout;
pub(crate) use locate::{Point, PositionReader};
pub(crate) use needs::Needs;
pub(crate) use pinned::PinnedEntity;
pub(crate) use place::Place;
pub(crate) use positions::Positions;
#[cfg(feature = "cluster")]
pub(crate) use variables::{Variable, Written};
pub(crate) use zone::ZoneKey;

use crate::error::Error;
use crate::ids::{ConnectionId, FrameNumber};
use crate::prefetch::prefetch;
use crate::protocol::{Borrows, Protocol, ScanMode};
use crate::replicated::Replicated;
use crate::reuse::clear_and_trim;
use crate::schema::{NetId, words};
use crate::simd::InstructionSet;
use crate::snapshot::{Meta, PartKind, State, WriteTime};
use attributes::Attributes;
use blocks::Blocks;
use fill::Fill;
use identities::Identities;
use layout::{ComponentSet, LayoutKey};
use placement::{Placement, PlacementState};
use shadows::{Scan, Shadows};
use variables::Variables;
use zone::Zones;

/// How a world is captured.
pub(crate) struct CaptureSettings {
    pub positions: Option<PositionReader>,
    /// The top bits of the ids.
    pub node: u16,
    /// Whether the game declares every change.
    pub is_marked: bool,
    pub instructions: InstructionSet,
}

pub(crate) struct Capture {
    pub protocol: Protocol,
    settings: CaptureSettings,
    pub frame: FrameNumber,
    ids: Identities,
    attributes: Attributes,
    shadows: Shadows,
    placement: PlacementState,
    pub blocks: Blocks,
    pub zones: Zones,
    pub variables: Variables,
    pub families: Families,
    /// The components to read again at the next capture.
    marks: Vec<(NetId, usize)>,
    /// Entities that the game has declared changed, which may be new or gone.
    declared: Vec<Entity>,
    /// Entities whose group may have changed.
    to_regroup: Vec<NetId>,
    /// The entities that this frame found gone.
    pub removed: Vec<NetId>,
    /// What the last capture could not replicate.
    pub faults: Vec<Error>,
}

impl Capture {
    /// Its first frame is the one after `frame`.
    pub fn new(protocol: Protocol, settings: CaptureSettings, frame: FrameNumber) -> Self {
        let mut ids = Identities::default();
        ids.number_from(NetId(u64::from(settings.node) << 48 | 1));
        Self {
            protocol,
            settings,
            frame,
            ids,
            attributes: Attributes::default(),
            shadows: Shadows::default(),
            placement: PlacementState::default(),
            blocks: Blocks::default(),
            zones: Zones::default(),
            variables: Variables::default(),
            families: Families::default(),
            marks: Vec::new(),
            declared: Vec::new(),
            to_regroup: Vec::new(),
            removed: Vec::new(),
            faults: Vec::new(),
        }
    }

    /// Starts a frame in which nothing has changed yet.
    pub fn begin_frame(&mut self) {
        self.frame = self.frame + 1;
        clear_and_trim(&mut self.removed);
        clear_and_trim(&mut self.placement.reassigned);
        self.blocks.begin_frame(self.frame);
        self.zones.begin_frame();
        while let Some(index) = self.blocks.pop_empty() {
            (self.placement).release(index, &mut self.blocks, &mut self.zones);
        }
        self.zones.drop_released(&self.blocks);
    }

    /// Reads the world. Linear in its replicated columns, unless the game declares its changes.
    ///
    /// `is_edited` says that the engine's own calls may have spawned or despawned. With
    /// `task_blocks` it runs in parallel, in tasks of that many blocks.
    pub fn read(&mut self, world: &World, is_edited: bool, task_blocks: Option<usize>) {
        let parallel = task_blocks.is_some();
        let trusts_rows = self.settings.is_marked && !is_edited && self.has_same_rows(world);
        self.scan(world, !trusts_rows, parallel);
        self.assign_slots(world, true);
        if trusts_rows && !self.are_rows_to_read_right(world) {
            self.scan(world, true, parallel);
            self.assign_slots(world, false);
        }
        let fill = Fill {
            world,
            registry: &self.protocol.0,
            positions: self.settings.positions.as_ref(),
            shadows: &self.shadows,
            attributes: &self.attributes,
            frame: self.frame,
            instructions: self.settings.instructions,
        };
        fill.run(self.blocks.work(), task_blocks);
        (self.zones).index_changes(&self.blocks, self.settings.positions.as_ref(), self.frame);
        (self.variables).track(&self.protocol.0, &mut self.blocks, &self.ids, self.frame);
        if let count @ 1.. = self.ids.take_foreign() {
            self.faults.push(Error::ForeignIds(count));
        }
        self.marks.clear();
        clear_and_trim(&mut self.declared);
    }

    /// Whether nothing points to a spawn, a despawn, an insertion or a removal.
    fn has_same_rows(&self, world: &World) -> bool {
        if !self.ids.missing.is_empty() || !self.shadows.have_sizes_of(world) {
            return false;
        }
        self.declared
            .iter()
            .for_each(|&entity| self.ids.prefetch(entity));
        // A loop this short has many records on their way from memory at once.
        let known = self
            .declared
            .iter()
            .filter_map(|&entity| self.ids.by_handle(entity));
        known.for_each(|(_, record)| self.shadows.prefetch_row(record));
        let mut markers = Borrows::new(world);
        for &entity in &self.declared {
            if let Some((_, record)) = self.ids.by_handle(entity) {
                markers
                    .column(record.table)
                    .get(record.row as usize)
                    .inspect(|&marker| prefetch(marker));
                record
                    .place
                    .known()
                    .inspect(|place| prefetch(&self.blocks[place.block()]));
            }
        }
        self.declared
            .iter()
            .all(|&entity| match self.ids.by_handle(entity) {
                Some((id, record)) => record.is_in_row(id, &mut markers),
                None => !world.satisfies::<&Replicated>(entity),
            })
    }

    /// Rows move when others go, so a change that was not declared could put one entity's values
    /// into another's slot.
    fn are_rows_to_read_right(&self, world: &World) -> bool {
        let mut markers = Borrows::new(world);
        let mut to_read = (self.marks.iter().map(|(id, _)| id)).chain(self.reassigned());
        to_read.all(|&id| {
            self.ids
                .get(id)
                .is_none_or(|record| record.is_in_row(id, &mut markers))
        })
    }

    fn scan(&mut self, world: &World, matches_rows: bool, parallel: bool) {
        let (registry, is_marked) = (&*self.protocol.0, self.settings.is_marked);
        let scan = &mut Scan {
            world,
            registry,
            positions: self.settings.positions.as_ref(),
            mode: ScanMode {
                parallel,
                instructions: self.settings.instructions,
            },
            ids: &mut self.ids,
            blocks: &mut self.blocks,
            to_regroup: &mut self.to_regroup,
        };
        if matches_rows {
            self.shadows.match_rows(scan);
            (self.shadows).read_replaced(scan, |component| {
                is_marked || registry.ops[component].marked
            });
            self.shadows.compare_scopes(scan, !is_marked);
        }
        if !is_marked {
            self.shadows.scan_columns(scan);
        }
        for &entity in &self.declared {
            if let Some((id, _)) = scan.ids.by_handle(entity) {
                self.shadows.read_again(scan, id, None);
            }
        }
        for &(id, component) in &self.marks {
            self.shadows
                .read_again(scan, id, Some(component).filter(|_| !is_marked));
        }
        self.remove_missing();
    }

    fn remove_missing(&mut self) {
        while let Some(id) = self.ids.missing.pop() {
            let Some(&record) = self.ids.get(id).filter(|r| !self.shadows.is_in_row(id, r)) else {
                continue;
            };
            self.ids.remove(id);
            if let Some(place) = record.place.known() {
                self.placement.vacate(place, &mut self.blocks);
            }
            self.attributes.remove(id);
            self.variables.retain(id, |_| false);
            self.removed.push(id);
        }
        clear_and_trim(&mut self.ids.missing);
    }

    /// Moves entities whose group changed and, with `regroups`, some of those that strayed.
    fn assign_slots(&mut self, world: &World, regroups: bool) {
        let (registry, positions) = (&*self.protocol.0, self.settings.positions.as_ref());
        let placement = &mut Placement {
            state: &mut self.placement,
            world,
            positions,
            frame: self.frame,
            ids: &mut self.ids,
            tables: &mut self.shadows.tables,
            blocks: &mut self.blocks,
            zones: &mut self.zones,
        };
        self.to_regroup.sort_unstable();
        self.to_regroup.dedup();
        for &id in &self.to_regroup {
            match placement.assign_group(registry, id, self.attributes.get(id)) {
                Ok(Some(kept)) => self
                    .variables
                    .retain(id, |component| kept.contains(&component)),
                Ok(None) => {}
                Err(fault) => self.faults.push(fault),
            }
        }
        clear_and_trim(&mut self.to_regroup);
        if regroups && positions.is_some() {
            placement.regroup_some();
        }
        placement.place_all();
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// The entity's id, which it is given now if it has none.
    pub fn ensure_id(&mut self, world: &World, entity: Entity) -> Result<NetId, Error> {
        let marker = (world.get::<&Replicated>(entity).ok())
            .filter(|marker| marker.get() != Replicated::LINGERING)
            .ok_or(Error::NotReplicated(entity))?;
        if self.ids.identify(&marker, entity) {
            self.ids.missing.push(marker.get());
        }
        Ok(marker.get())
    }

    /// Sets the next id that is given out.
    pub fn number_from(&mut self, id: NetId) {
        self.ids.number_from(id);
    }

    pub fn next_id(&self) -> NetId {
        self.ids.next_id()
    }

    pub fn has_given_ids(&self) -> bool {
        self.ids.is_used
    }

    /// Forgets at once what was set on an entity, whose id may come back before the next capture.
    #[cfg(feature = "cluster")]
    pub fn forget(&mut self, id: NetId) {
        self.attributes.remove(id);
        self.variables.retain(id, |_| false);
        self.to_regroup.push(id);
    }

    /// Gives an entity whose marker holds `id` that very id.
    pub fn register_as(&mut self, entity: Entity, id: NetId) {
        self.ids.register(entity, id);
        self.ids.missing.push(id);
    }

    /// The handle that the entity had at the last capture.
    pub fn handle(&self, id: NetId) -> Option<Entity> {
        self.ids.handle(id)
    }

    /// The entity with this id, if it still exists.
    pub fn entity(&self, world: &World, id: NetId) -> Option<Entity> {
        (self.handle(id)).filter(|&entity| Replicated::id_of(world, entity) == Some(id))
    }

    /// The id that this handle had at the last capture.
    pub fn last_id(&self, entity: Entity) -> Option<NetId> {
        self.ids.by_handle(entity).map(|(id, _)| id)
    }

    /// The id and the slot that this handle had at the last capture.
    pub fn place_of(&self, entity: Entity) -> Option<(NetId, Place)> {
        let (id, record) = self.ids.by_handle(entity)?;
        Some((id, record.place.known()?))
    }

    pub fn place(&self, id: NetId) -> Option<Place> {
        self.ids.get(id)?.place.known()
    }

    /// The entities that got a slot in this frame, or whose attributes may have changed.
    pub fn reassigned(&self) -> &[NetId] {
        &self.placement.reassigned
    }

    /// The entity in this slot, as it is in this frame.
    pub fn pin(&self, place: Place) -> PinnedEntity {
        let block = &self.blocks[place.block()];
        PinnedEntity::new(
            block.layout.clone(),
            block.history.current().entity(place.slot()),
        )
    }

    /// Where and how the entity is in this frame.
    pub fn find(&self, id: NetId) -> Option<(Place, PinnedEntity)> {
        self.place(id).map(|place| (place, self.pin(place)))
    }

    /// Reads one entity now, as it despawns before the next frame.
    pub fn read_final_state(&mut self, world: &World, entity: Entity, id: NetId) -> PinnedEntity {
        let (registry, meta) = (&*self.protocol.0, self.meta(id));
        let types = Vec::from_iter(
            world
                .entity(entity)
                .iter()
                .flat_map(|e| e.component_types()),
        );
        let point = (self.settings.positions.as_ref()).and_then(|p| p.locate(world, entity));
        let ComponentSet { parts, tags } = ComponentSet::new(registry, types, point.is_some());
        let key = LayoutKey::new(registry, parts, tags.is_some(), self.attributes.get(id));
        let layout = self.placement.groups.layout(registry, &key);
        let mut values = State::default();
        values.lanes.extend(words(id.0));
        for part in &layout.storage.parts {
            let read = |index: usize| {
                registry.ops[index]
                    .column
                    .state(world, entity)
                    .unwrap_or_default()
            };
            let state = match part.kind {
                PartKind::Meta => meta.to_state(),
                PartKind::Tags => State {
                    lanes: Vec::from_iter(tags),
                    blobs: Vec::new(),
                },
                PartKind::Assigned(index) => {
                    (self
                        .variables
                        .assigned((id, index), read(index), self.frame + 1))
                    .clone()
                }
                PartKind::WriteTime(index) => self.variables.write_time((id, index)).to_state(),
                PartKind::Component(index) if registry.ops[index].once => self
                    .variables
                    .first_value((id, index), || read(index))
                    .clone(),
                PartKind::Component(index) => read(index),
            };
            values.lanes.extend_from_slice(&state.lanes);
            values.blobs.extend_from_slice(&state.blobs);
            if let PartKind::Component(index) = part.kind
                && registry.ops[index].has_server_hook()
            {
                self.variables.observe(id, entity, index, state);
            }
        }
        PinnedEntity::new(layout, values)
    }

    pub fn attributes(&self, id: NetId) -> Option<&EntityAttributes> {
        self.attributes.get(id)
    }

    pub fn attributes_of(&self, world: &World, entity: Entity) -> Option<&EntityAttributes> {
        let id = Replicated::id_of(world, entity).filter(|&id| self.handle(id) == Some(entity))?;
        self.attributes(id)
    }

    pub fn meta(&self, id: NetId) -> Meta {
        self.attributes.meta(id)
    }

    /// Use [`set_owner`](Self::set_owner) for the owner.
    pub fn attributes_mut(&mut self, id: NetId) -> &mut EntityAttributes {
        if self.to_regroup.last() != Some(&id) {
            self.to_regroup.push(id);
        }
        self.attributes.get_mut(id)
    }

    pub fn set_owner(&mut self, id: NetId, owner: Option<ConnectionId>) {
        self.attributes_mut(id);
        if self.attributes.set_owner(id, owner) {
            self.variables.forget_owner(id);
        }
    }

    pub fn owned(&self, owner: ConnectionId) -> impl Iterator<Item = NetId> {
        self.attributes.owned(owner).into_iter().flatten().copied()
    }

    /// The entities of every owner, in no particular order.
    pub fn all_owned(&self) -> impl Iterator<Item = NetId> {
        self.attributes.all_owned()
    }

    /// Whether any block has components that are revealed to some observers.
    pub fn has_audiences(&self) -> bool {
        self.placement.groups.revealing > 0
    }

    /// Puts one connection in place of another in every audience.
    pub fn replace_in_audiences(&mut self, old: ConnectionId, new: ConnectionId) {
        (self.to_regroup).extend(self.attributes.replace_in_audiences(old, new));
    }

    /// The entity whose position and visibility stand for this one's.
    pub fn root(&self, world: &World, mut id: NetId) -> NetId {
        // Links among the entities that exist have no cycle.
        while let Some(set) = self.attributes(id).filter(|set| set.follows_root)
            && let Some(parent) = set
                .meta
                .parent
                .filter(|&parent| self.entity(world, parent).is_some())
        {
            id = parent;
        }
        id
    }

    pub fn owned_count(&self, owner: ConnectionId) -> usize {
        self.attributes.owned(owner).map_or(0, |owned| owned.len())
    }

    pub fn persistent(&self) -> impl Iterator<Item = NetId> {
        self.attributes.persistent()
    }

    /// Has the next capture read this component again.
    pub fn mark(&mut self, component: usize, id: NetId) {
        self.marks.push((id, component));
        self.variables.correct(id, component);
    }

    /// Has the next capture read all of an entity, which may be new or gone.
    pub fn declare(&mut self, entity: Entity) {
        // Without frames the list must not grow for ever.
        if self.declared.len() == self.declared.capacity() && self.declared.len() > 2 * self.len() {
            self.declared.sort_unstable();
            self.declared.dedup();
            self.declared.reserve(self.declared.len());
        }
        self.declared.push(entity);
    }

    /// Notes that an owner's `write` is in the world, which holds it as `value`.
    pub fn accept_write(
        &mut self,
        key: (NetId, usize),
        write: State,
        value: State,
        time: WriteTime,
    ) {
        self.marks.push(key);
        self.variables.agree(key, write, value, time);
    }
}
