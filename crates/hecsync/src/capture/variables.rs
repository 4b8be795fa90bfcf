//! Components with hooks or owner's writes, and those sent once. Only those pay for what is kept here.

use std::collections::BTreeMap;

use hecs::Entity;

use super::blocks::Blocks;
use super::identities::Identities;
use crate::bits::ones;
use crate::ids::FrameNumber;
use crate::protocol::{ComponentChange, Registry};
use crate::schema::NetId;
use crate::snapshot::{PartKind, State, WriteTime};

/// Hooks that may wait for a `receive` call; later changes fire none.
const MAX_WAITING_HOOKS: usize = 1 << 20;

/// Where an owner's writes stand.
#[derive(Debug, Clone)]
pub(crate) struct Written {
    /// What the server last assigned, followed by the number of that assignment.
    pub assigned: State,
    /// The value that the owner is known to have; none if it needs correcting.
    pub agreed: Option<State>,
    /// The owner's last write under this assignment, as it was sent.
    pub last_write: Option<State>,
    pub time: WriteTime,
}

/// All that is kept for one component of one entity.
#[cfg(feature = "cluster")]
#[derive(Debug, Clone)]
pub(crate) struct Variable {
    pub component: u32,
    pub hooked: Option<State>,
    pub written: Option<Written>,
    pub first: Option<State>,
}

#[derive(Debug, Default)]
pub(crate) struct Variables {
    hooked: BTreeMap<(NetId, usize), State>,
    written: BTreeMap<(NetId, usize), Written>,
    /// The values of the components that are sent once.
    first: BTreeMap<(NetId, usize), State>,
    pub changes: Vec<ComponentChange>,
}

fn retain<T>(map: &mut BTreeMap<(NetId, usize), T>, id: NetId, keep: impl Fn(usize) -> bool) {
    map.extract_if((id, 0)..=(id, usize::MAX), |key, _| !keep(key.1))
        .for_each(drop);
}

