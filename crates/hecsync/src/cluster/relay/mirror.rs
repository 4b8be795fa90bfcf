//! A relay's world: the nodes' entities under their own ids, for the relay's server to capture.

use std::collections::hash_map;
use std::sync::Arc;
use std::time::Duration;

use hecs::{Entity, EntityBuilder, World};
use rustc_hash::FxHashMap;

use super::feed::Change;
use crate::bits::{ones, ones_where};
use crate::capture::ZoneKey;
use crate::cluster::location::{Directory, Epoch, Location, NodeId};
use crate::cluster::region::Region;
use crate::cluster::rules::Located;
use crate::cluster::schema::{self, Rows};
use crate::cluster::untyped::{Untyped, add_marker};
use crate::ids::{ConnectionId, FrameNumber};
use crate::replicated::Replicated;
use crate::schema::NetId;
use crate::scope::Scope;
use crate::server::Server;
use crate::simd::{InstructionSet, dispatch};
use crate::snapshot::{ID_LANES, Meta, State, Storage, WriteTime};

/// The room that the table of released entities keeps, as each sweep goes through all of it.
const MIN_RELEASED: usize = 1024;

struct Entry {
    entity: Entity,
    /// The node whose rows count: that of the latest epoch that any row had (M2).
    holder: Location,
    /// The holder's last frame that touched it.
    frame: FrameNumber,
    /// How many of the holder's regions have it. Crossing their borders leaves this above zero by
    /// the frame's end.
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
    /// The entities that were last found in no region, and since when.
    released: FxHashMap<NetId, Duration>,
    /// The moves of the frames that it has had, and where the entities were that it has let go.
    pub recent: Directory,
    /// What has become of owned entities, each with its owner.
    pub mishaps: Vec<(ConnectionId, Mishap)>,
}

/// What may leave an owner's copy of an entity apart from its node's.
#[derive(Debug, Clone, Copy)]
pub(super) enum Mishap {
    /// It was removed with a node that was lost.
    Lost(NetId),
    /// It was removed on its way to this node.
    GivenUp(u16),
    /// It was new to the mirror, although it has moved before.
    Found(NetId),
}

/// Where some rows come from.
#[derive(Debug, Clone, Copy)]
pub(super) struct Origin {
    pub node: NodeId,
    pub frame: FrameNumber,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Released {
    pub id: NetId,
    /// The last frame that touched it.
    pub last: Origin,
    pub location: Location,
    pub since: Duration,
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
        let kept = ones_where(kept, |slot| before.epoch(slot) == after.epoch(slot));
        return (kept, kept);
    }
    let kept = kept & !differences(after.epoch_lanes.clone());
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

    /// The epoch of the state that it has of an entity.
    pub fn epoch(&self, id: NetId) -> Option<Epoch> {
        self.entries.get(&id).map(|entry| entry.holder.epoch)
    }

    /// Where an entity is, by the frames that it has had.
    pub fn location(&self, id: NetId) -> Option<Location> {
        let holder = self.entries.get(&id).map(|entry| entry.holder);
        Location::latest(holder, self.recent.get(id))
    }

    pub fn note_move(&mut self, id: NetId, location: Location) {
        self.recent.note(id, location);
        if let Some(entry) = self
            .entries
            .get_mut(&id)
            .filter(|entry| entry.holder.epoch == location.epoch)
        {
            entry.holder = entry.holder.or_later(Some(location));
        }
    }

    /// Spawns and updates. What has left every region stays until [`sweep`](Self::sweep).
    pub fn apply(&mut self, server: &mut Server, from: Origin, changes: &[Change]) {
        self.begin_edit(server);
        let compared = changes.iter().map(|change| {
            let both = change.before.as_ref().zip(change.after.as_ref());
            both.map_or((0, 0), |(before, after)| compare(before, after))
        });
        let compared: Vec<_> = compared.collect();
        for (change, &(kept, _)) in changes.iter().zip(&compared) {
            let Some(rows) = &change.before else { continue };
            for slot in ones(rows.chunk.mask & !kept) {
                let (id, row) = (rows.chunk.id(slot), (from.node, rows.epoch(slot)));
                let entry = self.entries.get_mut(&id);
                if let Some(entry) =
                    entry.filter(|entry| (entry.holder.node, entry.holder.epoch) == row)
                {
                    (entry.regions, entry.frame) = (entry.regions.saturating_sub(1), from.frame);
                    entry.source.take_if(|source| *source == change.region);
                    self.released.insert(id, server.timeline.now);
                }
            }
        }
        for (change, &(kept, changed)) in changes.iter().zip(&compared) {
            let Some(rows) = &change.after else { continue };
            for slot in ones(rows.chunk.mask & !kept | changed) {
                let Some(entry) = self.entry(server, from, rows, slot) else {
                    continue;
                };
                entry.regions += u32::from(kept >> slot & 1 == 0);
                if *entry.source.get_or_insert(change.region) == change.region {
                    self.write(server, rows, slot);
                }
            }
        }
    }

    /// Takes in the last state of an entity that its node has despawned or handed over.
    pub fn apply_last(&mut self, server: &mut Server, from: Origin, rows: &Rows) -> Option<NetId> {
        let slot = ones(rows.chunk.mask).next()?;
        let (id, entry) = (rows.chunk.id(slot), self.entry(server, from, rows, slot)?);
        entry.source = None;
        self.write(server, rows, slot);
        self.released.insert(id, server.timeline.now);
        Some(id)
    }

