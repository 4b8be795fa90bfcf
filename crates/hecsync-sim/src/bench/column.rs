//! What the harness measures of one component's columns.

use std::hint::black_box;

use hecsync::{Replicate, Schema, hecs::World};

pub(super) struct Column {
    pub name: &'static str,
    fields: u64,
    count: fn(&World) -> u64,
    pub read: fn(&World),
}

impl Column {
    pub fn of<T: Replicate>() -> Self {
        Self {
            name: T::NAME,
            fields: field_count(&Schema::of::<T>()),
            count: |world| {
                let holders = world.archetypes().filter(|archetype| archetype.has::<T>());
                holders.map(|archetype| u64::from(archetype.len())).sum()
            },
            read: read_column::<T>,
        }
    }

    /// How many fields of this component the world holds.
    pub fn fields_in(&self, world: &World) -> u64 {
        self.fields * (self.count)(world)
    }
}

fn field_count(schema: &Schema) -> u64 {
    match schema {
        Schema::Array(item, length) => field_count(item) * *length as u64,
        Schema::Struct(_, fields) => fields.iter().map(|(_, field)| field_count(field)).sum(),
        _ => 1,
    }
}

/// Touches every cache line of a component's columns, which is the least that finds every write.
fn read_column<T: Replicate>(world: &World) {
    const CACHE_LINE: usize = 64;
    let stride = (CACHE_LINE / size_of::<T>().max(1)).max(1);
    let mut stack = [0; 64];
    let mut heap = vec![0; if T::LANES > stack.len() { T::LANES } else { 0 }];
    let lanes = stack.get_mut(..T::LANES).unwrap_or(&mut heap);
    let mut digest = 0;
    for column in world
        .archetypes()
        .filter_map(|archetype| archetype.get::<&T>())
    {
        for value in column.iter().step_by(stride) {
            value.raw(lanes);
            digest = lanes.iter().fold(digest, |digest, lane| digest ^ lane);
        }
    }
    black_box(digest);
}
