//! Capture: from the world's columns to blocks of quantised values with dirty masks.
//!
//! Columns are first compared with shadows in the same row order, which is a linear read. Only
//! what differs is then gathered into its block, where neighbours in space are neighbours in
//! memory.

mod block;
mod bounds;
#[cfg(feature = "cluster")]
mod cluster_ids;
pub(crate) mod curve;
mod fill;
mod group;
mod layout;
mod locate;
mod placement;
mod record;
mod row_set;
mod rows;
mod slab;
mod table;
mod tracking;
mod variables;
mod zone;

use std::collections::BTreeSet;

use hecs::{Entity, World};
use rustc_hash::FxHashMap;

pub(crate) use block::{Block, Encoding, PinnedEntity, ShareKey, Shared};
pub(crate) use bounds::Bounds;
pub(crate) use layout::Layout;
pub(crate) use locate::{Point, PositionReader};
pub(crate) use record::{EntityAttributes, Place};
pub(crate) use zone::{Zone, ZoneKey};

use crate::error::Error;
use crate::ids::{ConnectionId, FrameNumber};
use crate::protocol::Protocol;
use crate::replicated::Replicated;
use crate::schema::NetId;
use crate::snapshot::{Meta, State};
use group::{Group, GroupKey};
use record::{NO_TABLE, Record};
use slab::Slab;
use table::Table;
use variables::Variables;

pub(crate) struct Capture {
    pub protocol: Protocol,
    positions: Option<PositionReader>,
    next_id: u64,
    tables: Vec<Table>,
    records: FxHashMap<NetId, Record>,
    /// The number of records that can come and go without the table growing.
    churn_room: usize,
    /// The id that each `hecs` index had last, for entities that are already despawned.
    by_index: Vec<NetId>,
    attributes: FxHashMap<NetId, EntityAttributes>,
    owned: FxHashMap<ConnectionId, BTreeSet<NetId>>,
    groups: Slab<GroupKey, Group>,
    free_blocks: Vec<u32>,
    regroup_cursor: usize,
    /// Entities that have left their row, and are gone unless they turn up in another.
    missing: Vec<NetId>,
    /// Entities whose group may have changed.
    to_regroup: Vec<NetId>,
    /// Entities on their way into a group, by group and place on its curve.
    unplaced: Vec<(u32, curve::Key)>,
    spare_unplaced: Vec<(u32, curve::Key)>,
    /// Scratch space for dividing a range.
    keys: Vec<curve::Key>,
    marks: Vec<(usize, NetId)>,
    /// Scratch space: one set of rows, as masks.
    masks: Vec<u64>,
    /// The blocks that changed in this frame.
    changed: Vec<u32>,
    pub variables: Variables,
    /// What the last capture could not replicate.
    pub faults: Vec<Error>,
    pub frame: FrameNumber,
    pub blocks: Vec<Block>,
    pub zones: Slab<ZoneKey, Zone>,
    /// The blocks that an entity left for another in this frame.
    pub departed: Vec<u32>,
}

impl Capture {
    pub fn new(
        protocol: Protocol,
        positions: Option<PositionReader>,
        node: u16,
        frame: FrameNumber,
    ) -> Self {
        Self {
            protocol,
            positions,
            next_id: u64::from(node) << 48 | 1,
            tables: Vec::new(),
            records: FxHashMap::default(),
            churn_room: 0,
            by_index: Vec::new(),
            attributes: FxHashMap::default(),
            owned: FxHashMap::default(),
            groups: Slab::default(),
            free_blocks: Vec::new(),
            regroup_cursor: 0,
            missing: Vec::new(),
            to_regroup: Vec::new(),
            unplaced: Vec::new(),
            spare_unplaced: Vec::new(),
            keys: Vec::new(),
            marks: Vec::new(),
            masks: Vec::new(),
            changed: Vec::new(),
            variables: Variables::default(),
            faults: Vec::new(),
            frame,
            blocks: Vec::new(),
            zones: Slab::default(),
            departed: Vec::new(),
        }
    }

    /// Starts a frame in which nothing has changed yet.
    pub fn begin_frame(&mut self) {
        self.frame = self.frame + 1;
        self.departed.clear();
        let mut changed = std::mem::take(&mut self.changed);
        for index in changed.drain(..) {
            let block = &mut self.blocks[index as usize];
            block.begin_frame();
            self.zones[block.zone].changed.clear();
            if block.occupied == 0 {
                self.release_block(index);
            }
        }
        self.changed = changed;
        self.zones
            .values_mut()
            .for_each(|zone| zone.drop_released(&self.blocks));
    }

