//! Network ids, and the handle, row and slot behind each.

use std::ops::Range;

use hecs::Entity;
use rustc_hash::FxHashMap;

use super::place::Place;
use crate::prefetch::prefetch;
use crate::protocol::Borrows;
use crate::replicated::Replicated;
use crate::schema::NetId;

pub(super) const NO_TABLE: u32 = u32::MAX;

#[derive(Debug, Clone, Copy)]
pub(super) struct Record {
    pub entity: Entity,
    pub table: u32,
    pub row: u32,
    pub place: Place,
}

impl Record {
    /// Whether its row of the world still holds the entity.
    pub fn is_in_row(&self, id: NetId, markers: &mut Borrows<'_, Replicated>) -> bool {
        let marker = markers.column(self.table).get(self.row as usize);
        marker.is_some_and(|marker| marker.get() == id)
    }
}

#[derive(Debug, Default)]
pub(super) struct Identities {
    next_id: u64,
    /// Whether any id has been given out or taken over.
    pub is_used: bool,
    /// The ids that this server had given out at the last capture.
    issued: Range<u64>,
    /// The markers that were found with any other id since then.
    foreign: usize,
    records: FxHashMap<NetId, Record>,
    /// The number of records that can come and go without the table growing.
    churn_room: usize,
    /// The id that each `hecs` index had last, for entities that are already despawned.
    by_index: Vec<NetId>,
    /// Entities that have left their row, and are gone unless they turn up in another.
    pub missing: Vec<NetId>,
}

impl Identities {
    /// Sets the next id that is given out.
    pub fn number_from(&mut self, id: NetId) {
        (self.next_id, self.issued) = (id.0, id.0..id.0);
    }

    pub fn next_id(&self) -> NetId {
        NetId(self.next_id)
    }

    /// Ends a capture. Returns how many markers came with another server's id.
    pub fn take_foreign(&mut self) -> usize {
        self.issued.end = self.next_id;
        std::mem::take(&mut self.foreign)
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn get(&self, id: NetId) -> Option<&Record> {
        self.records.get(&id)
    }

    pub fn get_mut(&mut self, id: NetId) -> Option<&mut Record> {
        self.records.get_mut(&id)
    }

    pub fn handle(&self, id: NetId) -> Option<Entity> {
        self.get(id).map(|record| record.entity)
    }

    /// The id that this handle had at the last capture, and its record.
    pub fn by_handle(&self, entity: Entity) -> Option<(NetId, &Record)> {
        let id = *self.by_index.get(entity.id() as usize)?;
        Some((id, self.get(id).filter(|record| record.entity == entity)?))
    }

    /// Asks for what [`by_handle`](Self::by_handle) reads first.
    pub fn prefetch(&self, entity: Entity) {
        self.by_index
            .get(entity.id() as usize)
            .inspect(|&id| prefetch(id));
    }

    /// Gives the marker a new id, unless it holds that of this very entity. Returns whether it did.
    pub fn identify(&mut self, marker: &Replicated, entity: Entity) -> bool {
        let is_new = self.handle(marker.get()) != Some(entity);
        if is_new {
            self.foreign += usize::from(marker.id().is_some_and(|id| !self.issued.contains(&id.0)));
            marker.set(NetId(self.next_id));
            self.next_id += 1;
            self.register(entity, marker.get());
        }
        is_new
    }

    /// One that left and came back since the last capture keeps its slot.
    pub fn register(&mut self, entity: Entity, id: NetId) {
        self.is_used = true;
        let (table, row, place) = (NO_TABLE, 0, Place::NONE);
        let new = Record {
            entity,
            table,
            row,
            place,
        };
        self.records.entry(id).or_insert(new).entity = entity;
        let index = entity.id() as usize;
        if index >= self.by_index.len() {
            self.by_index.resize(index + 1, Replicated::UNASSIGNED);
        }
        self.by_index[index] = id;
    }

    pub fn remove(&mut self, id: NetId) {
        if self.records.len() > self.churn_room {
            // Churn would make the table double at some later tick. Half empty, it never does.
            self.churn_room = self.records.len() * 9 / 8;
            (self.records).reserve(self.churn_room * 2 - self.records.len());
        }
        self.records.remove(&id);
    }
}
