//! The apply stage: from decoded chunks into the user's world.

use std::sync::Arc;

use hecs::{Entity, EntityBuilder, World};

use super::event::Remains;
use super::replicas::{Absence, Moment, Replica, Seat, Source};
use super::writes::Own;
use super::{Client, ClientEvent, Site};
use crate::bits::ones;
use crate::capture::Change;
use crate::ids::ComponentId;
use crate::protocol::Rows;
use crate::replicated::Replicated;
use crate::schema::NetId;
use crate::snapshot::{Decoded, Meta, Part, PartKind, SLOTS, State};

/// The slots of `among` in which a part differs between two chunks of one layout.
fn changed_slots(part: &Part, old: &Decoded, new: &Decoded, among: u64) -> u64 {
    let lanes = old.differing(new, part.lanes.clone());
    let (old, new) = (&old.version, &new.version);
    part.blobs.clone().fold(lanes & among, |mask, blob| {
        let changed =
            ones(among).filter(|&slot| !old.blobs[blob][slot].same(&new.blobs[blob][slot]));
        changed.fold(mask, |mask, slot| mask | 1 << slot)
    })
}

/// Adds to the component's `Changed` event, unless another kind of event has come since.
fn note_changes(events: &mut Vec<ClientEvent>, index: usize, slots: u64, entities: &[Entity]) {
    if slots == 0 {
        return;
    }
    let (component, changed) = (
        ComponentId(index as u16),
        ones(slots).map(|slot| entities[slot]),
    );
    for event in events.iter_mut().rev() {
        match event {
            ClientEvent::Changed(id, list) if *id == component => return list.extend(changed),
            ClientEvent::Changed(..) => {}
            _ => break,
        }
    }
    let mut list = Vec::with_capacity(slots.count_ones() as usize);
    list.extend(changed);
    events.push(ClientEvent::Changed(component, list));
}

fn is_replica(world: &World, entity: Entity, id: NetId) -> bool {
    Replicated::id_of(world, entity) == Some(id)
}

impl Client {
    /// Brings the world up to a chunk, unless a newer one of its block was applied.
    pub(super) fn apply_chunk(
        &mut self,
        site: &mut Site<'_>,
        block: u32,
        new: Option<&Arc<Decoded>>,
        moment: Moment,
        fence: u64,
    ) {
        let applied = self.replicas.blocks.entry(block).or_default();
        if moment.frame <= applied.moment.frame {
            return;
        }
        let old = std::mem::replace(&mut applied.chunk, new.cloned());
        let old_moment = std::mem::replace(&mut applied.moment, moment).max(self.replicas.reached);
        let mut kept = 0;
        if let Some((old, new)) = old
            .as_ref()
            .zip(new)
            .filter(|(old, new)| old.storage == new.storage)
        {
            kept = applied.seated & new.mask & !old.differing(new, 0..2);
        }
        let (left, entities) = (
            std::mem::replace(&mut applied.seated, kept) & !kept,
            applied.entities,
        );
        self.replicas.newest = self.replicas.newest.max(moment);
        for (old, slot) in old
            .iter()
            .flat_map(|old| ones(left).map(move |slot| (old, slot)))
        {
            let id = old.version.id(slot);
            if let Some(replica) = self.replicas.by_id.get_mut(&id) {
                replica.seat = Seat::Loose(Source {
                    chunk: old.clone(),
                    slot,
                    moment: old_moment,
                });
                self.replicas.absences.push_back(Absence {
                    id,
                    seen: old_moment.frame,
                    fence,
                });
            }
        }
        let Some(new) = new else { return };
        if let Some(old) = old.filter(|_| kept != 0) {
            for slot in ones(self.update_in_place(site, &old, new, kept, &entities)) {
                let (id, source) = (new.version.id(slot), |chunk: &Arc<Decoded>| Source {
                    chunk: chunk.clone(),
                    slot,
                    moment,
                });
                let entity =
                    self.reconcile(site, id, entities[slot], Some(&source(&old)), &source(new));
                self.seat(block, slot, entity);
            }
        }
        for slot in ones(new.mask & !kept) {
            if let Some(entity) = self.admit(
                site,
                Source {
                    chunk: new.clone(),
                    slot,
                    moment,
                },
                Some(block),
            ) {
                self.seat(block, slot, entity);
            }
        }
    }

