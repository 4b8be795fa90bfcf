//! How components are registered and tracked.

use hecsync::{
    ClientEvent, Codec, ComponentSettings, Error, Protocol, Replicated, ServerEvent, ServerSettings,
};
use hecsync_sim::Conditions;

use crate::model::*;
use crate::support::*;

fn serve(protocol: hecsync::ProtocolBuilder) -> Sim {
    let mut sim = Sim::new(protocol.build().unwrap(), ServerSettings::default(), 1);
    sim.connect(observer(), Conditions::rough());
    sim
}

#[test]
fn a_foreign_type_replicates_through_a_codec() {
    struct AsPosition;
    impl Codec for AsPosition {
        type Value = std::ops::Range<f32>;
        type Wire = Position;
        fn to_wire(range: &Self::Value) -> Position {
            Position {
                x: range.start,
                y: range.end,
            }
        }
        fn from_wire(position: Position) -> Self::Value {
            position.x..position.y
        }
    }
    let mut sim =
        serve(Protocol::builder().component_with(ComponentSettings::with_codec::<AsPosition>()));
    let entity = sim.world.spawn((Replicated::new(), 1.004f32..2.496));
    sim.settle().unwrap();
    assert_eq!(copy(&sim, entity), Some(1.0f32..2.5));
}

#[test]
fn a_marked_component_is_sent_when_marked_and_only_then() {
    let mut sim =
        serve(Protocol::builder().component_with(ComponentSettings::<Health>::new().marked()));
    let entities = [1, 2].map(|health| sim.world.spawn((Replicated::new(), Health(health))));
    sim.settle().unwrap();
    entities
        .into_iter()
        .for_each(|entity| set(&mut sim, entity, Health(9)));
    sim.server.mark::<Health>(&sim.world, entities[1]).unwrap();
    sim.settle().unwrap();
    assert_eq!(
        entities.map(|entity| copy(&sim, entity)),
        [Some(Health(1)), Some(Health(9))]
    );
}

#[test]
fn a_change_within_one_step_and_an_unregistered_component_cost_nothing() {
    let mut sim = start(ServerSettings::default(), None, (Conditions::default(), 0));
    let entity = spawn_at(&mut sim, 1.0, f32::NAN);
    sim.settle().unwrap();
    let bits = |sim: &Sim| {
        sim.server
            .connection_stats(sim.peers[0].connection)
            .unwrap()
            .snapshot_bits
    };
    let before = bits(&sim);
    set(
        &mut sim,
        entity,
        Position {
            x: 1.004,
            y: f32::NAN,
        },
    );
    set(&mut sim, entity, Local);
    sim.run(5);
    assert_eq!(bits(&sim), before);
    assert!(copy::<Position>(&sim, entity).unwrap().y.is_nan());
}

#[test]
fn each_kind_of_change_raises_its_event() {
    let mut sim = start(ServerSettings::default(), None, (Conditions::default(), 0));
    sim.peers[0].events.clear();
    let entity = sim.world.spawn((Replicated::new(), Health(1)));
    sim.step();
    set(&mut sim, entity, Health(2));
    sim.step();
    sim.world.exchange_one::<Health, _>(entity, Frozen).unwrap();
    sim.step();
    sim.world.remove_one::<Replicated>(entity).unwrap();
    sim.step();
    let name = |id: &hecsync::ComponentId| sim.server.protocol().components()[id.index()].name();
    let events = sim.peers[0].events.iter().filter_map(|event| match event {
        ClientEvent::Spawned(_) => Some("spawned".into()),
        ClientEvent::Changed(id, _) => Some(format!("changed {}", name(id))),
        ClientEvent::Inserted(_, id) => Some(format!("inserted {}", name(id))),
        ClientEvent::Removed(_, id) => Some(format!("removed {}", name(id))),
        ClientEvent::Despawned(_, remains) => {
            Some(format!("despawned {:?}", remains.get::<Frozen>()))
        }
        _ => None,
    });
    assert_eq!(
        events.collect::<Vec<_>>(),
        [
            "spawned",
            "changed Health",
            "removed Health",
            "inserted Frozen",
            "despawned Some(Frozen)"
        ]
    );
}

#[test]
fn an_entity_over_the_size_limit_is_reported_and_withheld_until_it_shrinks() {
    let mut sim = start(ServerSettings::default(), None, (Conditions::default(), 0));
    let entity = sim
        .world
        .spawn((Replicated::new(), Label("x".repeat(17 << 20))));
    sim.settle().unwrap();
    assert!(matches!(
        sim.events.last(),
        Some(ServerEvent::Report(None, Error::EntityTooLarge { .. }))
    ));
    assert!(sim.peers[0].world.is_empty());
    set(&mut sim, entity, Label("small".into()));
    sim.settle().unwrap();
    assert_eq!(copy(&sim, entity), Some(Label("small".into())));
}
