//! A relay's world: the nodes' entities under their own ids, for the relay's server to capture.

use std::sync::Arc;

use hecs::{Entity, EntityBuilder, World};
use rustc_hash::FxHashMap;

use super::feed::Change;
use crate::bits::ones;
use crate::capture::ZoneKey;
use crate::cluster::region::Region;
use crate::cluster::rules::Located;
use crate::cluster::schema::{self, Rows};
use crate::cluster::untyped::{Untyped, add_marker};
use crate::ids::ConnectionId;
use crate::replicated::Replicated;
use crate::schema::NetId;
use crate::scope::Scope;
use crate::server::Server;
use crate::simd::{InstructionSet, dispatch};
use crate::snapshot::{ID_LANES, Meta, State, Storage, WriteTime};

struct Entry {
    entity: Entity,
    /// How many regions have it. Crossing a border leaves this above zero by the frame's end.
    regions: u32,
    /// The one that its values come from, as each has its own history of a collection.
    source: Option<Region>,
    storage: Arc<Storage>,
    zone: Arc<ZoneKey>,
    meta: Meta,
}

#[derive(Default)]
pub(super) struct Mirror {
    pub world: World,
    entries: FxHashMap<NetId, Entry>,
    players: FxHashMap<ConnectionId, NetId>,
    /// Entities that left a region since the last sweep.
    released: Vec<NetId>,
}

/// The slots that hold the same entity in both, and those of them whose values differ.
fn compare(before: &Rows, after: &Rows) -> (u64, u64) {
    let (old, new) = (&*before.chunk, &*after.chunk);
    let differences = |lanes| {
        dispatch!(InstructionSet::default(), |simd| old
            .differing(simd, new, lanes))
    };
    let kept = old.mask & new.mask & !differences(ID_LANES);
    if !Arc::ptr_eq(&before.zone, &after.zone) {
        // A chunk in full lies between them, perhaps with other components.
        return (kept, kept);
    }
    let changed = differences(ID_LANES.end..new.storage().lanes) & kept;
    let blobs = old.differing_blobs(new, 0..new.storage().blobs, kept & !changed);
    (kept, changed | blobs)
}

impl Mirror {
    pub fn entity(&self, id: NetId) -> Option<Entity> {
        self.entries.get(&id).map(|entry| entry.entity)
    }

    pub fn player(&self, connection: ConnectionId) -> Option<(NetId, Entity)> {
        let id = *self.players.get(&connection)?;
        Some((id, self.entity(id)?))
    }

    /// Spawns and updates. What has left every region stays until [`sweep`](Self::sweep).
    pub fn apply(&mut self, server: &mut Server, node: u16, changes: &[Change]) {
        if !server.entities.is_edited() {
            (self.world.query_mut::<&mut Untyped>().into_iter())
                .for_each(|values| values.fresh = false);
        }
        server.entities.edit();
        let compared = changes.iter().map(|change| {
            let both = change.before.as_ref().zip(change.after.as_ref());
            both.map_or((0, 0), |(before, after)| compare(before, after))
        });
        let compared: Vec<_> = compared.collect();
        for (change, &(kept, _)) in changes.iter().zip(&compared) {
            for chunk in change.before.iter().map(|rows| &rows.chunk) {
                for id in ones(chunk.mask & !kept).map(|slot| chunk.id(slot)) {
                    if let Some(entry) = self.entries.get_mut(&id).filter(|_| id.node() == node) {
                        entry.regions = entry.regions.saturating_sub(1);
                        entry.source.take_if(|source| *source == change.region);
                        self.released.push(id);
                    }
                }
            }
        }
        for (change, &(kept, changed)) in changes.iter().zip(&compared) {
            let Some(rows) = &change.after else { continue };
            for slot in ones(rows.chunk.mask & !kept | changed) {
                let Some(entry) = self.entry(server, node, rows, slot) else {
                    continue;
                };
                entry.regions += u32::from(kept >> slot & 1 == 0);
                if *entry.source.get_or_insert(change.region) == change.region {
                    self.write(server, rows, slot);
                }
            }
        }
    }

    /// Takes in the final state of an entity that its node has despawned.
    pub fn apply_final(&mut self, server: &mut Server, node: u16, rows: &Rows) -> Option<NetId> {
        let slot = ones(rows.chunk.mask).next()?;
        self.entry(server, node, rows, slot)?;
        self.write(server, rows, slot);
        Some(rows.chunk.id(slot))
    }