    fn seat(&mut self, block: u32, slot: usize, entity: Entity) {
        let applied = self.replicas.blocks.entry(block).or_default();
        applied.seated |= 1 << slot;
        applied.entities[slot] = entity;
    }

    /// Writes plain changes a column at a time. Returns the slots that need more than that.
    fn update_in_place(
        &mut self,
        site: &mut Site<'_>,
        old: &Decoded,
        new: &Decoded,
        kept: u64,
        entities: &[Entity; SLOTS],
    ) -> u64 {
        let behaviours = &self.protocol.0.behaviours;
        let is_plain = |part: &Part| match part.kind {
            PartKind::Component(index) => behaviours
                .get(index)
                .is_none_or(|behaviour| !behaviour.has_hook()),
            _ => false,
        };
        let special = new.storage.parts.iter().filter(|part| !is_plain(part));
        let mut slow = special.fold(0, |mask, part| mask | changed_slots(part, old, new, kept));
        for part in new.storage.parts.iter().filter(|part| is_plain(part)) {
            let (slots, Some(index)) = (
                changed_slots(part, old, new, kept & !slow),
                part.kind.component(),
            ) else {
                continue;
            };
            if let Some(behaviour) = behaviours
                .get(index)
                .filter(|_| slots != 0 && site.host.is_none())
            {
                slow |= behaviour.column.update(
                    site.stage.world,
                    &Rows {
                        version: &new.version,
                        part,
                        slots,
                        entities,
                    },
                );
            }
            note_changes(&mut self.events, index, slots & !slow, entities);
        }
        slow
    }

    /// Takes an entity that turns up in a block, or alone, unless something newer is known of it.
    pub(super) fn admit(
        &mut self,
        site: &mut Site<'_>,
        source: Source,
        block: Option<u32>,
    ) -> Option<Entity> {
        let (id, frame) = (source.chunk.version.id(source.slot), source.moment.frame);
        let seat = || {
            block.map_or_else(
                || Seat::Loose(source.clone()),
                |block| Seat::Block(block, source.slot),
            )
        };
        let known = self.replicas.source(id);
        let Some(known) = known else {
            let outdated = self.replicas.note(id).removed_at >= frame
                || frame < self.replicas.scene_frame && !source.meta().persistent;
            if outdated {
                return None;
            }
            let entity = self.reconcile(site, id, Entity::DANGLING, None, &source);
            self.replicas.by_id.insert(
                id,
                Replica {
                    entity,
                    seat: seat(),
                },
            );
            return Some(entity);
        };
        if frame < known.moment.frame || frame == known.moment.frame && block.is_none() {
            return None;
        }
        self.replicas.reseat(id, seat());
        let entity = self.replicas.by_id.get(&id)?.entity;
        Some(self.reconcile(site, id, entity, Some(&known), &source))
    }

