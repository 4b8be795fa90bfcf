//! Components with hooks or owner's writes. Only those pay for what is kept here.

use std::collections::BTreeMap;
use std::sync::Arc;

use hecs::{Entity, World};

use super::{Capture, Layout, Pinned};
use crate::bits::ones;
use crate::schema::NetId;
use crate::snapshot::{Meta, PartKind, State, Version};

/// Hooks that may wait for a `receive` call; later changes fire none.
const MAX_WAITING_HOOKS: usize = 1 << 20;

/// A change that a hook has yet to be told of.
#[derive(Debug)]
pub(crate) struct Change {
    pub entity: Entity,
    pub component: usize,
    pub old: State,
    pub new: State,
}

/// Where an owner's writes stand.
#[derive(Debug)]
struct Written {
    /// What the server last assigned, followed by the number of that assignment.
    assigned: State,
    /// The value that the owner is known to have; none if it needs correcting.
    agreed: Option<State>,
}

#[derive(Debug, Default)]
pub(crate) struct Variables {
    hooked: BTreeMap<(NetId, usize), State>,
    written: BTreeMap<(NetId, usize), Written>,
    pub changes: Vec<Change>,
}

fn retain<T>(map: &mut BTreeMap<(NetId, usize), T>, id: NetId, keep: impl Fn(usize) -> bool) {
    map.extract_if((id, 0)..=(id, usize::MAX), |key, _| !keep(key.1))
        .for_each(drop);
}

impl Variables {
    pub(super) fn retain(&mut self, id: NetId, keep: impl Fn(usize) -> bool) {
        retain(&mut self.hooked, id, &keep);
        retain(&mut self.written, id, &keep);
    }

    pub(super) fn forget_owner(&mut self, id: NetId) {
        retain(&mut self.written, id, |_| false);
    }

    pub(super) fn correct(&mut self, id: NetId, component: usize) {
        if let Some(written) = self.written.get_mut(&(id, component)) {
            written.agreed = None;
        }
    }

    /// Takes over another server's assignment, given that server's `value`.
    #[cfg(feature = "cluster")]
    pub fn impose(&mut self, id: NetId, component: usize, assigned: State, value: State) {
        let agreed = Some(value);
        self.written
            .insert((id, component), Written { assigned, agreed });
    }

    /// Whether this is the number of the server's last assignment.
    pub fn is_assignment(&self, id: NetId, component: usize, assignment: u32) -> bool {
        self.written
            .get(&(id, component))
            .is_some_and(|w| w.assigned.lanes.last() == Some(&assignment))
    }

    /// Whether the server's `value` is still the one that the owner is known to have.
    pub fn is_agreed(&self, id: NetId, component: usize, value: &State) -> bool {
        self.written
            .get(&(id, component))
            .is_some_and(|written| written.agreed.as_ref() == Some(value))
    }

    /// Notes that the server now holds the owner's own value, which needs no echo.
    pub(super) fn agree(&mut self, id: NetId, component: usize, value: State) {
        if let Some(written) = self.written.get_mut(&(id, component)) {
            written.agreed = Some(value);
        }
    }

    /// What the owner is to be sent, given the server's value.
    fn assigned(&mut self, key: (NetId, usize), value: State, frame: u64) -> &State {
        let written = self.written.entry(key).or_insert(Written {
            assigned: State::default(),
            agreed: None,
        });
        if written.agreed.as_ref() != Some(&value) {
            written.assigned = value.clone();
            written.assigned.lanes.push(frame as u32);
            written.agreed = Some(value);
        }
        &written.assigned
    }

    fn observe(&mut self, id: NetId, entity: Entity, component: usize, new: State) {
        if let Some(old) = self.hooked.insert((id, component), new.clone())
            && old != new
            && self.changes.len() < MAX_WAITING_HOOKS
        {
            self.changes.push(Change {
                entity,
                component,
                old,
                new,
            });
        }
    }
}

impl Capture {
    pub(super) fn track_variables(&mut self) {
        let behaviours = &self.protocol.0.behaviours;
        let any_hook = behaviours.iter().any(|behaviour| behaviour.has_hook());
        for &index in &self.changed {
            let block = &mut self.blocks[index as usize];
            if !any_hook && block.layout.owner.is_none() {
                continue;
            }
            let layout = block.layout.clone();
            for part in &layout.storage.parts {
                match part.kind {
                    PartKind::Component(component) if behaviours[component].has_hook() => {
                        for slot in ones((block.dirty[part.index] | block.arrived) & block.occupied)
                        {
                            let (id, state) =
                                (block.current.id(slot), part.state(&block.current, slot));
                            self.variables
                                .observe(id, self.records[&id].entity, component, state);
                        }
                    }
                    PartKind::Assigned(component) => {
                        let source = layout
                            .storage
                            .parts
                            .iter()
                            .find(|p| p.kind == PartKind::Component(component));
                        let source = source.expect("an assigned part follows its component");
                        for slot in ones(block.touched & block.occupied) {
                            let key = (block.current.id(slot), component);
                            let state = self.variables.assigned(
                                key,
                                source.state(&block.current, slot),
                                self.frame,
                            );
                            if *state != part.state(&block.current, slot) {
                                block.make_writable(self.frame);
                                block.version_mut().set_state(
                                    part.lanes.start,
                                    part.blobs.start,
                                    slot,
                                    state,
                                );
                                block.changed_at[part.lanes.clone()].fill(self.frame);
                                block.dirty[part.index] |= 1 << slot;
                                block.any_dirty |= 1 << slot;
                            }
                        }
                    }
                    _ => {}
                }
            }
        }
    }

    /// Reads one entity now, ahead of the next frame, which it will not live to see.
    pub fn read_last(&mut self, world: &World, entity: Entity, id: NetId) -> Pinned {
        let (registry, frame, meta) = (&self.protocol.0, self.frame + 1, self.meta(id));
        let types = world
            .entity(entity)
            .into_iter()
            .flat_map(|e| e.component_types().collect::<Vec<_>>());
        let mut components: Vec<_> = types
            .filter_map(|t| registry.component_by_type.get(&t).copied())
            .collect();
        components.sort_unstable();
        let layout = Layout::new(registry, &components, meta != Meta::default(), meta.owner);
        let mut version = Version::new(layout.storage.lanes, layout.storage.blobs, 1);
        version.set_id(0, id);
        for part in &layout.storage.parts {
            let read = |index: usize| {
                registry.behaviours[index]
                    .column
                    .state(world, entity)
                    .unwrap_or_default()
            };
            let state = match part.kind {
                PartKind::Meta => meta.to_state(),
                PartKind::Assigned(index) => self
                    .variables
                    .assigned((id, index), read(index), frame)
                    .clone(),
                PartKind::Component(index) => read(index),
            };
            version.set_state(part.lanes.start, part.blobs.start, 0, &state);
            if let PartKind::Component(index) = part.kind
                && registry.behaviours[index].has_hook()
            {
                self.variables.observe(id, entity, index, state);
            }
        }
        Pinned {
            layout: Arc::new(layout),
            version: Arc::new(version),
            slot: 0,
            frame,
        }
    }
}
