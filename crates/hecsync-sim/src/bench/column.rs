//! What the harness measures of one component's columns.

use std::{hint::black_box, rc::Rc};

use hecsync::{
    ComponentId, Protocol, Replicate, Schema,
    hecs::{Component, World},
};

const CACHE_LINE: usize = 64;

pub(super) struct Column {
    /// Nothing if the protocol lacks the type.
    pub component: Option<ComponentId>,
    fields: u64,
    count: fn(&World) -> u64,
    pub read: Box<dyn Fn(&World)>,
}

impl Column {
    pub fn of<T: Replicate>(protocol: &Protocol) -> Self {
        Self::new::<T>(protocol, Box::new(read_column::<T>))
    }

    /// A type whose bytes can be read only by comparing a value with itself.
    pub fn of_foreign<T: Component>(
        protocol: &Protocol,
        is_same: Rc<impl Fn(&T, &T) -> bool + 'static>,
    ) -> Self {
        let read = move |world: &World| {
            for_each_line(world, |value: &T| {
                _ = black_box(is_same(value, black_box(value)))
            })
        };
        Self::new::<T>(protocol, Box::new(read))
    }

    fn new<T: Component>(protocol: &Protocol, read: Box<dyn Fn(&World)>) -> Self {
        let component = protocol.component_id::<T>();
        Self {
            component,
            fields: component.map_or(0, |id| {
                field_count(protocol.components()[id.index()].schema())
            }),
            count: |world| {
                let holders = world.archetypes().filter(|archetype| archetype.has::<T>());
                holders.map(|archetype| u64::from(archetype.len())).sum()
            },
            read,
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

/// Visits a value in every cache line of a component's columns, which is the least that finds
/// every write.
fn for_each_line<T: Component>(world: &World, mut visit: impl FnMut(&T)) {
    let stride = (CACHE_LINE / size_of::<T>().max(1)).max(1);
    for column in world
        .archetypes()
        .filter_map(|archetype| archetype.get::<&T>())
    {
        column.iter().step_by(stride).for_each(&mut visit);
    }
}

fn read_column<T: Replicate>(world: &World) {
    let mut stack = [0; 64];
    let mut heap = vec![0; if T::LANES > stack.len() { T::LANES } else { 0 }];
    let lanes = stack.get_mut(..T::LANES).unwrap_or(&mut heap);
    let mut digest = 0;
    for_each_line(world, |value: &T| {
        value.raw(lanes);
        digest = lanes.iter().fold(digest, |digest, lane| digest ^ lane);
    });
    black_box(digest);
}
