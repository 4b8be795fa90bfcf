//! Follows the components with hooks or owner's writes through a capture, and through a despawn.

use std::sync::Arc;

use hecs::{Entity, World};

use super::{Capture, Layout, PinnedEntity};
use crate::bits::ones;
use crate::schema::NetId;
use crate::snapshot::{Meta, PartKind, Version};

impl Capture {
    pub(super) fn track_variables(&mut self) {
        let ops = &self.protocol.0.ops;
        let any_hook = ops.iter().any(|ops| ops.has_hook());
        for &index in &self.changed {
            let block = &mut self.blocks[index as usize];
            if !any_hook && block.layout.owner.is_none() {
                continue;
            }
            let layout = block.layout.clone();
            for part in &layout.storage.parts {
                match part.kind {
                    PartKind::Component(component) if ops[component].has_hook() => {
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

    /// Reads one entity now, as it despawns before the next frame.
    pub fn read_final_state(&mut self, world: &World, entity: Entity, id: NetId) -> PinnedEntity {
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
                registry.ops[index]
                    .column
                    .state(world, entity)
                    .unwrap_or_default()
            };
            let state = match part.kind {
                PartKind::Meta => meta.to_state(),
                PartKind::Tags => continue,
                PartKind::Assigned(index) => self
                    .variables
                    .assigned((id, index), read(index), frame)
                    .clone(),
                PartKind::Component(index) => read(index),
            };
            version.set_state(part.lanes.start, part.blobs.start, 0, &state);
            if let PartKind::Component(index) = part.kind
                && registry.ops[index].has_hook()
            {
                self.variables.observe(id, entity, index, state);
            }
        }
        PinnedEntity {
            layout: Arc::new(layout),
            version: Arc::new(version),
            slot: 0,
        }
    }
}
