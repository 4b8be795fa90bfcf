//! The replicated entities: their capture, and what the game has set on them.

use std::any::TypeId;

use hecs::{Component, DynamicBundle, Entity, EntityBuilder, World};
use rustc_hash::{FxHashMap, FxHashSet};

use super::parents::Parents;
use super::scenes::Scenes;
use super::settings::ServerSettings;
use crate::capture::{Capture, CaptureSettings, EntityAttributes};
use crate::checkpoint::{Attributes, Identity, RestoredWorld};
use crate::error::Error;
use crate::ids::{ConnectionId, FrameNumber};
use crate::protocol::{ComponentChange, Prefab, Protocol, Registry};
use crate::replicated::Replicated;
use crate::schema::{DecodeError, NetId, Unmatched};
use crate::snapshot::State;
use crate::stash::Stash;
use crate::wire::OwnerWrite;

pub(crate) struct Entities {
    /// Changes made through this field wait for the next tick. See [`edit`](Self::edit).
    pub capture: Capture,
    globals: FxHashMap<TypeId, NetId>,
    /// Despawned entities that stay in the world until the host's client has seen them go.
    lingering: FxHashMap<NetId, Entity>,
    /// Those that the host has calls to handle on. They linger even when its connection ends.
    pub called_on_host: FxHashSet<NetId>,
    /// Holds their components, if the game wants them out of its queries.
    stash: Option<Stash>,
    pub parents: Parents,
    edited: bool,
}

impl Entities {
    /// Its first frame is the one after `frame`.
    pub fn new(protocol: &Protocol, settings: &ServerSettings, frame: FrameNumber) -> Self {
        let capture = CaptureSettings {
            positions: settings.interest.positions.clone(),
            node: settings.node,
            is_marked: settings.marked,
            instructions: settings.instructions,
        };
        Self {
            capture: Capture::new(protocol.clone(), capture, frame),
            globals: FxHashMap::default(),
            lingering: FxHashMap::default(),
            called_on_host: FxHashSet::default(),
            stash: settings.despawn_at_once.then(Stash::default),
            parents: Parents::new(settings),
            edited: true,
        }
    }

    /// The capture, for a change that must go out even while no ticks run.
    pub fn edit(&mut self) -> &mut Capture {
        self.edited = true;
        &mut self.capture
    }

    /// Whether the engine's own calls changed anything since the world was last read.
    pub fn is_edited(&self) -> bool {
        self.edited
    }

    /// Reads the world. Returns what could not be replicated.
    pub(super) fn read(&mut self, world: &World, task_blocks: Option<usize>) -> Vec<Error> {
        self.parents.drop_dead_links(world, &mut self.capture);
        (self.capture).read(world, std::mem::take(&mut self.edited), task_blocks);
        self.parents.index_families(&mut self.capture);
        std::mem::take(&mut self.capture.faults)
    }

    /// The captured changes whose hooks have yet to run.
    pub(super) fn take_changes(&mut self) -> Vec<ComponentChange> {
        std::mem::take(&mut self.capture.variables.changes)
    }

    pub(super) fn spawn(&mut self, world: &mut World, entity: Entity) -> Result<NetId, Error> {
        if world.satisfies::<&Replicated>(entity) {
            return Err(Error::AlreadySpawned(entity));
        }
        let inserted = world.insert_one(entity, Replicated::new());
        inserted.map_err(|_| Error::NotReplicated(entity))?;
        self.edit().ensure_id(world, entity)
    }

    pub(super) fn spawn_prefab(
        &mut self,
        world: &mut World,
        prefabs: &[Prefab],
        name: &str,
        components: impl DynamicBundle,
    ) -> Result<Entity, Error> {
        let index = prefabs.iter().position(|prefab| prefab.name == name);
        let index = index.ok_or_else(|| Error::UnknownPrefab(name.into()))?;
        let mut builder = EntityBuilder::new();
        prefabs[index].add_server_components(&mut builder);
        builder.add_bundle(components).add(Replicated::new());
        let entity = world.spawn(builder.build());
        let id = self.capture.ensure_id(world, entity)?;
        self.edit().attributes_mut(id).meta.prefab = Some(index as u16);
        Ok(entity)
    }

    /// Takes an entity out of the world or, on a host, leaves that to the host's client.
    pub(super) fn remove(&mut self, world: &mut World, entity: Entity, id: NetId, is_host: bool) {
        self.edited = true;
        match world.query_one_mut::<&mut Replicated>(entity) {
            Ok(marker) if is_host || self.called_on_host.contains(&id) => {
                marker.set(Replicated::LINGERING);
                self.lingering.insert(id, entity);
                self.stash
                    .iter_mut()
                    .for_each(|stash| stash.hide(world, entity));
            }
            _ => _ = world.despawn(entity),
        }
    }

