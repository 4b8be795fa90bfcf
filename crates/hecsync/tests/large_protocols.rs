//! Many component types, and many fields. Their hundreds of instantiations take long to compile,
//! so they have a binary of their own.

use hecsync::hecs::{Component, Entity};
use hecsync::{
    ClientSettings, ComponentSettings, Protocol, ProtocolBuilder, Replicate, Replicated,
    ServerSettings,
};
use hecsync_sim::{Conditions, Simulation};

fn serve(protocol: ProtocolBuilder) -> Simulation {
    let mut sim = Simulation::new(protocol.build().unwrap(), ServerSettings::default(), 1);
    sim.connect(ClientSettings::default(), Conditions::rough());
    sim
}

fn set<T: Component>(sim: &mut Simulation, entity: Entity, value: T) {
    sim.world.insert_one(entity, value).unwrap();
}

fn copy<T: Component + Clone>(sim: &Simulation, entity: Entity) -> Option<T> {
    Some(T::clone(
        &*sim.peers[0].world.get::<&T>(sim.replica(0, entity)?).ok()?,
    ))
}

#[derive(Replicate, Debug, Clone, PartialEq)]
struct Numbered<const HIGH: u8, const LOW: u8>(u8);

#[test]
fn more_than_256_component_types_replicate_on_one_entity() {
    let (mut protocol, mut entity) = (Protocol::builder(), hecsync::hecs::EntityBuilder::new());
    macro_rules! register {
        ($($high:literal)*) => { $(register!($high: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14);)* };
        ($high:literal: $($low:literal)*) => { $(
            protocol = protocol.component_with(ComponentSettings::<Numbered<$high, $low>>::new().name(format!("N{}.{}", $high, $low)));
            entity.add(Numbered::<$high, $low>($high + $low));
        )* };
    }
    register!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17);
    let mut sim = serve(protocol);
    let entity = sim.world.spawn(entity.add(Replicated::new()).build());
    sim.settle().unwrap();
    set(&mut sim, entity, Numbered::<9, 9>(200));
    sim.settle().unwrap();
    assert_eq!(
        sim.peers[0]
            .world
            .entity(sim.replica(0, entity).unwrap())
            .unwrap()
            .len(),
        271
    );
    assert_eq!(
        (copy(&sim, entity), copy(&sim, entity)),
        (Some(Numbered::<9, 9>(200)), Some(Numbered::<17, 14>(31)))
    );
}

#[test]
fn the_last_of_a_thousand_fields_is_tracked() {
    #[derive(Replicate, Debug, Clone, PartialEq)]
    struct Wide([u32; 1000]);
    let mut sim = serve(Protocol::builder().component::<Wide>());
    let mut wide = Wide(std::array::from_fn(|index| {
        (index as u32).wrapping_mul(0x9e37_79b9)
    }));
    let entity = sim.world.spawn((Replicated::new(), wide.clone()));
    sim.settle().unwrap();
    wide.0[999] += 1;
    set(&mut sim, entity, wide.clone());
    sim.settle().unwrap();
    assert_eq!(copy(&sim, entity), Some(wide));
}