    /// Makes one entity's replica match `new`, spawning it if there is none.
    fn reconcile(
        &mut self,
        site: &mut Site<'_>,
        id: NetId,
        entity: Entity,
        old: Option<&Source>,
        new: &Source,
    ) -> Entity {
        let Some(old) =
            old.filter(|_| site.host.is_some() || is_replica(site.stage.world, entity, id))
        else {
            return self.spawn_replica(site, id, entity, new);
        };
        let protocol = self.protocol.clone();
        let behaviour = |index: usize| {
            protocol
                .0
                .behaviours
                .get(index)
                .filter(|_| site.host.is_none())
        };
        let world = &mut *site.stage.world;
        let find = |source: &Source, index| {
            let part = source
                .chunk
                .storage
                .parts
                .iter()
                .find(|part| part.kind.component() == Some(index))?;
            Some((part.kind, part.state(&source.chunk.version, source.slot)))
        };
        for index in old
            .chunk
            .storage
            .parts
            .iter()
            .filter_map(|part| part.kind.component())
        {
            if find(new, index).is_none() {
                behaviour(index).inspect(|behaviour| behaviour.column.remove(world, entity));
                self.owned.remove(&(id, index));
                self.events
                    .push(ClientEvent::Removed(entity, ComponentId(index as u16)));
            }
        }
        for part in &new.chunk.storage.parts {
            let Some(index) = part.kind.component() else {
                continue;
            };
            let (mut state, before) = (part.state(&new.chunk.version, new.slot), find(old, index));
            if before
                .as_ref()
                .is_some_and(|(kind, before)| *kind == part.kind && *before == state)
            {
                continue;
            }
            let own = self.owned.remove(&(id, index)).map(|own| own.value);
            self.take_assignment(site.host.is_some(), id, part, &mut state);
            let previous = before.map(|(_, before)| own.unwrap_or(before));
            let behaviour = behaviour(index);
            if let Some(Err(error)) =
                behaviour.map(|behaviour| behaviour.column.set(world, entity, &state))
            {
                self.events.push(ClientEvent::Report(error.into()));
                continue;
            }
            match previous {
                None => self
                    .events
                    .push(ClientEvent::Inserted(entity, ComponentId(index as u16))),
                Some(previous) if previous == state => {}
                Some(old) => {
                    note_changes(&mut self.events, index, 1, &[entity]);
                    if behaviour.is_some_and(|behaviour| behaviour.has_hook()) {
                        self.changes.push(Change {
                            entity,
                            component: index,
                            old,
                            new: state,
                        });
                    }
                }
            }
        }
        self.announce_meta(entity, id, Some(old.meta()), new.meta());
        entity
    }

    /// Splits the assignment's number from a value that this client writes, and starts to watch it.
    fn take_assignment(&mut self, hosted: bool, id: NetId, part: &Part, state: &mut State) {
        if let PartKind::Assigned(index) = part.kind {
            let assignment = state.lanes.pop().unwrap_or_default();
            if !hosted {
                self.owned.insert(
                    (id, index),
                    Own {
                        assignment,
                        value: state.clone(),
                    },
                );
            }
        }
    }

    fn spawn_replica(
        &mut self,
        site: &mut Site<'_>,
        id: NetId,
        stale: Entity,
        source: &Source,
    ) -> Entity {
        let (protocol, meta, mut builder) = (
            self.protocol.clone(),
            source.meta(),
            std::mem::take(&mut self.builder),
        );
        if let Some(prefab) = meta
            .prefab
            .and_then(|index| protocol.0.prefabs.get(usize::from(index)))
        {
            prefab.add_local_components(&mut builder);
        }
        let entity = if let Some(find) = site.host {
            let entity = find(id).unwrap_or(Entity::DANGLING);
            if meta.prefab.is_some() {
                // The server's entity may be gone already.
                let _ = site.stage.world.insert(entity, builder.build());
            }
            entity
        } else {
            let mut state = State::default();
            for part in &source.chunk.storage.parts {
                let Some(behaviour) = part
                    .kind
                    .component()
                    .and_then(|index| protocol.0.behaviours.get(index))
                else {
                    continue;
                };
                part.read_state(&source.chunk.version, source.slot, &mut state);
                self.take_assignment(false, id, part, &mut state);
                if let Err(error) = behaviour.column.add(&mut builder, &state) {
                    self.events.push(ClientEvent::Report(error.into()));
                }
            }
            site.stage
                .world
                .spawn(builder.add(Replicated { id }).build())
        };
        self.builder = builder;
        if self.replicas.by_entity.get(&stale) == Some(&id) {
            self.replicas.by_entity.remove(&stale);
        }
        self.replicas.by_entity.insert(entity, id);
        self.replicas
            .by_id
            .entry(id)
            .and_modify(|replica| replica.entity = entity);
        if meta.global {
            self.globals.insert(id);
        } else {
            self.events.push(ClientEvent::Spawned(entity));
        }
        self.announce_meta(entity, id, None, meta);
        entity
    }

