//! The checker catches planted bugs.

use hecsync::{Codec, ComponentSettings, Protocol, Replicated, ServerSettings};
use hecsync_sim::{Conditions, Unsettled};

use crate::model::*;
use crate::support::*;

#[test]
#[should_panic(expected = "G2 is broken for connection 1: entity 1")]
fn a_codec_that_loses_a_bit_is_caught() {
    struct Lossy;
    impl Codec for Lossy {
        type Value = Health;
        type Wire = Health;
        fn to_wire(value: &Health) -> Health {
            Health(value.0 & !1)
        }
        fn from_wire(wire: Health) -> Health {
            wire
        }
    }
    let protocol = Protocol::builder()
        .component_with(ComponentSettings::with_codec::<Lossy>())
        .build()
        .unwrap();
    let mut sim = Sim::new(protocol, ServerSettings::default(), 5);
    sim.check_with(checker());
    sim.connect(observer(), Conditions::default());
    sim.step();
    sim.world.spawn((Replicated::new(), Health(3)));
    sim.run(5);
}

#[test]
#[should_panic(expected = "G4 is broken")]
fn a_leak_is_caught() {
    let hides_all = checker().visibility(|_, _, _, _| false);
    let mut sim = start(
        ServerSettings::default(),
        Some(hides_all),
        (Conditions::default(), 0),
    );
    spawn_at(&mut sim, 0.0, 0.0);
    sim.step();
}

#[test]
fn a_copy_that_never_converges_is_caught() {
    let mut sim = Sim::new(protocol(), ServerSettings::default(), 0);
    sim.connect(observer().timeout(ms(999_000)), Conditions::default());
    sim.settle().unwrap();
    sim.peers[0].down.conditions = Conditions::default().loss(1.0);
    spawn_at(&mut sim, 0.0, 0.0);
    assert!(matches!(sim.settle(), Err(Unsettled::Stuck(0, _))));
}