impl Variables {
    pub(super) fn retain(&mut self, id: NetId, keep: impl Fn(usize) -> bool) {
        retain(&mut self.hooked, id, &keep);
        retain(&mut self.written, id, &keep);
        retain(&mut self.first, id, &keep);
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
    pub fn set_assignment(
        &mut self,
        key: (NetId, usize),
        assigned: State,
        value: State,
        time: WriteTime,
    ) {
        let (agreed, last_write) = (Some(value), None);
        self.written.insert(
            key,
            Written {
                assigned,
                agreed,
                last_write,
                time,
            },
        );
    }

    /// What is kept for an entity, for the server that takes it over.
    #[cfg(feature = "cluster")]
    pub fn of(&self, id: NetId) -> impl Iterator<Item = Variable> {
        let all = (id, 0)..=(id, usize::MAX);
        let values = [&self.hooked, &self.first].map(|map| map.range(all.clone()));
        let keys = values.into_iter().flatten().map(|(key, _)| key);
        let keys = keys.chain(self.written.range(all).map(|(key, _)| key));
        let keys = std::collections::BTreeSet::from_iter(keys);
        keys.into_iter().map(|key| Variable {
            component: key.1 as u32,
            hooked: self.hooked.get(key).cloned(),
            written: self.written.get(key).cloned(),
            first: self.first.get(key).cloned(),
        })
    }

    #[cfg(feature = "cluster")]
    pub fn take_over(&mut self, id: NetId, variable: Variable) {
        let key = (id, variable.component as usize);
        self.hooked
            .extend(variable.hooked.map(|state| (key, state)));
        self.written
            .extend(variable.written.map(|written| (key, written)));
        self.first.extend(variable.first.map(|state| (key, state)));
    }

    pub(super) fn write_time(&self, key: (NetId, usize)) -> WriteTime {
        self.written
            .get(&key)
            .map(|written| written.time)
            .unwrap_or_default()
    }

    /// What a component that is sent once stays, given the value that it has now.
    pub(super) fn first_value(
        &mut self,
        key: (NetId, usize),
        read: impl FnOnce() -> State,
    ) -> &State {
        self.first.entry(key).or_insert_with(read)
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

    /// What a write is coded against: the write before if it `follows` one, else the assignment.
    pub fn write_base(&self, id: NetId, component: usize, follows: bool) -> Option<&State> {
        let written = self.written.get(&(id, component))?;
        match follows {
            true => written.last_write.as_ref(),
            false => Some(&written.assigned),
        }
    }

    /// Notes that the server now holds the owner's `write` as `value`, which needs no echo.
    pub(super) fn agree(
        &mut self,
        key: (NetId, usize),
        write: State,
        value: State,
        time: WriteTime,
    ) {
        if let Some(written) = self.written.get_mut(&key) {
            (written.agreed, written.last_write, written.time) = (Some(value), Some(write), time);
        }
    }

    /// What the owner is to be sent, given the server's value.
    pub(super) fn assigned(
        &mut self,
        key: (NetId, usize),
        value: State,
        frame: FrameNumber,
    ) -> &State {
        let written = self.written.entry(key).or_insert(Written {
            assigned: State::default(),
            agreed: None,
            last_write: None,
            time: WriteTime::default(),
        });
        if written.agreed.as_ref() != Some(&value) {
            // The last number may be from another node's frames, which can be ahead of these.
            let next = written
                .assigned
                .lanes
                .last()
                .map(|last| last.wrapping_add(1));
            let number = next.filter(|next| next.wrapping_sub(frame.0 as u32) as i32 > 0);
            written.assigned = value.clone();
            written
                .assigned
                .lanes
                .push(number.unwrap_or(frame.0 as u32));
            (written.agreed, written.last_write) = (Some(value), None);
        }
        &written.assigned
    }

    /// Follows these components through a frame's changes.
    pub(super) fn track(
        &mut self,
        registry: &Registry,
        blocks: &mut Blocks,
        ids: &Identities,
        frame: FrameNumber,
    ) {
        let is_tracked = |index: usize| {
            let ops = &registry.ops[index];
            ops.has_server_hook() || ops.once || registry.wire[index].owner_writes
        };
        if !(0..registry.ops.len()).any(is_tracked) {
            return;
        }
        for position in 0..blocks.changed().len() {
            let block = blocks.get_mut(blocks.changed()[position]);
            let parts = &block.layout.storage.parts;
            for part in parts {
                match part.kind {
                    PartKind::Component(component) if registry.ops[component].once => {
                        // Capture reads it again whenever its entity's row or slot changes.
                        for slot in ones(block.touched & block.occupied) {
                            let read = || block.history.current().part(part, slot);
                            let state = self.first_value((block.id(slot), component), read);
                            (block.history).set_state(
                                part.lanes.start,
                                part.blobs.start,
                                slot,
                                state,
                            );
                        }
                        block.dirty[part.index] &= block.changes.arrived;
                    }
                    PartKind::WriteTime(component) => {
                        for slot in ones(block.touched & block.occupied) {
                            let time = self.write_time((block.id(slot), component));
                            let changed = block.history.set(part.lanes.start, slot, time.0.into());
                            block.dirty[part.index] |= u64::from(changed) << slot;
                            block.changes.dirty |= u64::from(changed) << slot;
                        }
                    }
                    PartKind::Component(component) if registry.ops[component].has_server_hook() => {
                        let changed = block.dirty[part.index] | block.changes.arrived;
                        for slot in ones(changed & block.occupied) {
                            let (id, state) =
                                (block.id(slot), block.history.current().part(part, slot));
                            if let Some(entity) = ids.handle(id) {
                                self.observe(id, entity, component, state);
                            }
                        }
                    }
                    PartKind::Assigned(component) => {
                        let source = parts
                            .iter()
                            .find(|p| p.kind == PartKind::Component(component));
                        let source = source.expect("an assigned part follows its component");
                        for slot in ones(block.touched & block.occupied) {
                            let value = block.history.current().part(source, slot);
                            let state = self.assigned((block.id(slot), component), value, frame);
                            if (block.history).set_state(
                                part.lanes.start,
                                part.blobs.start,
                                slot,
                                state,
                            ) {
                                block.dirty[part.index] |= 1 << slot;
                                block.changes.dirty |= 1 << slot;
                            }
                        }
                    }
                    _ => {}
                }
            }
        }
    }

    pub(super) fn observe(&mut self, id: NetId, entity: Entity, component: usize, new: State) {
        if let Some(old) = self.hooked.insert((id, component), new.clone())
            && old != new
            && self.changes.len() < MAX_WAITING_HOOKS
        {
            self.changes.push(ComponentChange {
                entity,
                id,
                component,
                old,
                new,
            });
        }
    }
}
