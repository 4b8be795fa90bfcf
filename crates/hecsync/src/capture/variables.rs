//! Components with hooks or owner's writes. Only those pay for what is kept here.

use std::collections::BTreeMap;

use hecs::Entity;

use super::blocks::Blocks;
use super::identities::Identities;
use crate::bits::ones;
use crate::ids::FrameNumber;
use crate::protocol::{ComponentChange, Registry};
use crate::schema::NetId;
use crate::snapshot::{PartKind, State};

/// Hooks that may wait for a `receive` call; later changes fire none.
const MAX_WAITING_HOOKS: usize = 1 << 20;

/// Where an owner's writes stand.
#[derive(Debug)]
struct Written {
    /// What the server last assigned, followed by the number of that assignment.
    assigned: State,
    /// The value that the owner is known to have; none if it needs correcting.
    agreed: Option<State>,
    /// The owner's last write under this assignment, as it was sent.
    last_write: Option<State>,
}

#[derive(Debug, Default)]
pub(crate) struct Variables {
    hooked: BTreeMap<(NetId, usize), State>,
    written: BTreeMap<(NetId, usize), Written>,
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
    pub fn set_assignment(&mut self, id: NetId, component: usize, assigned: State, value: State) {
        let (agreed, last_write) = (Some(value), None);
        (self.written).insert(
            (id, component),
            Written {
                assigned,
                agreed,
                last_write,
            },
        );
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
    pub(super) fn agree(&mut self, id: NetId, component: usize, write: State, value: State) {
        if let Some(written) = self.written.get_mut(&(id, component)) {
            (written.agreed, written.last_write) = (Some(value), Some(write));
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
        });
        if written.agreed.as_ref() != Some(&value) {
            written.assigned = value.clone();
            written.assigned.lanes.push(frame.0 as u32);
            (written.agreed, written.last_write) = (Some(value), None);
        }
        &written.assigned
    }

    /// Follows the hooked and the owner-written components through a frame's changes.
    pub(super) fn track(
        &mut self,
        registry: &Registry,
        blocks: &mut Blocks,
        ids: &Identities,
        frame: FrameNumber,
    ) {
        let is_tracked =
            |index: usize| registry.ops[index].has_hook() || registry.wire[index].owner_writes;
        if !(0..registry.ops.len()).any(is_tracked) {
            return;
        }
        for position in 0..blocks.changed().len() {
            let block = blocks.get_mut(blocks.changed()[position]);
            let parts = &block.layout.storage.parts;
            for part in parts {
                match part.kind {
                    PartKind::Component(component) if registry.ops[component].has_hook() => {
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