    /// Gives the lingering entities their components, for the handlers that are about to run.
    pub fn show_lingering(&mut self, world: &mut World) {
        self.stash
            .iter_mut()
            .for_each(|stash| stash.show_all(world));
    }

    pub fn hide_lingering(&mut self, world: &mut World) {
        if let Some(stash) = &mut self.stash {
            for &entity in self.lingering.values() {
                if Replicated::holds(world, entity, Replicated::LINGERING) {
                    stash.hide(world, entity);
                }
            }
        }
    }

    /// The entity behind an id that the host's client is told of.
    pub fn hosted_entity(&self, id: NetId) -> Option<Entity> {
        let lingering = self.lingering.get(&id).copied();
        lingering.or_else(|| self.capture.handle(id))
    }

    /// Despawns the lingering entities that neither the capture nor the host's client holds.
    pub fn release_seen(&mut self, world: &mut World, is_held: impl Fn(NetId) -> bool) {
        let is_gone = |id| self.capture.handle(id).is_none() && !is_held(id);
        for (_, entity) in self.lingering.extract_if(|&id, _| is_gone(id)) {
            despawn_if_lingering(world, entity);
        }
    }

    pub(super) fn release_lingering(&mut self, world: &mut World) {
        for (_, entity) in (self.lingering).extract_if(|id, _| !self.called_on_host.contains(id)) {
            despawn_if_lingering(world, entity);
        }
    }

    /// The replicated entities whose attributes match. Each is given an id if it has none.
    pub(super) fn select(
        &mut self,
        world: &World,
        matches: impl Fn(&EntityAttributes) -> bool,
    ) -> Vec<(Entity, NetId)> {
        let mut entities = Vec::from_iter(&mut world.query::<Entity>().with::<&Replicated>());
        let unset = EntityAttributes::default();
        entities.retain(|&e| matches(self.capture.attributes_of(world, e).unwrap_or(&unset)));
        let with_id = |entity| Some((entity, self.capture.ensure_id(world, entity).ok()?));
        entities.into_iter().filter_map(with_id).collect()
    }

    /// Gives an entity of a departed owner to the server. Returns it if it must despawn.
    pub fn disown(&mut self, world: &World, id: NetId) -> Option<Entity> {
        let attributes = self.edit().attributes_mut(id);
        attributes.meta.player = false;
        let outlives = attributes.outlives_owner;
        self.capture.set_owner(id, None);
        self.capture.entity(world, id).filter(|_| !outlives)
    }

    pub fn set_parent(
        &mut self,
        world: &World,
        child: NetId,
        parent: Option<NetId>,
    ) -> Result<(), Error> {
        self.parents
            .set((world, &mut self.capture), child, parent)?;
        self.edited = true;
        Ok(())
    }

    /// The children that must follow a parent which the game has despawned.
    pub(super) fn take_orphans(&mut self, world: &World) -> Vec<NetId> {
        self.parents.drop_dead_links(world, &mut self.capture);
        self.parents.take_orphans()
    }

    /// Gives all that one connection owns or is shown to another.
    pub(super) fn transfer(&mut self, from: ConnectionId, to: ConnectionId) {
        for id in Vec::from_iter(self.capture.owned(from)) {
            self.edit().set_owner(id, Some(to));
        }
        self.edit().replace_in_audiences(from, to);
    }

    pub(super) fn make_player(&mut self, id: NetId, owner: ConnectionId, prefabs: &[Prefab]) {
        self.edit().set_owner(id, Some(owner));
        let EntityAttributes { meta, name, .. } = self.capture.attributes_mut(id);
        let prefab = (meta.prefab).map_or("Player", |index| &prefabs[usize::from(index)].name);
        (meta.player, *name) = (true, Some(format!("{prefab} [connId={owner}]")));
    }

    pub(super) fn global<T: Component>(&self, world: &World) -> Option<Entity> {
        let id = self.globals.get(&TypeId::of::<T>())?;
        self.capture.entity(world, *id)
    }

    /// `component` is the index of `T` in the protocol.
    pub(super) fn set_global<T: Component>(
        &mut self,
        world: &mut World,
        component: usize,
        value: T,
    ) -> Result<Entity, Error> {
        let known = self.global::<T>(world);
        let entity = known.unwrap_or_else(|| world.spawn((Replicated::new(),)));
        (world.insert_one(entity, value)).map_err(|_| Error::NotReplicated(entity))?;
        let id = self.capture.ensure_id(world, entity)?;
        self.capture.mark(component, id);
        let EntityAttributes { meta, shown, .. } = self.edit().attributes_mut(id);
        (meta.global, meta.persistent, *shown) = (true, true, Some(true));
        self.globals.insert(TypeId::of::<T>(), id);
        Ok(entity)
    }