    /// The entity's entry, unless its id is none that this node could have made.
    fn entry(
        &mut self,
        server: &mut Server,
        node: u16,
        rows: &Rows,
        slot: usize,
    ) -> Option<&mut Entry> {
        let id = Replicated::with_id(rows.chunk.id(slot))
            .id()
            .filter(|id| id.node() == node)?;
        Some(self.entries.entry(id).or_insert_with(|| {
            let entity = self.world.spawn((Replicated::with_id(id),));
            server.entities.capture.register_as(entity, id);
            // It may have had attributes when it was last here, since the last capture.
            let meta = server.entities.capture.meta(id);
            Entry {
                entity,
                regions: 0,
                source: None,
                storage: rows.chunk.storage().clone(),
                zone: rows.zone.clone(),
                meta: Meta {
                    player: false,
                    ..meta
                },
            }
        }))
    }

    fn write(&mut self, server: &mut Server, rows: &Rows, slot: usize) {
        let capture = &mut server.entities.capture;
        let (Rows { chunk, zone }, components) = (rows, server.protocol.0.wire.len());
        let (id, storage) = (chunk.id(slot), chunk.storage());
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        let tags = chunk.tags(slot);
        let numbers = || storage.components(tags).map(|(number, _)| number);
        let fits = (Arc::ptr_eq(&entry.storage, storage) || entry.storage == *storage)
            && (Arc::ptr_eq(&entry.zone, zone) || entry.zone == *zone);
        let held = self.world.query_one_mut::<&Untyped>(entry.entity);
        if !fits || !held.is_ok_and(|values| values.tags() == tags) {
            let mut builder = EntityBuilder::new();
            let values = Untyped {
                storage: storage.clone(),
                state: State::default(),
                fresh: true,
            };
            builder.add(Replicated::with_id(id)).add(values);
            (numbers().filter(|&number| number < components))
                .for_each(|number| add_marker(&mut builder, number));
            if zone.located {
                builder.add(Located([0.0; 3]));
            }
            if zone.scope != Scope::new() {
                builder.add(zone.scope.clone());
            }
            self.world.spawn_at(entry.entity, builder.build());
            (entry.storage, entry.zone) = (storage.clone(), zone.clone());
            if capture
                .attributes(id)
                .and_then(|attributes| attributes.shown)
                != zone.shown
            {
                capture.attributes_mut(id).shown = zone.shown;
            }
        }
        let meta = chunk.meta(slot);
        if meta != entry.meta || meta.owner.is_some() && meta != capture.meta(id) {
            forget_player(&mut self.players, id, entry.meta);
            self.players
                .extend(meta.owner.filter(|_| meta.player).map(|owner| (owner, id)));
            capture.set_owner(id, meta.owner);
            (capture.attributes_mut(id).meta, entry.meta) = (meta, meta);
        }
        let found = self
            .world
            .query_one_mut::<(&mut Untyped, Option<&mut Located>, Option<&mut Scope>)>(
                entry.entity,
            );
        let Ok((values, located, scope)) = found else {
            return;
        };
        chunk.read_state(0..storage.lanes, 0..storage.blobs, slot, &mut values.state);
        values.fresh = true;
        if let Some(located) = located {
            located.0 = schema::position(&values.state.lanes);
            if let Some(scope) = scope.filter(|scope| scope.own_range().is_some()) {
                *scope = zone.scope.clone().range(schema::range(&values.state.lanes));
            }
        }
        for number in numbers().filter(|number| (components..2 * components).contains(number)) {
            let component = number - components;
            if let Some((assigned, value)) =
                values.component(number).zip(values.component(component))
            {
                let time = values
                    .component(number + components)
                    .and_then(|time| time.lanes.first().copied());
                let time = WriteTime(time.unwrap_or(0) as u16);
                (capture.variables).set_assignment((id, component), assigned, value, time);
            }
        }
    }

    /// Despawns the entity and sends its final state, as its node did.
    pub fn despawn(&mut self, server: &mut Server, id: NetId) {
        if let Some(entry) = self.entries.remove(&id) {
            forget_player(&mut self.players, id, entry.meta);
            // It fails only on a stopped server, which despawns everything anyway.
            let _ = server.despawn(&mut self.world, entry.entity);
        }
    }

    /// Despawns the entities that are in no region any more.
    pub fn sweep(&mut self) {
        for id in std::mem::take(&mut self.released) {
            if self
                .entries
                .get(&id)
                .is_some_and(|entry| entry.regions == 0)
            {
                self.remove(id);
            }
        }
    }

    pub fn remove_node(&mut self, server: &mut Server, node: u16) {
        let ids = self.entries.keys().filter(|id| id.node() == node);
        for id in ids.copied().collect::<Vec<_>>() {
            self.remove(id);
            server.entities.edit();
        }
    }

    fn remove(&mut self, id: NetId) {
        if let Some(entry) = self.entries.remove(&id) {
            forget_player(&mut self.players, id, entry.meta);
            let _ = self.world.despawn(entry.entity);
        }
    }
}

fn forget_player(players: &mut FxHashMap<ConnectionId, NetId>, id: NetId, meta: Meta) {
    if let Some(owner) = meta.owner.filter(|owner| players.get(owner) == Some(&id)) {
        players.remove(&owner);
    }
}