    /// Reads the world. Linear in its replicated columns.
    ///
    /// With `task_blocks` it runs in parallel, in tasks of that many blocks.
    pub fn read(&mut self, world: &World, task_blocks: Option<usize>) {
        self.match_rows(world);
        self.scan_columns(world, task_blocks.is_some());
        self.remove_missing();
        self.assign_blocks();
        self.fill(task_blocks);
        self.track_variables();
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// The entity's id, which it is given now if it has none.
    pub fn ensure_id(&mut self, world: &World, entity: Entity) -> Result<NetId, Error> {
        let marker = (world.get::<&Replicated>(entity).ok())
            .filter(|marker| marker.get() != Replicated::LINGERING)
            .ok_or(Error::NotReplicated(entity))?;
        if self.handle(marker.get()) != Some(entity) {
            marker.set(self.register(entity));
            self.missing.push(marker.get());
        }
        Ok(marker.get())
    }

    fn register(&mut self, entity: Entity) -> NetId {
        let id = NetId(self.next_id);
        self.next_id += 1;
        self.records.insert(
            id,
            Record {
                entity,
                table: NO_TABLE,
                row: 0,
                place: Place::NONE,
            },
        );
        let index = entity.id() as usize;
        if index >= self.by_index.len() {
            self.by_index.resize(index + 1, Replicated::UNASSIGNED);
        }
        self.by_index[index] = id;
        id
    }

    /// The handle that the entity had at the last capture.
    pub fn handle(&self, id: NetId) -> Option<Entity> {
        self.records.get(&id).map(|record| record.entity)
    }

    /// The entity with this id, if it still exists.
    pub fn entity(&self, world: &World, id: NetId) -> Option<Entity> {
        self.handle(id)
            .filter(|&entity| Replicated::id_of(world, entity) == Some(id))
    }

    /// The id that this handle had at the last capture.
    pub fn last_id(&self, entity: Entity) -> Option<NetId> {
        let id = self.by_index.get(entity.id() as usize).copied();
        id.filter(|&id| self.handle(id) == Some(entity))
    }

    pub fn place(&self, id: NetId) -> Option<Place> {
        self.records.get(&id)?.place.known()
    }

    pub fn attributes(&self, id: NetId) -> Option<&EntityAttributes> {
        self.attributes.get(&id)
    }

    pub fn attributes_of(&self, world: &World, entity: Entity) -> Option<&EntityAttributes> {
        let id = Replicated::id_of(world, entity).filter(|&id| self.handle(id) == Some(entity))?;
        self.attributes(id)
    }

    /// The entity in this slot, as it is in this frame.
    pub fn pin(&self, place: Place) -> PinnedEntity {
        let block = &self.blocks[place.block() as usize];
        PinnedEntity {
            layout: block.layout.clone(),
            version: block.current.clone(),
            slot: place.slot(),
        }
    }

    /// Where and how the entity is in this frame.
    pub fn find(&self, id: NetId) -> Option<(Place, PinnedEntity)> {
        self.place(id).map(|place| (place, self.pin(place)))
    }

    pub fn meta(&self, id: NetId) -> Meta {
        self.attributes(id)
            .map(|attributes| attributes.meta)
            .unwrap_or_default()
    }

    /// Use [`set_owner`](Self::set_owner) for the owner.
    pub fn attributes_mut(&mut self, id: NetId) -> &mut EntityAttributes {
        if self.to_regroup.last() != Some(&id) {
            self.to_regroup.push(id);
        }
        self.attributes.entry(id).or_default()
    }

    pub fn set_owner(&mut self, id: NetId, owner: Option<ConnectionId>) {
        let old = std::mem::replace(&mut self.attributes_mut(id).meta.owner, owner);
        if old != owner {
            self.disown(id, old);
            self.variables.forget_owner(id);
            if let Some(owner) = owner {
                self.owned.entry(owner).or_default().insert(id);
            }
        }
    }

    fn disown(&mut self, id: NetId, owner: Option<ConnectionId>) {
        let Some(owner) = owner else { return };
        if self
            .owned
            .get_mut(&owner)
            .is_some_and(|owned| owned.remove(&id) && owned.is_empty())
        {
            self.owned.remove(&owner);
        }
    }

    pub fn owned(&self, owner: ConnectionId) -> impl Iterator<Item = NetId> {
        self.owned.get(&owner).into_iter().flatten().copied()
    }

    pub fn persistent(&self) -> impl Iterator<Item = NetId> {
        self.attributes
            .iter()
            .filter(|(_, attributes)| attributes.meta.persistent)
            .map(|(&id, _)| id)
    }

    /// Has the next capture read this component again.
    pub fn mark(&mut self, component: usize, id: NetId) {
        self.marks.push((component, id));
        self.variables.correct(id, component);
    }

    /// Notes that an owner's `write` is in the world, which holds it as `value`.
    pub fn accept_write(&mut self, component: usize, id: NetId, write: State, value: State) {
        self.marks.push((component, id));
        self.variables.agree(id, component, write, value);
    }

    /// The memory of old versions that observers still need.
    pub fn history_bytes(&self) -> usize {
        self.blocks.iter().map(Block::history_bytes).sum()
    }

    fn remove_missing(&mut self) {
        while let Some(id) = self.missing.pop() {
            let Some(&record) = self.records.get(&id) else {
                continue;
            };
            let table = self.tables.get(record.table as usize);
            if table.is_some_and(|table| table.ids.get(record.row as usize) == Some(&id)) {
                continue;
            }
            if self.records.len() > self.churn_room {
                // Churn would make the table double at some later tick. Half empty, it never does.
                self.churn_room = self.records.len() * 9 / 8;
                self.records
                    .reserve(self.churn_room * 2 - self.records.len());
            }
            self.records.remove(&id);
            if let Some(place) = record.place.known() {
                self.vacate(place);
            }
            if let Some(attributes) = self.attributes.remove(&id) {
                self.disown(id, attributes.meta.owner);
            }
            self.variables.retain(id, |_| false);
        }
    }

    /// The block, entered in the list of those that changed.
    fn touch(&mut self, index: u32) -> &mut Block {
        let block = &mut self.blocks[index as usize];
        if !std::mem::replace(&mut block.listed, true) {
            self.changed.push(index);
        }
        block
    }
}