    /// What a checkpoint keeps of an entity, if it has an id.
    pub fn identity(&self, world: &World, entity: Entity) -> Option<Identity> {
        let id = Replicated::id_of(world, entity)
            .filter(|&id| self.capture.handle(id) == Some(entity))?;
        let prefabs = &self.capture.protocol.0.description.prefabs;
        let attributes = self.capture.attributes(id).map(|set| {
            let global = set
                .meta
                .global
                .then(|| self.globals.iter().find(|(_, known)| **known == id));
            Box::new(Attributes {
                owner: set.meta.owner,
                parent: set
                    .meta
                    .parent
                    .filter(|&parent| self.capture.entity(world, parent).is_some()),
                prefab: set
                    .meta
                    .prefab
                    .map(|index| prefabs[usize::from(index)].clone()),
                scene: set.scene.as_deref().map(String::from),
                name: set.name.clone(),
                shown: set.shown,
                global: global.flatten().map(|(&type_id, _)| type_id),
                player: set.meta.player,
                persistent: set.meta.persistent,
                outlives_owner: set.outlives_owner,
            })
        });
        Some(Identity { id, attributes })
    }

    /// Takes over the entities of a checkpoint. Connections do not outlast their process, so what
    /// they owned is the server's.
    pub(super) fn adopt(
        &mut self,
        restored: &mut RestoredWorld,
        scenes: &Scenes,
    ) -> Result<(), Error> {
        let RestoredWorld {
            header,
            world,
            identities,
            unmatched,
        } = restored;
        if header.next_id.node() == self.capture.next_id().node() {
            self.capture.number_from(header.next_id);
        } else if identities
            .iter()
            .any(|(_, known)| known.id.node() == self.capture.next_id().node())
        {
            return Err(Error::InvalidSetting(
                "the checkpoint has ids of this node, and is another's",
            ));
        }
        (identities.iter()).for_each(|(entity, known)| self.capture.register_as(*entity, known.id));
        let registry = self.capture.protocol.0.clone();
        for (_, Identity { id, attributes }) in identities.drain(..) {
            let Some(saved) = attributes else { continue };
            let prefab = saved.prefab.and_then(|name| {
                let index = registry.description.prefab_index(&name);
                let dropped = Unmatched::Dropped(name);
                unmatched
                    .extend((index.is_none() && !unmatched.contains(&dropped)).then_some(dropped));
                index
            });
            let set = self.edit().attributes_mut(id);
            (set.meta.prefab, set.meta.persistent) = (prefab, saved.persistent);
            (set.meta.global, set.shown, set.outlives_owner) =
                (saved.global.is_some(), saved.shown, saved.outlives_owner);
            set.scene = saved
                .scene
                .and_then(|name| scenes.find_additive(&name).ok());
            set.name = saved.name.filter(|_| !saved.player);
            self.globals
                .extend(saved.global.map(|type_id| (type_id, id)));
            if let Some(parent) = saved
                .parent
                .filter(|&parent| self.capture.handle(parent).is_some())
            {
                self.set_parent(world, id, Some(parent))?;
            }
        }
        Ok(())
    }

    /// Checks an owner's write. Returns the entity, its present value and the new one, or nothing
    /// if the server has assigned another value since, which wins.
    pub(super) fn check_write(
        &mut self,
        world: &World,
        registry: &Registry,
        from: ConnectionId,
        write: &OwnerWrite,
    ) -> Result<Option<(Entity, State, State)>, Error> {
        const MISFIT: DecodeError = DecodeError::new("a write fits no component");
        let (id, component) = (write.id, write.component as usize);
        let ops = registry.ops.get(component).ok_or(MISFIT)?;
        let (wire, name) = (&registry.wire[component], || {
            registry.component_name(component)
        });
        if !wire.fits(&write.lanes) {
            return Err(MISFIT.into());
        }
        let entity = (self.capture.entity(world, id)).ok_or(Error::UnknownEntity(id))?;
        if !wire.owner_writes || self.capture.meta(id).owner != Some(from) {
            return Err(Error::NotOwner(name()));
        }
        let (old, variables) = (ops.column.state(world, entity), &self.capture.variables);
        let is_current = variables.is_assignment(id, component, write.assignment);
        self.edited |= is_current;
        let is_agreed = |old: &State| is_current && variables.is_agreed(id, component, old);
        let Some(old) = old.clone().filter(is_agreed) else {
            // Later writes build on this one, so the owner must start again from an assignment.
            if is_current {
                self.capture.mark(component, id);
            }
            return old
                .map(|_| None)
                .ok_or_else(|| Error::MissingComponent(name()));
        };
        let base = variables.write_base(id, component, write.follows);
        Ok(Some((entity, old, write.state(base.ok_or(MISFIT)?)?)))
    }
}

fn despawn_if_lingering(world: &mut World, entity: Entity) {
    if Replicated::holds(world, entity, Replicated::LINGERING) {
        let _ = world.despawn(entity);
    }
}
