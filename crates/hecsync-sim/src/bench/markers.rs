//! Components without data, which spread a workload's entities over archetypes.

use hecsync::{
    ProtocolBuilder, Replicate,
    hecs::{Entity, EntityBuilder, World},
};

use super::Bench;

/// What can be done with one marker component.
pub(super) struct Marker {
    pub add: fn(&mut EntityBuilder),
    pub toggle: fn(&mut World, Entity),
    pub register: fn(ProtocolBuilder) -> ProtocolBuilder,
    pub check: fn(Bench) -> Bench,
}

impl Marker {
    const fn of<T: Replicate + Default>() -> Self {
        Self {
            add: |entity| _ = entity.add(T::default()),
            toggle: |world, entity| {
                if world.remove_one::<T>(entity).is_err() {
                    let inserted = world.insert_one(entity, T::default());
                    inserted.expect("only the scene despawns its entities");
                }
            },
            register: |protocol| protocol.component::<T>(),
            check: |bench| bench.check(|_: &T, _| true),
        }
    }
}

macro_rules! markers {
    ($($name:ident)*) => {
        $(#[derive(Replicate, Default)] struct $name;)*
        const MARKERS: &[Marker] = &[$(Marker::of::<$name>()),*];
    };
}
markers!(Armed Burning Cloaked Docked Elite Flying);

/// The fewest markers that make this many archetypes, or all six.
pub(super) fn markers(archetypes: usize) -> &'static [Marker] {
    let count = archetypes.clamp(1, 1 << MARKERS.len()).next_power_of_two();
    &MARKERS[..count.ilog2() as usize]
}
