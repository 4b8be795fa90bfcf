//! Distance interest for the peer, which leaves that to its user.
//!
//! A grid finds what each observer sees, and the peer is told only of the changes.

use bevy::prelude::*;
use bevy_replicon::{
    prelude::*,
    server::visibility::{
        client_visibility::ClientVisibility, filters_mask::FilterBit, registry::FilterRegistry,
    },
    shared::replication::registry::ReplicationRegistry,
};

use crate::workload::{Body, Motion};

pub fn is_in_view(body: &Body, viewer: &Body, range: f32) -> bool {
    let [dx, dy] = [0, 1].map(|axis| body.position[axis] - viewer.position[axis]);
    dx * dx + dy * dy < range * range
}

pub struct Visibility {
    bit: FilterBit,
    range: f32,
    columns: usize,
    cells: Vec<Vec<usize>>,
    /// The slots that each observer saw at the last update.
    seen: Vec<Vec<usize>>,
}

impl Visibility {
    pub fn new(world: &mut World, range: f32, side: f32) -> Self {
        let bit = world.resource_scope(|world, mut filters: Mut<FilterRegistry>| {
            world.resource_scope(|world, mut registry: Mut<ReplicationRegistry>| {
                filters.register_scope::<Entity>(world, &mut registry, ScopeLifetime::WhileVisible)
            })
        });
        let columns = (side / range) as usize + 1;
        Self {
            bit,
            range,
            columns,
            cells: vec![Vec::new(); columns * columns],
            seen: Vec::new(),
        }
    }

    pub fn update(
        &mut self,
        world: &mut World,
        motion: &Motion,
        entities: &[Entity],
        clients: &[Entity],
    ) {
        let bodies = motion.bodies();
        let cell_of = |body: &Body| [0, 1].map(|axis| (body.position[axis] / self.range) as usize);
        self.cells.iter_mut().for_each(Vec::clear);
        for (slot, body) in bodies.iter().enumerate() {
            let [column, row] = cell_of(body);
            self.cells[row * self.columns + column].push(slot);
        }

        // The peer shows everything until told otherwise.
        self.seen
            .resize_with(clients.len(), || (0..bodies.len()).collect());
        let mut was_seen = vec![false; bodies.len()];
        let around = |index: usize| index.saturating_sub(1)..(index + 2).min(self.columns);
        for ((&client, &viewer), seen) in clients.iter().zip(motion.viewers()).zip(&mut self.seen) {
            let mut visibility = world
                .get_mut::<ClientVisibility>(client)
                .expect("connected");
            let before = std::mem::replace(seen, Vec::with_capacity(1_024));
            before.iter().for_each(|&slot| was_seen[slot] = true);
            let viewer = &bodies[viewer];
            let [column, row] = cell_of(viewer);
            let cells = around(row).flat_map(|row| around(column).map(move |column| (row, column)));
            for &slot in cells.flat_map(|(row, column)| &self.cells[row * self.columns + column]) {
                if is_in_view(&bodies[slot], viewer, self.range) {
                    seen.push(slot);
                    if !std::mem::take(&mut was_seen[slot]) {
                        visibility.set(entities[slot], self.bit, true);
                    }
                }
            }
            for slot in before {
                if std::mem::take(&mut was_seen[slot]) {
                    visibility.set(entities[slot], self.bit, false);
                }
            }
        }
    }
}