    fn announce_meta(&mut self, entity: Entity, id: NetId, old: Option<Meta>, new: Meta) {
        let is_mine = |meta: Meta| meta.owner.is_some() && meta.owner == self.connection;
        let (was_mine, mine) = (old.is_some_and(is_mine), is_mine(new));
        if old.is_some_and(|old| old.global != new.global) && !self.globals.remove(&id) {
            self.globals.insert(id);
        }
        if old.is_some_and(|old| old.owner != new.owner) {
            self.events
                .push(ClientEvent::OwnerChanged(entity, new.owner));
        }
        if was_mine != mine {
            self.events.push(if mine {
                ClientEvent::OwnershipGained(entity)
            } else {
                ClientEvent::OwnershipLost(entity)
            });
        }
        if old.is_some_and(|old| old.parent != new.parent) {
            self.events.push(ClientEvent::ParentChanged(entity));
        }
        if !(mine && new.player) {
            self.player.take_if(|player| *player == id);
        } else if !(was_mine && old.is_some_and(|old| old.player)) {
            self.player = Some(id);
            self.events.push(ClientEvent::LocalPlayer(entity));
        }
    }

    /// Removes the replicas that are missing from their blocks, once their frame's messages are
    /// handled, unless they only moved.
    pub(super) fn settle_absences(&mut self, site: &mut Site<'_>) {
        while let Some(absence) = self
            .replicas
            .absences
            .pop_front_if(|absence| absence.fence <= self.inbox.handled_mark)
        {
            let Some(Seat::Loose(source)) = self
                .replicas
                .by_id
                .get(&absence.id)
                .map(|replica| &replica.seat)
            else {
                continue;
            };
            let seen = source.moment.frame;
            // If it has been in another block since, that block has the last word.
            if seen != absence.seen {
                continue;
            }
            let moved_at = self.replicas.note(absence.id).moved_at;
            if moved_at > seen {
                // It may have been out of view before the move, so no earlier tick is exact.
                self.replicas.newest.frame = self.replicas.newest.frame.max(moved_at);
            } else {
                // It may have left at any frame since, and be in view again in another block.
                self.replicas.note_removal(absence.id, seen);
                self.despawn_replica(site, absence.id);
            }
        }
    }

    pub(super) fn despawn_replica(&mut self, site: &mut Site<'_>, id: NetId) {
        let Some(entity) = self.replicas.remove(id) else {
            return;
        };
        self.owned
            .extract_if((id, 0)..=(id, usize::MAX), |_, _| true)
            .for_each(drop);
        self.player.take_if(|player| *player == id);
        let world = &mut *site.stage.world;
        let expected = if site.host.is_some() {
            Replicated::LINGERING
        } else {
            id
        };
        let ours = world
            .get::<&Replicated>(entity)
            .is_ok_and(|marker| marker.id == expected);
        let components = ours
            .then(|| world.take(entity).ok())
            .flatten()
            .map(|taken| {
                let mut components = Box::new(EntityBuilder::new());
                components.add_bundle(taken);
                components
            });
        if !self.globals.remove(&id) {
            self.events
                .push(ClientEvent::Despawned(entity, Remains { id, components }));
        }
    }

    /// Despawns the replicas that match, in the order of their ids.
    pub(super) fn despawn_where(&mut self, site: &mut Site<'_>, doomed: impl Fn(&Source) -> bool) {
        let ids = self.replicas.by_id.keys().copied();
        let mut ids: Vec<_> = ids
            .filter(|&id| {
                self.replicas
                    .source(id)
                    .is_none_or(|source| doomed(&source))
            })
            .collect();
        ids.sort_unstable();
        ids.into_iter()
            .for_each(|id| self.despawn_replica(site, id));
    }

    pub(super) fn run_hooks(&mut self, site: &mut Site<'_>) {
        if self.changes.is_empty() {
            return;
        }
        let protocol = self.protocol.clone();
        for change in std::mem::take(&mut self.changes) {
            let invocation = site.stage.invocation(self, change.entity, None);
            if let Err(error) = protocol.0.behaviours[change.component].changed(
                invocation,
                &change.old,
                &change.new,
            ) {
                self.events.push(ClientEvent::Report(error));
            }
        }
    }
}