    /// The entity's entry, unless the row is of an earlier epoch or none that this node could have.
    fn entry(
        &mut self,
        server: &mut Server,
        from: Origin,
        rows: &Rows,
        slot: usize,
    ) -> Option<&mut Entry> {
        let holder = Location::at(from.node, rows.epoch(slot));
        let is_possible =
            |id: &NetId| holder.epoch != Epoch::default() || id.node() == from.node.number;
        let id = Replicated::with_id(rows.chunk.id(slot))
            .id()
            .filter(is_possible)?;
        let entry = match self.entries.entry(id) {
            hash_map::Entry::Occupied(entry) => entry.into_mut(),
            hash_map::Entry::Vacant(_)
                if self
                    .recent
                    .get(id)
                    .is_some_and(|now| now.epoch > holder.epoch) =>
            {
                return None;
            }
            hash_map::Entry::Vacant(vacant) => {
                let owner = rows
                    .chunk
                    .meta(slot)
                    .owner
                    .filter(|_| holder.epoch != Epoch::default());
                (self.mishaps).extend(owner.map(|owner| (owner, Mishap::Found(id))));
                let entity = self.world.spawn((Replicated::with_id(id),));
                server.entities.capture.register_as(entity, id);
                // It may have had attributes when it was last here, since the last capture.
                let meta = server.entities.capture.meta(id);
                vacant.insert(Entry {
                    entity,
                    holder,
                    frame: from.frame,
                    regions: 0,
                    source: None,
                    storage: rows.chunk.storage().clone(),
                    zone: rows.zone.clone(),
                    meta: Meta {
                        player: false,
                        ..meta
                    },
                })
            }
        };
        if holder.epoch > entry.holder.epoch {
            (entry.holder, entry.regions, entry.source) = (holder, 0, None);
        } else if (holder.epoch, holder.node) != (entry.holder.epoch, entry.holder.node) {
            return None;
        }
        entry.frame = from.frame;
        Some(entry)
    }

    fn write(&mut self, server: &mut Server, rows: &Rows, slot: usize) {
        let capture = &mut server.entities.capture;
        let (Rows { chunk, zone, .. }, components) = (rows, server.protocol.0.wire.len());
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
        if let Some(entity) = self.take(id) {
            // It fails only on a stopped server, which despawns everything anyway.
            let _ = server.despawn(&mut self.world, entity);
        }
    }

    /// The entities that are in no region.
    pub fn released(&self) -> impl Iterator<Item = Released> {
        self.released.iter().filter_map(|(&id, &since)| {
            let &Entry { holder, frame, .. } =
                self.entries.get(&id).filter(|entry| entry.regions == 0)?;
            let last = Origin {
                node: holder.node,
                frame,
            };
            let location = holder.or_later(self.recent.get(id));
            Some(Released {
                id,
                last,
                location,
                since,
            })
        })
    }

    /// Despawns those of them that are `gone`.
    pub fn sweep(&mut self, server: &mut Server, gone: Vec<NetId>) {
        gone.into_iter()
            .for_each(|id| self.remove(server, id, false));
        (self.released)
            .retain(|id, _| self.entries.get(id).is_some_and(|entry| entry.regions == 0));
        self.released
            .shrink_to(2 * self.released.len().max(MIN_RELEASED));
    }

    /// Has the next sweep remove a node's entities. Those that have left it stay for the next
    /// node, unless it `is_lost`.
    pub fn remove_node(&mut self, server: &mut Server, node: NodeId, is_lost: bool) {
        let theirs = self
            .entries
            .iter_mut()
            .filter(|(_, entry)| entry.holder.node == node);
        let ids = Vec::from_iter(theirs.map(|(&id, entry)| {
            entry.regions = 0;
            id
        }));
        match is_lost {
            true => ids.into_iter().for_each(|id| self.remove(server, id, true)),
            false => self
                .released
                .extend(ids.into_iter().map(|id| (id, server.timeline.now))),
        }
    }

    fn remove(&mut self, server: &mut Server, id: NetId, is_lost: bool) {
        if let Some(owner) = self.entries.get(&id).and_then(|entry| entry.meta.owner) {
            let given_up = (self.location(id)).and_then(|at| Some(Mishap::GivenUp(at.to?.number)));
            let mishap = given_up.or(is_lost.then_some(Mishap::Lost(id)));
            self.mishaps.extend(mishap.map(|mishap| (owner, mishap)));
        }
        if let Some(entity) = self.take(id) {
            self.begin_edit(server);
            let _ = self.world.despawn(entity);
        }
    }

    fn take(&mut self, id: NetId) -> Option<Entity> {
        let entry = self.entries.remove(&id)?;
        forget_player(&mut self.players, id, entry.meta);
        // Calls on it may still be under way.
        if entry.holder.epoch != Epoch::default() {
            self.recent.note(id, entry.holder);
        }
        Some(entry.entity)
    }

    /// Starts the next capture's changes, unless that has been done.
    fn begin_edit(&mut self, server: &mut Server) {
        if !server.entities.is_edited() {
            (self.world.query_mut::<&mut Untyped>().into_iter())
                .for_each(|values| values.fresh = false);
        }
        server.entities.edit();
    }
}

fn forget_player(players: &mut FxHashMap<ConnectionId, NetId>, id: NetId, meta: Meta) {
    if let Some(owner) = meta.owner.filter(|owner| players.get(owner) == Some(&id)) {
        players.remove(&owner);
    }
}
